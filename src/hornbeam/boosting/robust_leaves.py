"""The steps of an iteration that only the robust losses have: leaf renewal, and the exact change in validation loss.

A robust loss's Newton step is of the order of the global `delta`, so a leaf far from its target would need thousands of
iterations. Its step is therefore lengthened to a confidence bound of the quantile of its own residuals. The quantile
itself would overfit small leaves, and follow their outliers. The bound is selected from histograms of integer weights,
so it does not depend on how the rows are partitioned. One pass finds a bound near the Newton step, where most are, to
within an eighth. Radix selection finds a more distant one.
"""

import math

from hornbeam.boosting.state import TRAINING_ROLE, VALIDATION_ROLE, BoosterState
from hornbeam.growers.histogram.state import (
    GrowerState,
    Node,
    compute_leaf_value,
    compute_newton_step,
    get_node,
    get_row_count,
    get_split,
    get_step_scale,
)
from hornbeam.objectives.losses import HUBER, compute_robust_loss_change
from hornbeam.runtime.barrier import allreduce_values
from hornbeam.runtime.jit import Floats, Ints, helper, inline
from hornbeam.runtime.jit.intrinsics import bits_to_float, fill_with_zeros, float_to_bits

MIN_RENEWAL_ROWS = 10  # a smaller leaf may consist of outliers
EXTRA_TAIL_ROWS = 2.0  # keeps a few outliers from determining an extreme quantile
LEAVES_PER_BATCH = 64  # their digit histograms fit in `BoosterScratch.bucket_counts`
DIGIT_BITS, DIGIT_COUNT = 5, 4  # selects a float64's exponent and top nine mantissa bits
RADIX, MAGNITUDE_BITS = 1 << DIGIT_BITS, 63
# The first pass has eight buckets per octave, from that of the Newton step up. Its last word counts the leaf's rows.
NEAR_BUCKET_SHIFT, OVERFLOW_BUCKET, ROW_COUNT = 49, RADIX - 2, RADIX - 1
QUANTIZED_TOTAL = 2.0**61


@helper
def renew_leaves(state: BoosterState) -> None:
    """Lengthen the steps of the leaves that are far from their targets. Out-of-bag rows must be partitioned."""
    grower = state.grower
    leaves = grower.tree.leaves[: grower.tree.leaf_count]
    for start in range(0, len(leaves), LEAVES_PER_BATCH):
        batch = leaves[start : min(start + LEAVES_PER_BATCH, len(leaves))]
        distant_count = _lengthen_near_steps(state, batch)
        if distant_count:
            _lengthen_distant_steps(state, state.scratch.distant_leaves[:distant_count])
    if grower.config.is_monotonic:
        _restore_monotonicity(state)
    _average_child_steps(grower)


@inline
def _set_step(node: Node, step: float) -> None:
    """Make `compute_newton_step` return `step`, in quantized units."""
    node.lower_bound = node.upper_bound = step


@inline
def _get_direction(leaf: Node) -> float:
    return -1.0 if leaf.sum_gradients > 0 else 1.0


@inline
def _set_step_length(grower: GrowerState, leaf: Node, length_bits: int) -> None:
    """Set the absolute step of `leaf` from the bits of a float64 in score units."""
    _set_step(leaf, _get_direction(leaf) * bits_to_float(length_bits) / get_step_scale(grower))


@inline
def _compute_margin(state: BoosterState, leaf: Node) -> float:
    """Return the distance by which a renewed step stays short of the quantile: about its standard error."""
    loss, row_count = state.loss, get_row_count(state.grower, leaf.hessian_and_count)
    margin = loss.median_residual / math.sqrt(max(row_count, 1))
    return margin + loss.delta if loss.loss_type == HUBER else margin  # its minimizer is within `delta` of the median


@inline
def compute_residual(score: float, target: float, target_offset: float, target_scale: float) -> float:
    """Return `score` minus `target`, in kernel units."""
    return score - (target - target_offset) * target_scale


