"""Linear scan for the best split position in an ordered sequence of rows, buckets or category subsets.

Let `d` be the left child's deviation from the node's mean in an output, and `w` a weight. Then
`sum(d**2) * w / (w_left * w_right)` is the gain for Gini and for squared error. With each term divided by its output's
mean it is the chi-squared statistic, an upper bound on the gain for entropy and for Poisson deviance. Comparing it
with the best gain (the *filter*) needs no division or logarithm, and rejects nearly all candidates. Only the rest are
passed to `evaluate_split`.
"""

from hornbeam.growers.cart.state import CartGrower
from hornbeam.runtime.jit import Floats, Ints, helper, inline
from hornbeam.runtime.jit.simd import (
    LANES,
    ODD_LANES,
    Lanes,
    broadcast,
    gather_pairs,
    get_first_lane,
    load,
    mask_to_bits,
    shuffle,
)
from hornbeam.runtime.jit.simd_math import broadcast_pair, prefix_sum_pairs
from hornbeam.runtime.sorting import KEY_SHIFT, POSITION_MASK, have_different_keys
from hornbeam.tree.criteria import SQUARED_DIVERGENCE, compute_divergence

# Gains within the sum of these tolerances tie, and the earlier split wins. The first is relative to the best gain,
# and the second to the node's weighted impurity.
RELATIVE_TOLERANCE, IMPURITY_TOLERANCE = 1e-10, 1e-13
ZERO_SUM_TOLERANCE = 1e-12  # a child's target sum below this fraction of the node's is a rounded zero
FILTER_TOLERANCE = 1e-13  # keeps the multiclass filter an upper bound despite cancellation
NO_SPLIT = -1  # the result of a scan in which no valid split exceeded `Splitter.min_gain`


@inline
def compute_tie_tolerance(grower: CartGrower) -> float:
    """Return the largest difference from the best gain that counts as a tie."""
    return grower.best_split.gain * RELATIVE_TOLERANCE + grower.node.weighted_impurity * IMPURITY_TOLERANCE


@inline
def compute_min_gain(grower: CartGrower, draw_order: int) -> float:
    """Return the gain that a split of the column with `draw_order` must exceed. Earlier columns win ties."""
    best, tolerance = grower.best_split, compute_tie_tolerance(grower)
    return best.gain - tolerance if draw_order < best.draw_order else best.gain + tolerance


@inline
def try_accept_split(
    grower: CartGrower, column: int, gain: float, left_count: int, left_weight: float, values: tuple[float, float]
) -> bool:
    """Make a candidate the best split if it satisfies the leaf and monotonic constraints, and return whether it does.

    `left_count` is the left child's row count, and `values` holds the values of both children. The scan's caller stores
    the split's threshold or categories.
    """
    node, config, best = grower.node, grower.config, grower.best_split
    left_value, right_value = values
    if config.min_samples_leaf > 1 and min(left_count, node.row_count - left_count) < config.min_samples_leaf:
        return False
    if min(left_weight, node.weight - left_weight) < config.min_weight_leaf:
        return False
    constraint = config.monotonic_constraints[column]
    if constraint != 0 and not (
        constraint * (right_value - left_value) >= 0
        and min(left_value, right_value) >= node.lower_bound
        and max(left_value, right_value) <= node.upper_bound
    ):
        return False
    best.column = column
    best.gain = gain
    best.left_weight = left_weight
    best.middle_value = (left_value + right_value) / 2
    grower.splitter.min_gain = gain + compute_tie_tolerance(grower)
    return True


@inline
def _compute_output_gain(
    divergence_type: int, mean: float, deviation: float, left_weight: float, right_weight: float
) -> float:
    """Return the gain in one output: the weighted divergence of both children's means from the node's `mean`."""
    left_gain = left_weight * compute_divergence(divergence_type, deviation / left_weight, mean)
    return left_gain + right_weight * compute_divergence(divergence_type, -deviation / right_weight, mean)


