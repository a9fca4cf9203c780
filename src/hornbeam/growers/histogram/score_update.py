"""Steps that follow tree growth: compute node weights, route out-of-bag rows to leaves, and update the raw scores."""

from hornbeam.growers.histogram.partition import partition_by_split
from hornbeam.growers.histogram.state import (
    GrowerState,
    compute_leaf_value,
    get_bitsets,
    get_node,
    get_row_count,
    get_split,
)
from hornbeam.runtime.barrier import allreduce_values
from hornbeam.runtime.jit import Floats, helper, inline

QUANTIZED_TOTAL_WEIGHT = 2.0**62  # weights are scaled to this total and summed as integers


@inline
def _compute_leaf_weights(grower: GrowerState, weights: Floats, total_weight: float) -> None:
    """Set each leaf's weight to the sum of `weights` over its in-bag rows, across threads and machines."""
    tree = grower.tree
    weight_sums = grower.scratch.leaf_weights[: tree.leaf_count]
    scale = QUANTIZED_TOTAL_WEIGHT / total_weight
    if len(weights):
        row_indices = grower.row_indices
        for leaf_index in range(tree.leaf_count):
            leaf = get_node(grower, tree.leaves[leaf_index])
            weight_sum = 0
            for position in range(leaf.start, leaf.end):
                weight_sum += int(weights[row_indices[position]] * scale) + 1
            weight_sums[leaf_index] = weight_sum
        allreduce_values(grower.group, weight_sums, len(weight_sums))
    for leaf_index in range(tree.leaf_count):
        leaf = get_node(grower, tree.leaves[leaf_index])
        row_count = get_row_count(grower, leaf.hessian_and_count)
        leaf.weight = weight_sums[leaf_index] / scale if len(weights) and row_count else float(max(row_count, 1))


@helper
def compute_node_weights(grower: GrowerState, weights: Floats, total_weight: float) -> None:
    """Set every node's weight, and send the categories and missing values that a split never saw to its heavier child.

    `weights` is empty if all sample weights are 1.
    """
    _compute_leaf_weights(grower, weights, total_weight)
    for split_index in range(grower.tree.leaf_count - 2, -1, -1):
        node_index = grower.tree.internal_nodes[split_index]
        node, split = get_node(grower, node_index), get_split(grower, node_index)
        left_weight = get_node(grower, node.left_child).weight
        right_weight = get_node(grower, node.left_child + 1).weight
        node.weight = left_weight + right_weight
        if left_weight > right_weight:
            bitsets = get_bitsets(grower, grower.tree.splits, node_index)
            for word in range(0, len(bitsets), 2):
                bitsets[word] |= ~bitsets[word + 1]
            split.missing_goes_left |= not split.has_missing


@helper
def partition_out_of_bag_rows(grower: GrowerState) -> None:
    """Apply every split to this thread's out-of-bag rows, from the root down."""
    for split_index in range(grower.tree.leaf_count - 1):
        node_index = grower.tree.internal_nodes[split_index]
        node = get_node(grower, node_index)
        left = get_node(grower, node.left_child)
        right = get_node(grower, node.left_child + 1)
        split_position = partition_by_split(grower, node_index, node.out_of_bag_start, node.out_of_bag_end)
        left.out_of_bag_start, left.out_of_bag_end = node.out_of_bag_start, split_position
        right.out_of_bag_start, right.out_of_bag_end = split_position, node.out_of_bag_end


@helper
def update_scores(grower: GrowerState, scores: Floats) -> None:
    """Add each leaf's value to `scores` for this thread's in-bag and out-of-bag rows in that leaf."""
    row_indices = grower.row_indices
    for leaf_index in range(grower.tree.leaf_count):
        leaf = get_node(grower, grower.tree.leaves[leaf_index])
        leaf_value = compute_leaf_value(grower, leaf)
        for position in range(leaf.start, leaf.end):
            scores[row_indices[position]] += leaf_value
        for position in range(leaf.out_of_bag_start, leaf.out_of_bag_end):
            scores[row_indices[position]] += leaf_value
