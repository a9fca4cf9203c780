"""Best-split search in one node: sample columns, and dispatch each to the search for its layout and type.

Among splits with tied gains, the column with the lowest draw order wins, regardless of the order of the searches.
"""

from hornbeam.data.bin_edges import MISSING_CODE
from hornbeam.data.encoded_table import gather_column_values
from hornbeam.growers.cart.absolute_error import MedianBuffers
from hornbeam.growers.cart.batch_histogram import build_histogram, clear_histogram
from hornbeam.growers.cart.buckets import build_buckets, clear_buckets
from hornbeam.growers.cart.categorical_split import find_categorical_split
from hornbeam.growers.cart.numeric_split import find_numeric_split
from hornbeam.growers.cart.scan import compute_min_gain
from hornbeam.growers.cart.simd_scan import (
    compute_gain_bounds,
    copy_lane_to_buckets,
    filter_lanes_by_bound,
    find_max_bound_lane,
    scan_numeric_lanes,
)
from hornbeam.growers.cart.sparse import build_sparse_buckets, index_node_rows
from hornbeam.growers.cart.state import FRONTIER_ENTRY_WORDS, CartGrower
from hornbeam.preprocessing.presort import BINS, SORTED, SPARSE, UNSORTED, get_bin_offset
from hornbeam.runtime.jit import Ints, helper, inline
from hornbeam.runtime.jit.intrinsics import count_trailing_zeros, is_flag_set
from hornbeam.runtime.jit.simd import LANES
from hornbeam.runtime.random import sample_integer
from hornbeam.runtime.sorting import POSITION_MASK, argsort_values, have_different_keys
from hornbeam.tree.node_layout import MASK_CATEGORY_COUNT
from hornbeam.tree.structure import LEAF

# Limit on node weight / smallest row weight. Above it, the SIMD scan cannot distinguish a light child from the
# rounding error of an empty one.
MAX_WEIGHT_RATIO = 1e10
NO_LANE = -1
MAX_EXACT_SEARCH_BINS = 4
WORD_SHIFT, BIT_INDEX_MASK = 6, 63  # locate a bit in a bitset of 64-bit words


