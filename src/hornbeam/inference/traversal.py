"""General-purpose traversal of packed trees.

Rows are interleaved: each pass advances a batch of rows by several levels, so that their memory loads overlap and no
CPU branch depends on a row's values.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.encoded_table import FLOAT32, FLOAT64, EncodedTable, read_number
from hornbeam.inference.chunks import RowChunks
from hornbeam.inference.features import MASK_INDEX_BITS, load_feature_values
from hornbeam.inference.tree_buffers import TreeBuffers, add_leaf_value, select_list_branch
from hornbeam.runtime.jit import Bytes, Floats, Int32s, Ints, Struct, helper, inline, kernel
from hornbeam.runtime.jit.intrinsics import (
    bits_to_float,
    float_to_bits,
    is_flag_set,
    prefetch,
    prefetch_address,
    select,
)
from hornbeam.runtime.jit.structs import get_data_address
from hornbeam.tree.node_layout import (
    IS_LEAF,
    IS_LIST_SPLIT,
    IS_MASK_SPLIT,
    LIST_SECTION,
    LOW_32_BITS,
    MASK_CATEGORY_COUNT,
    NODE_SECTION,
    SECTION_COUNT,
    VALUE_SECTION,
    get_column,
    get_first_child,
    get_missing_branch,
    has_flag,
)

BATCH_ROWS = 96
LEVELS_PER_PASS = 4
# For fewer trees, scanning a block for missing values costs more than handling them at every split.
MIN_TREES_FOR_MISSING_SCAN = 4
MAX_PREFETCHED_ROW_BYTES = 320
CACHE_LINE_BYTES, FLOAT64_BYTES, FLOAT32_BYTES = 64, 8, 4
NUMERIC_ONLY, WITH_MISSING, WITH_CATEGORIES = range(3)  # specializations of the inner loop
SPARSE_BLOCK = -1  # passed instead of a dtype code: a column-major float64 block
MAX_BLOCK_CELLS, MAX_COPIED_BLOCK_CELLS, MAX_SPARSE_BLOCK_CELLS = 1 << 19, 1 << 17, 1 << 23
# A traversal is one row through one tree.
TRAVERSALS_PER_COPY = 2  # the cost of copying one row
MIN_TRAVERSALS_PER_THREAD = 6_000
LONG_CALL_TRAVERSALS = 1 << 22
MAX_ROWS_PER_CALL = 1 << 18


class TraversalTask(Struct):
    """Arguments, results and scratch buffers of `traverse_rows`."""

    trees: TreeBuffers
    table: EncodedTable
    cancel_flag: Bytes
    start_tree: int
    end_tree: int  # exclusive
    excluded_rows: Bytes  # per tree, a bitmap of the rows to skip; or empty
    leaves: Ints  # shape (row_count, tree_count), or empty
    raw_scores: Floats  # shape (row_count, score_count), or empty
    score_count: int

    # The current block of rows. It is read in place from a row-major float table, and otherwise copied to `block`.
    block: Floats
    block_row_count: int
    block_address: int
    row_stride: int  # in bytes
    has_missing: bool
    dtype_code: int
    # The current batch: the rows that have not reached a leaf, and their current nodes.
    active_rows: Int32s
    active_nodes: Int32s
    batch_leaves: Int32s  # per row of the batch, its leaf; -1 for an excluded row


def find_leaf_indices(
    trees: TreeBuffers, table: EncodedTable, thread_count: int, tree_range: range | None = None
) -> NDArray[np.int64]:
    """Return each row's leaf in each tree of `tree_range` (default: all), with shape (row_count, len(tree_range))."""
    tree_range = range(len(trees.tree_weights)) if tree_range is None else tree_range
    leaves = np.empty((table.row_count, len(tree_range)), np.int64)
    _traverse_table(trees, table, thread_count, tree_range, lambda: TraversalTask(leaves=leaves))
    return leaves


