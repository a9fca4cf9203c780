"""Data checks for string columns: identifiers, mistyped numbers and near-duplicate categories."""

import re
import shlex
import unicodedata

import polars as pl

from hornbeam.exceptions import InputError
from hornbeam.files.tables.cells import nullify_missing_markers
from hornbeam.files.tables.numbers import NUMBER_PATTERN

MAX_INTEGER_CLASSES = 10  # an integer target with more distinct values implies regression
IDENTIFIER_MIN_DISTINCT_FRACTION = 0.9
IDENTIFIER_MIN_ROWS = 20
MAX_MISTYPED_VALUES = 2  # more non-numeric values than this suggest a coding scheme
_INDEX_NAME_REGEX = re.compile(r"column_1|Unnamed: 0(?:\.\d+)?|__index_level_0__|\.\.\.1|row\.?names")  # pandas, R
_ID_NAME_REGEX = re.compile(r"(?i)(?:^|[\W_])(?:id|index|no\.?)$|(?-i:[a-z]I[dD])$|^#$|번호$|^[순연]번$")
_TIME_NAME_REGEX = re.compile(
    r"(?i)(?<![a-z])(?:year|month|week|day|date|hour|time|period|step|age)s?(?![a-z])|[연년]도|주차|일차|나이"
)


def format_type_option(name: str, column_type: str) -> str:
    """Return the shell-quoted option that reads column `name` as `column_type`."""
    return f"--kind {name if name.isidentifier() else shlex.quote(name)}={column_type}"


def format_category_option(name: str) -> str:
    return format_type_option(name, "category")


def is_row_index(column: pl.Series, has_header: bool) -> bool:
    """Return whether `column` numbers the rows: it has distinct integers that count up, or the name of an index."""
    if not column.dtype.is_integer() or column.has_nulls():
        return False
    name, values = column.name, column.alias("")
    has_id_name, is_long = _ID_NAME_REGEX.search(name), len(values) >= IDENTIFIER_MIN_ROWS
    if (has_header and _INDEX_NAME_REGEX.fullmatch(name)) or (has_id_name and is_long):
        return values.n_unique() == len(values)
    if not (is_long or has_id_name) or _TIME_NAME_REGEX.search(name) or not values.is_sorted():
        return False
    steps = values.diff().drop_nulls()  # deleted rows leave a few gaps
    return (steps > 0).all() and (steps == 1).sum() >= IDENTIFIER_MIN_DISTINCT_FRACTION * len(steps)


def is_identifier_column(column: pl.Series) -> bool:
    """Return whether `column` has enough strings, nearly all distinct, to be a row identifier."""
    value_count = column.count()
    return (
        column.dtype == pl.String
        and value_count >= IDENTIFIER_MIN_ROWS
        and column.drop_nulls().n_unique() >= IDENTIFIER_MIN_DISTINCT_FRACTION * value_count
    )


def check_mistyped_numbers(column: pl.Series) -> None:
    """Raise InputError if `column` is numeric except for one or two values.

    Otherwise a single mistyped cell would make the column categorical, or cause it to be dropped as an identifier.
    """
    values = nullify_missing_markers(column.alias("cells").unique()).drop_nulls()
    is_number = values.str.contains(NUMBER_PATTERN)
    non_numeric = values.filter(~is_number).sort()
    has_leading_zeros = values.str.contains(r"^0\d").any()
    is_mostly_numeric = is_number.sum() > 2 * MAX_INTEGER_CLASSES and 0 < len(non_numeric) <= MAX_MISTYPED_VALUES
    if is_mostly_numeric and not has_leading_zeros:
        raise InputError(
            f"Column {column.name!r} contains numbers, but also {non_numeric[0][:60]!r}. Fix or clear such cells; "
            f"{format_category_option(column.name)} reads the column as categorical, and --drop excludes it."
        )


def describe_near_duplicates(column: pl.Series) -> str | None:
    """Describe two values of `column` that differ only in case, character width or whitespace, if there are any."""
    first_value_by_key: dict[str, str] = {}
    for value in column.drop_nulls().unique().sort():
        key = "".join(unicodedata.normalize("NFKC", value).casefold().split())
        if (first_value := first_value_by_key.setdefault(key, value)) != value:
            return f"{first_value!r} and {value!r} differ only in case, width or spaces"
    return None


def check_class_labels(column: pl.Series) -> None:
    """Raise InputError if a string target has near-duplicate labels, is mostly numeric, or is an identifier."""
    if column.dtype != pl.String:
        return
    hint = f"{format_category_option(column.name)} accepts the labels unchanged"
    labels = column.unique().sort()
    if near_duplicates := describe_near_duplicates(labels):
        raise InputError(f"The classes {near_duplicates}. Fix the file; {hint}.")
    non_numeric = labels.filter(labels.cast(pl.Float64, strict=False).is_null())
    if len(labels) > 2 * MAX_INTEGER_CLASSES and 0 < len(non_numeric) < len(labels) / 4:
        raise InputError(
            f"The target {column.name!r} contains numbers, but also {non_numeric[0]!r}. Fix the file; {hint}."
        )
    if is_identifier_column(column):
        raise InputError(f"The target {column.name!r} has a different class in nearly every row; {hint}.")
