"""Table input steps that the commands share."""

from typing import Any

import polars as pl

from hornbeam.cli.options import TableFile
from hornbeam.cli.output import print_message
from hornbeam.exceptions import InputError
from hornbeam.export.formatting import format_count
from hornbeam.files.tables import read_batches
from hornbeam.files.tables.read import Batch


def read_and_print_notes(file: TableFile, **options: Any) -> Batch:
    """Read all of `file` with the additional `options`, and print the reader's notes to standard error."""
    notes: list[str] = []
    (batch,) = read_batches(file.path, None, notes, **file.read_options, **options)
    for note in dict.fromkeys(notes):
        print_message(note)
    return batch


def find_missing_values(column: pl.Series) -> pl.Series:
    """Return the mask of the values of `column` that are null, NaN or empty."""
    if column.dtype.is_float():
        return column.is_nan().fill_null(True)
    return column.eq("").fill_null(True) if column.dtype == pl.String else column.is_null()


def drop_missing_targets(frame: pl.DataFrame, target_names: list[str]) -> pl.DataFrame:
    """Drop the rows in which a column of `target_names` is null, NaN or empty, and print their count."""
    labeled = frame
    for name in target_names:
        labeled = labeled.filter(~find_missing_values(labeled[name]))
    if labeled.is_empty():
        raise InputError(f"No row has a value for {' and '.join(map(repr, target_names))}.")
    if labeled.height < frame.height:
        print_message(f"Dropped {format_count(frame.height - labeled.height, 'row')} with a missing target.")
    return labeled


def squeeze_targets(targets: pl.DataFrame) -> pl.DataFrame | pl.Series:
    """Return `targets` as an estimator's `y`: a Series if it has one column."""
    return targets.to_series() if targets.width == 1 else targets
