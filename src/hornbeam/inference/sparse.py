"""Traversal of very deep trees by sparse rows, which skips the splits on columns where a row is zero.

Nodes are assigned positions in preorder, with the branch that zero takes first. From any node, the path of an all-zero
row (its zero path) is then a contiguous range of positions. A row can leave that range only at a split on a column in
which it has a stored entry.
"""

import numpy as np

from hornbeam.data.encoded_table import EncodedTable
from hornbeam.data.sparse import SparseEntries
from hornbeam.inference.chunks import RowChunks
from hornbeam.inference.tree_buffers import TreeBuffers, add_leaf_value, select_branch
from hornbeam.runtime.jit import Floats, Int32s, Ints, Struct, inline, kernel
from hornbeam.tree.node_layout import (
    IS_LEAF,
    NODE_SECTION,
    SECTION_COUNT,
    VALUE_SECTION,
    get_column,
    get_first_child,
    has_flag,
)

# A traversal is one row through one tree.
MIN_TRAVERSALS_PER_THREAD, MAX_TRAVERSALS_PER_CALL = 25_000, 50_000
NODES_PER_STEP = 4  # weights the cost of one cursor step against the size of a tree
NODES_PER_TRAVERSAL = 64  # the number of nodes whose indexing one traversal amortizes
POSITION_BITS = 36  # of a sort key


class ZeroPathIndex(Struct):
    """The preorder positions of all nodes, and an inverted index from each column to its splits."""

    trees: TreeBuffers
    node_by_position: Int32s  # node indices relative to their tree
    position_by_node: Ints  # indexed by global node index
    path_ends: Ints  # per position, the position of the leaf at the end of its zero path
    column_offsets: Ints  # per column, its start in `split_positions`; then the total length
    split_positions: Ints  # per column, the sorted positions of its splits, then a sentinel greater than any position


def should_use_sparse_traversal(trees: TreeBuffers, table: EncodedTable) -> bool:
    """Return whether `table` is sparse enough for these `trees`, and large enough to amortize building the index."""
    if not table.is_sparse or trees.uses_fractional_instances:
        return False
    if table.row_count * len(trees.tree_weights) < len(trees.nodes) // NODES_PER_TRAVERSAL:
        return False
    entries_per_row = len(table.entries.values) / max(table.row_count, 1) + 1
    return NODES_PER_STEP * entries_per_row**2 < len(trees.nodes) / len(trees.tree_weights)


def build_zero_path_index(trees: TreeBuffers) -> ZeroPathIndex:
    """Return the index of `trees`."""
    node_count, column_count = len(trees.nodes), len(trees.category_counts)
    index = ZeroPathIndex(
        trees=trees,
        node_by_position=np.empty(node_count, np.int32),
        position_by_node=np.empty(node_count, np.int64),
        path_ends=np.empty(node_count, np.int64),
    )
    _assign_positions(
        _PositionTask(index=index, stack=np.empty(np.diff(trees.offsets[:, NODE_SECTION]).max(), np.int32))
    )
    links = trees.nodes[:, 1]
    is_split = ~has_flag(links, IS_LEAF)
    # Sort the splits, and one sentinel per column, by column and then by position.
    columns = np.append(get_column(links[is_split]), np.arange(column_count))
    positions = np.append(index.position_by_node[is_split], np.full(column_count, node_count))
    keys = np.sort(columns << POSITION_BITS | positions)
    index.column_offsets = np.searchsorted(keys, np.arange(column_count + 1) << POSITION_BITS)
    index.split_positions = keys & (1 << POSITION_BITS) - 1
    return index


class _PositionTask(Struct):
    """Result and scratch buffer of `_assign_positions`."""

    index: ZeroPathIndex
    stack: Int32s  # the nodes of the current tree that are yet to be numbered


@kernel
def _assign_positions(task: _PositionTask) -> None:
    """Number the nodes in preorder, zero branch first, then fill `task.index.path_ends`."""
    index, trees, stack = task.index, task.index.trees, task.stack
    for tree in range(len(trees.tree_weights)):
        root = trees.offsets[tree * SECTION_COUNT + NODE_SECTION]
        end = trees.offsets[(tree + 1) * SECTION_COUNT + NODE_SECTION]
        nodes = trees.nodes[2 * root :]
        stack[0] = 0
        stack_size = 1
        for position in range(root, end):
            stack_size -= 1
            node = index.node_by_position[position] = stack[stack_size]
            index.position_by_node[root + node] = position
            test, link = nodes[2 * node], nodes[2 * node + 1]
            if not link & IS_LEAF:
                zero_branch = select_branch(trees, test, link, trees.category_lists, 0.0)
                left = get_first_child(link)
                stack[stack_size] = left + 1 - zero_branch
                stack[stack_size + 1] = left + zero_branch
                stack_size += 2
        for position in range(end - 1, root - 1, -1):
            link = nodes[2 * index.node_by_position[position] + 1]
            index.path_ends[position] = position if link & IS_LEAF else index.path_ends[position + 1]


