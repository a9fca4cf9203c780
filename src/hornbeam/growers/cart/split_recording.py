"""Recording of the best split: store it in its node, and mark each row's branch."""

import numpy as np

from hornbeam.data.bin_edges import MISSING_CODE
from hornbeam.data.encoded_table import read_cell, read_number
from hornbeam.growers.cart.buckets import get_row_code
from hornbeam.growers.cart.numeric_split import interpolate_threshold
from hornbeam.growers.cart.scan import RELATIVE_TOLERANCE
from hornbeam.growers.cart.sparse import mark_sparse_rows
from hornbeam.growers.cart.state import NO_CODE, NO_MISSING_VALUES, THREAD_RANK_SHIFT, CartGrower, FrontierEntry
from hornbeam.growers.row_partition import gather_codes
from hornbeam.preprocessing.presort import BYTE_CODE_COUNT, FIRST_CODE, SORTED, WIDE_CATEGORIES, get_bin_offset
from hornbeam.runtime.jit import Floats, helper, inline
from hornbeam.runtime.jit.intrinsics import float_to_bits
from hornbeam.runtime.jit.simd import BYTE_LANES, broadcast, load, reduce_min_byte, store, where
from hornbeam.runtime.jit.simd_math import minimum
from hornbeam.runtime.sorting import KEY_SHIFT, MISSING_KEY, POSITION_MASK, sort_by_key
from hornbeam.tree.node_layout import HAS_MISSING, IS_LIST_SPLIT, IS_MASK_SPLIT, MASK_CATEGORY_COUNT, make_split_link

MAX_THRESHOLD_MARGIN = 1e38  # margins are stored as float32


@helper
def record_split(grower: CartGrower, entry: FrontierEntry) -> None:
    """Write the best split to the current node and to its `entry`, and each row's branch to `rows.goes_right`."""
    node, best = grower.node, grower.best_split
    entry.column = best.column
    entry.middle_value = best.middle_value
    grower.nodes.threshold_margins[node.index] = 0.0
    # At prediction, a missing value or a category that did not occur in the node goes to the heavier child.
    is_left_heavier = best.left_weight > node.weight / 2 * (1 + RELATIVE_TOLERANCE)
    if grower.columns.category_counts[best.column] > 0:
        flags = _record_categorical_split(grower, is_left_heavier)
    else:
        flags = _record_numeric_split(grower, is_left_heavier)
    grower.nodes.links[node.index] = make_split_link(0, best.column, flags)


@inline
def _record_numeric_split(grower: CartGrower, is_left_heavier: bool) -> int:
    """Store the threshold of a numeric split, mark the rows, and return the flags of the node's link word."""
    best = grower.best_split
    if grower.columns.table.is_sparse:
        mark_sparse_rows(grower)
    elif best.last_left_code != NO_CODE:
        _mark_rows_by_code(grower)
    elif grower.columns.layouts[best.column] == SORTED:
        _mark_rows_by_sort_key(grower)
    else:
        _mark_rows_by_value(grower)
    left_max, right_min = best.left_max, best.right_min
    if right_min != right_min:  # the split separates missing from non-missing values
        threshold = np.inf
    elif grower.config.uses_random_splits and left_max <= best.random_threshold < right_min:
        threshold = best.random_threshold
    else:
        threshold = interpolate_threshold(left_max, right_min, 0.5)
    if left_max < threshold < right_min:
        margin = min(threshold - left_max, right_min - threshold) / 2
        grower.nodes.threshold_margins[grower.node.index] = min(margin, MAX_THRESHOLD_MARGIN)
    grower.nodes.tests[grower.node.index] = float_to_bits(threshold)
    return int(not is_left_heavier) if best.missing_branch == NO_MISSING_VALUES else HAS_MISSING | best.missing_branch


@inline
def _record_categorical_split(grower: CartGrower, is_left_heavier: bool) -> int:
    """Store the test word of a categorical split, mark the rows, and return the flags of the node's link word.

    The lighter side becomes the left child, so unseen categories go right. The test is a bit mask if all left
    categories fit in one, and otherwise refers to a sorted list of them.
    """
    best, lists = grower.best_split, grower.category_lists
    left_keys = grower.categories.left_keys
    flags = 1  # missing values go right, unless the node has any
    right_mask = -1
    left_count = max_left_category = 0
    for index in range(best.category_count):
        code = best.categories[index]
        is_right = grower.categories.code_goes_right[code] = (index < best.left_category_count) == is_left_heavier
        if code == MISSING_CODE:
            flags = HAS_MISSING | is_right
        elif not is_right:
            category = code - FIRST_CODE
            left_keys[left_count] = category << KEY_SHIFT
            left_count += 1
            right_mask &= ~(1 << min(category, MASK_CATEGORY_COUNT))
            max_left_category = max(max_left_category, category)
    _mark_rows_by_category(grower)
    if max_left_category < MASK_CATEGORY_COUNT:
        grower.nodes.tests[grower.node.index] = right_mask
        return flags | IS_MASK_SPLIT

    sort_by_key(grower.sort_buffers, left_keys[:left_count], grower.buckets.scratch_keys)
    grower.nodes.tests[grower.node.index] = lists.thread_rank << THREAD_RANK_SHIFT | lists.size
    category_list = lists.values[lists.size :]
    category_list[0] = left_count
    for index in range(left_count):
        category_list[1 + index] = left_keys[index] >> KEY_SHIFT
    lists.size += 1 + left_count
    return flags | IS_LIST_SPLIT


