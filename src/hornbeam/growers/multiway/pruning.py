"""C4.5's error-based pruning.

A subtree is replaced by a leaf (subtree replacement) or by its largest branch (subtree raising) if the pessimistic
error estimate does not increase.
"""

import math

from hornbeam.growers.multiway.impurity import compute_weight_and_errors
from hornbeam.growers.multiway.partition import accumulate_class_weights, gather_rows, push_children
from hornbeam.growers.multiway.state import (
    DONE,
    FRAME_WORDS,
    OUT_OF_CAPACITY,
    PAUSED,
    MultiwayConfig,
    MultiwayGrower,
    MultiwayNodes,
    StackFrame,
    get_frame,
    has_stack_capacity,
)
from hornbeam.runtime.jit import Floats, helper, inline, kernel
from hornbeam.runtime.jit.intrinsics import copy_buffer

PRE_ORDER, POST_ORDER, RAISED = range(3)  # values of `StackFrame.stage`
COLLAPSE_MARGIN, PRUNING_MARGIN = 1e-3, 0.1  # in weighted errors, as in J48


@helper
def estimate_pessimistic_errors(weight: float, errors: float, confidence: float, z_score: float) -> float:
    """Return the upper limit of the one-sided confidence interval for `errors` in `weight` cases.

    This is the Wilson score bound with a continuity correction. Below one error, it is interpolated linearly from the
    exact binomial bound for zero errors.
    """
    clamped_errors = max(errors, 1.0)
    upper_bound = max(weight, clamped_errors)
    if clamped_errors + 0.5 < weight:
        rate = (clamped_errors + 0.5) / weight
        correction = z_score * z_score / weight
        half_width = z_score * math.sqrt((rate - rate * rate + correction / 4) / weight)
        upper_bound = weight * (rate + correction / 2 + half_width) / (1 + correction)
    if errors >= 1:
        return upper_bound
    zero_error_bound = weight * (1 - confidence ** (1 / weight))
    return zero_error_bound + errors * (upper_bound - zero_error_bound)


@inline
def _estimate_leaf_errors(class_weights: Floats, class_count: int, config: MultiwayConfig) -> float:
    weight, errors = compute_weight_and_errors(class_weights, class_count)
    if weight < config.tolerance:
        return 0.0
    return estimate_pessimistic_errors(weight, errors, config.confidence, config.z_score)


@inline
def _sum_child_errors(nodes: MultiwayNodes, node: int) -> float:
    errors = 0.0
    for child in range(nodes.first_child[node], nodes.first_child[node] + nodes.child_count[node]):
        errors += nodes.errors[child]
    return errors


@inline
def _collapse_subtrees(nodes: MultiwayNodes, class_count: int) -> None:
    """Replace every subtree that does not reduce the training errors by a leaf."""
    for node in range(nodes.node_count - 1, -1, -1):
        _, leaf_errors = compute_weight_and_errors(nodes.class_weights[node * class_count :], class_count)
        nodes.errors[node] = _sum_child_errors(nodes, node) if nodes.child_count[node] else leaf_errors
        if nodes.errors[node] >= leaf_errors - COLLAPSE_MARGIN:
            nodes.child_count[node] = 0


@kernel
def prune_nodes(grower: MultiwayGrower, row_budget: int) -> int:
    """Prune bottom-up until the stack is empty or `row_budget` rows are processed, and return the status.

    The stack starts with the root's frame. If it is empty on entry, only `_collapse_subtrees` runs, which saves
    compiling a separate kernel.
    """
    nodes = grower.nodes
    traversal = grower.traversal
    class_count = grower.data.class_count
    if not traversal.stack_size:
        _collapse_subtrees(nodes, class_count)
    while traversal.stack_size:
        if row_budget <= 0:
            return PAUSED
        frame = get_frame(traversal, traversal.stack_size - 1)
        node = frame.node
        if not nodes.child_count[node]:
            class_weights = nodes.class_weights[node * class_count :]
            nodes.errors[node] = _estimate_leaf_errors(class_weights, class_count, grower.config)
            traversal.stack_size -= 1
            traversal.processed_row_count += frame.end - frame.start
            continue
        if not (gather_rows(grower, frame) and has_stack_capacity(traversal, nodes.child_count[node])):
            return OUT_OF_CAPACITY
        row_budget -= frame.end - frame.start
        if frame.stage == PRE_ORDER:
            frame.stage = POST_ORDER
            push_children(grower, frame)
        elif frame.stage == RAISED:
            # The raised subtree receives all the node's rows, and is then pruned again.
            if _route_rows(grower, node, math.inf) < 0:
                return OUT_OF_CAPACITY
            frame.stage = PRE_ORDER
        elif not _prune_node(grower, frame):
            return OUT_OF_CAPACITY
    return DONE