@helper
def _build_distance_histogram(state: BoosterState, leaf: Node, shift: int, first_key: int, histogram: Ints) -> int:
    """Add the weights of this thread's training rows in `leaf` to `histogram`, and return the number of those rows.

    A row's distance is the longest step that it supports. Its bucket is `(bits >> shift) - first_key`, clipped to the
    histogram, so a negative distance is in bucket 0. Out-of-bag rows count, because a GOSS sample is biased.
    """
    # Fields are read once, since the compiler must assume that a store to `histogram` changes them.
    data, scores, row_indices = state.data, state.scores, state.grower.row_indices
    targets, target_offset, target_scale = data.targets, data.target_offset, data.target_scale
    weights, weight_scale = data.weights, QUANTIZED_TOTAL / data.training_weight
    roles = data.roles
    direction, margin = _get_direction(leaf), _compute_margin(state, leaf)
    row_count, last_bucket = 0, len(histogram) - 1
    for is_out_of_bag in range(2):
        start, end = (leaf.out_of_bag_start, leaf.out_of_bag_end) if is_out_of_bag else (leaf.start, leaf.end)
        for position in range(start, end):
            row = row_indices[position]
            is_training = not is_out_of_bag or roles[row] == TRAINING_ROLE
            distance = -direction * compute_residual(scores[row], targets[row], target_offset, target_scale) - margin
            bucket = min(max((float_to_bits(distance) >> shift) - first_key, 0), last_bucket)
            histogram[bucket] += is_training * (int(weights[row] * weight_scale) + 1 if len(weights) else 1)
            row_count += is_training
    return row_count


@inline
def _find_tail_bucket(histogram: Ints, tail_weight: int) -> int:
    """Return the last bucket from which on `histogram` sums to at least `tail_weight`."""
    bucket = len(histogram) - 1
    while bucket and histogram[bucket] < tail_weight:
        tail_weight -= histogram[bucket]
        bucket -= 1
    return bucket


@inline
def _get_step_key(grower: GrowerState, leaf: Node) -> int:
    return float_to_bits(abs(compute_newton_step(grower, leaf)) * get_step_scale(grower)) >> NEAR_BUCKET_SHIFT


@helper
def _lengthen_near_steps(state: BoosterState, leaves: Ints) -> int:
    """Renew the `leaves` whose bound is near their Newton step. Write the distant ones to `scratch`, and count them."""
    grower, scratch = state.grower, state.scratch
    histograms = scratch.bucket_counts[: RADIX * len(leaves)]
    fill_with_zeros(histograms)
    for leaf_index in range(len(leaves)):
        leaf, histogram = get_node(grower, leaves[leaf_index]), histograms[RADIX * leaf_index :]
        histogram[ROW_COUNT] = _build_distance_histogram(
            state, leaf, NEAR_BUCKET_SHIFT, _get_step_key(grower, leaf), histogram[:ROW_COUNT]
        )
    allreduce_values(grower.group, histograms, len(histograms))
    distant_count = 0
    for leaf_index in range(len(leaves)):
        leaf, histogram = get_node(grower, leaves[leaf_index]), histograms[RADIX * leaf_index :]
        if histogram[ROW_COUNT] < MIN_RENEWAL_ROWS:
            continue
        total_weight = 0
        for bucket in range(ROW_COUNT):
            total_weight += histogram[bucket]
        fraction = min(_compute_tail_fraction(state, leaf, histogram[ROW_COUNT]), 1.0)
        tail_weight = min(int(fraction * total_weight) + 1, total_weight)
        bucket = _find_tail_bucket(histogram[:ROW_COUNT], tail_weight)
        if bucket == OVERFLOW_BUCKET:
            scratch.distant_leaves[distant_count], scratch.tail_weights[distant_count] = leaves[leaf_index], tail_weight
            distant_count += 1
        elif bucket:
            _set_step_length(grower, leaf, _get_step_key(grower, leaf) + bucket << NEAR_BUCKET_SHIFT)
    return distant_count


@inline
def _compute_tail_fraction(state: BoosterState, leaf: Node, row_count: int) -> float:
    """Return the fraction of the weight of `leaf` that must lie at or beyond its step."""
    quantile = 0.5 if state.loss.loss_type == HUBER else state.loss.quantile
    fraction = 1 - quantile if _get_direction(leaf) > 0 else quantile
    return fraction + EXTRA_TAIL_ROWS * (1 - fraction) / row_count


@helper
def _lengthen_distant_steps(state: BoosterState, leaves: Ints) -> None:
    """Set the step of each of `leaves` to the largest distance that its entry of `scratch.tail_weights` supports."""
    grower, prefixes, tail_weights = state.grower, state.scratch.distance_prefixes, state.scratch.tail_weights
    histograms = state.scratch.bucket_counts[: RADIX * len(leaves)]
    fill_with_zeros(prefixes)
    shift = MAGNITUDE_BITS
    for _ in range(DIGIT_COUNT):
        shift -= DIGIT_BITS
        fill_with_zeros(histograms)
        for index in range(len(leaves)):
            leaf, histogram = get_node(grower, leaves[index]), histograms[RADIX * index :][:RADIX]
            _build_distance_histogram(state, leaf, shift, prefixes[index] << DIGIT_BITS, histogram)
        allreduce_values(grower.group, histograms, len(histograms))
        for index in range(len(leaves)):
            digit = _find_tail_bucket(histograms[RADIX * index :][:RADIX], tail_weights[index])
            prefixes[index] = prefixes[index] << DIGIT_BITS | digit
    for index in range(len(leaves)):
        _set_step_length(grower, get_node(grower, leaves[index]), prefixes[index] << shift)