@helper
def evaluate_split(grower: CartGrower, column: int, left_row_count: int, left_weight: float) -> bool:
    """Compute the exact gain of a candidate that passed the filter, and return whether it became the best split.

    The caller must store the left child's sums in `splitter.left_sums`.
    """
    node, splitter = grower.node, grower.splitter
    # The weight of a very light child can round to zero.
    right_weight = max(node.weight - left_weight, node.weight * 1e-16)
    left_weight = max(left_weight, node.weight * 1e-100)
    divergence_type = grower.config.divergence_type
    is_classification = len(grower.targets.labels) > 0
    gain = deviation = mean = 0.0
    has_zero_sum = False
    for output in range(node.output_count):
        mean = node.means[output]
        deviation = splitter.left_sums[output] - (mean * left_weight if node.is_multiclass else 0.0)
        if divergence_type == SQUARED_DIVERGENCE:  # the filter's bound is the exact gain
            gain += node.gain_scales[output] * deviation * deviation
        else:
            gain += _compute_output_gain(divergence_type, mean, deviation, left_weight, right_weight)
            min_child_sum = min(mean * left_weight + deviation, mean * right_weight - deviation)
            has_zero_sum |= min_child_sum <= ZERO_SUM_TOLERANCE * mean * node.weight
    if divergence_type == SQUARED_DIVERGENCE:
        gain *= node.weight / (left_weight * right_weight)
    elif not is_classification:
        gain /= node.output_count
    elif node.output_count == 1:  # two classes: add the one that has no output
        gain += _compute_output_gain(divergence_type, 1 - mean, -deviation, left_weight, right_weight)
    if gain > splitter.min_gain:
        values = mean + deviation / left_weight, mean - deviation / right_weight
        has_zero_sum &= grower.config.requires_positive_means
        if not has_zero_sum and try_accept_split(grower, column, gain, left_row_count, left_weight, values):
            return True
        splitter.has_rejected_split = True
    return False


@inline
def _gather_four_rows(statistics: Floats, sort_keys: Ints) -> Lanes:
    """Return the (weight, deviation) pairs of the first four `sort_keys` as one vector."""
    first, second = 2 * (sort_keys[0] & POSITION_MASK), 2 * (sort_keys[1] & POSITION_MASK)
    third, fourth = 2 * (sort_keys[2] & POSITION_MASK), 2 * (sort_keys[3] & POSITION_MASK)
    return gather_pairs(statistics, first, second, third, fourth)


@inline
def _skip_rejected_rows(
    sort_keys: Ints, statistics: Floats, filter_threshold: float, total_weight: float, index: int, left_sums: Lanes
) -> tuple[int, Lanes]:
    """Advance `index` by blocks of `LANES` rows while the filter rejects every split in the block.

    `left_sums` holds the (weight, deviation) of the rows before `index`, repeated in every pair of lanes. Return the
    new values of both.
    """
    while index + LANES < len(sort_keys):
        low = _gather_four_rows(statistics, sort_keys[index:])
        high = _gather_four_rows(statistics, sort_keys[index + 4 :])
        left_weight, deviation, next_sums = prefix_sum_pairs(low, high, left_sums, broadcast(0.0))
        tie_mask = mask_to_bits(load(sort_keys, index) >> KEY_SHIFT == load(sort_keys, index + 1) >> KEY_SHIFT)
        passes_filter = deviation * deviation >= filter_threshold * left_weight * (total_weight - left_weight)
        if mask_to_bits(passes_filter) & ~tie_mask:
            break
        index += LANES
        left_sums = next_sums
    return index, left_sums


