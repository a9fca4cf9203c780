"""Reading of a table according to the schema of a saved model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from hornbeam.cli.options import TableFile
from hornbeam.cli.output import print_message
from hornbeam.cli.row_metadata import drop_zero_weights, require_weighted_rows
from hornbeam.cli.table_input import drop_missing_targets, read_and_print_notes
from hornbeam.cli.training_table import TrainingTable
from hornbeam.data.column_types import ColumnType
from hornbeam.data.columns import to_category_name
from hornbeam.data.dataset import Dataset
from hornbeam.data.labels import list_printable_labels
from hornbeam.exceptions import InputError
from hornbeam.export.formatting import format_count
from hornbeam.files.tables import find_column
from hornbeam.files.tables.cells import AMBIGUOUS_MARKERS, set_null_where
from hornbeam.files.tables.names import format_names, match_columns
from hornbeam.model.model import Model

_TARGET_HINT = " Pass its name with --target."
_COLUMN_TYPE_BY_DTYPE_KIND = {"b": ColumnType.BOOLEAN} | dict.fromkeys("OUMm", ColumnType.CATEGORY)


def read_for_model(
    model: Model | Dataset, file: TableFile, target_types: dict[str, ColumnType], weight_name: str | None = None
) -> pl.DataFrame:
    """Read the feature columns of `model`, the target columns in `target_types` and a weight column from `file`."""
    read_options = build_read_options(model, target_types)
    if weight_name is not None and read_options["columns"] is not None:
        read_options["columns"] = [*read_options["columns"], weight_name]
    frame = read_and_print_notes(file, **read_options).parsed
    return conform_to_model(model, frame, file.path, target_types)


def build_read_options(model: Model | Dataset, target_types: dict[str, ColumnType]) -> dict[str, Any]:
    """Return `read_batches` options with the column types and formats of `model`, since inference could differ."""
    column_types = {column.name: column.column_type for column in model.schema.columns} | target_types
    options = {
        "kinds": column_types,
        "columns": column_types if model.schema.has_column_names else None,
        "keeps_empty_rows": not target_types,  # predictions line up with the rows of the file
    }
    if isinstance(model, Dataset):
        return options
    formats = model.training_metadata.column_formats or {}
    # A target keeps its format under the name that `--target` gives it.
    target_names = zip(target_types, model.target_schema.names, strict=False)
    return options | {"training_formats": formats | {new: formats[old] for new, old in target_names if old in formats}}


def conform_to_model(
    model: Model | Dataset, frame: pl.DataFrame, path: Path, target_types: dict[str, ColumnType]
) -> pl.DataFrame:
    """Check that `frame` has a column of `model`, and replace NA and ? with null where they are not categories."""
    if model.schema.has_column_names and set(frame.columns).isdisjoint(model.schema.names):
        raise InputError(f"{path} has none of the model's columns, which are {format_names(model.schema.names)}.")
    categories = {column.name: column.categories for column in model.schema.columns}
    if model.target_schema.is_classification:
        categories |= dict.fromkeys(target_types, tuple(list_printable_labels(model.target_schema.classes)))
    # These rows alone may not show whether a marker is a missing value or a category, so the model decides.
    columns = []
    for column in frame:
        if column.dtype != pl.String:
            continue
        if markers := [marker for marker in AMBIGUOUS_MARKERS if marker not in categories.get(column.name, ())]:
            columns.append(set_null_where(column, column.is_in(markers)))
    return frame.with_columns(columns)


def _match_class_labels(y_true: pl.Series, classes: list[Any]) -> pl.Series:
    """Format `y_true` like `classes`, and warn of unknown labels, since a typo would silently lower the score."""
    if y_true.dtype == pl.String:
        # `fit` names the classes of a float column as Polars formats them, such as 1.0 for 1.
        class_names = list(map(str, classes))
        float_labels = y_true.cast(pl.Float64, strict=False).cast(pl.String)
        is_unchanged = y_true.is_in(class_names) | ~float_labels.is_in(class_names).fill_null(False)
        y_true = y_true.zip_with(is_unchanged, float_labels)
    known_labels = set(map(to_category_name, classes))
    if unknown_labels := sorted(set(map(to_category_name, y_true.unique())) - known_labels):
        print_message(
            f"Warning: The model has no class {format_names(unknown_labels)}, so those rows count as misclassified."
        )
    return y_true


def _resolve_target_types(model: Model | Dataset, target_names: list[str] | None) -> dict[str, ColumnType]:
    """Return the column type of each of `target_names`, which default to those of `model`."""
    target_names = target_names or list(model.target_schema.names)
    expected_count = model.output_count if model.target_schema.is_regression else 1
    if len(target_names) != expected_count:
        raise InputError(f"The model predicts {format_count(expected_count, 'column')}. Name each with --target.")
    if model.schema.has_column_names and (conflicts := [name for name in target_names if name in model.schema.names]):
        raise InputError(
            f"{conflicts[0]!r} is a feature of the model, so it cannot be the target. Pass another --target."
        )
    dtype_kind = "f" if model.target_schema.is_regression else model.target_schema.classes.dtype.kind
    return dict.fromkeys(target_names, _COLUMN_TYPE_BY_DTYPE_KIND.get(dtype_kind, ColumnType.NUMBER))


def read_labeled_table(
    model: Model | Dataset, file: TableFile, target_names: list[str] | None, weight_name: str | None = None
) -> TrainingTable:
    """Return the labeled rows of `file`, with weights only if it has the column `weight_name`."""
    target_types = _resolve_target_types(model, target_names)
    if weight_name is not None:
        if match_columns(target_types, [weight_name]):
            raise InputError(f"Column {weight_name!r} cannot be both the target and the --weight.")
        weight_name = next(iter(match_columns(model.schema.names, [weight_name])), weight_name)
    frame = read_for_model(model, file, target_types, weight_name)
    if missing_names := [name for name in target_types if model.schema.has_column_names and name not in frame.columns]:
        raise InputError(f"{file.path} has no target column {missing_names[0]!r}.{_TARGET_HINT}")
    target_names = [find_column(frame.columns, name) for name in target_types]
    weight_name = None if weight_name is None else next(iter(match_columns(frame.columns, [weight_name])), None)
    frame, weights = drop_zero_weights(drop_missing_targets(frame, target_names), weight_name)
    require_weighted_rows(frame, weight_name)
    is_weight_feature = model.schema.has_column_names and weight_name in model.schema.names
    excluded_names = {*target_names, None if is_weight_feature else weight_name}
    features = frame[[name for name in frame.columns if name not in excluded_names]]
    targets = frame[target_names]
    if model.target_schema.is_classification:
        targets = _match_class_labels(
            targets.to_series(), list_printable_labels(model.target_schema.classes)
        ).to_frame()
    return TrainingTable(features, targets, model.target_schema.task, weights)


def read_validation_table(file: TableFile, training_table: TrainingTable) -> TrainingTable:
    """Read the file of `--validation` with the column types, classes and weight column of `training_table`."""
    weight_name = None if training_table.weights is None else training_table.weights.name
    file = replace(file, read_options=file.read_options | {"training_formats": training_table.formats})
    try:
        table = read_labeled_table(training_table.build_dataset(training_table.features), file, None, weight_name)
    except InputError as error:
        raise InputError(f"--validation: {str(error).removesuffix(_TARGET_HINT)}") from None
    if missing_names := [name for name in training_table.features.columns if name not in table.features.columns]:
        raise InputError(f"--validation: {file.path} lacks the column {missing_names[0]!r} of the training file.")
    if weight_name is not None and table.weights is None:
        print_message(f"{file.path} has no column {weight_name!r}, so its rows have equal weights.")
    return table