@inline
def _average_child_steps(grower: GrowerState) -> None:
    """Set the step of each internal node to the weighted mean of its children's steps."""
    for split_index in range(grower.tree.leaf_count - 2, -1, -1):
        node = get_node(grower, grower.tree.internal_nodes[split_index])
        left, right = get_node(grower, node.left_child), get_node(grower, node.left_child + 1)
        left_step, right_step = compute_newton_step(grower, left), compute_newton_step(grower, right)
        _set_step(node, (left.weight * left_step + right.weight * right_step) / node.weight)


@inline
def _compute_step_ranges(grower: GrowerState, ranges: Floats) -> None:
    """Write the smallest and the largest leaf step below each node to `ranges`."""
    for leaf_index in range(grower.tree.leaf_count):
        node_index = grower.tree.leaves[leaf_index]
        ranges[2 * node_index] = ranges[2 * node_index + 1] = compute_newton_step(grower, get_node(grower, node_index))
    for split_index in range(grower.tree.leaf_count - 2, -1, -1):
        node_index = grower.tree.internal_nodes[split_index]
        children = ranges[2 * get_node(grower, node_index).left_child :]
        ranges[2 * node_index], ranges[2 * node_index + 1] = (
            min(children[0], children[2]),
            max(children[1], children[3]),
        )


@helper
def _restore_monotonicity(state: BoosterState) -> None:
    """Clip the renewed steps where they violate a monotonic constraint, from the root down.

    Overlapping subtrees are separated at the step nearest to 0. Their midpoint would move a leaf beyond its target,
    which no later monotonic tree can undo.
    """
    grower, ranges = state.grower, state.scratch.step_ranges
    _compute_step_ranges(grower, ranges)
    for split_index in range(grower.tree.leaf_count - 1):
        node_index = grower.tree.internal_nodes[split_index]
        children = ranges[2 * get_node(grower, node_index).left_child :]
        for index in range(4):
            children[index] = min(max(children[index], ranges[2 * node_index]), ranges[2 * node_index + 1])
        constraint = grower.config.monotonic_constraints[get_split(grower, node_index).column]
        lower, upper = (children, children[2:]) if constraint > 0 else (children[2:], children)
        if constraint and lower[1] > upper[0]:
            separator = min(max(0.0, upper[0]), lower[1])
            for index in range(2):
                lower[index], upper[index] = min(lower[index], separator), max(upper[index], separator)
    for leaf_index in range(grower.tree.leaf_count):
        node_index = grower.tree.leaves[leaf_index]
        _set_step(get_node(grower, node_index), ranges[2 * node_index])


@helper
def compute_validation_change(state: BoosterState) -> float:
    """Return the change in the validation loss sum that adding the grown tree to the scores will cause.

    A row's change is bounded by its leaf value. The difference of two loss sums would be lost next to a large outlier.
    """
    data, grower, loss = state.data, state.grower, state.loss
    max_change = 0.0
    for leaf_index in range(grower.tree.leaf_count):
        max_change = max(max_change, abs(compute_leaf_value(grower, get_node(grower, grower.tree.leaves[leaf_index]))))
    max_change *= data.validation_weight * (loss.initial_delta if loss.loss_type == HUBER else 1.0)
    if max_change == 0:
        return 0.0
    change_sum = state.scratch.statistics[:1]
    change_sum[0] = 0
    for leaf_index in range(grower.tree.leaf_count):
        leaf = get_node(grower, grower.tree.leaves[leaf_index])
        leaf_value = compute_leaf_value(grower, leaf)
        for position in range(leaf.out_of_bag_start, leaf.out_of_bag_end):
            row = grower.row_indices[position]
            if data.roles[row] == VALIDATION_ROLE:
                residual = compute_residual(state.scores[row], data.targets[row], data.target_offset, data.target_scale)
                change = compute_robust_loss_change(loss, residual, leaf_value)
                weight = data.weights[row] if len(data.weights) else 1.0
                change_sum[0] += int(change * weight / max_change * QUANTIZED_TOTAL)
    allreduce_values(grower.group, change_sum, 1)
    return change_sum[0] / QUANTIZED_TOTAL * max_change
