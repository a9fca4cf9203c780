"""Validation of the nodes of a loaded model: the trees' structure, and every index that a kernel follows."""

import numpy as np

from hornbeam.files.metadata_checks import require
from hornbeam.runtime.jit import Bytes, Int32s, Ints, Struct, helper, inline, kernel
from hornbeam.runtime.jit.intrinsics import bits_to_float, fill_with_zeros, shift_right_logical
from hornbeam.runtime.threads import ThreadPool, resolve_thread_count
from hornbeam.tree.node_layout import (
    IS_CATEGORICAL_SPLIT,
    IS_CONTINUATION,
    IS_LEAF,
    IS_LIST_SPLIT,
    IS_MASK_SPLIT,
    IS_PURE,
    LIST_SECTION,
    MASK_CATEGORY_COUNT,
    NODE_SECTION,
    SECTION_COUNT,
    SPLIT_SECTION,
    STATISTICS_SECTION,
    VALUE_SECTION,
    get_column,
    get_first_child,
    get_value_index,
    has_flag,
    make_leaf_link,
    make_leaf_test,
)
from hornbeam.tree.packed import PackedTrees

_NODE_ERROR_MESSAGES = (
    "trees.nodes has an invalid leaf; expected its own index as its child, and a valid row of trees.value or class",
    "trees.nodes has a split column out of range; expected an index into columns or orderings",
    "trees.nodes has an invalid child index; expected an odd index after its parent, within the tree and used once",
    "trees.nodes has an invalid test; expected a mask or list for a category column, and otherwise a non-NaN threshold",
    "trees.nodes or trees.lists has an invalid category set; expected existing codes in increasing order",
    "trees.starts does not match trees.nodes; expected array lengths that match each tree's split and leaf counts",
    "trees.nodes has an invalid continuation node; expected one only in ID3, C4.5 or C5.0, on its parent's column",
)
INVALID_LEAF, INVALID_COLUMN, INVALID_CHILD, INVALID_TEST, INVALID_CATEGORIES, INVALID_COUNT, INVALID_CONTINUATION = (
    range(len(_NODE_ERROR_MESSAGES))
)
NO_ERROR = -1
NODES_PER_THREAD = 100_000


class _NodeCheckTask(Struct):
    """Arguments and scratch buffers of `_find_node_error`."""

    offsets: Ints  # the rows of `PackedTrees.offsets` for this thread's trees, and one more for their end
    nodes: Ints
    category_lists: Int32s
    category_counts: Ints  # per feature
    output_count: int
    has_split_statistics: bool  # whether split nodes store statistics and values, as leaves do
    allows_continuation_nodes: bool
    has_parent: Bytes  # scratch, per node of one tree; set at the first child of each split


def check_nodes(trees: PackedTrees, category_counts: Ints, *, allows_continuation_nodes: bool) -> None:
    """Raise ValueError if a node of `trees` is invalid. `category_counts` is per feature.

    The caller must have validated `trees.offsets` against the lengths of the arrays.
    """
    partition_count = 1 + len(trees.nodes) // NODES_PER_THREAD
    if partition_count > 1:  # counting the cores imports joblib
        partition_count = min(resolve_thread_count(None), partition_count)
    max_node_count = np.diff(trees.offsets[:, NODE_SECTION]).max()

    def check_partition(partition_index: int) -> int:
        start_tree = len(trees) * partition_index // partition_count
        end_tree = len(trees) * (partition_index + 1) // partition_count
        task = _NodeCheckTask(
            offsets=trees.offsets[start_tree : end_tree + 1],
            nodes=trees.nodes,
            category_lists=trees.category_lists,
            category_counts=category_counts,
            output_count=trees.output_count,
            has_split_statistics=not trees.statistics_criterion,
            allows_continuation_nodes=allows_continuation_nodes,
            has_parent=np.empty(max_node_count, np.uint8),
        )
        return _find_node_error(task)

    for error_code in ThreadPool(partition_count).map(check_partition, range(partition_count)):
        require(error_code == NO_ERROR, _NODE_ERROR_MESSAGES[error_code])
    if allows_continuation_nodes:
        require(_are_continuation_nodes_valid(trees), _NODE_ERROR_MESSAGES[INVALID_CONTINUATION])