@inline
def _prune_node(grower: MultiwayGrower, frame: StackFrame) -> bool:
    """Keep the frame's subtree, replace it by a leaf, or raise its largest branch. Return False if out of capacity."""
    nodes = grower.nodes
    node = frame.node
    class_count = grower.data.class_count
    margin = PRUNING_MARGIN + grower.config.tolerance
    largest_child, largest_weight = 0, 0.0
    for child in range(nodes.first_child[node], nodes.first_child[node] + nodes.child_count[node]):
        weight, _ = compute_weight_and_errors(nodes.class_weights[child * class_count :], class_count)
        if largest_weight - weight < grower.config.tolerance:
            largest_child, largest_weight = child, weight
    subtree_errors = nodes.errors[node] = _sum_child_errors(nodes, node)
    leaf_errors = _estimate_leaf_errors(nodes.class_weights[node * class_count :], class_count, grower.config)
    branch_errors = leaf_errors
    if nodes.child_count[largest_child]:
        branch_errors = _route_rows(grower, largest_child, subtree_errors + margin)
    if branch_errors < 0:
        return False
    if leaf_errors < min(subtree_errors, branch_errors) + margin:
        nodes.child_count[node] = 0
        nodes.errors[node] = leaf_errors
    elif branch_errors < subtree_errors + margin:
        nodes.column[node] = nodes.column[largest_child]
        nodes.threshold[node] = nodes.threshold[largest_child]
        nodes.first_child[node] = nodes.first_child[largest_child]
        nodes.child_count[node] = nodes.child_count[largest_child]
        nodes.first_entry[node] = nodes.first_entry[largest_child]
        nodes.entry_count[node] = nodes.entry_count[largest_child]
        frame.stage = RAISED
        return True
    grower.traversal.stack_size -= 1
    return True


@helper
def _route_rows(grower: MultiwayGrower, root: int, max_errors: float) -> float:
    """Route the rows of the top stack frame through the subtree at `root`, and return its estimated errors on them.

    Return -1 if out of capacity. The traversal stops once the errors reach `max_errors`. If `max_errors` is infinite,
    it overwrites the statistics of the subtree's nodes with these rows instead, and returns 0.
    """
    nodes = grower.nodes
    traversal = grower.traversal
    class_count = grower.data.class_count
    initial_size = traversal.stack_size
    stack_end = initial_size * FRAME_WORDS
    copy_buffer(traversal.stack[stack_end - FRAME_WORDS : stack_end], traversal.stack[stack_end:])
    get_frame(traversal, initial_size).node = root
    traversal.stack_size += 1
    errors = 0.0
    while traversal.stack_size > initial_size and errors < max_errors:
        frame = get_frame(traversal, traversal.stack_size - 1)
        node = frame.node
        child_count = nodes.child_count[node]
        if not (gather_rows(grower, frame) and has_stack_capacity(traversal, child_count)):
            errors = -1.0
            break
        traversal.stack_size -= 1
        if max_errors == math.inf:
            class_weights = nodes.class_weights[node * class_count :]
            nodes.fractional_row_count[node] = accumulate_class_weights(grower, frame, class_weights)
        elif frame.end == frame.start:
            continue
        elif not child_count:
            accumulate_class_weights(grower, frame, grower.classes.leaf_weights)
            errors += _estimate_leaf_errors(grower.classes.leaf_weights, class_count, grower.config)
        if child_count:
            push_children(grower, frame)
    traversal.stack_size = initial_size
    return errors
