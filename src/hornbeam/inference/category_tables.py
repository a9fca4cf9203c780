"""Lookup tables that evaluate eight splits of a high-cardinality column with one load per row.

A table has one byte for the missing value, one per category and one for unseen categories. Each split has one bit of
these bytes, which is set for the values of branch 0. The bytes of a block of rows form a plane of `vectorized`.
"""

import numpy as np

from hornbeam.inference.tree_buffers import TreeBuffers
from hornbeam.runtime.jit import Bytes, Floats, Int32s, Ints, Struct, helper
from hornbeam.tree.node_layout import (
    IS_CATEGORICAL_SPLIT,
    IS_LIST_SPLIT,
    MASK_CATEGORY_COUNT,
    get_column,
    get_missing_branch,
    has_flag,
)

SPLITS_PER_TABLE = 8
MAX_TABLE_BYTES = 1 << 26


class CategoryTables(Struct):
    """The tables of all features."""

    table_counts: Ints  # per feature; 0 unless it has at least MASK_CATEGORY_COUNT categories
    table_sizes: Ints  # per feature
    offsets: Ints  # per feature, the start of its first table in `entries`
    split_counts: Ints  # per feature, the splits added so far
    entries: Bytes


def allocate_category_tables(trees: TreeBuffers) -> CategoryTables | None:
    """Return empty tables for the splits of `trees`, or None if they would exceed MAX_TABLE_BYTES."""
    links, category_counts = trees.nodes[:, 1], trees.category_counts
    features = get_column(links[has_flag(links, IS_CATEGORICAL_SPLIT)])
    split_counts = np.bincount(features, minlength=len(category_counts)) * (category_counts >= MASK_CATEGORY_COUNT)
    table_counts, table_sizes = -(-split_counts // SPLITS_PER_TABLE), category_counts + 2
    offsets = np.append(0, np.cumsum(table_counts * table_sizes))
    if offsets[-1] > MAX_TABLE_BYTES:
        return None
    return CategoryTables(
        table_counts=table_counts,
        table_sizes=table_sizes,
        offsets=offsets,
        split_counts=np.zeros_like(split_counts),
        entries=np.zeros(offsets[-1], np.uint8),
    )


@helper
def add_table_split(tables: CategoryTables, test: int, link: int, category_lists: Int32s) -> tuple[int, int]:
    """Enter a categorical split, and return the index of its table within its feature, and the mask of its bit."""
    feature = get_column(link)
    split_index = int(tables.split_counts[feature])
    table_index = split_index // SPLITS_PER_TABLE
    mask = 1 << split_index % SPLITS_PER_TABLE
    tables.split_counts[feature] += 1
    table = tables.entries[tables.offsets[feature] + table_index * tables.table_sizes[feature] :]
    table[0] |= mask * (1 - get_missing_branch(link))
    if link & IS_LIST_SPLIT:
        for index in range(category_lists[test]):
            table[1 + category_lists[test + 1 + index]] |= mask
    else:
        for code in range(MASK_CATEGORY_COUNT):
            table[1 + code] |= mask * (~test >> code & 1)
    return table_index, mask


@helper
def look_up_planes(tables: CategoryTables, feature: int, values: Floats, planes: Bytes, plane_size: int) -> None:
    """Write one plane per table of `feature`, for the category codes in `values`, which are overwritten."""
    for row in range(len(values)):
        values[row] = values[row] + 1 if values[row] >= 0 else 0.0
    for table_index in range(tables.table_counts[feature]):
        table = tables.entries[tables.offsets[feature] + table_index * tables.table_sizes[feature] :]
        plane = planes[table_index * plane_size :]
        for row in range(len(values)):
            plane[row] = table[int(values[row])]