@inline
def _mark_rows_by_category(grower: CartGrower) -> None:
    """Mark rows by looking up their codes in `categories.code_goes_right`."""
    node, columns, column = grower.node, grower.columns, grower.best_split.column
    row_indices, goes_right = grower.rows.indices[node.start :], grower.rows.goes_right[node.start :]
    is_wide = columns.layouts[column] == WIDE_CATEGORIES
    codes = columns.codes[column:]
    row_stride = columns.column_count
    code_goes_right = grower.categories.code_goes_right
    for position in range(node.row_count):
        row = row_indices[position]
        code = get_row_code(columns, column, row) if is_wide else codes[row * row_stride]
        goes_right[position] = code_goes_right[code]


@inline
def _mark_rows_by_sort_key(grower: CartGrower) -> None:
    """Mark rows from a `SORTED` column's sort keys. They are contiguous, whereas each value would be a cache miss."""
    node, columns, best = grower.node, grower.columns, grower.best_split
    goes_right = grower.rows.goes_right[node.start :]
    sort_keys = columns.sort_keys[best.column * columns.keys_per_column + node.start :]
    missing_goes_right = best.missing_branch != 0
    for index in range(best.left_row_count):
        goes_right[sort_keys[index] & POSITION_MASK] = 0
    for index in range(best.left_row_count, node.row_count):
        sort_key = sort_keys[index]
        goes_right[sort_key & POSITION_MASK] = missing_goes_right | (sort_key >> KEY_SHIFT != MISSING_KEY)


@inline
def _mark_rows_by_value(grower: CartGrower) -> None:
    """Mark rows by comparing their values in the table with `best_split.left_max`."""
    node, table, best = grower.node, grower.columns.table, grower.best_split
    row_indices, goes_right = grower.rows.indices[node.start :], grower.rows.goes_right[node.start :]
    address = table.addresses[best.column]
    stride = table.strides[best.column]
    dtype_code = table.dtype_codes[best.column]
    left_max = best.left_max
    missing_goes_right = best.missing_branch != 0
    for position in range(node.row_count):
        value = read_number(address + row_indices[position] * stride, dtype_code)
        goes_right[position] = (value > left_max) | (value != value) & missing_goes_right


@inline
def _mark_rows_by_code(grower: CartGrower) -> None:
    """Mark rows by their byte codes, and set `best_split.left_max` and `best_split.right_min`.

    A row's `distance` is (code - first_right_code) modulo 256. The missing code and then the left codes wrap around to
    the largest distances, so one comparison gives the branch, and the minimum gives the first code on the right.
    """
    node, columns, rows, best = grower.node, grower.columns, grower.rows, grower.best_split
    row_indices, goes_right = rows.indices[node.start :], rows.goes_right[node.start :]
    codes = columns.codes[best.column :]
    row_stride = columns.column_count
    first_right_code = best.last_left_code + 1
    min_distance = missing_distance = BYTE_CODE_COUNT + MISSING_CODE - first_right_code
    right_code_count = missing_distance + (best.missing_branch != 0)
    vector_end = node.row_count & -BYTE_LANES
    if vector_end:
        split_codes = rows.split_codes[node.start :]
        gather_codes(codes, row_stride, row_indices[:vector_end], split_codes)
        min_distances = broadcast(min_distance)
        for start in range(0, vector_end, BYTE_LANES):
            distances = load(split_codes, start) - first_right_code
            store(goes_right, start, where(distances < right_code_count, 1, 0))
            min_distances = minimum(min_distances, distances)
        min_distance = reduce_min_byte(min_distances)
    for position in range(vector_end, node.row_count):
        distance = (codes[row_indices[position] * row_stride] - first_right_code) & (BYTE_CODE_COUNT - 1)
        goes_right[position] = distance < right_code_count
        min_distance = min(min_distance, distance)
    best.left_max = _get_code_value(grower, best.last_left_code, columns.max_values)
    if min_distance == missing_distance:
        best.right_min = np.nan
    else:
        best.right_min = _get_code_value(grower, first_right_code + min_distance, columns.min_values)


@inline
def _get_code_value(grower: CartGrower, code: int, bin_values: Floats) -> float:
    """Return the value of `code` in the best split's column, from `bin_values` (the minima or maxima per bin).

    The local codes of a `SORTED` column have no such table, so the value is read from a row that has the code.
    """
    columns, column = grower.columns, grower.best_split.column
    if columns.layouts[column] != SORTED:
        return bin_values[get_bin_offset(column, code)]
    position = grower.node.start
    while columns.codes[grower.rows.indices[position] * columns.column_count + column] != code:
        position += 1
    return read_cell(columns.table, column, grower.rows.indices[position])
