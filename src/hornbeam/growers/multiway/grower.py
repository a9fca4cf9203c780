"""Depth-first growth of a multiway tree."""

from hornbeam.growers.multiway.category_groups import MAX_GROUPS
from hornbeam.growers.multiway.impurity import compute_weight_and_errors
from hornbeam.growers.multiway.partition import accumulate_class_weights, gather_rows, push_children
from hornbeam.growers.multiway.splitter import (
    build_buckets,
    clear_buckets,
    evaluate_categorical_split,
    find_best_column,
)
from hornbeam.growers.multiway.state import (
    DONE,
    OUT_OF_CAPACITY,
    PAUSED,
    MultiwayGrower,
    MultiwayNodes,
    StackFrame,
    get_frame,
    has_stack_capacity,
)
from hornbeam.runtime.jit import helper, inline, kernel
from hornbeam.runtime.jit.intrinsics import fill_with_zeros
from hornbeam.runtime.sorting import KEY_SHIFT, sort_by_key


@kernel
def grow_nodes(grower: MultiwayGrower, row_budget: int) -> int:
    """Split the nodes on the stack until it is empty or `row_budget` rows are processed, and return the status."""
    nodes = grower.nodes
    config = grower.config
    traversal = grower.traversal
    class_count = grower.data.class_count
    while traversal.stack_size:
        frame = get_frame(traversal, traversal.stack_size - 1)
        if not (
            nodes.node_count + nodes.max_child_count <= len(nodes.column)
            and nodes.total_entry_count + nodes.max_child_count <= len(nodes.entry_code)
            and has_stack_capacity(traversal, nodes.max_child_count)
            and gather_rows(grower, frame)
        ):
            return OUT_OF_CAPACITY
        if row_budget <= 0:
            return PAUSED
        traversal.stack_size -= 1
        row_count = frame.end - frame.start
        row_budget -= row_count
        class_weights = nodes.class_weights[frame.node * class_count :]
        nodes.fractional_row_count[frame.node] = accumulate_class_weights(grower, frame, class_weights)
        weight, errors = compute_weight_and_errors(class_weights, class_count)
        has_min_weight = 2 * config.min_branch_weight - weight <= config.tolerance
        is_within_limits = row_count >= config.min_samples_split and frame.depth < config.max_depth
        if has_min_weight and is_within_limits and errors >= config.tolerance:
            column = find_best_column(grower, frame, weight)
            if column >= 0:
                _split_node(grower, frame, column, weight)
                push_children(grower, frame)
                continue
        traversal.processed_row_count += row_count
    return DONE


@inline
def _split_node(grower: MultiwayGrower, frame: StackFrame, column: int, weight: float) -> None:
    """Store the best split of `column` in the frame's node, and reserve its children."""
    nodes = grower.nodes
    node = frame.node
    nodes.column[node] = column
    nodes.threshold[node] = grower.splits.thresholds[column]
    nodes.gain[node] = grower.splits.gains[column]
    nodes.gain_ratio[node] = grower.splits.gain_ratios[column]
    nodes.missing_branch[node] = -1
    nodes.first_entry[node] = nodes.total_entry_count
    branch_count = 2
    if grower.data.category_counts[column]:
        build_buckets(grower, frame, column)
        if grower.config.groups_categories and grower.buckets.present_count > 2:
            # Recomputes the grouping, which the search of later columns has overwritten.
            evaluate_categorical_split(grower, column, weight)
            branch_count = _assign_group_branches(grower)
        else:
            branch_count = _assign_category_branches(grower, node, column)
        clear_buckets(grower, column)
    nodes.entry_count[node] = nodes.total_entry_count - nodes.first_entry[node]
    nodes.first_child[node] = nodes.node_count
    nodes.child_count[node] = branch_count
    nodes.node_count += branch_count


@inline
def _append_entry(nodes: MultiwayNodes, code: int, branch: int) -> None:
    nodes.entry_code[nodes.total_entry_count] = code
    nodes.entry_branch[nodes.total_entry_count] = branch
    nodes.total_entry_count += 1


@helper
def _assign_category_branches(grower: MultiwayGrower, node: int, column: int) -> int:
    """Assign one branch per category, and return the branch count.

    Intervals and C4.5's categories stay in code order. Otherwise the category with the largest weight takes the last
    branch, which unseen categories also follow.
    """
    config = grower.config
    buckets = grower.buckets
    present_count = buckets.present_count
    category_count = grower.data.category_counts[column]
    is_ordered = grower.data.is_discretized[column] > 0
    sort_keys = grower.rows.sort_keys[:present_count]
    for index in range(present_count):
        sort_keys[index] = buckets.present_codes[index] << KEY_SHIFT
    sort_by_key(grower.rows.sorter, sort_keys, grower.rows.sort_scratch)
    has_missing = sort_keys[present_count - 1] >> KEY_SHIFT == category_count

    heaviest_code = -1
    if not is_ordered and (config.groups_categories or not config.is_c45):
        for index in range(present_count - has_missing):
            code = sort_keys[index] >> KEY_SHIFT
            if heaviest_code < 0 or buckets.weights[code] > buckets.weights[heaviest_code]:
                heaviest_code = code

    branch_count = 0
    if has_missing and not is_ordered:
        grower.nodes.missing_branch[node] = 0
        branch_count = 1
    is_enumerated = category_count <= config.max_enumerated_categories and not is_ordered
    listed_count = category_count if is_enumerated else present_count - has_missing
    for index in range(listed_count):
        code = index if is_enumerated else sort_keys[index] >> KEY_SHIFT
        if code != heaviest_code:
            _append_entry(grower.nodes, code, branch_count)
            branch_count += 1
    if has_missing and is_ordered:
        grower.nodes.missing_branch[node] = branch_count
        return branch_count + 1
    has_unlisted_codes = heaviest_code >= 0 or (not is_enumerated and not is_ordered and present_count < category_count)
    return branch_count + has_unlisted_codes


@inline
def _assign_group_branches(grower: MultiwayGrower) -> int:
    """Assign one branch per group of the best grouping, and return the branch count.

    The group with the largest weight takes the last branch, and with it the categories absent from the node.
    """
    groups = grower.groups
    codes = grower.buckets.present_codes[: grower.buckets.present_count]
    fill_with_zeros(groups.weights)
    for index in range(len(codes)):
        group = groups.best_group[groups.initial_group[codes[index]]]
        groups.weights[group] += grower.buckets.weights[codes[index]]
    heaviest_group = 0
    for group in range(MAX_GROUPS):
        if groups.weights[group] > groups.weights[heaviest_group]:
            heaviest_group = group
    branch_count = 0
    for group in range(MAX_GROUPS):
        groups.branches[group] = branch_count
        branch_count += groups.weights[group] > 0 and group != heaviest_group
    for index in range(len(codes)):
        group = groups.best_group[groups.initial_group[codes[index]]]
        if group != heaviest_group:
            _append_entry(grower.nodes, codes[index], groups.branches[group])
    return branch_count + 1
