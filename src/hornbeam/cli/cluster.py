"""`hornbeam fit --cluster`. The first file with rows determines the columns, their types and the task for all."""

import glob
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import polars as pl

from hornbeam.cli.fitting import FitSettings, build_scoring, has_early_stopping
from hornbeam.cli.interrupts import block_interrupts
from hornbeam.cli.model_summary import format_model, summarize_model
from hornbeam.cli.options import TableFile
from hornbeam.cli.output import print_json
from hornbeam.cli.row_metadata import drop_zero_weights, read_groups
from hornbeam.cli.splits import name_options_in_errors
from hornbeam.cli.table_input import drop_missing_targets, find_missing_values, squeeze_targets
from hornbeam.cli.training_table import TrainingTable, convert_targets, declare_categories
from hornbeam.cli.validation_options import ValidationOptions
from hornbeam.data.adapters import to_raw_table
from hornbeam.data.column_types import ColumnType
from hornbeam.data.task import Task
from hornbeam.data.type_inference import infer_column_type
from hornbeam.exceptions import InputError
from hornbeam.export.formatting import format_count, format_number
from hornbeam.files.tables import read_batches, read_table
from hornbeam.files.tables.source import JSON_LINES_EXTENSIONS, get_format_extension

_MAX_HEADER_BYTES = 1 << 16  # a larger text file is assumed to have rows
_PARQUET_EXTENSIONS = (".parquet", ".pq")
_PRIMARY_EXTENSIONS = (*_PARQUET_EXTENSIONS, ".csv", ".tsv")
# Selected only in a directory without the formats above, since next to those they are often logs or notes.
_FALLBACK_EXTENSIONS = (*JSON_LINES_EXTENSIONS, ".xlsx")


def find_data_files(data_path: Path) -> list[Path]:
    """Return the sorted absolute paths of the tables at `data_path`, which is a file, a directory or a glob."""
    if data_path.is_dir():
        paths = _list_files(data_path, _PRIMARY_EXTENSIONS) or _list_files(data_path, _FALLBACK_EXTENSIONS)
    elif data_path.exists():
        paths = [data_path]
    else:
        paths = list(map(Path, glob.glob(str(data_path))))  # noqa: PTH207
    if not paths:
        raise InputError(f"There is no Parquet, CSV, TSV, JSON Lines or xlsx file at {data_path}.")
    return sorted(path.resolve() for path in paths)


def _list_files(directory: Path, extensions: tuple[str, ...]) -> list[Path]:
    return [path for path in directory.iterdir() if get_format_extension(path) in extensions]


def find_first_file(files: list[TableFile]) -> TableFile:
    """Return the first of `files` that has rows. Spark and Dask write a file for an empty partition too."""
    return next((file for file in files[:-1] if not _is_empty(file)), files[-1])


def _is_empty(file: TableFile) -> bool:
    """Return whether `file` has no rows. Errors are left to the read that knows the column types."""
    with suppress(InputError, OSError, pl.exceptions.PolarsError):
        if not (size := file.path.stat().st_size):
            return True
        if file.path.suffix.lower() in _PARQUET_EXTENSIONS:
            return not pl.scan_parquet(file.path, glob=False).select(pl.len()).collect().item()
        if size <= _MAX_HEADER_BYTES:
            return _has_only_header(file)
    return False


def _has_only_header(file: TableFile) -> bool:
    try:
        return read_table(file.path, **file.read_options).is_empty()
    except InputError:  # the reader rejects a single line, which could be a header or a row
        options: dict[str, Any] = file.read_options | {"header": False}
        return read_table(file.path, **options).height == 1


def fit_on_cluster(
    estimator: Any, address: str, files: list[TableFile], first_table: TrainingTable, options: ValidationOptions
) -> None:
    """Fit `estimator` on the Dask cluster at `address`. Workers read each of `files` as one partition."""
    try:
        from hornbeam.dask.training import fit_partitions, validate_model_type
    except ImportError as error:
        raise InputError(str(error)) from None
    import dask

    validate_model_type(estimator)
    _apply_validation_options(estimator, options)
    reader = _PartitionReader.from_table(first_table)
    partitions = [dask.delayed(partial(reader.read_partition, file))() for file in files]
    validation_partitions = []
    if (table := FitSettings.from_options(options, first_table, files[0]).validation_table) is not None:
        partition = (
            table.features,
            squeeze_targets(convert_targets(table.targets, table.task)),
            table.sample_weight,
            None,
        )
        validation_partitions.append(dask.delayed(partial(tuple, partition))())
    with _create_client(address), name_options_in_errors():
        if options.metric is not None:
            estimator.set_params(scoring=_build_cluster_scoring(options.metric, first_table, partitions))
        fit_partitions(estimator.set_params(verbose=int(sys.stderr.isatty())), partitions, validation_partitions)


