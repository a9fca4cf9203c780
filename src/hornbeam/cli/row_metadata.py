"""Checks of the columns of `--weight`, `--group` and `--time`."""

import polars as pl

from hornbeam.cli.output import print_message
from hornbeam.cli.table_input import find_missing_values
from hornbeam.exceptions import InputError
from hornbeam.export.formatting import escape_unprintable, format_count
from hornbeam.files.tables import find_column


def find_option_column(names: list[str], requested: str, option_name: str) -> str:
    """Return the element of `names` that matches `requested`, or raise an InputError that names the option."""
    try:
        return find_column(names, requested)
    except InputError as error:
        raise InputError(f"{option_name}: {error}") from None


def drop_zero_weights(frame: pl.DataFrame, name: str | None) -> tuple[pl.DataFrame, pl.Series | None]:
    """Return the rows of `frame` with a positive value in the weight column `name`, and those values."""
    if name is None:
        return frame, None
    column = frame[name]
    _reject_missing_values(column, "--weight")
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        raise InputError(f"--weight {name!r} must contain numbers, but has the value {_find_non_number(column)!r}.")
    weights = column.cast(pl.Float64)
    if len(invalid_weights := weights.filter((weights < 0) | weights.is_infinite())):
        raise InputError(f"--weight {name!r} has the value {invalid_weights[0]:g}; expected finite numbers >= 0.")
    if 0 < (zero_count := int((weights == 0).sum())) < frame.height:
        print_message(f"Dropped {format_count(zero_count, 'row')} with weight 0.")
    return frame.filter(weights > 0), weights.filter(weights > 0)


def require_weighted_rows(frame: pl.DataFrame, name: str | None) -> None:
    """Raise InputError if `drop_zero_weights` left no row in `frame`."""
    if frame.is_empty():
        raise InputError(f"--weight {name!r} is 0 in every row; expected at least one positive weight.")


def describe_weights(weights: pl.Series | None) -> str:
    """Return the clause that names the weight column in a heading, or "" without `weights`."""
    return "" if weights is None else f", weighted by {escape_unprintable(weights.name)}"


def read_groups(frame: pl.DataFrame, name: str | None) -> pl.Series | None:
    """Return the group column `name` of `frame`, which must have no missing values."""
    if name is None:
        return None
    _reject_missing_values(frame[name], "--group")
    return frame[name]


def read_times(frame: pl.DataFrame, name: str | None) -> pl.Series | None:
    """Return the time column `name` of `frame`, with null for missing values."""
    if name is None:
        return None
    times = frame[name].fill_nan(None) if frame[name].dtype.is_float() else frame[name]
    known_times = times.drop_nulls()
    if len(known_times) and not (times.dtype.is_numeric() or times.dtype.is_temporal()):
        raise InputError(
            f"--time {name!r} must contain dates or numbers, but has values such as {_find_non_number(known_times)!r}."
        )
    if (time_count := known_times.n_unique()) < 2:
        raise InputError(f"--time {name!r} has {format_count(time_count, 'distinct value')}; expected at least 2.")
    if missing_count := times.null_count():
        print_message(f"--time {name!r} is missing in {format_count(missing_count, 'row')}, sorted as the earliest.")
    return times


def _find_non_number(column: pl.Series) -> str:
    """Return the first value of `column` that does not parse as a number, or its first value if all do."""
    texts = column.cast(pl.String)
    return texts[texts.cast(pl.Float64, strict=False).is_null().arg_max() or 0][:60]


def _reject_missing_values(column: pl.Series, option_name: str) -> None:
    if missing_count := int(find_missing_values(column).sum()):
        raise InputError(
            f"{option_name} {column.name!r} is missing in {format_count(missing_count, 'row')}; expected a value in "
            "every row."
        )
