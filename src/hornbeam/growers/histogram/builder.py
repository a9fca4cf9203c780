"""Build node histograms: from the rows for the smaller child, and by histogram subtraction for the larger one."""

from hornbeam.growers.histogram.default_bin import accumulate_non_default_bins, fill_default_bins, is_index_faster
from hornbeam.growers.histogram.sparse import build_sparse_histogram
from hornbeam.growers.histogram.state import (
    FIRST_BIN_OFFSET,
    MISSING_BIN_OFFSET,
    NO_SLOT,
    PREFETCH_DISTANCE,
    SQUARES_OFFSET,
    TOTAL_HESSIAN_OFFSET,
    BinnedMatrix,
    GrowerState,
    HistogramPool,
    Node,
    get_histogram,
    get_node,
    get_row_count,
    get_square_unit,
    quantize_row,
)
from hornbeam.runtime.barrier import allreduce_cluster_buffer, get_receive_buffer, get_send_buffer, wait_at_barrier
from hornbeam.runtime.jit import Bytes, Ints, helper, inline
from hornbeam.runtime.jit.intrinsics import add_int_pair, copy_buffer, fill_with_zeros, is_flag_set, prefetch
from hornbeam.runtime.jit.simd import LANES, load, store

COLUMNS_PER_BLOCK, ROWS_PER_BLOCK = 64, 1 << 16


@inline
def _clear_histogram(binned: BinnedMatrix, histogram: Ints, column_start: int, column_end: int) -> None:
    for column in range(column_start, column_end):
        offset = binned.histogram_offsets[column] - binned.histogram_offsets[column_start]
        fill_with_zeros(histogram[offset : offset + binned.histogram_sizes[column]])


@helper
def _accumulate_rows(
    grower: GrowerState, start: int, end: int, histogram: Ints, column_start: int, column_end: int, uses_index: bool
) -> None:
    """Add the rows at positions `start:end` to `histogram`, which covers the columns `column_start:column_end`.

    If `uses_index`, the default bins are skipped, and `fill_default_bins` must follow.
    """
    binned = grower.binned
    byte_end = min(column_end, binned.byte_column_count)
    for block_start in range(start, end, ROWS_PER_BLOCK):
        block_end = min(end, block_start + ROWS_PER_BLOCK)
        if is_flag_set(grower.group.cancelled):
            return
        next_column = column_start
        if uses_index:
            accumulate_non_default_bins(grower, block_start, block_end, histogram, column_start, byte_end)
        if binned.sums_squares:  # a pass over the rows costs as much as several columns, so it also takes a block
            block_size = 0 if uses_index else min(max(byte_end - column_start, 0), COLUMNS_PER_BLOCK)
            _accumulate_categorical(grower, block_start, block_end, histogram, column_start, column_end, block_size)
            next_column += block_size
        for column in range(byte_end if uses_index else next_column, byte_end, COLUMNS_PER_BLOCK):
            bins = histogram[(column - column_start) * binned.histogram_stride + MISSING_BIN_OFFSET :]
            _accumulate_block(grower, block_start, block_end, bins, column, min(COLUMNS_PER_BLOCK, byte_end - column))


@helper
def _accumulate_categorical(
    grower: GrowerState, start: int, end: int, histogram: Ints, column_start: int, column_end: int, block_size: int
) -> None:
    """Add the rows at positions `start:end` to the wide columns and to the first `block_size` byte columns.

    Their squared gradients are added to every column.
    """
    binned, row_indices, gradients = grower.binned, grower.row_indices, grower.gradients
    codes, row_stride = binned.codes[column_start if block_size else 0 :], binned.byte_column_count
    wide_codes, wide_stride = binned.wide_codes, binned.column_count - binned.byte_column_count
    offsets = binned.histogram_offsets[binned.byte_column_count :]
    base_offset, stride = binned.histogram_offsets[column_start], binned.histogram_stride
    wide_start, wide_end = max(column_start - binned.byte_column_count, 0), column_end - binned.byte_column_count
    bins = histogram[MISSING_BIN_OFFSET:]
    inverse_unit = 1 / get_square_unit(grower)
    square_sum = 0
    for position in range(start, end):
        prefetch_row = row_indices[position + PREFETCH_DISTANCE]
        prefetch(codes, prefetch_row * row_stride)
        prefetch(wide_codes, prefetch_row * wide_stride)
        prefetch(gradients, 2 * prefetch_row)
        row = row_indices[position]
        gradient, hessian_and_count = quantize_row(grower, row)
        magnitude = abs(float(gradient))
        square_sum += int(magnitude * min(magnitude * inverse_unit, 1.0))
        _add_to_byte_columns(bins, stride, codes[row * row_stride :], block_size, gradient, hessian_and_count)
        for index in range(wide_start, wide_end):
            offset = offsets[index] - base_offset + 2 * wide_codes[row * wide_stride + index]
            add_int_pair(bins, offset, gradient, hessian_and_count)
    for column in range(column_start, column_end):
        histogram[binned.histogram_offsets[column] - base_offset + SQUARES_OFFSET] += square_sum


