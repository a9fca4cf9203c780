"""SQL expressions that encode a raw column as the schema does: as a double or as a category code."""

import datetime
import math
import re
import unicodedata

from hornbeam.data.column_types import ColumnType
from hornbeam.data.columns import factorize_cells, to_category_name, to_numeric_column
from hornbeam.data.schema import Column
from hornbeam.export.sql.dialects import Dialect

_ISO_DATE_PREFIX = re.compile(r"\d{4}-\d\d-\d\d( |$)")


def build_input_expression(column: Column, reference: str, dialect: Dialect, uses_fractional_instances: bool) -> str:
    """Return an expression that encodes `column`, whose qualified SQL name is `reference`.

    A missing number is NULL. With n categories, an unseen category gets the code n and a missing one n + 1; with
    `uses_fractional_instances`, both are NULL.
    """
    if column.column_type == ColumnType.CATEGORY:
        missing_test, lookups = _build_category_lookups(column, reference, dialect)
        category_count = len(column.categories)
        if uses_fractional_instances:
            return f"coalesce({', '.join(lookups)}, NULL)" if lookups else "CAST(NULL AS INTEGER)"
        missing_code = f"CASE WHEN {missing_test} THEN {category_count + 1} END"
        return f"coalesce({', '.join([missing_code, *lookups])}, {category_count})"
    if column.column_type == ColumnType.DATE:
        return dialect.cast_to_microseconds(reference)
    return dialect.cast_to_double(reference)


def _build_category_lookups(column: Column, reference: str, dialect: Dialect) -> tuple[str, list[str]]:
    """Return a predicate that tests `reference` for a missing value, and expressions that look up its category code.

    The lookups match by text, by numeric value and by date, in that order. The first that is not NULL is the code.
    """
    codes = {name: code for code, name in enumerate(column.categories)}
    text_codes = {dialect.format_string(name): code for name, code in codes.items()}
    # Engines format floats and dates differently, so those are matched by value.
    number_codes = {value: code for name, code in codes.items() if (value := _parse_number_category(name)) is not None}
    date_codes = {
        dialect.format_double(value): code
        for name, code in codes.items()
        if (value := _parse_date_category(name)) is not None
    }
    if dialect.compares_raw_values:
        # The text key also matches decomposed (NFD) text, booleans stored as 0 and 1, and integers.
        text_codes |= {dialect.format_string(unicodedata.normalize("NFD", name)): code for name, code in codes.items()}
        text_codes |= {str(bit): codes[name] for bit, name in enumerate(("false", "true")) if name in codes}
        text_codes |= {name: code for name, code in codes.items() if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name)}
        number_codes = {
            value: code for value, code in number_codes.items() if not value.is_integer() or abs(value) >= 1e17
        }
        date_codes = date_codes if len(date_codes) == len(codes) else {}
    float_codes = {dialect.format_double(value): code for value, code in number_codes.items()}
    keys = dialect.build_category_keys(reference)
    lookup_tables = [(keys.text, text_codes), (keys.number, float_codes), (keys.date, date_codes)]
    return keys.missing_test, [dialect.build_code_lookup(key, table) for key, table in lookup_tables if table]


def _parse_number_category(name: str) -> float | None:
    """Return the number whose canonical category name is `name`, or None."""
    try:
        value = float(name)
    except ValueError:
        return None
    return value if not math.isnan(value) and to_category_name(value) == name else None


def _parse_date_category(name: str) -> float | None:
    """Return the date whose canonical category name is `name`, in microseconds since the Unix epoch, or None."""
    try:
        date = datetime.datetime.fromisoformat(name) if _ISO_DATE_PREFIX.match(name) else None
    except ValueError:
        return None
    if date is None or to_category_name(date) != name:
        return None
    return float(to_numeric_column(factorize_cells([date]), ColumnType.DATE).values[0])
