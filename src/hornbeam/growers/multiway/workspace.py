"""Allocation of the multiway grower's buffers, and the loop that runs its kernels to completion."""

from collections.abc import Callable

import numpy as np

from hornbeam.growers.multiway import state
from hornbeam.growers.multiway.category_groups import MAX_GROUPS
from hornbeam.growers.multiway.state import MultiwayConfig, MultiwayData, MultiwayGrower
from hornbeam.runtime.jit import Floats, Int32s, Struct
from hornbeam.runtime.progress import get_progress_callback
from hornbeam.runtime.sorting import allocate_sort_buffers

CELLS_PER_CALL = 2_000_000
MAX_XLOGX_TABLE_SIZE = 1 << 16
INITIAL_NODE_CAPACITY = 256
_NODE_DTYPES = {
    **dict.fromkeys(("column", "child_count", "first_child", "missing_branch", "entry_count"), np.int32),
    **dict.fromkeys(("threshold", "fractional_row_count", "gain", "gain_ratio", "errors"), np.float64),
    "first_entry": np.int64,
}


def create_grower(config: MultiwayConfig, data: MultiwayData, rows: Int32s, fractions: Floats) -> MultiwayGrower:
    """Return a grower whose root holds `rows` with their `fractions`. The kernels reorder `fractions` in place."""
    row_count = len(rows)
    class_count = data.class_count
    column_count = len(data.category_counts)
    code_count = int(data.category_counts.max()) + 3  # also bounds a split's branches plus its fractional instances
    capacity = INITIAL_NODE_CAPACITY + 2 * code_count
    integers = np.arange(min(row_count + 1, MAX_XLOGX_TABLE_SIZE), dtype=np.float64)
    return MultiwayGrower(
        config=config,
        data=data,
        xlogx_table=integers * np.log2(np.maximum(integers, 1)),
        cancel_flag=np.zeros(1, np.uint8),
        traversal=state.TraversalState(
            stack=np.empty((capacity, state.FRAME_WORDS), np.int64), row_indices=rows.copy(), row_fractions=fractions
        ),
        nodes=state.MultiwayNodes(
            node_count=1,
            max_child_count=code_count,
            class_weights=np.zeros((capacity, class_count)),
            entry_code=np.zeros(capacity, np.int32),
            entry_branch=np.zeros(capacity, np.int32),
            **{name: np.zeros(capacity, dtype) for name, dtype in _NODE_DTYPES.items()},
        ),
        rows=state.RowScratch(
            values=np.zeros(row_count),
            weights=np.zeros(row_count),
            labels=np.zeros(row_count, np.int32),
            sort_keys=np.zeros(row_count, np.int64),
            sort_scratch=np.zeros(row_count, np.int64),
            sorter=allocate_sort_buffers(),
        ),
        classes=state.ClassScratch(
            known_weights=np.zeros(class_count),
            left_weights=np.zeros(class_count),
            entropy_terms=np.zeros(class_count),
            is_changed=np.zeros(class_count, np.uint8),
            changed_labels=np.zeros(class_count + 1, np.int64),  # a branch-free append writes one item past the end
            merged_weights=np.zeros(class_count),
            leaf_weights=np.zeros(class_count),
        ),
        buckets=state.CategoryBuckets(
            class_weights=np.zeros((code_count, class_count)),
            row_counts=np.zeros(code_count, np.int64),
            weights=np.zeros(code_count),
            present_codes=np.zeros(code_count, np.int64),
        ),
        groups=state.CategoryGroups(
            sort_values=np.zeros(code_count),
            initial_group=np.zeros(code_count, np.int32),
            merged_group=np.zeros(MAX_GROUPS, np.int32),
            best_group=np.zeros(MAX_GROUPS, np.int32),
            class_weights=np.zeros((MAX_GROUPS, class_count)),
            weights=np.zeros(MAX_GROUPS),
            weighted_impurities=np.zeros(MAX_GROUPS),
            branches=np.zeros(MAX_GROUPS, np.int32),
            merge_losses=np.zeros((MAX_GROUPS, MAX_GROUPS)),
        ),
        partition=state.PartitionScratch(
            code_to_branch=np.full(code_count, -1, np.int32),
            row_branches=np.zeros(row_count, np.int32),
            sorted_indices=np.zeros(row_count, np.int32),
            sorted_fractions=np.zeros(row_count),
            row_counts=np.zeros(code_count, np.int64),
            weights=np.zeros(code_count),
            ends=np.zeros(code_count, np.int64),
        ),
        splits=state.ColumnSplits(
            gains=np.zeros(column_count),
            gain_ratios=np.zeros(column_count),
            reliable_gains=np.zeros(column_count),
            thresholds=np.zeros(column_count),
        ),
    )


def run_from_root(grower: MultiwayGrower, kernel: Callable[[MultiwayGrower, int], int]) -> None:
    """Push the root and call `kernel` until it is done or cancelled, reporting progress between calls."""
    row_count = len(grower.rows.values)
    traversal = grower.traversal
    traversal.stack[0] = state.StackFrame(end=row_count, free_start=row_count).words[: state.StackFrame.word_count]
    traversal.stack_size = 1
    traversal.processed_row_count = 0
    report_progress = get_progress_callback()
    row_budget = max(1, CELLS_PER_CALL // len(grower.data.column_order))
    while (status := kernel(grower, row_budget)) != state.DONE and not grower.cancel_flag[0]:
        if status == state.OUT_OF_CAPACITY:
            _increase_capacity(grower)
        report_progress(min(traversal.processed_row_count / row_count, 1.0))


def _increase_capacity(grower: MultiwayGrower) -> None:
    """Double the node arrays or the entry arrays if they are nearly full; otherwise the row buffer and the stack."""
    nodes = grower.nodes
    if nodes.node_count + nodes.max_child_count > len(nodes.column):
        _double_arrays(nodes, *_NODE_DTYPES, "class_weights")
    elif nodes.total_entry_count + nodes.max_child_count > len(nodes.entry_code):
        _double_arrays(nodes, "entry_code", "entry_branch")
    else:
        _double_arrays(grower.traversal, "row_indices", "row_fractions", "stack")


def _double_arrays(struct: Struct, *field_names: str) -> None:
    for name in field_names:
        array = getattr(struct, name)
        resized = np.zeros((2 * len(array), *array.shape[1:]), array.dtype)
        resized[: len(array)] = array
        setattr(struct, name, resized)
