"""Assign columns and rows to the threads that grow a tree together, and allocate their buffers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.sparse import SparseEntries
from hornbeam.growers.category_significance import MAX_UNTESTED_CATEGORIES
from hornbeam.growers.histogram.default_bin import build_non_default_index
from hornbeam.growers.histogram.state import (
    BITSET_SHIFT,
    FIRST_BIN_OFFSET,
    NO_SLOT,
    NODE_WORDS,
    PREFETCH_DISTANCE,
    SPLIT_WORDS,
    BinnedMatrix,
    CategoryScratch,
    CategorySums,
    ColumnCache,
    GrowerScratch,
    GrowerState,
    GrownTree,
    HistogramConfig,
    HistogramPool,
    WorkAssignment,
)
from hornbeam.preprocessing.binning import BinMapper
from hornbeam.preprocessing.category_binning import NO_WIDE_COLUMNS, WideColumns
from hornbeam.preprocessing.presort import BYTE_CODE_COUNT
from hornbeam.preprocessing.sparse_binning import compute_zero_codes
from hornbeam.runtime.barrier import create_thread_group
from hornbeam.runtime.jit.simd import BYTE_LANES, LANES, allocate_aligned_zeros
from hornbeam.runtime.sorting import allocate_sort_buffers
from hornbeam.runtime.threads import ThreadPool

COLUMN_CACHE_BYTES = 1 << 25  # the cache takes up to this size, or a third of the columns if that is more
SPLITS_PER_ROUND_TRIP = 8
MIN_WORK_PER_THREAD = 1500  # per split, in bin updates
DATA_PARALLEL_ROWS_PER_BIN = 1  # a node with at least this many local rows per bin gets a data-parallel histogram


def create_binned_matrix(
    mapper: BinMapper, codes: Any, global_row_count: int, wide: WideColumns = NO_WIDE_COLUMNS
) -> BinnedMatrix:
    """Wrap `codes`, a uint8 array or a CSR matrix, and `wide` for the kernels, and compute the histogram layout."""
    bin_counts = np.append(mapper.bin_counts, wide.bin_counts)
    is_categorical = np.append(mapper.is_categorical, np.ones(len(wide.source_columns), np.uint8))
    max_category_code = int((bin_counts * is_categorical).max())
    # Each size is an odd number of cache lines, so that the columns' bins do not map to the same cache sets.
    histogram_sizes = FIRST_BIN_OFFSET + 2 * (bin_counts + LANES - 1 & -LANES)
    binned = BinnedMatrix(
        global_row_count=global_row_count,
        column_count=len(bin_counts),
        wide_codes=wide.codes,
        frequent_categories=np.concatenate([np.empty(0, np.int32), *wide.frequent_categories]),
        frequent_category_offsets=np.append(0, np.cumsum(wide.bin_counts - 1)),
        sums_squares=max_category_code >= MAX_UNTESTED_CATEGORIES or len(wide.source_columns) > 0,
        split_words=SPLIT_WORDS + 2 * (1 + (max_category_code >> BITSET_SHIFT)),
        source_columns=np.append(mapper.source_columns, wide.source_columns),
        bin_counts=bin_counts,
        is_categorical=is_categorical,
        edges=mapper.edges,
        threshold_margins=mapper.threshold_margins,
        histogram_sizes=histogram_sizes,
        count_bits=global_row_count.bit_length(),
    )
    binned.row_count, binned.byte_column_count = codes.shape
    if isinstance(codes, np.ndarray):
        binned.codes = codes
        byte_sizes, wide_sizes = np.split(histogram_sizes, [binned.byte_column_count])
        binned.histogram_stride = byte_sizes.max()
        strides = np.append(np.full_like(byte_sizes, binned.histogram_stride), wide_sizes)
        binned.histogram_offsets = np.append(0, np.cumsum(strides))
        build_non_default_index(binned)
    else:
        binned.is_sparse = True
        binned.csr_entries = SparseEntries.from_matrix(codes)
        binned.csc_entries = SparseEntries.from_matrix(codes.tocsc())
        binned.default_codes = compute_zero_codes(mapper)
        binned.histogram_offsets = np.append(0, np.cumsum(histogram_sizes))
    return binned


def create_growers(
    binned: BinnedMatrix, config: HistogramConfig, machine_count: int, allreduce_words: int, thread_pool: ThreadPool
) -> list[GrowerState]:
    """Return a grower for each thread of `thread_pool` that has enough work.

    `allreduce_words` is the size of the largest input that the caller passes to `allreduce_values` on their group.
    """
    row_count, column_count = binned.row_count, binned.column_count
    column_bounds = _divide_columns(binned, config.max_leaves, machine_count, thread_pool.thread_count)
    thread_count = len(column_bounds) - 1
    data_parallel_min_rows = binned.global_row_count + 1
    if thread_count > 1:
        min_local_rows = DATA_PARALLEL_ROWS_PER_BIN * int(binned.bin_counts.sum())
        data_parallel_min_rows = min_local_rows * binned.global_row_count // max(row_count, 1)
    send_words = max(config.max_leaves * binned.split_words, allreduce_words)
    if data_parallel_min_rows <= binned.global_row_count:
        send_words = max(send_words, binned.histogram_offsets[-1])
    row_indices = np.zeros(row_count + PREFETCH_DISTANCE, np.int32)
    cache_capacity = min(column_count, max(column_count // 3, COLUMN_CACHE_BYTES // max(row_count, 1)))
    cached_codes = np.empty((0 if binned.is_sparse else cache_capacity, row_count), np.uint8)
    growers = []
    for rank, group in enumerate(create_thread_group(thread_count, send_words, thread_pool.cancel_flag)):
        assignment = WorkAssignment(
            column_start=column_bounds[rank],
            column_end=column_bounds[rank + 1],
            row_start=row_count * rank // thread_count,
            row_end=row_count * (rank + 1) // thread_count,
            data_parallel_min_rows=data_parallel_min_rows,
            splits_per_round_trip=SPLITS_PER_ROUND_TRIP if machine_count > 1 else 1,
        )
        grower = GrowerState(binned=binned, config=config, group=group, assignment=assignment, row_indices=row_indices)
        grower.column_cache = ColumnCache(codes=cached_codes, slots=np.full(column_count, NO_SLOT, np.int32))
        _allocate_buffers(grower, config.max_leaves * (2 if machine_count > 1 else 1))  # doubled for speculative splits
        growers.append(grower)
    return growers


def _divide_columns(binned: BinnedMatrix, max_leaves: int, machine_count: int, max_threads: int) -> NDArray[np.int64]:
    """Return the bounds of up to `max_threads` contiguous, non-empty column ranges of similar cost.

    Only global quantities are used, because threads of the same rank on different machines reduce their histograms
    with each other.
    """
    column_count = binned.column_count
    cumulative_costs = np.cumsum(binned.bin_counts + binned.global_row_count / machine_count / max_leaves)
    thread_count = max(1, min(max_threads, column_count, int(cumulative_costs[-1] // MIN_WORK_PER_THREAD)))
    ranks = np.arange(thread_count + 1)
    bounds = np.searchsorted(cumulative_costs, cumulative_costs[-1] * (ranks / thread_count + 0.5 / column_count))
    bounds = np.maximum.accumulate((bounds - ranks).clip(0, column_count - thread_count)) + ranks
    bounds[0] = 0
    return bounds


def _allocate_buffers(grower: GrowerState, leaf_capacity: int) -> None:
    """Allocate the private buffers of `grower` for a tree of up to `leaf_capacity` leaves."""

    def allocate_words(count: int) -> NDArray[np.int64]:
        return allocate_aligned_zeros(count, np.int64)

    binned, assignment = grower.binned, grower.assignment
    row_count = assignment.row_end - assignment.row_start
    node_capacity = 2 * leaf_capacity
    code_capacity = max(BYTE_CODE_COUNT, int(binned.bin_counts.max()) + 2 * LANES)
    base_offset = binned.histogram_offsets[assignment.column_start]
    slot_size = binned.histogram_offsets[assignment.column_end] - base_offset
    grower.leaf_priorities = allocate_aligned_zeros(leaf_capacity + LANES)
    grower.tree = GrownTree(
        nodes=allocate_words(node_capacity * NODE_WORDS),
        splits=allocate_words(node_capacity * binned.split_words),
        leaves=allocate_words(leaf_capacity + 1),
        internal_nodes=allocate_words(leaf_capacity + 1),
    )
    grower.pool = HistogramPool(
        histograms=allocate_words(leaf_capacity * slot_size),
        slot_size=slot_size,
        base_offset=base_offset,
        free_slots=allocate_words(leaf_capacity),
    )
    grower.scratch = GrowerScratch(
        **{
            name: allocate_words(leaf_capacity + 1)
            for name in ("nodes_to_search", "nodes_to_expand", "nodes_to_build", "leaf_weights")
        },
        gains=allocate_aligned_zeros(code_capacity),
        densified_codes=np.empty(binned.row_count if binned.is_sparse else 0, np.uint8),
        goes_right=np.empty(row_count + BYTE_LANES, np.uint8),
        right_rows=np.empty(row_count + 1, np.int32),
        threshold_margins=allocate_aligned_zeros(node_capacity),
    )
    grower.category_scratch = CategoryScratch(
        level_sums=CategorySums(gradients=np.empty(code_capacity), hessians=np.empty(code_capacity)),
        node_sums=CategorySums(gradients=np.empty(code_capacity), hessians=np.empty(code_capacity)),
        ratios=np.empty(code_capacity),
        **{name: allocate_words(code_capacity) for name in ("seen_codes", "sort_keys", "sort_scratch", "sorted_codes")},
        sorted_bins=allocate_words(2 * code_capacity),
        sorter=allocate_sort_buffers(),
    )