class _SparseTraversalTask(Struct):
    """Arguments and scratch buffers of `_traverse_sparse_rows`."""

    index: ZeroPathIndex
    entries: SparseEntries
    cursors: Ints  # per entry of the current row, an index into `index.split_positions`
    leaves: Ints  # shape (row_count, tree_count), or empty
    raw_scores: Floats  # shape (row_count, score_count); used if `leaves` is empty
    result_stride: int  # the number of columns of `leaves` or `raw_scores`


def find_sparse_leaves(index: ZeroPathIndex, table: EncodedTable, thread_count: int) -> Ints:
    """Return the leaf of each row of the sparse `table` in each tree, with shape (row_count, tree_count)."""
    leaves = np.empty((table.row_count, len(index.trees.tree_weights)), np.int64)
    _traverse_table(
        _SparseTraversalTask(index=index, leaves=leaves, result_stride=leaves.shape[1]), table, thread_count
    )
    return leaves


def accumulate_sparse(index: ZeroPathIndex, table: EncodedTable, raw_scores: Floats, thread_count: int) -> None:
    """Add the weighted leaf values of all trees for the rows of the sparse `table` to `raw_scores`."""
    task = _SparseTraversalTask(index=index, raw_scores=raw_scores, result_stride=raw_scores.shape[1])
    _traverse_table(task, table, thread_count)


def _traverse_table(task: _SparseTraversalTask, table: EncodedTable, thread_count: int) -> None:
    """Run a copy of `task`, which has its index and its result set, on each chunk of the rows of `table`."""
    tree_count = len(task.index.trees.tree_weights)
    max_entry_count = np.diff(table.entries.offsets).max(initial=0)

    def process_chunk(start: int, end: int) -> None:
        local_task = task.copy()
        local_task.entries = table.entries
        local_task.cursors = np.empty(max_entry_count, np.int64)
        _traverse_sparse_rows(local_task, start, end)

    RowChunks(
        table.row_count,
        thread_count,
        row_cost=tree_count,
        min_thread_cost=MIN_TRAVERSALS_PER_THREAD,
        max_chunk_size=MAX_TRAVERSALS_PER_CALL // tree_count,
    ).run(process_chunk)


@kernel
def _traverse_sparse_rows(task: _SparseTraversalTask, start: int, end: int) -> None:
    """Traverse all trees with the rows in `range(start, end)`. Positions only increase, so cursors never move back."""
    index, trees, entries = task.index, task.index.trees, task.entries
    for row in range(start, end):
        columns = entries.indices[entries.offsets[row] : entries.offsets[row + 1]]
        values = entries.values[entries.offsets[row] :]
        for entry in range(len(columns)):
            task.cursors[entry] = index.column_offsets[columns[entry]]
        for tree in range(len(trees.tree_weights)):
            offsets = trees.offsets[tree * SECTION_COUNT :]
            position = root = offsets[NODE_SECTION]
            nodes = trees.nodes[2 * root :]
            while True:
                position, entry = _find_next_split(task, columns, position)
                node = index.node_by_position[position]
                if entry < 0:
                    break
                test, link = nodes[2 * node], nodes[2 * node + 1]
                branch = select_branch(trees, test, link, trees.category_lists, values[entry])
                position = index.position_by_node[root + get_first_child(link) + branch]
            if len(task.leaves):
                task.leaves[row * task.result_stride + tree] = node
            else:
                raw_scores = task.raw_scores[row * task.result_stride + trees.output_offsets[tree] :]
                value = trees.value[offsets[VALUE_SECTION] * trees.output_count :]
                add_leaf_value(trees, nodes[2 * node], value, trees.tree_weights[tree], raw_scores)


@inline
def _find_next_split(task: _SparseTraversalTask, columns: Int32s, position: int) -> tuple[int, int]:
    """Return the position of the first split on one of `columns` along the zero path from `position`, and its entry.

    If there is no such split, return the position of the path's leaf, and -1. Cursors advance by galloping search.
    """
    split_positions = task.index.split_positions
    next_position = task.index.path_ends[position]
    next_entry = -1
    for entry in range(len(columns)):
        cursor = task.cursors[entry]
        if split_positions[cursor] < position:
            step = 1
            sentinel_index = task.index.column_offsets[columns[entry] + 1] - 1
            while cursor + step < sentinel_index and split_positions[cursor + step] < position:
                cursor += step
                step *= 2
            while split_positions[cursor] < position:
                cursor += 1
            task.cursors[entry] = cursor
        if split_positions[cursor] < next_position:
            next_position, next_entry = split_positions[cursor], entry
    return next_position, next_entry
