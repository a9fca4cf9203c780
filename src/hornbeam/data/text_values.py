"""The unambiguous text forms of numbers and dates. The file reader, which can ask the user, accepts many more."""

import datetime
import re

# What `str` makes of a missing value, and what pandas reads as one. In a categorical column, these are categories.
_MISSING_MARKERS = frozenset(("", "nan", "nat", "na", "n/a", "<na>", "null", "none"))
# A leading zero marks a code, such as 007 or 008.45.
_NUMBER = re.compile(r"[+-]?(((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][+-]?[0-9]+)?|inf|Infinity)")
_YEAR_FIRST_DATE = re.compile(
    r"([0-9]{4})(?:([-/.]) ?([0-9]{1,2})\2 ?([0-9]{1,2})\.?|년 ?([0-9]{1,2})월 ?([0-9]{1,2})일)"
    r"(?:[ T]([0-9]{1,2})(:[0-9]{2}.*))?"
)


def is_missing_marker(text: str) -> bool:
    """Return whether `text` is a missing value in a column of numbers or dates."""
    return text.strip().lower() in _MISSING_MARKERS


def is_number_text(text: str) -> bool:
    """Return whether `text` is a number without leading zeros, digit grouping or a unit."""
    return _NUMBER.fullmatch(text.strip()) is not None


def is_date_text(text: str) -> bool:
    """Return whether `text` is a valid year, month and day, in that order, with an optional time."""
    if not _YEAR_FIRST_DATE.fullmatch(text.strip()):
        return False
    try:
        parse_date(text)
    except ValueError:
        return False
    return True


def parse_date(text: str) -> datetime.datetime:
    """Parse ISO 8601, or a year-first date such as 2026/3/1, 2026. 3. 1. or 2026년 3월 1일, or raise `ValueError`."""
    try:
        return datetime.datetime.fromisoformat(text)
    except ValueError:
        if (match := _YEAR_FIRST_DATE.fullmatch(text.strip())) is None:
            raise
    time = f"T{match[7]:0>2}{match[8]}" if match[7] else ""
    return datetime.datetime.fromisoformat(f"{match[1]}-{match[3] or match[5]:0>2}-{match[4] or match[6]:0>2}{time}")
