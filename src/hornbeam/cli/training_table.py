"""Construction of the training table from a file and the user's options. Every inference can be overridden."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hornbeam.cli.data_checks import (
    MAX_INTEGER_CLASSES,
    check_class_labels,
    check_mistyped_numbers,
    describe_near_duplicates,
    format_category_option,
    format_type_option,
    is_identifier_column,
    is_row_index,
)
from hornbeam.cli.options import ColumnOptions, TableFile
from hornbeam.cli.output import print_message
from hornbeam.cli.row_metadata import (
    drop_zero_weights,
    find_option_column,
    read_groups,
    read_times,
    require_weighted_rows,
)
from hornbeam.cli.table_input import drop_missing_targets, read_and_print_notes, squeeze_targets
from hornbeam.cli.validation_options import ValidationOptions
from hornbeam.data.dataset import Dataset
from hornbeam.data.task import Task
from hornbeam.exceptions import InputError
from hornbeam.files.tables import find_column
from hornbeam.files.tables.columns import ColumnFormat
from hornbeam.files.tables.names import match_columns


@dataclass(frozen=True)
class TrainingTable:
    """The features and targets of a labeled table, with its task and the columns that describe its rows."""

    features: pl.DataFrame
    targets: pl.DataFrame
    task: Task
    weights: pl.Series | None = None  # positive, so the indices of a `ValidationPlan` are those of the table
    groups: pl.Series | None = None
    times: pl.Series | None = None
    formats: dict[str, ColumnFormat] = field(default_factory=dict, kw_only=True)  # by column name

    @property
    def row_count(self) -> int:
        return self.targets.height

    @property
    def X(self) -> pl.DataFrame:
        """The features in the form that an estimator's `fit` takes."""
        return declare_categories(self.features)

    @property
    def y(self) -> pl.DataFrame | pl.Series:
        """The targets in the form that an estimator's `fit` takes."""
        return squeeze_targets(self.targets)

    @property
    def sample_weight(self) -> NDArray[np.float64] | None:
        return None if self.weights is None else self.weights.to_numpy()

    def serialize_metadata_names(self) -> dict[str, str]:
        """Return the names of the weight and group columns, with the keys that `--json` prints."""
        columns = {"weight": self.weights, "group": self.groups}
        return {key: column.name for key, column in columns.items() if column is not None}

    def select_rows(self, rows: NDArray[np.intp]) -> TrainingTable:
        """Return the table of `rows`, which must be unique and sorted."""
        if len(rows) == self.row_count:  # typical for out-of-bag rows, where a copy would double the memory use
            return self
        return self._gather_rows(rows)

    def sort_by_time(self) -> TrainingTable:
        """Return the table in the order of `times`, if it has any. Rows with equal times keep their order."""
        if self.times is None or self.times.is_sorted():
            return self
        return self._gather_rows(self.times.rank("ordinal").fill_null(0).to_numpy().argsort(kind="stable"))

    def _gather_rows(self, rows: NDArray[np.intp]) -> TrainingTable:
        metadata = (None if column is None else column[rows] for column in (self.weights, self.groups, self.times))
        return TrainingTable(self.features[rows], self.targets[rows], self.task, *metadata)

    def build_dataset(self, features: pl.DataFrame) -> Dataset:
        """Encode `features` with this table's targets, weights and groups."""
        from hornbeam.data.dataset_builder import DatasetBuilder  # imports scikit-learn, which `predict` avoids

        builder = DatasetBuilder(
            estimator_name="hornbeam",
            task=self.task,
            is_single_output=False,
            categorical_features=None,
            class_weight=None,
        )
        return builder.build_dataset(declare_categories(features), self.y, self.sample_weight, self.groups)


def read_training_table(file: TableFile, options: ColumnOptions, validation: ValidationOptions) -> TrainingTable:
    """Read `file`, assign its columns their roles according to the options, and infer the task if needed."""
    if malformed := [override for override in options.type_overrides if "=" not in override]:
        raise InputError(f"--kind must be COLUMN=KIND, such as zip=category, not {malformed[0]!r}.")
    explicit_types = dict(override.rsplit("=", 1) for override in options.type_overrides)
    batch = read_and_print_notes(file, kinds=_get_implied_types(options, validation) | explicit_types)
    frame = batch.parsed
    # A time of day is a number, which must not be mistaken for a date that orders the rows.
    frame = frame.with_columns(pl.col(pl.Time).cast(pl.Int64) / 1e9) if pl.Time in frame.dtypes else frame
    target_names, dropped_names, overridden_names = (
        [find_column(frame.columns, name) for name in names]
        for names in (options.targets, options.dropped, explicit_types)
    )
    if len(set(target_names)) < len(target_names) or set(target_names) & set(dropped_names):
        raise InputError("A --target column cannot be repeated or passed to --drop.")
    weight_name, group_name, time_name = _find_metadata_columns(frame.columns, target_names, validation)
    frame, weights = drop_zero_weights(drop_missing_targets(frame, target_names), weight_name)
    require_weighted_rows(frame, weight_name)
    groups, times = read_groups(frame, group_name), read_times(frame, time_name)

    task = options.task or _infer_task(frame, target_names)
    if task == Task.CLASSIFICATION and len(target_names) == 1 and target_names[0] not in overridden_names:
        check_class_labels(frame[target_names[0]])
    _check_targets(frame[target_names], task)
    excluded_names = {*target_names, *dropped_names, weight_name, group_name}
    candidates = [name for name in frame.columns if name not in {*excluded_names, *overridden_names, time_name}]
    excluded_names |= _find_row_indices(batch.parsed, candidates, len(set(frame.columns) - excluded_names))
    features = _select_features([column for column in frame if column.name not in excluded_names], overridden_names)
    return TrainingTable(
        features, convert_targets(frame[target_names], task), task, weights, groups, times, formats=batch.formats
    )


