"""Library-independent representations of a raw column, and the conversions between them."""

import datetime
import decimal
import itertools
import math
import numbers
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.column_types import ColumnType
from hornbeam.data.string_encoder import factorize_strings
from hornbeam.data.text_values import is_missing_marker, parse_date
from hornbeam.exceptions import CellTypeError, InputError

MICROSECONDS_PER_DAY = 86_400e6  # dates are encoded as microseconds since the Unix epoch, in UTC
_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
SMALL_INTEGER_LIMIT = 256
MAX_EXACT_FLOAT_INTEGER = 2**53
_BOOLEAN_STRINGS = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True)
class NumericColumn:
    """A column of numbers, booleans or dates, as a numeric array."""

    values: NDArray  # NaN is missing
    column_type: ColumnType = ColumnType.NUMBER
    is_integer: bool = False
    # Returns the source's own values, for categories and labels. None if `values` are those.
    factorize_source: Callable[[], FactorizedColumn] | None = None


@dataclass(frozen=True)
class FactorizedColumn:
    """A column of arbitrary values, as integer codes that index its unique values."""

    codes: NDArray[np.integer]  # -1 is missing
    unique_values: Any  # a list, or the immutable index of a pandas categorical
    is_categorical: bool = False  # the source dtype is categorical, so the values do not determine the type
    is_ordered: bool = False  # the source dtype declares that `unique_values` are in ascending order
    is_text: bool = False  # the source dtype is string, so the column is categorical if all values are missing
    is_untyped_text: bool = False  # from a 2-D string array, to which NumPy converts the numbers of mixed-type rows


@dataclass(frozen=True)
class StringColumn:
    """A column of strings in Arrow memory."""

    chunks: list[Any]  # nanoarrow arrays
    is_categorical: bool = False  # the source dtype is categorical

    @classmethod
    def from_arrow_stream(cls, column: Any) -> StringColumn:
        """Wrap, without copying, a `column` that implements the Arrow C stream interface."""
        import nanoarrow

        return cls(list(nanoarrow.c_array_stream(column)))


RawColumn = NumericColumn | FactorizedColumn | StringColumn


def normalize_unicode(text: str) -> str:
    """Return `text` in NFC form, so that decomposed Hangul from macOS equals composed Hangul from Windows."""
    return unicodedata.normalize("NFC", text)


def is_missing(cell: Any) -> bool:
    """Return whether `cell` is None, NaN, NaT, `pandas.NA` or the empty string."""
    if isinstance(cell, str):
        return cell == ""
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def convert_array_to_column(values: NDArray) -> RawColumn:
    """Return the 1-D array `values` as a raw column. Datetimes become microseconds, and timedeltas seconds."""
    if type(values) is not np.ndarray and isinstance(values, np.ma.MaskedArray):
        return _convert_masked_array(values)
    match values.dtype.kind:
        case "f":
            return NumericColumn(values)
        case "i" | "u":
            return NumericColumn(values, is_integer=True)
        case "b":
            return NumericColumn(values, ColumnType.BOOLEAN)
        case "M" | "m" as time_type:
            times = values.astype(f"{time_type}8[us]", copy=False)
            microseconds = np.where(np.isnat(times), np.nan, times.view(np.int64))
            if time_type == "M":
                return NumericColumn(microseconds, ColumnType.DATE, False, partial(_factorize_times, values))
            return NumericColumn(microseconds / 1e6, ColumnType.NUMBER, False, partial(_factorize_times, values))
        case "c":
            raise InputError("Complex data not supported")
    return factorize_cells(values.tolist())


def _convert_masked_array(values: np.ma.MaskedArray) -> RawColumn:
    """Convert `values`, with each masked value as a missing one."""
    if not np.ma.is_masked(values):
        return convert_array_to_column(np.asarray(values))
    if values.dtype.kind in "fMm":
        missing_value = np.array("nan" if values.dtype.kind == "f" else "NaT", values.dtype)
        return convert_array_to_column(np.where(values.mask, missing_value, values.data))

    def factorize_source() -> FactorizedColumn:
        return factorize_cells(values.tolist())

    if values.dtype.kind not in "iub":
        return factorize_source()
    column_type = ColumnType.BOOLEAN if values.dtype.kind == "b" else ColumnType.NUMBER
    floats = np.where(values.mask, np.nan, values.data)
    return NumericColumn(floats, column_type, values.dtype.kind != "b", factorize_source)


