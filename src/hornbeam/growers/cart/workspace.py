"""Allocation of the CART grower's buffers.

Buffers are sized for the worst case. Pages that a tree never touches use no physical memory. Where two fields of
a struct are never in use at the same time, they can share an array; this is the only module that decides so.
"""

import math

import numpy as np
from numpy.typing import NDArray

from hornbeam.growers.cart.absolute_error import MedianBuffers
from hornbeam.growers.cart.batch_histogram import MAX_RECODED_ROWS
from hornbeam.growers.cart.categorical_split import MAX_EXHAUSTIVE_CATEGORIES
from hornbeam.growers.cart.node_statistics import ACCUMULATORS_PER_CLASS
from hornbeam.growers.cart.state import (
    FRONTIER_ENTRY_WORDS,
    BatchRecoding,
    Buckets,
    CartConfig,
    CartGrower,
    CategoryBuffers,
    CategoryLists,
    ColumnBatch,
    Frontier,
    LaneScan,
    NodeBuffers,
    NodeState,
    RowBuffers,
    SplitInfo,
    Splitter,
    Targets,
)
from hornbeam.preprocessing.presort import BYTE_CODE_COUNT, PresortedColumns
from hornbeam.runtime.jit.simd import BYTE_LANES, LANES, allocate_aligned_zeros
from hornbeam.runtime.sorting import allocate_sort_buffers

STACK_CAPACITY = 66  # the smaller child is on top, so each level of the stack at least halves the row count
MAX_TRACKED_COLUMNS = 512  # size limit of a frontier entry's bitset of constant columns
CATEGORY_LISTS_INCREMENT = 1 << 14


def allocate_row_buffers(row_indices: NDArray[np.int32], targets: Targets) -> RowBuffers:
    """Allocate the per-row buffers of a tree. `row_indices` is not copied, and the grower reorders it."""
    row_count = len(row_indices)
    stride = 2 if len(targets.labels) else 1 + targets.output_count
    return RowBuffers(
        indices=row_indices,
        targets=np.empty(2 * row_count),
        statistics=(statistics := np.empty(row_count * stride)),
        scratch_targets=statistics,  # after a partition, the children recompute their statistics
        statistics_stride=stride,
        goes_right=(goes_right := np.empty(row_count + BYTE_LANES, np.uint8)),
        split_codes=goes_right,  # converted in place
        values=np.empty(row_count),
        sort_keys=np.empty(row_count, np.int64),
        scratch_keys=(scratch_keys := np.empty(row_count, np.int64)),
        scan_keys=scratch_keys,  # nothing is sorted during a scan
        scratch_indices=(scratch_indices := np.empty(row_count, np.int32)),
        destinations=scratch_indices,  # sort keys are partitioned after the row indices
    )


def allocate_median_buffers(row_count: int, output_count: int) -> MedianBuffers:
    """Allocate the additional buffers that the absolute error criterion needs."""
    return MedianBuffers(
        deviations=np.empty(row_count * output_count),
        weights=np.empty(row_count * output_count),
        ranks=np.empty(row_count * output_count, np.int32),
        target_keys=np.empty(row_count, np.int64),
        next_ranks=(next_ranks := np.empty(row_count, np.int32)),
        category_by_rank=next_ranks,  # the subset search uses no linked list
        previous_ranks=np.empty(row_count, np.int32),
        split_errors=(split_errors := np.empty(row_count)),
        targets=split_errors,  # needed only before the search
        child_medians=np.empty(2 * row_count),
    )


