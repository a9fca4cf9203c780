"""The identifiers of a SQL query: names of the table, its columns and the outputs."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from hornbeam.exceptions import InputError
from hornbeam.export.sql.dialects import ASCII_LOWERCASE, Dialect
from hornbeam.model.model import Model

_UNQUOTED_IDENTIFIER = re.compile(r"[A-Za-z_\x80-\U0010ffff][A-Za-z0-9_$\x80-\U0010ffff]*")
_NAME_PART = r'"(?:[^"]|"")+"|[^."]+'


def parse_names(value: Any, parameter: str) -> list[str]:
    """Return the `value` of `parameter`, a string or an iterable of strings, as a list."""
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{parameter} must be a string or a list of strings; got {value!r}.")
    return names


def split_qualified_name(text: str) -> list[str]:
    """Split `text` at the dots outside double quotes, as in `sales."q.1"`. Any other syntax is a single name."""
    if not re.fullmatch(rf"(?:{_NAME_PART})(?:\.(?:{_NAME_PART}))*", text):
        return [text]
    return [part[1:-1].replace('""', '"') if part[0] == '"' else part for part in re.findall(_NAME_PART, text)]


def fold_identifier(name: str) -> str:
    """Return `name` as PostgreSQL stores it if it is written without quotes. A name that needs quotes is unchanged."""
    return name.translate(ASCII_LOWERCASE) if _UNQUOTED_IDENTIFIER.fullmatch(name) else name


def build_result_names(model: Model, keep_names: list[str], dialect: Dialect) -> list[str]:
    """Return `keep_names` and the output names of `model`, after checking them for length and for duplicates."""
    names = ["prediction"]
    if model.target_schema.is_classification:
        names += _make_distinct([f"proba_{label}" for label in model.target_schema.classes], dialect)
    elif model.output_count > 1:
        targets = model.target_schema.names or range(model.output_count)
        names = _make_distinct([f"prediction_{target}" for target in targets], dialect)
    used_keys = set(map(dialect.normalize_identifier, names))
    for name in keep_names:
        if dialect.normalize_identifier(name) in used_keys:
            raise InputError(f"The result would have two columns named {name!r}. Remove it from keep, or rename it.")
        used_keys.add(dialect.normalize_identifier(name))
    return keep_names + names


def _make_distinct(names: list[str], dialect: Dialect) -> list[str]:
    """Append `_<index>` to all `names` that collide in `dialect` or differ only in their Unicode normalization form."""
    while True:
        for name in names:
            if len(name.encode()) > dialect.max_identifier_bytes:
                raise InputError(
                    f"The output name {name!r} exceeds {dialect.display_name}'s identifier limit of"
                    f" {dialect.max_identifier_bytes} bytes. Shorten the class label or target name and refit."
                )
        keys = [dialect.normalize_identifier(unicodedata.normalize("NFC", name)) for name in names]
        key_counts = Counter(keys)
        if len(key_counts) == len(names):
            return names
        names = [f"{name}_{index}" if key_counts[keys[index]] > 1 else name for index, name in enumerate(names)]


def validate_distinct_identifiers(
    model_names: Sequence[str], sql_names: Sequence[str], input_indices: list[int], dialect: Dialect
) -> None:
    """Raise `InputError` if `dialect` would resolve a column in `input_indices` to an earlier one of `sql_names`."""
    first_index_by_key: dict[object, int] = {}
    for index, name in enumerate(sql_names):
        first_index_by_key.setdefault(dialect.normalize_identifier(name), index)
    for index in input_indices:
        if (first_index := first_index_by_key[dialect.normalize_identifier(sql_names[index])]) != index:
            reason = (
                f"Both are named {sql_names[index]!r}"
                if sql_names[index] == sql_names[first_index]
                else f"{dialect.display_name} {dialect.normalization_description}"
            )
            raise InputError(
                f"The query cannot distinguish the columns {model_names[first_index]!r} and {model_names[index]!r}."
                f" {reason}. Rename one of them in the table, and pass feature_names."
            )