def accumulate_leaf_values(
    trees: TreeBuffers,
    table: EncodedTable,
    raw_scores: Floats,
    thread_count: int,
    tree_range: range,
    excluded_rows: Bytes | None = None,
) -> None:
    """Add the weighted leaf values of the trees in `tree_range` to `raw_scores`, in tree order.

    `excluded_rows` has, for each tree, a little-endian bitmap of the rows that the tree does not contribute to.
    """
    optional_fields = {} if excluded_rows is None else {"excluded_rows": excluded_rows}
    _traverse_table(
        trees,
        table,
        thread_count,
        tree_range,
        lambda: TraversalTask(raw_scores=raw_scores, score_count=raw_scores.shape[1], **optional_fields),
    )


def _traverse_table(
    trees: TreeBuffers,
    table: EncodedTable,
    thread_count: int,
    tree_range: range,
    create_task: Callable[[], TraversalTask],
) -> None:
    """Choose the chunk and block sizes, and run one task from `create_task` on each chunk of rows."""
    needs_copy = _needs_copy(trees, table)
    chunks = RowChunks(
        table.row_count,
        thread_count,
        row_cost=len(tree_range) + TRAVERSALS_PER_COPY * needs_copy,
        min_thread_cost=MIN_TRAVERSALS_PER_THREAD,
        max_chunk_size=MAX_ROWS_PER_CALL,
        has_long_calls=min(table.row_count, MAX_ROWS_PER_CALL) * len(tree_range) > LONG_CALL_TRAVERSALS,
    )
    block_row_count = BATCH_ROWS
    if table.is_sparse:
        max_cell_count = MAX_SPARSE_BLOCK_CELLS
    else:
        max_cell_count = MAX_COPIED_BLOCK_CELLS if needs_copy else MAX_BLOCK_CELLS
        if len(tree_range) > 1:  # larger trees get larger blocks, to amortize loading each tree into the cache
            block_row_count = max(BATCH_ROWS, len(trees.nodes) // len(trees.tree_weights))
    block_row_count = max(1, min(block_row_count, chunks.chunk_size, max_cell_count // len(trees.category_counts)))

    def process_chunk(start: int, end: int) -> None:
        task = create_task()
        initialize_traversal(task, trees, table, tree_range, block_row_count, chunks.cancel_flag)
        traverse_rows(task, start, end)

    chunks.run(process_chunk)


def _needs_copy(trees: TreeBuffers, table: EncodedTable) -> bool:
    return bool(not table.has_contiguous_float_rows or trees.has_derived_features or trees.has_categorical_splits)


def initialize_traversal(
    task: TraversalTask,
    trees: TreeBuffers,
    table: EncodedTable,
    tree_range: range,
    block_row_count: int,
    cancel_flag: Bytes,
) -> None:
    """Set the inputs of `task`, and allocate its scratch buffers for blocks of `block_row_count` rows."""
    task.trees = trees
    task.table = table
    task.cancel_flag = cancel_flag
    task.block_row_count = block_row_count
    task.start_tree, task.end_tree = tree_range.start, tree_range.stop
    task.active_rows, task.active_nodes, task.batch_leaves = np.empty((3, BATCH_ROWS), np.int32)
    if _needs_copy(trees, table):
        task.block = np.zeros(block_row_count * len(trees.category_counts))
        task.block_address = get_data_address(task.block)


@kernel
def traverse_rows(task: TraversalTask, start: int, end: int) -> None:
    """Traverse the task's trees with the rows in `range(start, end)`: by block, then by tree, then by batch."""
    table = task.table
    for block_start in range(start, end, task.block_row_count):
        block_end = min(end, block_start + task.block_row_count)
        if table.is_sparse:
            task.row_stride = FLOAT64_BYTES
            task.has_missing = False
            _scatter_entries(task, block_start, block_end, True)
        elif len(task.block):
            task.row_stride = FLOAT64_BYTES * len(task.trees.category_counts)
            task.dtype_code = FLOAT64
            task.has_missing = False
            for row in range(block_start, block_end, BATCH_ROWS):
                _copy_rows(task, row - block_start, row, min(BATCH_ROWS, block_end - row))
        else:
            task.row_stride = table.strides[0]
            task.dtype_code = table.dtype_codes[0]
            task.block_address = table.addresses[0] + block_start * task.row_stride
            should_scan = task.end_tree - task.start_tree >= MIN_TREES_FOR_MISSING_SCAN
            task.has_missing = not should_scan or _has_missing_values(task, block_end - block_start)
        for tree in range(task.start_tree, task.end_tree):
            if is_flag_set(task.cancel_flag):
                return
            for row in range(block_start, block_end, BATCH_ROWS):
                batch_address = task.block_address + (row - block_start) * task.row_stride
                _traverse_batch(task, tree, batch_address, row, min(BATCH_ROWS, block_end - row))
        if table.is_sparse:
            _scatter_entries(task, block_start, block_end, False)


@helper
def _scatter_entries(task: TraversalTask, start_row: int, end_row: int, should_write_values: bool) -> None:
    """Write the rows' stored entries into the all-zero block, or reset them to zero if not `should_write_values`.

    The block is column-major, because most sparse rows follow the same path and so read the same columns.
    """
    entries = task.table.entries
    for row in range(start_row, end_row):
        for entry in range(entries.offsets[row], entries.offsets[row + 1]):
            value = entries.values[entry] if should_write_values else 0.0
            task.block[entries.indices[entry] * task.block_row_count + row - start_row] = value
            task.has_missing |= value != value


@inline
def _has_missing_values(task: TraversalTask, row_count: int) -> bool:
    """Return whether the first `row_count` rows of the block have a NaN in a used column."""
    used_features = task.trees.used_features
    dtype_code = task.dtype_code
    item_size = _get_item_size(dtype_code)
    has_missing = False
    for row in range(row_count):
        row_address = task.block_address + row * task.row_stride
        for index in range(len(used_features)):
            value = read_number(row_address + used_features[index] * item_size, dtype_code)
            has_missing |= value != value
    return has_missing


@inline
def _get_item_size(dtype_code: int) -> int:
    return FLOAT32_BYTES if dtype_code == FLOAT32 else FLOAT64_BYTES


@helper
def _copy_rows(task: TraversalTask, block_row: int, first_row: int, row_count: int) -> None:
    """Write the used features of `row_count` table rows to the block, from `block_row` on, with categories packed."""
    trees = task.trees
    feature_count = len(trees.category_counts)
    for index in range(len(trees.used_features)):
        feature = trees.used_features[index]
        values = task.block[block_row * feature_count + feature :]
        is_categorical = trees.category_counts[feature] > 0
        task.has_missing |= load_feature_values(
            trees.derived_features, task.table, feature, first_row, row_count, values, feature_count, is_categorical
        )


@helper
def _traverse_batch(task: TraversalTask, tree: int, batch_address: int, first_row: int, row_count: int) -> None:
    """Traverse `tree` with one batch of rows, then store their leaves or add the leaf values to their raw scores."""
    trees = task.trees
    offsets = trees.offsets[tree * SECTION_COUNT :]
    nodes = trees.nodes[2 * offsets[NODE_SECTION] :]
    category_lists = trees.category_lists[offsets[LIST_SECTION] :]
    batch_leaves = task.batch_leaves
    active_count = _activate_rows(task, tree, first_row, row_count)
    if task.row_stride <= MAX_PREFETCHED_ROW_BYTES:  # prefetch the next batch
        batch_bytes = row_count * task.row_stride
        for address in range(batch_address + batch_bytes, batch_address + 2 * batch_bytes, CACHE_LINE_BYTES):
            prefetch_address(address)
    # Constant arguments make the compiler generate a specialized loop for each case.
    if task.table.is_sparse and task.has_missing:
        _advance_to_leaves(task, nodes, category_lists, batch_address, active_count, SPARSE_BLOCK, WITH_MISSING)
    elif task.table.is_sparse:
        _advance_to_leaves(task, nodes, category_lists, batch_address, active_count, SPARSE_BLOCK, NUMERIC_ONLY)
    elif trees.has_categorical_splits:
        _advance_to_leaves(task, nodes, category_lists, batch_address, active_count, FLOAT64, WITH_CATEGORIES)
    elif task.dtype_code == FLOAT32 and task.has_missing:
        _advance_to_leaves(task, nodes, category_lists, batch_address, active_count, FLOAT32, WITH_MISSING)
    elif task.dtype_code == FLOAT32:
        _advance_to_leaves(task, nodes, category_lists, batch_address, active_count, FLOAT32, NUMERIC_ONLY)
    elif task.has_missing:
        _advance_to_leaves(task, nodes, category_lists, batch_address, active_count, FLOAT64, WITH_MISSING)
    else:
        _advance_to_leaves(task, nodes, category_lists, batch_address, active_count, FLOAT64, NUMERIC_ONLY)

    if len(task.leaves):
        tree_count = task.end_tree - task.start_tree
        leaves = task.leaves[first_row * tree_count + tree - task.start_tree :]
        for row in range(row_count):
            leaves[row * tree_count] = batch_leaves[row]
        return
    score_count = task.score_count
    tree_weight = trees.tree_weights[tree]
    value = trees.value[offsets[VALUE_SECTION] * trees.output_count :]
    raw_scores = task.raw_scores[first_row * score_count + trees.output_offsets[tree] :]
    for row in range(row_count):
        if batch_leaves[row] >= 0:
            add_leaf_value(trees, nodes[2 * batch_leaves[row]], value, tree_weight, raw_scores[row * score_count :])


@inline
def _activate_rows(task: TraversalTask, tree: int, first_row: int, row_count: int) -> int:
    """Start the rows of a batch that `tree` does not exclude at its root, and return their count."""
    active_rows, active_nodes, batch_leaves = task.active_rows, task.active_nodes, task.batch_leaves
    excluded = task.excluded_rows
    if len(excluded):
        bitmap_size = (task.table.row_count + 7) // 8
        excluded = excluded[tree * bitmap_size :]
    active_count = 0
    for row in range(row_count):
        active_rows[active_count] = row
        active_nodes[active_count] = 0
        batch_leaves[row] = -1
        active_count += 1
        if len(excluded):
            bit_index = first_row + row
            active_count -= excluded[bit_index >> 3] >> (bit_index & 7) & 1  # byte, then bit
    return active_count


@inline
def _advance_to_leaves(
    task: TraversalTask,
    nodes: Ints,
    category_lists: Int32s,
    batch_address: int,
    active_count: int,
    dtype_code: int,
    mode: int,
) -> None:
    """Advance the active rows to their leaves, and record those in `task.batch_leaves`.

    `mode` is `NUMERIC_ONLY`, `WITH_MISSING` or `WITH_CATEGORIES`. Finished rows are removed after each pass.
    """
    active_rows = task.active_rows
    active_nodes = task.active_nodes
    batch_leaves = task.batch_leaves
    row_stride = task.row_stride
    column_stride = FLOAT64_BYTES * task.block_row_count if dtype_code == SPARSE_BLOCK else _get_item_size(dtype_code)
    dtype_code = FLOAT64 if dtype_code == SPARSE_BLOCK else dtype_code
    while active_count > 0:
        # A leaf is its own child, so a row that has reached one can stay active until the pass ends.
        for _ in range(LEVELS_PER_PASS):
            for index in range(active_count):
                test, link = nodes[2 * active_nodes[index]], nodes[2 * active_nodes[index] + 1]
                byte_offset = active_rows[index] * row_stride + get_column(link) * column_stride
                value = read_number(batch_address + byte_offset, dtype_code)
                branch = int(value > bits_to_float(test))
                if mode == WITH_CATEGORIES:
                    bits = float_to_bits(value)  # a packed category, if the split is categorical
                    mask_branch = test >> (bits & MASK_CATEGORY_COUNT) & 1
                    branch = select(has_flag(link, IS_MASK_SPLIT), mask_branch, branch)
                    if link & IS_LIST_SPLIT:
                        branch = select_list_branch(category_lists, test, bits >> MASK_INDEX_BITS & LOW_32_BITS)
                if mode != NUMERIC_ONLY:
                    branch = select(value != value, get_missing_branch(link), branch)
                active_nodes[index] = child = get_first_child(link) + branch
                prefetch(nodes, 2 * child)
        remaining_count = 0
        for index in range(active_count):
            row, node = active_rows[index], active_nodes[index]
            batch_leaves[row] = node
            active_rows[remaining_count] = row
            active_nodes[remaining_count] = node
            remaining_count += not has_flag(nodes[2 * node + 1], IS_LEAF)
        active_count = remaining_count