@helper
def _accumulate_block(
    grower: GrowerState, start: int, end: int, bins: Ints, column_start: int, column_count: int
) -> None:
    """Add the rows at positions `start:end` to the histograms of `column_count` consecutive byte columns.

    `bins` starts at the missing bin of `column_start`.
    """
    binned, row_indices, gradients = grower.binned, grower.row_indices, grower.gradients
    codes = binned.codes[column_start:]
    row_stride, stride = binned.byte_column_count, binned.histogram_stride
    for position in range(start, end):
        prefetch_row = row_indices[position + PREFETCH_DISTANCE]
        prefetch(codes, prefetch_row * row_stride)
        prefetch(codes, prefetch_row * row_stride + column_count - 1)
        prefetch(gradients, 2 * prefetch_row)
        row = row_indices[position]
        gradient, hessian_and_count = quantize_row(grower, row)
        _add_to_byte_columns(bins, stride, codes[row * row_stride :], column_count, gradient, hessian_and_count)


@inline
def _add_to_byte_columns(
    bins: Ints, stride: int, row_codes: Bytes, column_count: int, gradient: int, hessian_and_count: int
) -> None:
    """Add one row to its bin in each of `column_count` histograms, `stride` words apart. Unrolled by two."""
    last_column = column_count - 1
    for column in range(0, last_column, 2):
        code, next_code = row_codes[column], row_codes[column + 1]
        add_int_pair(bins, column * stride + 2 * code, gradient, hessian_and_count)
        add_int_pair(bins[stride:], column * stride + 2 * next_code, gradient, hessian_and_count)
    if column_count & 1:
        add_int_pair(bins, last_column * stride + 2 * row_codes[last_column], gradient, hessian_and_count)


@inline
def release_histogram(pool: HistogramPool, node: Node) -> None:
    """Return the slot of `node`, if any, to `pool`. The next histogram reuses it while it is still in the cache."""
    if node.histogram_slot != NO_SLOT:
        pool.free_slots[pool.free_slot_count] = node.histogram_slot
        pool.free_slot_count += 1
        node.histogram_slot = NO_SLOT


@inline
def _get_smaller_child(grower: GrowerState, parent: Node) -> int:
    """Return the index of the child of `parent` that has fewer rows, or of the left child on a tie."""
    left_count = get_row_count(grower, get_node(grower, parent.left_child).hessian_and_count)
    return parent.left_child + int(2 * left_count > get_row_count(grower, parent.hessian_and_count))


@helper
def _build_histogram(grower: GrowerState, node: Node, row_count: int) -> bool:
    """Build the histogram of `node` from this machine's rows, in a new slot. Return False if cancelled.

    `row_count` approximates the node's size over all machines. For a small node, the reduction of a data-parallel
    histogram would cost more than it saves.
    """
    pool = grower.pool
    pool.free_slot_count -= 1
    node.histogram_slot = pool.free_slots[pool.free_slot_count]
    if grower.binned.is_sparse:
        build_sparse_histogram(grower, node)
    elif row_count >= grower.assignment.data_parallel_min_rows:
        _build_data_parallel(grower, node, row_count)
    else:
        _build_feature_parallel(grower, node, row_count)
    return not is_flag_set(grower.group.cancelled)


@inline
def _build_data_parallel(grower: GrowerState, node: Node, row_count: int) -> None:
    """Accumulate this thread's rows for all columns, and then sum all threads' partial histograms for its columns."""
    binned, group = grower.binned, grower.group
    column_start, column_end = grower.assignment.column_start, grower.assignment.column_end
    _clear_histogram(binned, get_histogram(grower, node, column_start), column_start, column_end)
    uses_index = is_index_faster(binned, row_count, binned.byte_column_count)
    partial_histogram = get_send_buffer(group)
    _clear_histogram(binned, partial_histogram, 0, binned.column_count)
    _accumulate_rows(grower, node.start, node.end, partial_histogram, 0, binned.column_count, uses_index)
    if uses_index:
        fill_default_bins(binned, partial_histogram, 0, binned.column_count)
    if not wait_at_barrier(group):
        return
    for rank in range(group.size):
        received = get_receive_buffer(group, rank)
        for column in range(column_start, column_end):
            bins = get_histogram(grower, node, column)
            partial_bins = received[binned.histogram_offsets[column] :]
            for offset in range(0, binned.histogram_sizes[column], LANES):
                store(bins, offset, load(bins, offset) + load(partial_bins, offset))


