"""The type tags of class labels that JSON lacks, such as dates and decimals."""

import datetime
import decimal
import re
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

_MICROSECOND = datetime.timedelta(microseconds=1)
_MAX_DECIMAL_EXPONENT = 1000  # a label is printed with all its digits


def _decode_decimal(text: str) -> decimal.Decimal:
    value = decimal.Decimal(text)
    if abs(value.adjusted()) > _MAX_DECIMAL_EXPONENT or value.is_nan():
        raise ValueError
    return value


def _decode_times(content: list[Any]) -> Any:
    """Decode a NumPy date or duration, or an array of them, from its dtype and its integer counts."""
    dtype, counts = content
    if not re.fullmatch(r"<[Mm]8\[(Y|M|W|D|h|m|s|ms|us|ns)\]", dtype):
        raise ValueError
    return np.array(counts, np.int64).view(dtype)[()]


# The type, encoder and decoder of each tag. A datetime is also a date, so it comes first.
_CODECS: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "datetime": (datetime.datetime, lambda value: value.isoformat(), datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, lambda value: value // _MICROSECOND, lambda count: count * _MICROSECOND),
    "times": (
        np.datetime64 | np.timedelta64,
        lambda value: [value.dtype.str, int(value.view(np.int64))],
        _decode_times,
    ),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (decimal.Decimal, str, _decode_decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
}
SCALAR_TAGS = frozenset(_CODECS)
STORABLE_TYPES = (str, int, float, *(value_type for value_type, _, _ in _CODECS.values()))


def encode_scalar(value: Any) -> dict[str, Any] | None:
    """Return `value` as a JSON object whose only key is its type tag, or None if no tag stores it exactly."""
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):  # pandas' subclasses are more precise
        return None if getattr(value, "tzinfo", None) else encode_scalar(value.to_numpy())
    for tag, (value_type, encode, _) in _CODECS.items():
        if isinstance(value, value_type):
            return {tag: encode(value)}
    return None


def decode_scalar(tag: str, content: Any) -> Any:
    """Invert `encode_scalar`. Raise `ValueError` if `tag` is unknown or `content` is invalid."""
    try:
        return _CODECS[tag][2](content)
    except ValueError, TypeError, KeyError, AttributeError, ArithmeticError:
        raise ValueError(f"a tagged value is invalid; expected a valid {', '.join(_CODECS)}") from None