@helper
def find_best_split(grower: CartGrower, medians: MedianBuffers | None) -> None:
    """Search the current node's columns, and store the best split in `grower.best_split`.

    As in scikit-learn, `max_features` columns are sampled without replacement, and sampling continues while all of
    them are constant or unreliable. A target encoding and its source column count as one. Byte-coded columns are
    collected into batches for the SIMD scan; others are searched one by one. The search stops early once a split
    removes all impurity.
    """
    node, splitter, best = grower.node, grower.splitter, grower.best_split
    columns, config, batch = grower.columns, grower.config, grower.batch
    layouts = columns.layouts
    order = grower.column_order
    constant_bitset = grower.frontier.current_entry[FRONTIER_ENTRY_WORDS:]
    best.column = LEAF
    best.gain = -1.0
    best.draw_order = 0
    splitter.has_varying_column = False
    node.filter_scale = 1 / (node.weight * (1.0 if node.output_count > 1 else node.gain_scales[0]))
    uses_simd = config.uses_simd_scan and node.weight < MAX_WEIGHT_RATIO * config.min_row_weight
    uses_simd &= node.row_count > 2  # with two rows, the first column that separates them ends the search
    searches_sources = len(config.source_columns) > 0 and node.row_count >= config.min_subset_rows
    column_count = len(order)
    last_simd_layout = SORTED if node.local_code_count else BINS
    # If all columns are searched, their order only breaks ties, and adjacent columns are faster to read together.
    # A random start and direction then replace the shuffle.
    samples_columns = config.max_features < column_count
    index = -1
    step = 1
    seed = node.seed
    if config.shuffles_columns:
        seed, random_index = sample_integer(seed, 2 * column_count)
        index = random_index >> 1
        step = 1 - 2 * (random_index & 1)

    if columns.table.is_sparse:
        index_node_rows(grower)
    draw_order = 0
    while (
        draw_order < (config.max_features if splitter.has_varying_column else column_count)
        and compute_min_gain(grower, draw_order + 1) < node.weighted_impurity
    ):
        last_draw_order = max(config.max_features, draw_order + 1)
        lane_count = 0
        while draw_order < last_draw_order and lane_count < LANES:
            if samples_columns:  # one step of a Fisher-Yates shuffle
                seed, random_index = sample_integer(seed, column_count - draw_order)
                index = draw_order
                splitter.swap_indices[index] = swap_index = index + random_index
                order[index], order[swap_index] = order[swap_index], order[index]
            else:
                index += step
                if index == column_count:
                    index = 0
                elif index < 0:
                    index = column_count - 1
            column = order[index]
            draw_order += 1
            if splitter.uses_stamps and splitter.column_stamps[column] != splitter.node_stamp:
                continue
            if searches_sources:
                source = config.source_columns[column]
                if source != column and not _is_marked_constant(constant_bitset, source):
                    _search_column(grower, source, draw_order, NO_LANE, medians)
            can_vary = not _is_marked_constant(constant_bitset, column)
            exceeds_mask = config.uses_random_splits and columns.category_counts[column] > MASK_CATEGORY_COUNT
            if uses_simd and layouts[column] <= last_simd_layout and not exceeds_mask:
                batch.columns[lane_count] = column
                batch.draw_orders[lane_count] = draw_order
                lane_count += can_vary
            elif (
                can_vary
                and compute_min_gain(grower, draw_order) < node.weighted_impurity
                and not is_flag_set(grower.cancelled)
            ):
                _search_column(grower, column, draw_order, NO_LANE, medians)
        if lane_count and not is_flag_set(grower.cancelled):
            batch.lane_count = lane_count
            _search_batch(grower, medians)
    if samples_columns:  # undo the swaps: every node must start from the same order, on any thread
        for index in range(draw_order - 1, -1, -1):
            swap_index = splitter.swap_indices[index]
            order[index], order[swap_index] = order[swap_index], order[index]


@inline
def _is_marked_constant(constant_bitset: Ints, column: int) -> bool:
    word_index = column >> WORD_SHIFT
    return word_index < len(constant_bitset) and constant_bitset[word_index] >> (column & BIT_INDEX_MASK) & 1 != 0


@inline
def _mark_constant(grower: CartGrower, column: int) -> None:
    """Record that `column` has no split in this node, so that the node's descendants skip it."""
    constant_bitset = grower.frontier.current_entry[FRONTIER_ENTRY_WORDS:]
    if column >> WORD_SHIFT < len(constant_bitset):
        constant_bitset[column >> WORD_SHIFT] |= 1 << (column & BIT_INDEX_MASK)


@inline
def _needs_exact_search(grower: CartGrower, column: int, bucket_count: int) -> bool:
    """Return whether the node's rows occupy at most `MAX_EXACT_SEARCH_BINS` bins, one of which spans several values.

    The node then sorts the raw values of `column`, so that a narrow range within a bin can still be split off.
    """
    if bucket_count > min(MAX_EXACT_SEARCH_BINS, grower.node.row_count - 1):
        return False
    for index in range(bucket_count):
        code = grower.buckets.keys[index] & POSITION_MASK
        offset = get_bin_offset(column, code)
        if code != MISSING_CODE and grower.columns.min_values[offset] < grower.columns.max_values[offset]:
            return True
    return False