def _get_implied_types(options: ColumnOptions, validation: ValidationOptions) -> dict[str, str]:
    """Read dropped and group columns as categories, so that an ambiguous date in one cannot cause an error."""
    names = options.dropped + ([] if validation.group is None else [validation.group])
    parsed_names = match_columns(set(names), [name for name in (validation.time, validation.weight) if name])
    return {name: "category" for name in names if name not in parsed_names}


def _find_metadata_columns(names: list[str], target_names: list[str], options: ValidationOptions) -> list[str | None]:
    """Return the elements of `names` that `--weight`, `--group` and `--time` select. A column can have one role."""
    option_by_column = dict.fromkeys(target_names, "--target")
    columns: list[str | None] = []
    for option_name, requested in {
        "--weight": options.weight,
        "--group": options.group,
        "--time": options.time,
    }.items():
        column = None if requested is None else find_option_column(names, requested, option_name)
        if column is not None and (other_option := option_by_column.setdefault(column, option_name)) != option_name:
            raise InputError(f"Column {column!r} cannot be passed to both {other_option} and {option_name}.")
        columns.append(column)
    return columns


def _find_row_indices(frame: pl.DataFrame, candidates: list[str], feature_count: int) -> set[str]:
    """Return the columns in `candidates` that number the rows of `frame`, unless no other feature would remain."""
    has_header = "column_2" not in frame.columns
    names = [name for name in candidates if is_row_index(frame[name], has_header)]
    if len(names) == feature_count:
        return set()
    for name in names:
        print_message(f"Dropped column {name!r} as a row index or ID. {format_type_option(name, 'number')} keeps it.")
    return set(names)


def _select_features(features: list[pl.Series], overridden_names: list[str]) -> pl.DataFrame:
    """Run the data checks on the string columns not in `overridden_names`, and drop the identifier columns."""
    text_columns = [column for column in features if column.dtype == pl.String and column.name not in overridden_names]
    for column in text_columns:
        check_mistyped_numbers(column)
    identifier_names = set()
    for column in text_columns:
        if is_identifier_column(column):
            identifier_names.add(column.name)
            print_message(
                f"Dropped column {column.name!r} as an identifier: nearly all of its values are distinct. "
                f"{format_category_option(column.name)} keeps it."
            )
        elif near_duplicates := describe_near_duplicates(column):
            print_message(f"In {column.name!r}, {near_duplicates}, and count as two categories.")
    if len(identifier_names) == len(features):
        raise InputError("No feature columns remain.")
    return pl.DataFrame([column for column in features if column.name not in identifier_names])


def _is_integer_valued(column: pl.Series) -> bool:
    if column.dtype.is_float():
        return (column % 1 == 0).all() and column.abs().lt(2**53).all()
    return column.dtype.is_integer()


def _infer_task(frame: pl.DataFrame, target_names: list[str]) -> Task:
    """Infer classification for one target of strings, booleans or a few repeated integers, and otherwise regression."""
    column = frame[target_names[0]]
    if len(target_names) > 1 or column.dtype.is_temporal():
        return Task.REGRESSION
    if column.dtype.is_numeric():
        max_class_count = min(MAX_INTEGER_CLASSES, max(2, len(column) // 2))
        are_labels = _is_integer_valued(column) and column.n_unique() <= max_class_count
        return Task.CLASSIFICATION if are_labels else Task.REGRESSION
    return Task.CLASSIFICATION


def _check_targets(targets: pl.DataFrame, task: Task) -> None:
    """Reject `targets` that do not suit `task`. The estimators do so too, but their messages name `y`, not options."""
    from hornbeam.data.targets import MAX_CLASSES  # imports scikit-learn, which `predict` avoids

    if task == Task.CLASSIFICATION:
        if targets.width > 1:
            raise InputError("Classification supports only one --target. Fit a separate model for each.")
        if (class_count := targets.n_unique()) > MAX_CLASSES:
            hint = "Use --task regression" if targets.dtypes[0].is_numeric() else "Merge the rare classes"
            raise InputError(
                f"The target {targets.columns[0]!r} has {class_count:,} classes, "
                f"and the limit is {MAX_CLASSES:,}. {hint}."
            )
        return
    for column in targets:
        if column.dtype.is_temporal():
            raise InputError(
                f"The target {column.name!r} contains dates. Convert it to a number, such as days since a fixed date."
            )
        if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
            hint = "Fit it as the only target" if targets.width > 1 else "Use --task classification"
            raise InputError(
                f"Regression requires a numeric target, but {column.name!r} has values such as {column[0]!r}. {hint}."
            )


def declare_categories(features: pl.DataFrame) -> pl.DataFrame:
    """Make the text of `features` categorical, so that `fit` does not infer types that the reader has settled."""
    return features.cast({pl.String: pl.Categorical})


def convert_targets(targets: pl.DataFrame, task: Task) -> pl.DataFrame:
    """Convert `targets` to class labels in classification, and return them unchanged in regression."""
    return pl.DataFrame(list(map(_to_class_labels, targets))) if task == Task.CLASSIFICATION else targets


def _to_class_labels(column: pl.Series) -> pl.Series:
    """Cast integer-valued floats to integers, and other floats, dates and decimals to strings."""
    if column.dtype.is_float():
        return column.cast(pl.Int64 if _is_integer_valued(column) else pl.String)
    return column.cast(pl.String) if column.dtype.is_temporal() or column.dtype.is_decimal() else column