def compute_max_leaf_count(row_count: int, config: CartConfig) -> int:
    """Return an upper bound on the number of leaves of a tree grown on `row_count` rows."""
    leaf_count = min(max(1, row_count // config.min_samples_leaf), 1 << min(config.max_depth, 62))
    return leaf_count if config.max_splits < 0 else min(leaf_count, config.max_splits + 1)


def allocate_node_buffers(max_leaf_count: int, output_count: int) -> NodeBuffers:
    """Allocate the nodes of a binary tree with up to `max_leaf_count` leaves."""
    capacity = 2 * max_leaf_count - 1
    return NodeBuffers(
        node_count=np.ones(1, np.int64),
        tests=np.empty(capacity, np.int64),
        links=np.empty(capacity, np.int64),
        weights=np.empty(capacity),
        impurities=np.empty(capacity),
        threshold_margins=np.empty(capacity, np.float32),
        row_counts=np.empty(capacity, np.int32),
        values=np.empty((capacity, output_count)),
    )


def create_grower(
    columns: PresortedColumns,
    targets: Targets,
    config: CartConfig,
    rows: RowBuffers,
    nodes: NodeBuffers,
    cancelled: NDArray[np.uint8],
) -> CartGrower:
    """Create one thread's grower. Threads that grow the same tree pass the same arguments."""
    output_count = targets.output_count
    row_count = len(rows.indices)
    # One bucket per code or stored entry, plus the negated buckets of the exhaustive subset search.
    code_count = max(BYTE_CODE_COUNT, int(columns.category_counts.max()) + 1, columns.max_entry_count + 1)
    bucket_count = code_count + MAX_EXHAUSTIVE_CATEGORIES
    buckets, categories = _allocate_buckets(bucket_count, output_count)
    simd_output_count = output_count if config.uses_simd_scan else 0
    splitter = Splitter(left_sums=np.empty(output_count), swap_indices=np.empty(columns.column_count, np.int64))
    if columns.table.is_sparse:
        splitter.column_stamps = np.zeros(columns.column_count, np.int64)
        rows.position_by_row = np.zeros(columns.table.row_count, np.int32)
    return CartGrower(
        columns=columns,
        targets=targets,
        config=config,
        rows=rows,
        nodes=nodes,
        cancelled=cancelled,
        column_order=np.arange(columns.column_count),
        frontier=_allocate_frontier(config, row_count, columns.column_count),
        node=NodeState(
            means=np.empty(output_count),
            gain_scales=np.empty(output_count),
            class_weights=np.empty(output_count),
            partial_class_weights=np.empty(output_count * ACCUMULATORS_PER_CLASS),
            output_by_class=np.empty(output_count),
        ),
        splitter=splitter,
        best_split=SplitInfo(categories=np.empty(bucket_count, np.int64)),
        category_lists=CategoryLists(values=np.empty(2 * bucket_count, np.int32)),
        buckets=buckets,
        categories=categories,
        batch=ColumnBatch(
            columns=np.empty(LANES, np.int32),
            draw_orders=np.zeros(LANES),
            histogram=allocate_aligned_zeros((BYTE_CODE_COUNT * max(2, simd_output_count) + 2) * LANES),
            row_counts=np.zeros(BYTE_CODE_COUNT * LANES),
            gain_bounds=np.zeros(LANES),
        ),
        recoding=_allocate_recoding(config, row_count, simd_output_count),
        lane_scan=LaneScan(
            left_weights=np.zeros(LANES),
            left_sums=allocate_aligned_zeros(simd_output_count * LANES),
            left_row_counts=np.zeros(LANES),
        ),
        sort_buffers=allocate_sort_buffers(),
    )


def reserve_category_lists(grower: CartGrower) -> None:
    """Enlarge `grower.category_lists` if one more list could fill over half of it. Kernels cannot allocate."""
    lists = grower.category_lists
    if 2 * (lists.size + len(grower.best_split.categories)) > len(lists.values):
        lists.values = np.append(lists.values, np.empty(len(lists.values) + CATEGORY_LISTS_INCREMENT, np.int32))


def _allocate_frontier(config: CartConfig, row_count: int, column_count: int) -> Frontier:
    capacity = STACK_CAPACITY if config.max_splits < 0 else compute_max_leaf_count(row_count, config) + 1
    word_count = FRONTIER_ENTRY_WORDS + math.ceil(min(column_count, MAX_TRACKED_COLUMNS) / 64)
    return Frontier(
        entries=np.empty((capacity, word_count), np.int64),
        entry_word_count=word_count,
        current_entry=np.empty(word_count, np.int64),
    )


def _allocate_buckets(bucket_count: int, output_count: int) -> tuple[Buckets, CategoryBuffers]:
    """Allocate the buffers for searching one column with up to `bucket_count` buckets."""
    buckets = Buckets(
        statistics=np.zeros(bucket_count * (output_count + 1)),
        row_counts=np.zeros(bucket_count, np.int64),
        is_occupied=np.zeros(bucket_count + BYTE_LANES, np.uint8),
        values=np.empty(bucket_count),
        keys=np.empty(bucket_count, np.int64),
        scratch_keys=np.empty(bucket_count, np.int64),
    )
    return buckets, CategoryBuffers(
        scores=buckets.values,  # only numeric columns have values
        subset_errors=buckets.values,  # the subset search needs no scores
        principal_axis=np.empty(output_count),
        next_axis=np.empty(output_count),
        scan_keys=(scan_keys := np.empty(max(bucket_count, 1 << (MAX_EXHAUSTIVE_CATEGORIES - 1)), np.int64)),
        left_keys=scan_keys,  # needed only after the search
        code_goes_right=np.empty(bucket_count, np.uint8),
        next_slots=buckets.scratch_keys,  # nothing is sorted during a scan or a subset search
        category_by_code=buckets.scratch_keys,
    )


def _allocate_recoding(config: CartConfig, row_count: int, output_count: int) -> BatchRecoding:
    """Allocate the buffers for recoding: of any node if splits are random, and otherwise of small nodes."""
    row_capacity = (row_count if config.uses_random_splits else MAX_RECODED_ROWS) + 2 * LANES
    recoding = BatchRecoding(
        gathered_codes=np.zeros(row_capacity * LANES, np.uint8),
        compact_codes=np.zeros(row_capacity * LANES, np.uint8),
    )
    if config.uses_random_splits:
        recoding.min_bins, recoding.max_codes, recoding.last_left_codes = np.zeros((3, BYTE_LANES), np.uint8)
        recoding.category_masks, recoding.right_category_masks = np.zeros((2, LANES), np.int64)
        recoding.thresholds = np.zeros(LANES)
        recoding.branch_sums = allocate_aligned_zeros(max(2, output_count) * LANES)
    else:
        recoding.bin_indices = np.zeros(row_capacity * LANES, np.uint8)
        recoding.identity_indices = np.arange(row_capacity, dtype=np.int32)
    return recoding