def _factorize_times(times: NDArray) -> FactorizedColumn:
    unique_times, codes = np.unique(times, return_inverse=True)
    return FactorizedColumn(codes, list(unique_times))  # `tolist` would turn nanoseconds into integers


def factorize_cells(cells: list[Any]) -> FactorizedColumn:
    """Assign codes to `cells` in order of first appearance. Raise `CellTypeError` for an unhashable value."""
    code_by_value: dict[Any, int] = defaultdict(itertools.count().__next__)
    try:
        codes = np.fromiter(map(code_by_value.__getitem__, cells), np.intp, len(cells))
    except TypeError:
        raise _create_cell_type_error(next((cell for cell in cells if cell.__hash__ is None), cells[0])) from None
    if may_merge_booleans(cells, code_by_value):
        typed = factorize_cells([(cell, isinstance(cell, bool | np.bool_)) for cell in cells])
        return replace(typed, unique_values=[cell for cell, _ in typed.unique_values])
    return FactorizedColumn(codes, list(code_by_value))


def may_merge_booleans(cells: Iterable[Any], unique_values: Container[Any]) -> bool:
    """Return whether `cells` has booleans beside numbers. False equals 0, so the first would name both."""
    if 0 not in unique_values and 1 not in unique_values:
        return False
    cell_types = set(map(type, cells))
    other_types = cell_types - {bool, np.bool_}
    return other_types != cell_types and any(issubclass(cell_type, numbers.Number) for cell_type in other_types)


def _create_cell_type_error(cell: Any) -> CellTypeError:
    # scikit-learn's estimator checks match on "argument must be a string ... number".
    return CellTypeError(
        f"found a value of type {type(cell).__name__}, but the argument must be a string, a number, a boolean or a date"
    )


def to_numeric_column(column: RawColumn, column_type: ColumnType) -> NumericColumn:
    """Convert `column` to the numeric encoding of `column_type`. Raise `InputError` if a value does not convert."""
    if not isinstance(column, NumericColumn):
        column = to_factorized_column(column)
        values = np.array([convert_cell_to_number(cell, column_type) for cell in column.unique_values] + [math.nan])
        is_integer = all(_is_integer(cell) or is_missing(cell) for cell in column.unique_values)
        return NumericColumn(values[column.codes], column_type, is_integer)
    if (column.column_type == ColumnType.DATE) != (column_type == ColumnType.DATE) and not np.isnan(
        column.values
    ).all():
        raise InputError(f"found {column.column_type} values; expected {column_type} values")
    return column


def _is_integer(cell: Any) -> bool:
    return isinstance(cell, numbers.Integral) and not isinstance(cell, np.timedelta64)


def convert_cell_to_number(cell: Any, column_type: ColumnType) -> float:
    """Return the numeric encoding of `cell`: NaN if missing, microseconds for a date, and seconds for a time span."""
    if is_missing(cell):
        return math.nan
    try:
        if column_type == ColumnType.DATE:
            return _to_microseconds(cell)
        if isinstance(cell, str):
            return _BOOLEAN_STRINGS[cell.lower()] if cell.lower() in _BOOLEAN_STRINGS else float(cell)
        if isinstance(cell, datetime.timedelta):
            return cell // _MICROSECOND / 1e6
        if isinstance(cell, np.timedelta64):
            return int(cell.astype("m8[us]").view(np.int64)) / 1e6
        if isinstance(cell, datetime.time):
            return cell.hour * 3600 + cell.minute * 60 + cell.second + cell.microsecond / 1e6
        if not isinstance(cell, np.datetime64):  # which `float` accepts if its unit is nanoseconds
            return float(cell)
    except TypeError, ValueError, OverflowError:
        if isinstance(cell, str) and is_missing_marker(cell):
            return math.nan
    raise InputError(f"{cell!r} is not a {column_type}")


