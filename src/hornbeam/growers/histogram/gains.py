"""Compute the second-order split gain of every threshold of a histogram, eight thresholds per SIMD step."""

from hornbeam.growers.histogram.state import GrowerState, Node, compute_newton_step, get_row_count
from hornbeam.runtime.jit import Ints, helper, inline
from hornbeam.runtime.jit.intrinsics import fill_with_zeros
from hornbeam.runtime.jit.simd import (
    LANES,
    Lanes,
    broadcast,
    floats_to_bits,
    ints_to_floats,
    load,
    mask_to_bits,
    store,
    where,
)
from hornbeam.runtime.jit.simd_math import broadcast_pair, maximum, minimum, prefix_sum_pairs, reduce_max

GAIN_TOLERANCE = 1e-9  # relative to the parent's score; a smaller gain is treated as rounding error


@inline
def _compute_bounded_step(gradient: Lanes, hessian: Lanes, node: Node) -> Lanes:
    """Return the Newton step `-gradient / hessian`, clipped to the monotonic bounds of `node`."""
    return minimum(maximum(0.0 - gradient / hessian, node.lower_bound), node.upper_bound)


@helper
def compute_split_gains(
    grower: GrowerState,
    node: Node,
    bins: Ints,
    bin_count: int,
    missing_bin: Ints,
    constraint: int,
    is_accumulating: bool,
) -> float:
    """Write the gain of splitting `node` after each of `bins` to `scratch.gains`, and return the largest entry.

    The gain is G_left² / (H_left + l2) + G_right² / (H_right + l2) - G² / (H + l2), in quantized units. In a tree with
    monotonic constraints, each term is evaluated at the clipped Newton step. A threshold that violates
    `min_samples_leaf` or the column's monotonic `constraint` has gain 0.

    `missing_bin` is a bin that goes left at every threshold, or is empty. If `is_accumulating`, the gains are added to
    those in `scratch.gains`, which sums them over a level of a symmetric tree.
    """
    gains = grower.scratch.gains
    l2 = grower.scaled_l2
    min_samples_leaf = grower.config.min_samples_leaf
    is_monotonic = grower.config.is_monotonic
    sum_gradients = node.sum_gradients
    hessian_and_count = node.hessian_and_count
    count_mask = get_row_count(grower, -1)
    parent_step = compute_newton_step(grower, node)
    excess_count = get_row_count(grower, hessian_and_count) - 2 * min_samples_leaf
    parent_score = -parent_step * (2.0 * sum_gradients + (hessian_and_count + l2) * parent_step)
    parent_score += abs(parent_score) * GAIN_TOLERANCE
    max_gain = broadcast(0.0)
    carry = zeros = floats_to_bits(max_gain)
    if len(missing_bin):
        carry = broadcast_pair(zeros + missing_bin[0], zeros + missing_bin[1])
    for start in range(0, bin_count, LANES):
        low_bins = load(bins, 2 * start)
        high_bins = load(bins, 2 * start + LANES)
        left_sum_gradients, left_hessian_and_count, carry = prefix_sum_pairs(low_bins, high_bins, carry, zeros)
        left_count = left_hessian_and_count & count_mask
        # The comparison is unsigned, so it checks `min_samples_leaf` on both sides.
        is_valid = left_count - min_samples_leaf <= excess_count
        # The count bits amount to less than one quantized Hessian unit, so they need not be masked out.
        left_hessian = ints_to_floats(left_hessian_and_count) + l2
        right_hessian = ints_to_floats(hessian_and_count - left_hessian_and_count) + l2
        left_gradient = ints_to_floats(left_sum_gradients)
        right_gradient = ints_to_floats(sum_gradients - left_sum_gradients)
        if is_monotonic:
            left_step = _compute_bounded_step(left_gradient, left_hessian, node)
            right_step = _compute_bounded_step(right_gradient, right_hessian, node)
            is_valid &= (right_step - left_step) * constraint >= 0.0
            left_loss = left_step * (2.0 * left_gradient + left_hessian * left_step)
            score = 0.0 - left_loss - right_step * (2.0 * right_gradient + right_hessian * right_step)
        else:
            numerator = left_gradient * left_gradient * right_hessian + right_gradient * right_gradient * left_hessian
            score = numerator / (left_hessian * right_hessian)
        gain = where(is_valid & (score > parent_score), score - parent_score, 0.0)
        if is_accumulating:
            gain += load(gains, start)
        store(gains, start, gain)
        max_gain = maximum(max_gain, gain)
        # Once the right side has too few rows, it has too few at all later thresholds.
        if not is_accumulating and mask_to_bits(left_count > min_samples_leaf + excess_count):
            fill_with_zeros(gains[start + LANES : max(start + LANES, bin_count + LANES - 1 & -LANES)])
            break
    return reduce_max(max_gain)
