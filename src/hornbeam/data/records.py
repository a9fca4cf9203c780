"""Rows that name their values: mappings, named tuples, database rows, pandas Series and NumPy records."""

from collections.abc import Mapping, Sequence
from keyword import iskeyword
from typing import Any

import numpy as np

from hornbeam.exceptions import InputError

ITERTUPLES_INDEX_FIELD = "Index"


def get_field_names(row: Any) -> Sequence[Any] | None:
    """Return the names of the values of `row`, or None if it has none."""
    if hasattr(type(row), "keys") and not hasattr(type(row), "iterrows"):  # a pandas data frame has keys too
        return list(row.keys())
    return row.dtype.names if isinstance(row, np.void) else getattr(row, "_fields", None)


def is_record(row: Any) -> bool:
    return get_field_names(row) is not None


def to_mappings(records: Sequence[Any]) -> Sequence[Mapping]:
    """Return each of `records` as a mapping from field names to values."""
    if all(issubclass(record_type, Mapping) for record_type in set(map(type, records))):
        return records
    return list(map(_to_mapping, records))


def _to_mapping(record: Any) -> Mapping:
    if isinstance(record, Mapping):
        return record
    if (names := get_field_names(record)) is None:
        raise InputError(f"The first row of X names its values, but another row is a {type(record).__name__}.")
    if len(mapping := dict(zip(names, record, strict=True))) < len(names):
        raise InputError(f"The table has more than one column named {max(names, key=names.count)!r}.")
    return mapping


def match_renamed_fields(fields: list[str], names: list[str]) -> list[int] | None:
    """Return the index in `fields` of each of `names`, if the fields are those names as a named tuple renames them.

    pandas' `itertuples` renames a column such as "my job" to `_1`. Such a field is matched by position, provided that
    the other fields match `names` in order.
    """
    indices = [index for index, field in enumerate(fields) if field != ITERTUPLES_INDEX_FIELD or field in names]
    is_match = len(indices) == len(names) and all(
        fields[index] == name or _is_renamed(fields[index], name) for index, name in zip(indices, names, strict=True)
    )
    return indices if is_match else None


def _is_renamed(field: str, name: str) -> bool:
    is_positional_field = field.startswith("_") and field[1:].isdigit()
    return is_positional_field and (not name.isidentifier() or iskeyword(name) or name.startswith("_"))
