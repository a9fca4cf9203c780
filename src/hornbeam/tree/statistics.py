"""Statistics derived from the leaves of packed trees: those of the split nodes, and impurity decrease per column."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.jit import Floats, Int32s, Ints, Struct, helper, inline, kernel
from hornbeam.tree.criteria import CRITERIA, compute_divergence
from hornbeam.tree.node_layout import (
    IS_LEAF,
    IS_PURE,
    NODE_SECTION,
    SECTION_COUNT,
    STATISTICS_SECTION,
    VALUE_SECTION,
    get_column,
    get_first_child,
    get_value_index,
)

if TYPE_CHECKING:
    from hornbeam.tree.packed import PackedTrees


class NodeStatistics(Struct):
    """Training statistics of nodes, with the same meaning as the fields of `Tree`."""

    row_counts: Int32s
    weight: Floats
    impurity: Floats
    value: Floats


class _StatisticsTask(Struct):
    """Arguments and results of `_process_trees`."""

    offsets: Ints
    nodes: Ints
    output_count: int
    stored: NodeStatistics
    derived: NodeStatistics  # of all nodes of the current tree; empty if `stored` already covers all nodes
    divergence_type: int
    impurity_scale: float  # converts a sum of divergences to an impurity
    tree_weights: Floats  # per tree, or empty
    column_decrease: Floats  # impurity decrease per column, or empty


def _create_statistics_task(trees: PackedTrees) -> _StatisticsTask:
    """Return a task for `trees`, with buffers for the largest tree if only the leaves store statistics."""
    stored = NodeStatistics(
        row_counts=trees.row_counts, weight=trees.weight, impurity=trees.impurity, value=trees.value
    )
    task = _StatisticsTask(
        offsets=trees.offsets,
        nodes=trees.nodes,
        output_count=trees.output_count,
        stored=stored,
        derived=NodeStatistics(),
    )
    if trees.statistics_criterion:
        criterion = CRITERIA[trees.statistics_criterion]
        max_node_count = np.diff(trees.offsets[:, NODE_SECTION]).max()
        derived = task.derived
        task.divergence_type = criterion.divergence_type
        task.impurity_scale = criterion.get_impurity_scale(trees.output_count)
        derived.row_counts = np.empty(max_node_count, np.int32)
        derived.value = np.empty((max_node_count, trees.output_count))
        derived.weight = np.empty(max_node_count)
        derived.impurity = np.empty(max_node_count)
    return task


def compute_node_statistics(tree: PackedTrees) -> NodeStatistics:
    """Return the statistics of all nodes of `tree`, a single tree that stores only those of its leaves."""
    task = _create_statistics_task(tree)
    _process_trees(task)
    return task.derived


def compute_impurity_decrease_by_column(
    trees: PackedTrees, column_count: int, tree_weights: NDArray | None
) -> NDArray[np.float64]:
    """Return the total weighted impurity decrease of the splits on each column.

    If `tree_weights` is not None, each tree's contribution is normalized to sum to its weight.
    """
    task = _create_statistics_task(trees)
    task.column_decrease = np.zeros(column_count)
    task.tree_weights = np.empty(0) if tree_weights is None else tree_weights
    _process_trees(task)
    return task.column_decrease


@kernel
def _process_trees(task: _StatisticsTask) -> None:
    """Fill `task.derived` for each tree in turn and accumulate `task.column_decrease`, skipping either if empty."""
    for tree in range(len(task.offsets) // SECTION_COUNT - 1):
        offsets = task.offsets[tree * SECTION_COUNT :]
        nodes = task.nodes[2 * offsets[NODE_SECTION] : 2 * offsets[SECTION_COUNT + NODE_SECTION]]
        weight = task.stored.weight[offsets[STATISTICS_SECTION] :]
        impurity = task.stored.impurity[offsets[STATISTICS_SECTION] :]
        if len(task.derived.row_counts):
            _derive_tree_statistics(task, nodes, offsets)
            weight, impurity = task.derived.weight, task.derived.impurity
        if len(task.column_decrease):
            scale = weight[0]
            if len(task.tree_weights):
                total_gain = _accumulate_gains(nodes, weight, impurity, task.column_decrease, 0.0)
                scale = task.tree_weights[tree] / (total_gain or 1.0)
            _accumulate_gains(nodes, weight, impurity, task.column_decrease, scale)


@helper
def _accumulate_gains(nodes: Ints, weight: Floats, impurity: Floats, column_decrease: Floats, scale: float) -> float:
    """Add `scale` times each split's gain to `column_decrease`, and return the unscaled total.

    Gains are per unit of the root's weight.
    """
    total_gain = 0.0
    normalizer = 1 / weight[0]
    for node in range(len(nodes) // 2):
        link = nodes[2 * node + 1]
        if not link & IS_LEAF:
            left = get_first_child(link)
            parent_impurity = impurity[node] * (weight[node] * normalizer)
            left_impurity = impurity[left] * (weight[left] * normalizer)
            right_impurity = impurity[left + 1] * (weight[left + 1] * normalizer)
            gain = max(parent_impurity - left_impurity - right_impurity, 0.0)
            column_decrease[get_column(link)] += gain * scale
            total_gain += gain
    return total_gain


@inline
def _derive_tree_statistics(task: _StatisticsTask, nodes: Ints, offsets: Ints) -> None:
    """Fill `task.derived` for one tree. Reverse node order visits children before their parent."""
    stored = task.stored
    derived = task.derived
    output_count = task.output_count
    leaf = offsets[SECTION_COUNT + STATISTICS_SECTION]
    for node in range(len(nodes) // 2 - 1, -1, -1):
        test, link = nodes[2 * node], nodes[2 * node + 1]
        if not link & IS_LEAF:
            _merge_child_statistics(task, node, get_first_child(link))
            continue
        leaf -= 1
        derived.row_counts[node] = stored.row_counts[leaf]
        derived.weight[node] = stored.weight[leaf]
        derived.impurity[node] = stored.impurity[leaf]
        value = derived.value[node * output_count :]
        value_index = get_value_index(test)
        value_start = (offsets[VALUE_SECTION] + value_index) * output_count
        for output in range(output_count):
            value[output] = 1.0 * (output == value_index) if test & IS_PURE else stored.value[value_start + output]


@inline
def _merge_child_statistics(task: _StatisticsTask, node: int, left: int) -> None:
    """Compute the statistics of `node` from those of its children, `left` and `left + 1`.

    Its impurity is the weighted mean of the children's impurities, plus the divergence of their means from its mean.
    """
    derived, output_count, divergence_type = task.derived, task.output_count, task.divergence_type
    decrease = 0.0
    derived.row_counts[node] = derived.row_counts[left] + derived.row_counts[left + 1]
    weight = derived.weight[node] = derived.weight[left] + derived.weight[left + 1]
    left_fraction, right_fraction = derived.weight[left] / weight, derived.weight[left + 1] / weight
    for output in range(output_count):
        # Computing from the difference avoids losing precision when the target has a large offset.
        left_value = derived.value[left * output_count + output]
        right_value = derived.value[(left + 1) * output_count + output]
        delta = right_value - left_value
        mean = left_value + right_fraction * delta if right_fraction < 0.5 else right_value - left_fraction * delta
        decrease += left_fraction * compute_divergence(divergence_type, -right_fraction * delta, mean)
        decrease += right_fraction * compute_divergence(divergence_type, left_fraction * delta, mean)
        derived.value[node * output_count + output] = mean
    child_impurity = left_fraction * derived.impurity[left] + right_fraction * derived.impurity[left + 1]
    derived.impurity[node] = child_impurity + decrease * task.impurity_scale