@inline
def _scan_single_output(grower: CartGrower, column: int, sort_keys: Ints, statistics: Floats, is_per_row: bool) -> int:
    """Run `scan_splits` for one output. Rows are filtered with SIMD, and only blocks that pass are scanned singly."""
    node, splitter = grower.node, grower.splitter
    bucket_row_counts = grower.buckets.row_counts
    total_weight = node.weight
    last_index = len(sort_keys) - 1
    best_index = NO_SPLIT
    start = left_row_count = 0
    left_weight = deviation = 0.0
    filter_threshold = splitter.min_gain * node.filter_scale
    while start < last_index:
        end = last_index
        if is_per_row:
            sums = broadcast_pair(broadcast(left_weight), broadcast(deviation))
            start, sums = _skip_rejected_rows(sort_keys, statistics, filter_threshold, total_weight, start, sums)
            left_row_count = start
            left_weight = get_first_lane(sums)
            deviation = get_first_lane(shuffle(sums, sums, ODD_LANES))
            end = min(start + LANES, last_index)
        for index in range(start, end):
            position = sort_keys[index] & POSITION_MASK
            left_row_count += 1 if is_per_row else bucket_row_counts[position]
            left_weight += statistics[2 * position]
            deviation += statistics[2 * position + 1]
            passes_filter = deviation * deviation >= filter_threshold * left_weight * (total_weight - left_weight)
            if have_different_keys(sort_keys[index], sort_keys[index + 1]) & passes_filter:
                splitter.left_sums[0] = deviation
                if evaluate_split(grower, column, left_row_count, left_weight):
                    best_index = index
                filter_threshold = splitter.min_gain * node.filter_scale
        start = end
    return best_index


@helper
def scan_splits(grower: CartGrower, column: int, sort_keys: Ints, statistics: Floats, is_per_row: bool) -> int:
    """Evaluate a split between every two adjacent `sort_keys` whose key fields differ, and update the best split.

    The position fields index `statistics`, which belong to rows if `is_per_row` and to buckets otherwise. Return the
    index of the last sort key on the left of the new best split, or `NO_SPLIT`.
    """
    node, splitter = grower.node, grower.splitter
    output_count = node.output_count
    if output_count == 1:
        return _scan_single_output(grower, column, sort_keys, statistics, is_per_row)

    left_sums = splitter.left_sums
    means = node.means
    gain_scales = node.gain_scales
    scaled_mean_squares = node.scaled_mean_squares
    total_weight = node.weight
    bucket_row_counts = grower.buckets.row_counts
    for output in range(output_count):
        left_sums[output] = 0.0
    is_incremental = is_per_row and node.is_multiclass
    centering = 1.0 if node.is_multiclass else 0.0  # multiclass sums are not centered, so the mean is subtracted here
    best_index = NO_SPLIT
    left_row_count = 0
    left_weight = left_squares = cross_products = 0.0
    for index in range(len(sort_keys) - 1):
        position = sort_keys[index] & POSITION_MASK
        left_row_count += 1 if is_per_row else bucket_row_counts[position]
        if is_incremental:
            # A row changes the sum of one class, so the expanded sum of squares is updated in O(1) per row.
            row_weight = statistics[2 * position]
            output = int(statistics[2 * position + 1])
            left_weight += row_weight
            left_squares += gain_scales[output] * row_weight * (2 * left_sums[output] + row_weight)
            cross_products += gain_scales[output] * row_weight * means[output]
            left_sums[output] += row_weight
            mean_terms = left_weight * (left_weight * scaled_mean_squares - 2 * cross_products)
            squares = left_squares * (1 + FILTER_TOLERANCE) + mean_terms
        else:
            sums = statistics[(output_count + 1) * position :]
            left_weight += sums[0]
            squares = 0.0
            for output in range(output_count):
                left_sums[output] += sums[output + 1]
                deviation = left_sums[output] - centering * means[output] * left_weight
                squares += gain_scales[output] * deviation * deviation
        is_boundary = have_different_keys(sort_keys[index], sort_keys[index + 1])
        passes_filter = squares * total_weight >= splitter.min_gain * left_weight * (total_weight - left_weight)
        if is_boundary & passes_filter and evaluate_split(grower, column, left_row_count, left_weight):
            best_index = index
    return best_index