def _to_microseconds(cell: Any) -> float:
    """Convert a date, a datetime or their text to microseconds since the epoch. Naive times are treated as UTC."""
    if isinstance(cell, np.datetime64):
        return float(cell.astype("M8[us]").view(np.int64))
    if not isinstance(cell, datetime.datetime):
        cell = parse_date(cell.isoformat() if isinstance(cell, datetime.date) else cell)
    return float((_to_naive_utc(cell) - _EPOCH) // _MICROSECOND)


def _to_naive_utc(time: datetime.datetime) -> datetime.datetime:
    return time if time.tzinfo is None else time.astimezone(datetime.UTC).replace(tzinfo=None)


def to_datetime64(date: Any) -> np.datetime64:
    """Convert a Python, pandas or NumPy `date` without losing precision. A time with a zone is converted to UTC."""
    if hasattr(date, "to_datetime64"):
        return date.to_datetime64()
    return np.datetime64(_to_naive_utc(date) if isinstance(date, datetime.datetime) else date)


def format_date(microseconds: float) -> str:
    """Format `microseconds` since the epoch as an ISO date, with only as much of the time of day as is nonzero."""
    return str(np.datetime_as_string(np.datetime64(math.floor(microseconds), "us"), unit="auto")).replace("T", " ")


def to_factorized_column(column: RawColumn) -> FactorizedColumn:
    """Convert `column` to codes and unique values."""
    if isinstance(column, FactorizedColumn):
        return column
    if isinstance(column, StringColumn):
        return FactorizedColumn(*factorize_strings(column.chunks), column.is_categorical, is_text=True)
    values = column.values
    if column.factorize_source and (not column.is_integer or (np.abs(values) >= MAX_EXACT_FLOAT_INTEGER).any()):
        return column.factorize_source()
    if (
        values.dtype.kind == "i"
        and len(values) > SMALL_INTEGER_LIMIT
        and 0 <= values.min() <= values.max() < SMALL_INTEGER_LIMIT
    ):
        is_present = np.bincount(values) > 0  # class labels are usually small integers, which need no sort
        return FactorizedColumn((np.cumsum(is_present) - 1).take(values), np.flatnonzero(is_present).tolist())
    values = np.unique(values)
    unique_values = values.tolist()
    if column.column_type == ColumnType.BOOLEAN:
        unique_values = [bool(value) if value == value else None for value in unique_values]
    return FactorizedColumn(np.searchsorted(values, column.values), unique_values)


def get_category_names(column: FactorizedColumn) -> list[str]:
    """Return the category name of each unique value of `column`."""
    cells = column.unique_values if isinstance(column.unique_values, list) else column.unique_values.tolist()
    is_normalized = set(map(type, cells)) == {str} and unicodedata.is_normalized("NFC", "\n".join(cells))
    return cells if is_normalized else list(map(to_category_name, cells))


def to_category_name(cell: Any) -> str:
    """Return the string by which `cell` is matched to a category, so that 3, 3.0 and "3" are equal; "" if missing."""
    if isinstance(cell, str):
        return normalize_unicode(cell)
    if is_missing(cell):
        return ""
    if isinstance(cell, datetime.date | np.datetime64):
        return format_date(_to_microseconds(cell))
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        cell = convert_cell_to_number(cell, ColumnType.NUMBER)
    elif isinstance(cell, decimal.Decimal):
        return _format_decimal(cell)
    if isinstance(cell, float | np.floating):
        return str(int(cell)) if float(cell).is_integer() else str(float(cell))
    return str(cell)


def _format_decimal(value: decimal.Decimal) -> str:
    """Return the name of the integer or float that is written like `value`, or else all its significant digits."""
    if value.is_finite() and value == value.to_integral_value():
        return str(int(value))
    float_name = str(float(value))
    return float_name if decimal.Decimal(float_name) == value else format(value, "f").rstrip("0")