def _are_continuation_nodes_valid(trees: PackedTrees) -> bool:
    """Return whether every continuation node has a parent that splits on the same column."""
    links = trees.nodes[:, 1]
    split_links = links[~has_flag(links, IS_LEAF)]
    roots = np.repeat(trees.offsets[:-1, NODE_SECTION], np.diff(trees.offsets[:, SPLIT_SECTION]))
    left_children = roots + get_first_child(split_links)
    child_links = links[[left_children, left_children + 1]]
    continues_parent = has_flag(child_links, IS_CONTINUATION) & (get_column(child_links) == get_column(split_links))
    return np.count_nonzero(continues_parent) == np.count_nonzero(has_flag(links, IS_CONTINUATION))


@kernel
def _find_node_error(task: _NodeCheckTask) -> int:
    """Return the first error code among the trees in `task.offsets`, or NO_ERROR."""
    for offset in range(0, len(task.offsets) - SECTION_COUNT, SECTION_COUNT):
        error_code = _find_tree_error(task, task.offsets[offset:], task.offsets[offset + SECTION_COUNT :])
        if error_code != NO_ERROR:
            return error_code
    return NO_ERROR


@helper
def _find_tree_error(task: _NodeCheckTask, starts: Ints, ends: Ints) -> int:
    """Return the first error code of the tree between the offsets `starts` and `ends`, or NO_ERROR.

    Children are adjacent, start at an odd index after their parent, and have only one parent. Together with
    `node_count == 2 * split_count + 1`, this makes the nodes a binary tree, so every traversal ends at a leaf.
    """
    node_count = ends[NODE_SECTION] - starts[NODE_SECTION]
    value_count = ends[VALUE_SECTION] - starts[VALUE_SECTION]
    nodes = task.nodes[2 * starts[NODE_SECTION] :]
    category_lists = task.category_lists[starts[LIST_SECTION] : ends[LIST_SECTION]]
    has_parent = task.has_parent[:node_count]
    fill_with_zeros(has_parent)
    split_count = list_offset = 0
    for node in range(node_count):
        test, link = nodes[2 * node], nodes[2 * node + 1]
        if link & IS_LEAF:
            if link != make_leaf_link(node) or not _is_valid_leaf_test(task, node, test, value_count):
                return INVALID_LEAF
            continue
        split_count += 1
        feature: int = get_column(link)
        if feature >= len(task.category_counts):
            return INVALID_COLUMN
        if link & IS_CONTINUATION and not task.allows_continuation_nodes:
            return INVALID_CONTINUATION
        child = get_first_child(link)
        if child <= node or child + 1 >= node_count or child & 1 == 0 or has_parent[child]:
            return INVALID_CHILD
        has_parent[child] = 1
        category_count = task.category_counts[feature]
        if not link & IS_CATEGORICAL_SPLIT:
            threshold = bits_to_float(test)
            if category_count or threshold != threshold:
                return INVALID_TEST
        elif not category_count:
            return INVALID_TEST
        elif link & IS_MASK_SPLIT:
            if link & IS_LIST_SPLIT or shift_right_logical(~test, min(category_count, MASK_CATEGORY_COUNT)):
                return INVALID_CATEGORIES
        else:  # the lists are contiguous and in node order
            if test != list_offset or not _is_valid_list(category_lists[list_offset:], category_count):
                return INVALID_CATEGORIES
            list_offset += 1 + category_lists[list_offset]
    statistics_count = node_count if task.has_split_statistics else node_count - split_count
    is_full_tree = node_count == 2 * split_count + 1 and ends[SPLIT_SECTION] - starts[SPLIT_SECTION] == split_count
    has_all_statistics = ends[STATISTICS_SECTION] - starts[STATISTICS_SECTION] == statistics_count
    has_all_values = value_count == node_count or not task.has_split_statistics
    return NO_ERROR if is_full_tree and has_all_statistics and has_all_values else INVALID_COUNT


@inline
def _is_valid_leaf_test(task: _NodeCheckTask, node: int, test: int, value_count: int) -> bool:
    """Return whether `test` holds a valid class index, or an index into the tree's `value_count` rows of values."""
    value_index = get_value_index(test)
    if task.has_split_statistics and test != make_leaf_test(node):
        return False
    index_limit = task.output_count if test & IS_PURE else value_count
    return test & ~IS_PURE == make_leaf_test(value_index) and value_index < index_limit


@inline
def _is_valid_list(category_lists: Int32s, category_count: int) -> bool:
    """Return whether `category_lists` starts with a length, followed by that many increasing, existing codes."""
    if not len(category_lists) or not 0 < category_lists[0] < len(category_lists):
        return False
    previous_code = -1
    for index in range(1, 1 + category_lists[0]):
        if not previous_code < category_lists[index] < category_count:
            return False
        previous_code = category_lists[index]
    return True
