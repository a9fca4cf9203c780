"""Matching of a value to a category that has another name because it was given in another type."""

import decimal
import numbers
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from hornbeam.data.columns import to_category_name
from hornbeam.data.text_values import is_number_text

BOOLEAN_NUMBER_NAMES = {"false": "0", "true": "1"}
_MAX_FLOAT32_FRACTION = 2.0**23  # every float32 from here on is an integer


class CategoryAliases:
    """The codes of the values that equal one of `categories` but do not have its name.

    Such values are False for 0, a float32 for the float64 that rounds to it and the reverse, and 1.1 for "1.10". Text
    matches only by name. If `has_legacy_names`, the categories are from an earlier release; see
    `_find_legacy_code`.
    """

    def __init__(self, categories: Sequence[str], has_legacy_names: bool) -> None:
        self._code_by_name = {name: code for code, name in enumerate(categories)}
        self._code_by_float32: dict[float | None, int] = {}  # of the categories that were given as float32
        self._has_legacy_names = has_legacy_names
        self._has_only_float_names = has_legacy_names and all(name == _to_float_name(name) for name in categories)
        for code, name in enumerate(categories):
            if is_number_text(name):
                self._add_number(name, code)
        for names in BOOLEAN_NUMBER_NAMES.items():
            for name, alias in (names, names[::-1]):
                if name in self._code_by_name:
                    self._code_by_name.setdefault(alias, self._code_by_name[name])

    def _add_number(self, name: str, code: int) -> None:
        if "e" not in name.lower():  # a code such as 1E999999 would have a name of a million digits
            self._code_by_name.setdefault(to_category_name(decimal.Decimal(name)), code)
        if (rounded := _round_to_float32(value := float(name))) is not None:
            self._code_by_name.setdefault(to_category_name(rounded), code)
            if rounded == value != float(str(np.float32(value))):  # unlike 0.5, nobody wrote these digits
                self._code_by_float32[rounded] = code

    def find_code(self, cell: Any) -> int | None:
        """Return the code of `cell`, whose name is not a category, or None if it is unseen."""
        code = self._code_by_name.get(to_category_name(cell))
        if code is None and isinstance(cell, float | np.floating | decimal.Decimal):
            code = self._code_by_float32.get(_round_to_float32(float(cell)))
        return self._find_legacy_code(cell) if code is None and self._has_legacy_names else code

    def _find_legacy_code(self, cell: Any) -> int | None:
        """Match `cell` as the releases that wrote format 1 did.

        They named a timedelta by `str`, and read nullable integers, decimals and NumPy string arrays through float64.
        """
        if isinstance(cell, np.timedelta64) and "pandas" in sys.modules:  # as pandas yields Arrow durations
            cell = sys.modules["pandas"].Timedelta(cell)
        code = self._code_by_name.get(str(cell))
        if code is None and self._has_only_float_names and isinstance(cell, str | numbers.Real | decimal.Decimal):
            return self._code_by_name.get(_to_float_name(cell))
        return code


def _to_float_name(cell: Any) -> str:
    """Return the category name of `cell` as a float64, or "" if it has none."""
    with suppress(ValueError, TypeError, OverflowError):
        return to_category_name(float(cell))
    return ""


def _round_to_float32(value: float) -> float | None:
    """Return the float32 nearest to `value`, or None if that is an integer, since integers match only exactly."""
    rounded = float(np.float32(value)) if abs(value) < _MAX_FLOAT32_FRACTION else 0.0
    return None if rounded.is_integer() else rounded
