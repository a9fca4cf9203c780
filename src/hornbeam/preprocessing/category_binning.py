"""Histogram bins for categorical columns with too many categories for one-byte codes.

Each frequent category has a bin, and all others share the last one. A node cannot estimate the mean of a rare category,
so those are left to the target encodings.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.bin_edges import MISSING_CODE
from hornbeam.preprocessing.target_encoding import CategoryCodes

MIN_FREQUENT_ROWS = 8
# Every node has a histogram of all bins, so their number is limited: per column, and over all columns.
MIN_BIN_LIMIT, MAX_BIN_LIMIT, TOTAL_BIN_LIMIT = 255, 4095, 1 << 14


@dataclass(frozen=True)
class WideColumns:
    """The bin codes of the high-cardinality columns that have frequent categories."""

    source_columns: NDArray[np.int64]
    frequent_categories: list[NDArray[np.int32]]  # per column, ascending: the category of each bin but the last
    codes: NDArray[np.int32]  # shape (row_count, column_count); bin `b` has code `b + 1`

    @property
    def bin_counts(self) -> NDArray[np.int64]:
        return np.array([len(categories) + 1 for categories in self.frequent_categories], np.int64)


NO_WIDE_COLUMNS = WideColumns(np.empty(0, np.int64), [], np.empty((0, 0), np.int32))


def bin_wide_columns(columns: list[CategoryCodes], row_counts: list[NDArray[np.int64]]) -> WideColumns:
    """Assign bins to `columns`. `row_counts` has the number of training rows per code of each, over all machines."""
    frequent = [np.flatnonzero(counts[:-2] >= MIN_FREQUENT_ROWS) for counts in row_counts]
    selected = [index for index, categories in enumerate(frequent) if len(categories)]
    if not selected:
        return NO_WIDE_COLUMNS
    bin_limit = min(max(TOTAL_BIN_LIMIT // len(selected), MIN_BIN_LIMIT), MAX_BIN_LIMIT)
    frequent_categories, codes = [], []
    for index in selected:
        by_frequency = np.argsort(-row_counts[index][frequent[index]], kind="stable")
        categories = np.sort(frequent[index][by_frequency[:bin_limit]]).astype(np.int32)
        bin_codes = np.full(columns[index].code_count, len(categories) + 1, np.int32)
        bin_codes[categories] = 1 + np.arange(len(categories))
        bin_codes[-1] = MISSING_CODE
        frequent_categories.append(categories)
        codes.append(bin_codes[columns[index].codes])
    source_columns = np.array([columns[index].column for index in selected], np.int64)
    return WideColumns(source_columns, frequent_categories, np.column_stack(codes))