@helper
def _search_column(grower: CartGrower, column: int, draw_order: int, lane: int, medians: MedianBuffers | None) -> None:
    """Search one column, as sorted rows or as buckets, and update the best split.

    Unless `lane` is `NO_LANE`, the buckets are copied from that lane of the batch's histogram instead of being built.
    """
    node, columns, rows = grower.node, grower.columns, grower.rows
    start, end = node.start, node.start + node.row_count
    layout = columns.layouts[column]
    is_per_row = layout == UNSORTED or (layout == SORTED and not node.local_code_count)
    bucket_count = 0
    if layout == SPARSE:
        bucket_count = build_sparse_buckets(grower, column)
    elif not is_per_row:
        bucket_count = build_buckets(grower, column) if lane == NO_LANE else copy_lane_to_buckets(grower, lane)
        is_per_row = layout == BINS and _needs_exact_search(grower, column, bucket_count)
    statistics = rows.statistics[rows.statistics_stride * start :] if is_per_row else grower.buckets.statistics
    if not is_per_row:
        sort_keys = grower.buckets.keys[:bucket_count]
    elif layout == SORTED:
        sort_keys = columns.sort_keys[column * columns.keys_per_column :][start:end]
    else:
        sort_keys = rows.sort_keys[start:end]
        gather_column_values(columns.table, column, rows.indices[start:end], rows.values[start:])
        argsort_values(grower.sort_buffers, rows.values[start:end], sort_keys, rows.scratch_keys[start:])
    if have_different_keys(sort_keys[0], sort_keys[len(sort_keys) - 1]):
        grower.splitter.min_gain = compute_min_gain(grower, draw_order)
        if columns.category_counts[column] > 0:
            bucket_count = find_categorical_split(grower, column, bucket_count, medians)
        else:
            grower.splitter.has_varying_column = True
            find_numeric_split(grower, column, sort_keys, statistics, is_per_row, medians)
        if grower.best_split.column == column:
            grower.best_split.draw_order = draw_order
    else:
        _mark_constant(grower, column)
    clear_buckets(grower, bucket_count)


@inline
def _search_batch(grower: CartGrower, medians: MedianBuffers | None) -> None:
    """Search the columns of `grower.batch`, and update the best split.

    Numeric lanes are scanned together. Categorical lanes are searched one by one, in descending order of an upper
    bound on their gain, until no remaining bound exceeds the best gain.
    """
    columns, config, batch = grower.columns, grower.config, grower.batch
    last_code = last_category_code = categorical_mask = 0
    for lane in range(batch.lane_count):
        column = batch.columns[lane]
        # The missing code is 0, so a column's number of other codes is also its last code.
        code_count = grower.node.local_code_count if columns.layouts[column] == SORTED else columns.code_counts[column]
        last_code = max(last_code, code_count)
        last_category_code = max(last_category_code, columns.category_counts[column])
        categorical_mask |= int(columns.category_counts[column] > 0) << lane
    batch.last_code = last_code
    # A random subset maps a column's categories to two codes, which are then scanned as a numeric column.
    batch.categorical_mask = 0 if config.uses_random_splits else categorical_mask
    build_histogram(grower)
    varying_mask = scan_numeric_lanes(grower)
    grower.splitter.has_varying_column |= varying_mask != 0
    if batch.categorical_mask:
        pending_mask = compute_gain_bounds(grower, batch.last_code if batch.is_recoded else last_category_code)
        varying_mask |= pending_mask
        pending_mask = filter_lanes_by_bound(grower, pending_mask)
        while pending_mask:
            lane = find_max_bound_lane(grower, pending_mask)
            draw_order = int(batch.draw_orders[lane])
            _search_column(grower, batch.columns[lane], draw_order, NO_LANE if batch.is_recoded else lane, medians)
            pending_mask = filter_lanes_by_bound(grower, pending_mask ^ 1 << lane)
    clear_histogram(grower)
    constant_mask = (1 << batch.lane_count) - 1 & ~varying_mask
    while constant_mask:
        lane = count_trailing_zeros(constant_mask)
        constant_mask &= constant_mask - 1
        if columns.layouts[batch.columns[lane]] == BINS:  # the raw values can still vary within a bin
            _search_column(grower, batch.columns[lane], int(batch.draw_orders[lane]), NO_LANE, medians)
        # A different random split, in a descendant, may satisfy the constraints.
        elif not (config.uses_random_splits and config.has_constraints):
            _mark_constant(grower, batch.columns[lane])
