"""Matching of user-supplied column names to those in a file."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import count

from hornbeam.exceptions import InputError

_MAX_LISTED_NAMES = 20


def find_column(names: Iterable[str], requested: str) -> str:
    """Return the element of `names` that matches `requested`, as in `match_columns`, or raise InputError."""
    names = list(names)
    if matches := match_columns(names, [requested]):
        return next(iter(matches))
    name_by_key = {_to_match_key(name): name for name in names}
    if similar_keys := get_close_matches(_to_match_key(requested), name_by_key):
        raise InputError(
            f"There is no column {requested!r}; "
            f"did you mean {' or '.join(repr(name_by_key[key]) for key in similar_keys)}?"
        )
    raise InputError(f"There is no column {requested!r}; the columns are {format_names(names)}.")


def match_columns(names: Iterable[str], requested: Iterable[str]) -> dict[str, str]:
    """Map each element of `names` to the element of `requested` that matches it, omitting those without a match.

    An exact match takes precedence. Otherwise case, surrounding whitespace and Unicode normal form are ignored, and
    a requested name with several matches raises InputError.
    """
    requested = dict.fromkeys(requested)
    matches = {}
    unmatched_by_key = defaultdict(list)
    for name in names:
        if name in requested:
            matches[name] = name
        else:
            unmatched_by_key[_to_match_key(name)].append(name)
    for requested_name in [requested_name for requested_name in requested if requested_name not in matches]:
        candidates = unmatched_by_key.pop(_to_match_key(requested_name), [])
        if len(candidates) > 1:
            raise InputError(
                f"{requested_name!r} matches several columns: {format_names(candidates)}; pass an exact name."
            )
        if candidates:
            matches[candidates[0]] = requested_name
    return matches


def normalize_names(names: Iterable[str], notes: list[str]) -> list[str]:
    """Return `names` trimmed and in Unicode NFC, with the suffixes `_2`, `_3` and so on for duplicates."""
    normalized = [unicodedata.normalize("NFC", name.strip()) for name in names]
    reserved, unique_names = set(normalized), dict[str, None]()
    for name in normalized:
        if name in unique_names:
            reserved.add(name := next(f"{name}_{number}" for number in count(2) if f"{name}_{number}" not in reserved))
        unique_names[name] = None
    if renamed := [new for old, new in zip(normalized, unique_names, strict=True) if new != old]:
        notes.append(f"Columns with duplicate names were renamed {format_names(renamed)}.")
    return list(unique_names)


def format_names(names: list[str]) -> str:
    """Format `names` for a message, quoted and truncated to `_MAX_LISTED_NAMES`."""
    text = ", ".join(map(repr, names[:_MAX_LISTED_NAMES]))
    return text if len(names) <= _MAX_LISTED_NAMES else f"{text} and {len(names) - _MAX_LISTED_NAMES:,} more"


def _to_match_key(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().casefold())