@inline
def _build_feature_parallel(grower: GrowerState, node: Node, row_count: int) -> None:
    """Accumulate all threads' rows for this thread's columns. The threads exchange only their row ranges."""
    binned, group = grower.binned, grower.group
    column_start, column_end = grower.assignment.column_start, grower.assignment.column_end
    row_range = get_send_buffer(group)
    row_range[0], row_range[1] = node.start, node.end
    histogram = get_histogram(grower, node, column_start)
    _clear_histogram(binned, histogram, column_start, column_end)
    uses_index = is_index_faster(binned, row_count, max(min(column_end, binned.byte_column_count) - column_start, 0))
    _accumulate_rows(grower, node.start, node.end, histogram, column_start, column_end, uses_index)
    if not wait_at_barrier(group):
        return
    for rank in range(group.size):
        if rank != group.rank:
            row_range = get_receive_buffer(group, rank)
            _accumulate_rows(grower, row_range[0], row_range[1], histogram, column_start, column_end, uses_index)
    if uses_index:
        fill_default_bins(binned, histogram, column_start, column_end)


@helper
def _copy_cluster_histograms(grower: GrowerState, nodes: Ints, is_sending: bool) -> int:
    """Copy the bins of `nodes` to the cluster buffer if `is_sending`, else back from it. Return their word count."""
    word_count = 0
    for index in range(len(nodes)):
        for column in range(grower.assignment.column_start, grower.assignment.column_end):
            size = FIRST_BIN_OFFSET + 2 * grower.binned.bin_counts[column] - SQUARES_OFFSET
            bins = get_histogram(grower, get_node(grower, nodes[index]), column)[SQUARES_OFFSET:]
            cluster_bins = grower.group.cluster_buffer[word_count:]
            if is_sending:
                copy_buffer(bins[:size], cluster_bins)
            else:
                copy_buffer(cluster_bins[:size], bins)
            word_count += size
    return word_count


@inline
def _allreduce_histograms(grower: GrowerState, nodes: Ints) -> bool:
    """Sum the histograms of `nodes` across machines in one round trip. Return False if cancelled."""
    if grower.group.allreduce_callback:
        word_count = _copy_cluster_histograms(grower, nodes, True)
        if not allreduce_cluster_buffer(grower.group, word_count, word_count):
            return False
        _copy_cluster_histograms(grower, nodes, False)
    return True


@helper
def build_root_histogram(grower: GrowerState) -> bool:
    """Build the root's histogram and compute its gradient and Hessian sums. Return False if cancelled."""
    binned = grower.binned
    root = get_node(grower, 0)
    nodes = grower.scratch.nodes_to_build[:1]
    nodes[0] = 0
    if not (_build_histogram(grower, root, binned.global_row_count) and _allreduce_histograms(grower, nodes)):
        return False
    # The bins of any dense column sum to the root's totals. For sparse input, `build_sparse_histogram` computed them.
    if not binned.is_sparse:
        column = grower.assignment.column_start
        bins = get_histogram(grower, root, column)
        for offset in range(MISSING_BIN_OFFSET, binned.histogram_sizes[column], 2):
            root.sum_gradients += bins[offset]
            root.hessian_and_count += bins[offset + 1]
    return True


@helper
def build_child_histograms(grower: GrowerState, parents: Ints) -> bool:
    """Build the histograms of both children of each node in `parents`. Return False if cancelled.

    The larger child takes over the parent's slot, from which the smaller child's histogram is subtracted.
    """
    binned, assignment = grower.binned, grower.assignment
    smaller_children = grower.scratch.nodes_to_build[: len(parents)]
    for index in range(len(parents)):
        smaller_children[index] = _get_smaller_child(grower, get_node(grower, parents[index]))
        smaller = get_node(grower, smaller_children[index])
        if not _build_histogram(grower, smaller, get_row_count(grower, smaller.hessian_and_count)):
            return False
    for start in range(0, len(parents), assignment.splits_per_round_trip):
        if not _allreduce_histograms(grower, smaller_children[start : start + assignment.splits_per_round_trip]):
            return False
    for index in range(len(parents)):
        parent = get_node(grower, parents[index])
        smaller = get_node(grower, smaller_children[index])
        larger = get_node(grower, 2 * parent.left_child + 1 - smaller_children[index])
        larger.histogram_slot, parent.histogram_slot = parent.histogram_slot, NO_SLOT
        for column in range(assignment.column_start, assignment.column_end):
            smaller_bins = get_histogram(grower, smaller, column)
            if binned.is_sparse and smaller_bins[TOTAL_HESSIAN_OFFSET] == 0:
                continue  # the smaller child has no entry in this column, and its bins are stale
            bins = get_histogram(grower, larger, column)
            for offset in range(0, binned.histogram_sizes[column], LANES):
                store(bins, offset, load(bins, offset) - load(smaller_bins, offset))
    return True
