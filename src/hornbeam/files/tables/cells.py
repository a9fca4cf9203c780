"""Cleaning and type inference for string cells, and conversion of columns with a stored dtype."""

import re
import unicodedata
from collections import Counter

import polars as pl

from hornbeam.data.column_types import ColumnType
from hornbeam.exceptions import CellTypeError
from hornbeam.files.tables.dates import DATE_PATTERN, DURATION_PATTERN
from hornbeam.files.tables.numbers import NUMBER_PATTERN

BOOLEANS = {"true": True, "false": False}
STORED_NUMBER_PREFIX = "\u2029"  # marks a workbook's numeric cell; it is whitespace, so trimming removes it
R_MISSING_MARKER = "NA"  # R writes this for a missing value in a column of any type
AMBIGUOUS_MARKERS = (R_MISSING_MARKER, "?")  # in a categorical column, either a missing value or a category
NUMBER_OR_DATE_PATTERN = f"{NUMBER_PATTERN}|{DATE_PATTERN}|{DURATION_PATTERN}"
# Applies only to numbers, dates and booleans: in a categorical column, NA can be Namibia and None a valid value.
MISSING_MARKER_PATTERN = (
    r"(?i)^(?:na|n/a|n\.a\.|nan|nat|<na>|null|none|missing|\\n|[-–—.?]|--"
    r"|#(?:n/a|nv|div/0!|value!|ref!|name\?|num!|null!)|)$"
)
_MISSING_MARKER_REGEX = re.compile(MISSING_MARKER_PATTERN)
_REGEX_BY_TYPE = {  # dates are first because 04.03.2026 also matches the number pattern
    ColumnType.DATE: re.compile(DATE_PATTERN),
    ColumnType.NUMBER: re.compile(f"{NUMBER_PATTERN}|{DURATION_PATTERN}|(?i:^[-+]?inf(?:inity)?$)"),
}
_SAMPLE_CELLS = 200


def trim_text(column: pl.Series) -> pl.Series:
    """Trim `column` if it contains strings, and replace empty strings with null."""
    if column.dtype != pl.String:
        return column
    trimmed = column.alias("").str.strip_chars()
    return set_null_where(trimmed, trimmed == "")


def clean_text(text: pl.Series) -> pl.Series:
    """Trim `text`, convert it to Unicode NFC, and replace no-break spaces with spaces."""
    text = trim_text(text)
    is_ascii = text.str.len_bytes().sum() == text.str.len_chars().sum()
    return text if is_ascii else text.str.normalize("NFC").str.replace_all("\u00a0", " ", literal=True)


def set_null_where(column: pl.Series, is_missing: pl.Series) -> pl.Series:
    return column.set(is_missing, None) if is_missing.any() else column


def nullify_missing_markers(text: pl.Series) -> pl.Series:
    return set_null_where(text, text.str.contains(MISSING_MARKER_PATTERN))


def infer_column_type(text: pl.Series) -> ColumnType:
    """Infer the type from an evenly spaced sample of `text`: a majority of dates or numbers, or only booleans."""
    sample = _count_non_missing_cells(text.gather_every(len(text) // _SAMPLE_CELLS + 1))
    sample = sample or _count_non_missing_cells(nullify_missing_markers(trim_text(text)).drop_nulls()[:_SAMPLE_CELLS])
    for column_type, regex in _REGEX_BY_TYPE.items():
        if 2 * sum(sample[cell] for cell in filter(regex.match, sample)) > sample.total():
            return column_type
    return ColumnType.BOOLEAN if sample and all(cell.lower() in BOOLEANS for cell in sample) else ColumnType.CATEGORY


def _count_non_missing_cells(text: pl.Series) -> Counter[str]:
    """Count the distinct cells that are not missing markers. On a small sample, `re` is faster than Polars."""
    counts = Counter(text.to_list())
    cleaned = ((unicodedata.normalize("NFC", cell.strip()), count) for cell, count in counts.items() if cell)
    return Counter({cell: count for cell, count in cleaned if not _MISSING_MARKER_REGEX.match(cell)})


def convert_stored_column(column: pl.Series, name: str, column_type: ColumnType | None) -> pl.Series:
    """Convert `column` to a supported dtype, or to strings for parsing if that dtype is not of `column_type`."""
    dtype = column.dtype
    if dtype.is_nested() or dtype == pl.Binary:
        raise CellTypeError(f"Column {name!r} has unsupported dtype {dtype.base_type()}; flatten or exclude it.")
    if isinstance(dtype, pl.Decimal):
        converted = column.cast(pl.Float64 if dtype.scale else pl.Int64, strict=False)
        column = converted if converted.count() == column.count() else column.cast(pl.String)
    elif dtype == pl.Duration:
        column = column.dt.total_seconds(fractional=True)
    elif dtype == pl.Time and column_type == ColumnType.NUMBER:
        column = column.cast(pl.Int64) / 1e9
    if column.dtype.is_numeric() or dtype == pl.Time:
        stored_type: ColumnType | None = ColumnType.NUMBER
    else:
        stored_type = ColumnType.DATE if dtype.is_temporal() else ColumnType.BOOLEAN if dtype == pl.Boolean else None
    if stored_type and column_type in (None, stored_type):
        return column
    # pandas stores integers as floats if a value is missing, and the category 3 must remain "3".
    return (
        column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        if column.dtype.is_float()
        else column.cast(pl.String)
    )
