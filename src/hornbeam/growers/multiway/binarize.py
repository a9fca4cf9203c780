"""Conversion of a multiway tree to a binary `Tree`: a multiway split becomes a balanced tree of continuation nodes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hornbeam.growers.multiway.state import MultiwayGrower, MultiwayNodes
from hornbeam.tree.packed import concatenate_ranges
from hornbeam.tree.structure import LEAF, Tree

Intervals = dict[int, tuple[NDArray[np.float64], NDArray[np.float32]]]  # column -> (bin edges, threshold margins)
_NODE_SHIFT = 32  # a sort key holds a node in its high half, and a branch or a category code in its low half


class _Layout(NamedTuple):
    """Per binary node: its multiway node, and the range of that node's branches that it covers (0:0 for a leaf)."""

    node: NDArray[np.int64]
    start: NDArray[np.int64]
    end: NDArray[np.int64]
    parent: NDArray[np.int64]  # the multiway node of the binary node's parent

    @property
    def middle(self) -> NDArray[np.int64]:
        """The first branch of the right child."""
        return (self.start + self.end) // 2


def binarize_tree(grower: MultiwayGrower, intervals: Intervals, class_costs: NDArray[np.float64] | None) -> Tree:
    """Return the tree of `grower` as a binary `Tree`.

    Splits on the discretized columns in `intervals` become numeric thresholds again. `class_costs`, which weighted the
    training rows, are divided out of the class probabilities.
    """
    layout = _bisect_branches(grower.nodes)
    tree = _build_splits(grower, layout, intervals)
    _set_node_statistics(tree, grower, layout, class_costs)
    _set_missing_branches(tree, grower.nodes, layout)
    return tree


def _bisect_branches(nodes: MultiwayNodes) -> _Layout:
    """Lay out the binary tree in breadth-first order, halving the branch range of each multiway split recursively."""
    level = np.array([[0], [0], [nodes.child_count[0]], [0]], np.int64)  # one row per field of `_Layout`
    levels = []
    while level.size:
        levels.append(level)
        node, start, end, _ = level[:, level[2] > 0]
        middle = (start + end) // 2
        level = np.stack([[node, start, middle, node], [node, middle, end, node]], axis=2).reshape(4, -1)
        is_child = level[2] - level[1] == 1
        children = nodes.first_child[level[0, is_child]] + level[1, is_child]
        level[:3, is_child] = children, np.zeros_like(children), nodes.child_count[children]
    return _Layout(*np.concatenate(levels, axis=1))


def _build_splits(grower: MultiwayGrower, layout: _Layout, intervals: Intervals) -> Tree:
    """Return the binary tree with its structure, thresholds and categories, and with zero statistics."""
    nodes = grower.nodes
    node, middle = layout.node, layout.middle
    is_split = layout.end > 0
    column = np.where(is_split, nodes.column[node], LEAF).astype(np.int32)
    is_categorical = is_split & (grower.data.category_counts[column] > 0)

    # After sorting by node and branch, the categories of a branch range are contiguous.
    categorical_nodes = np.unique(node[is_categorical])
    entry_counts = nodes.entry_count[categorical_nodes]
    entries = concatenate_ranges(nodes.first_entry[categorical_nodes], entry_counts)
    keys = np.repeat(categorical_nodes, entry_counts) << _NODE_SHIFT | nodes.entry_branch[entries]
    order = np.argsort(keys, kind="stable")
    codes = nodes.entry_code[entries[order]]
    left_starts, left_ends = np.searchsorted(keys[order], node << _NODE_SHIFT | [layout.start, middle])
    left_counts = np.where(is_categorical & (grower.data.is_discretized[column] == 0), left_ends - left_starts, 0)
    left_codes = codes[concatenate_ranges(left_starts, left_counts)]
    left_keys = np.sort(np.repeat(np.arange(len(node)), left_counts) << _NODE_SHIFT | left_codes)

    tree = replace(
        Tree.allocate_nodes(len(node), grower.data.class_count),
        column=column,
        first_child=np.where(is_split, 2 * np.cumsum(is_split) - 1, LEAF).astype(np.int32),
        threshold=np.where(is_categorical, np.nan, np.where(is_split, nodes.threshold[node], 0.0)),
        category_nodes=(left_keys >> _NODE_SHIFT).astype(np.int32),
        category_codes=left_keys.astype(np.int32),
        is_continuation=(is_split & (layout.end - layout.start < nodes.child_count[node])).astype(np.uint8),
        uses_fractional_instances=bool(grower.config.is_c45),
    )
    for column_index, (edges, margins) in intervals.items():
        splits = np.flatnonzero(column == column_index)
        is_right_missing = nodes.missing_branch[node[splits]] == middle[splits]
        edge_indices = np.where(is_right_missing, len(edges), codes[left_ends[splits] - 1])
        tree.threshold[splits] = np.append(edges, np.inf)[edge_indices]
        tree.threshold_margin[splits] = np.append(margins, 0)[edge_indices]
    return tree


def _set_node_statistics(tree: Tree, grower: MultiwayGrower, layout: _Layout, class_costs: NDArray | None) -> None:
    """Fill in the row counts, weights, impurities and class probabilities of `tree` from its leaves."""
    nodes = grower.nodes
    is_leaf = layout.end == 0
    statistics = np.column_stack([nodes.fractional_row_count[layout.node], nodes.class_weights[layout.node]])
    sums = tree.sum_over_subtrees(statistics * is_leaf[:, None])
    row_counts, subtree_weights = sums[:, 0], sums[:, 1:]
    tree.row_counts[:] = np.maximum(np.rint(row_counts), row_counts > 0)
    tree.weight[:] = subtree_weights.sum(axis=1)
    # An empty branch inherits the class distribution of its multiway parent, or else that of the root.
    parent_weights = nodes.class_weights[np.where(is_leaf, layout.parent, layout.node)]
    class_weights = np.where(tree.weight[:, None] > 0, subtree_weights, parent_weights)
    class_weights = np.where(class_weights.any(axis=1, keepdims=True), class_weights, subtree_weights[0])
    fractions = class_weights / class_weights.sum(axis=1, keepdims=True)
    logarithms = np.log2(fractions, out=np.zeros_like(fractions), where=fractions > 0)
    tree.impurity[:] = (fractions * (1 - fractions if grower.config.uses_gini else -logarithms)).sum(axis=1)
    if class_costs is not None:
        class_weights = class_weights / class_costs
    tree.value[:] = class_weights / class_weights.sum(axis=1, keepdims=True)


def _set_missing_branches(tree: Tree, nodes: MultiwayNodes, layout: _Layout) -> None:
    """Route missing values toward their dedicated branch or, without one, toward the branch with the largest weight."""
    missing_branch = nodes.missing_branch[layout.node]
    tree.has_missing[:] = (layout.start <= missing_branch) & (missing_branch < layout.end)
    max_weight = tree.weight.copy()  # of a single multiway branch
    for continuation in np.flatnonzero(tree.is_continuation)[::-1].tolist():
        left = tree.first_child[continuation]
        max_weight[continuation] = max(max_weight[left], max_weight[left + 1])
    splits = tree.split_nodes
    is_right_heavier = max_weight[tree.first_child[splits] + 1] >= max_weight[tree.first_child[splits]]
    is_missing_right = (missing_branch >= layout.middle)[splits]
    tree.missing_branch[splits] = np.where(tree.has_missing[splits], is_missing_right, is_right_heavier)
