"""Resolution of the parameters that refer to the columns of `X`."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.adapters import RawTable
from hornbeam.data.columns import normalize_unicode
from hornbeam.data.dataset import Dataset
from hornbeam.exceptions import InputError


def _find_column_index(column: Any, names: list[str] | None, column_count: int, parameter: str) -> int:
    """Return the index of `column`, a name or an index. `parameter` is the name used in the error message."""
    if isinstance(column, str) and names and normalize_unicode(column) in names:
        return names.index(normalize_unicode(column))
    is_index = isinstance(column, numbers.Integral) and 0 <= int(column) < column_count
    if names and str(column) in names and not (is_index and names[column] == str(column)):
        meanings = f"ambiguous: it is the name of one column and the index of {names[column]!r}" if is_index else ""
        raise InputError(
            f"{parameter} contains {column}, which is {meanings or 'not a column index of X'}. Pass a column name "
            f"as a string, such as {str(column)!r}."
        )
    if is_index:
        return int(column)
    raise InputError(f"{parameter} contains {column!r}, which is not a column name or index of X.")


def resolve_categorical_features(categorical_features: Any, table: RawTable) -> set[int]:
    """Return the column indices that `categorical_features` selects by name, index or boolean mask."""
    if categorical_features is None or isinstance(categorical_features, str):
        return set()
    if np.asarray(categorical_features).dtype != bool:
        return {
            _find_column_index(column, table.names, table.column_count, "categorical_features")
            for column in categorical_features
        }
    if len(categorical_features) != table.column_count:
        raise InputError(
            f"categorical_features is a boolean mask of length {len(categorical_features)}; expected "
            f"{table.column_count}, the number of columns in X."
        )
    return set(np.flatnonzero(categorical_features).tolist())


def resolve_monotonic_constraints(monotonic_cst: Any, dataset: Dataset) -> NDArray[np.int64]:
    """Validate `monotonic_cst` and return one constraint (-1, 0 or 1) per column."""
    constraints = np.zeros(dataset.column_count, np.int64)
    if monotonic_cst is None:
        return constraints
    names = dataset.schema.names if dataset.schema.has_column_names else None
    if not isinstance(monotonic_cst, Mapping):
        if len(monotonic_cst) != dataset.column_count:
            raise InputError(
                f"monotonic_cst has {len(monotonic_cst)} entries, but X has {dataset.column_count} columns."
            )
        monotonic_cst, names = dict(enumerate(monotonic_cst)), None
    for column, sign in monotonic_cst.items():
        if sign not in (-1, 0, 1):
            raise InputError(f"monotonic_cst values must be -1, 0 or 1, not {sign!r}.")
        column_index = _find_column_index(column, names, dataset.column_count, "monotonic_cst")
        if sign and dataset.category_counts[column_index]:
            raise InputError(
                f"monotonic_cst cannot constrain categorical column {column!r}: categories are unordered. Declare "
                "their order with pandas.Categorical(values, categories, ordered=True)."
            )
        constraints[column_index] = sign
    if constraints.any() and dataset.output_count > (2 if dataset.class_count else 1):
        raise InputError("monotonic_cst requires binary classification or single-output regression.")
    return constraints


def resolve_max_features(max_features: Any, column_count: int) -> int:
    """Convert `max_features` (None, a count, a fraction, "sqrt" or "log2") to a count in [1, `column_count`]."""
    if max_features is None:
        return column_count
    if isinstance(max_features, numbers.Integral):
        return min(int(max_features), column_count)
    if isinstance(max_features, str):
        return max(1, int(math.sqrt(column_count) if max_features == "sqrt" else math.log2(column_count)))
    return max(1, int(max_features * column_count))
