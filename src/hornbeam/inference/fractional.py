"""C4.5 prediction with fractional instances.

At a split, a row with a missing value or an unseen category follows every branch, in proportion to its training weight.
"""

import numpy as np

from hornbeam.data.encoded_table import EncodedTable, read_cell
from hornbeam.inference.chunks import RowChunks
from hornbeam.inference.tree_buffers import BOTH_BRANCHES, TreeBuffers, add_leaf_value, select_branch
from hornbeam.runtime.jit import Floats, Int32s, Struct, kernel
from hornbeam.tree.node_layout import (
    IS_LEAF,
    LIST_SECTION,
    NODE_SECTION,
    SECTION_COUNT,
    STATISTICS_SECTION,
    VALUE_SECTION,
    get_column,
    get_first_child,
)

# A traversal is one row through one tree.
MIN_TRAVERSALS_PER_THREAD, MAX_TRAVERSALS_PER_CALL = 4_000, 100_000


class _FractionalTask(Struct):
    """Arguments and scratch buffers of `_traverse_fractional_rows`."""

    trees: TreeBuffers
    table: EncodedTable
    raw_scores: Floats  # shape (row_count, output_count)
    node_stack: Int32s  # the nodes that the current row has yet to visit
    weight_stack: Floats  # the row's weight at each node of `node_stack`


def predict_fractional(
    trees: TreeBuffers, table: EncodedTable, thread_count: int, tree_range: range | None = None
) -> Floats:
    """Return the weighted sum of leaf values over the trees in `tree_range` (default: all), for each row of `table`."""
    tree_range = range(len(trees.tree_weights)) if tree_range is None else tree_range
    raw_scores = np.zeros((table.row_count, trees.output_count))
    max_node_count = np.diff(trees.offsets[:, NODE_SECTION]).max()

    def process_chunk(start: int, end: int) -> None:
        task = _FractionalTask(
            trees=trees,
            table=table,
            raw_scores=raw_scores,
            node_stack=np.empty(max_node_count, np.int32),
            weight_stack=np.empty(max_node_count),
        )
        _traverse_fractional_rows(task, start, end, tree_range.start, tree_range.stop)

    RowChunks(
        table.row_count,
        thread_count,
        row_cost=len(tree_range),
        min_thread_cost=MIN_TRAVERSALS_PER_THREAD,
        max_chunk_size=MAX_TRAVERSALS_PER_CALL // len(tree_range),
    ).run(process_chunk)
    return raw_scores


@kernel
def _traverse_fractional_rows(task: _FractionalTask, start: int, end: int, start_tree: int, end_tree: int) -> None:
    """Add the values of every leaf that each row in `range(start, end)` reaches, weighted by its fraction there."""
    trees, node_stack, weight_stack = task.trees, task.node_stack, task.weight_stack
    for tree in range(start_tree, end_tree):
        offsets = trees.offsets[tree * SECTION_COUNT :]
        nodes = trees.nodes[2 * offsets[NODE_SECTION] :]
        category_lists = trees.category_lists[offsets[LIST_SECTION] :]
        weight = trees.weight[offsets[STATISTICS_SECTION] :]
        value = trees.value[offsets[VALUE_SECTION] * trees.output_count :]
        for row in range(start, end):
            node_stack[0] = 0
            weight_stack[0] = trees.tree_weights[tree]
            stack_size = 1
            while stack_size:
                stack_size -= 1
                node, row_weight = node_stack[stack_size], weight_stack[stack_size]
                while not nodes[2 * node + 1] & IS_LEAF:
                    link = nodes[2 * node + 1]
                    cell = read_cell(task.table, get_column(link), row)
                    branch = select_branch(trees, nodes[2 * node], link, category_lists, cell)
                    node = get_first_child(link)
                    if branch == BOTH_BRANCHES:
                        branch = int(weight[node] == 0)
                        total_weight = weight[node] + weight[node + 1]
                        if weight[node] > 0 and weight[node + 1] > 0:
                            node_stack[stack_size] = node + 1
                            weight_stack[stack_size] = row_weight * weight[node + 1] / total_weight
                            stack_size += 1
                            row_weight *= weight[node] / total_weight
                    node += branch
                add_leaf_value(trees, nodes[2 * node], value, row_weight, task.raw_scores[row * trees.output_count :])