def _apply_validation_options(estimator: Any, options: ValidationOptions) -> None:
    """Set the parameters of `estimator` that `options` imply, and reject the options that would have no effect."""
    if options.time is not None:
        raise InputError("--time cannot be combined with --cluster. Order the files and their rows by a date column.")
    if not has_early_stopping(estimator) and (names := options.select_passed("group", "validation", "cv", "metric")):
        raise InputError(f"With --cluster, {names[0]} applies only to the early stopping of --model boost.")
    if options.cv is not None:
        estimator.set_params(cv=options.cv)


def _build_cluster_scoring(metric: str, first_table: TrainingTable, partitions: list[Any]) -> Any:
    """Return the value of `scoring` for `metric`. It depends on the classes, which the first file may not all have."""
    import dask

    if first_table.task == Task.REGRESSION:
        return build_scoring(metric, first_table)
    labels = dask.compute(*(partition[1].unique() for partition in partitions))
    targets = pl.concat([part.to_frame() for part in labels if len(part)], how="vertical_relaxed")
    return build_scoring(metric, replace(first_table, targets=targets))


def print_cluster_summary(estimator: Any, file_count: int, options: ValidationOptions, *, as_json: bool) -> None:
    """Print the fitted model and, if it has one, its minimum validation loss."""
    losses = getattr(estimator, "validation_loss_", [])
    summary = summarize_model(estimator.model_)
    if as_json:
        print_json(summary | {"validation_loss": float(min(losses)) if len(losses) else None})
        return
    print(f"Read {format_count(file_count, 'file')}. Task: {summary['task']}", end="\n\n")
    print(format_model(estimator.model_, is_brief=True))
    if len(losses):
        row_text = "held-out rows" if options.validation is None else "the validation file, used for early stopping,"
        print(f"\nThe loss on {row_text} fell from {format_number(losses[0])} to {format_number(min(losses))}.")


def _create_client(address: str) -> Any:
    """Connect to the scheduler at `address`, or start a local cluster if it is "local"."""
    from distributed import Client

    # A local cluster listens on loopback only, and serves no dashboard.
    local_options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    try:
        if address != "local":
            return Client(address)
        with block_interrupts():
            return Client(**local_options)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach the cluster at {address}: {error}. --cluster must be a scheduler address or local."
        ) from None


@dataclass(frozen=True)
class _PartitionReader:
    """A reader with the schema of the first file. It has none of the rows, because it is sent to the workers."""

    feature_names: list[str]
    target_names: list[str]
    task: Task
    column_types: dict[str, ColumnType]
    weight_name: str | None
    group_name: str | None
    formats: dict[str, dict[str, str]]

    @classmethod
    def from_table(cls, first_table: TrainingTable) -> Self:
        column_types = {
            name: infer_column_type(table.read_column(index))
            for table in map(to_raw_table, (first_table.features.head(1), first_table.targets.head(1)))
            for index, name in enumerate(table.names or ())
        }
        names = first_table.serialize_metadata_names()
        column_types |= {
            name: ColumnType.NUMBER if role == "weight" else ColumnType.CATEGORY for role, name in names.items()
        }
        feature_names, target_names = first_table.features.columns, first_table.targets.columns
        return cls(
            feature_names,
            target_names,
            first_table.task,
            column_types,
            names.get("weight"),
            names.get("group"),
            first_table.formats,
        )

    def read_partition(self, file: TableFile) -> tuple[pl.DataFrame, Any, Any, Any]:
        """Return `(X, y, sample_weight, groups)` for `file`."""
        if _is_empty(file):  # it may have no columns, or columns without a type
            return pl.DataFrame(), pl.Series(), None, None
        return self._split_columns(self._read_columns(file))

    def _read_columns(self, file: TableFile) -> pl.DataFrame:
        options: dict[str, Any] = {"kinds": self.column_types, "columns": self.column_types} | file.read_options
        (batch,) = read_batches(file.path, None, [], self.formats, **options)
        frame = batch.parsed
        if missing_names := [name for name in self.column_types if name not in frame.columns]:
            raise InputError(f"{file.path} lacks the column {missing_names[0]!r}, which the first file has.")
        is_labeled = pl.all_horizontal(~find_missing_values(frame[name]) for name in self.target_names)
        return drop_missing_targets(frame, self.target_names) if pl.select(is_labeled.any()).item() else frame.clear()

    def _split_columns(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, Any, Any, Any]:
        frame, weights = drop_zero_weights(frame, self.weight_name)
        y = squeeze_targets(convert_targets(frame[self.target_names], self.task))
        return (
            declare_categories(frame[self.feature_names]),
            y,
            None if weights is None else weights.to_numpy(),
            read_groups(frame, self.group_name),
        )
