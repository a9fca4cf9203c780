"""Tell copies of a row, as oversampling or a faulty join makes them, from equal rows that are separate observations.

Validating on a copy of a training row rewards memorization. But where few distinct rows are possible, new data repeats
the training rows too, and holding out all equal rows would hide what the model should learn.
"""

import math

import numpy as np
from numpy.typing import NDArray

from hornbeam.model_selection.row_summary import MAX_DISCRETE_VALUES, RowSummary

MIN_DENSITY = 0.3  # the fraction of all combinations of the columns' values above which features recur by chance
MAX_REPEAT_EXPONENT = 1.5


def find_originals(summary: RowSummary) -> NDArray[np.intp] | None:
    """Return, per row, the index of the first row of which it is a copy, or its own. Return None without copies.

    Rows with equal features and targets are copies, except in three cases:

    - The table has few distinct rows: d of them, among more than d ** 1.5 rows.
    - Their features also occur with another target, and theirs is a class, is frequent, or occurs with other features.
    - Their features occur with no other target, but the table holds most combinations of its columns' values.
    """
    row_count = len(summary.feature_hashes)
    rows = _find_repeated_values(summary.feature_hashes)  # usually few, so only they are analyzed
    feature_hashes, targets = summary.feature_hashes[rows], summary.targets[rows]
    _, firsts, distinct_indices = np.unique(feature_hashes + targets, return_index=True, return_inverse=True)
    single_count = row_count - len(rows)
    if len(firsts) == len(rows) or row_count > (single_count + len(firsts)) ** MAX_REPEAT_EXPONENT:
        return None
    target_counts = _count_equal_values(feature_hashes[firsts])
    is_frequent_target = np.ones(len(firsts), bool)
    if not summary.class_count:
        is_frequent_target = _count_equal_values(targets[firsts]) > 1
        is_frequent_target |= _count_equal_values(targets)[firsts] > row_count / MAX_DISCRETE_VALUES
    combination_count = math.inf if summary.column_values is None else math.prod(map(len, summary.column_values))
    is_dense = single_count + (1 / target_counts).sum() >= MIN_DENSITY * combination_count
    is_independent = np.where(target_counts > 1, is_frequent_target, is_dense)
    first_rows = np.where(is_independent[distinct_indices], rows, rows[firsts[distinct_indices]])
    if np.array_equal(first_rows, rows):
        return None
    originals = np.arange(row_count)
    originals[rows] = first_rows
    return originals


def _find_repeated_values(values: NDArray[np.int64]) -> NDArray[np.intp]:
    """Return the indices of the `values` that occur more than once."""
    ordered = np.sort(values)
    if not len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        return np.empty(0, np.intp)
    return np.flatnonzero(repeated.take(np.searchsorted(repeated, values), mode="clip") == values)


def _count_equal_values(values: NDArray[np.integer]) -> NDArray[np.intp]:
    """Return, for each of `values`, the number of times that it occurs."""
    _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[indices]
