"""SIMD split search over a batch of up to eight byte-coded columns, one per lane.

One pass over the codes of the batch's histogram applies the filter of `scan_splits` to all columns at once. It stops
only at codes where some lane passes, to compute exact gains. A *lane mask* is an integer with one bit per lane.
"""

from hornbeam.data.bin_edges import MISSING_CODE
from hornbeam.growers.cart.buckets import MISSING_BUCKET_KEY
from hornbeam.growers.cart.compact_codes import decode_best_split
from hornbeam.growers.cart.scan import (
    FILTER_TOLERANCE,
    IMPURITY_TOLERANCE,
    RELATIVE_TOLERANCE,
    compute_min_gain,
    compute_tie_tolerance,
    evaluate_split,
)
from hornbeam.growers.cart.state import NO_MISSING_VALUES, CartGrower
from hornbeam.preprocessing.presort import FIRST_CODE
from hornbeam.runtime.jit import Floats, helper, inline
from hornbeam.runtime.jit.intrinsics import count_trailing_zeros
from hornbeam.runtime.jit.simd import (
    EVEN_LANES,
    LANES,
    ODD_LANES,
    Lanes,
    bits_to_mask,
    broadcast,
    load,
    mask_to_bits,
    shuffle,
    store,
    where,
)
from hornbeam.runtime.jit.simd_math import maximum, minimum, reduce_max
from hornbeam.runtime.sorting import KEY_SHIFT
from hornbeam.tree.criteria import SQUARED_DIVERGENCE

MAX_PRESCAN_CODES, PRESCAN_TOLERANCE_FACTOR = 128, 100


@inline
def _load_single_output(bucket: Floats) -> tuple[Lanes, Lanes]:
    """Return the weights and the deviations of all lanes, from the interleaved pairs of one code."""
    low, high = load(bucket, 0), load(bucket, LANES)
    return shuffle(low, high, EVEN_LANES), shuffle(low, high, ODD_LANES)


@inline
def _load_weights(grower: CartGrower, bucket: Floats) -> Lanes:
    """Return the total weight of one code in each lane."""
    if not grower.node.is_multiclass:
        return _load_single_output(bucket)[0]
    weight = broadcast(0.0)
    for output in range(grower.node.output_count):
        weight += load(bucket, output * grower.batch.lane_count)
    return weight


@inline
def _compute_min_gains(grower: CartGrower) -> Lanes:
    """Return `compute_min_gain` for each lane."""
    best, tolerance = grower.best_split, compute_tie_tolerance(grower)
    return where(load(grower.batch.draw_orders, 0) < best.draw_order, best.gain - tolerance, best.gain + tolerance)


@inline
def _compute_filter_thresholds(grower: CartGrower) -> Lanes:
    """Return the minimum of squared deviations / (left weight * right weight) that passes the filter, per lane."""
    return maximum(_compute_min_gains(grower) * grower.node.filter_scale, grower.lane_scan.min_filter_threshold)


@inline
def _prescan_filter_threshold(grower: CartGrower, lane_mask: int) -> float:
    """Return a filter threshold slightly below the score of the best split in the lanes of `lane_mask`.

    Without it, a short scan spends most of its time evaluating candidates that later ones replace. It is valid only if
    the filter is the exact gain and no constraint can reject the best split.
    """
    node, batch = grower.node, grower.batch
    min_weight_product = _compute_min_weight_product(grower)
    left_weight = deviation = max_scores = broadcast(0.0)
    for code in range(FIRST_CODE, batch.last_code + 1):
        code_weight, code_deviation = _load_single_output(batch.histogram[code * batch.stride :])
        left_weight += code_weight
        deviation += code_deviation
        weight_product = left_weight * (node.weight - left_weight)
        scores = where(weight_product >= min_weight_product, deviation * deviation / weight_product, 0.0)
        max_scores = maximum(max_scores, scores)
    best_score = reduce_max(where(bits_to_mask(lane_mask), max_scores, 0.0))
    tolerance = best_score * RELATIVE_TOLERANCE + node.weighted_impurity * IMPURITY_TOLERANCE * node.filter_scale
    return best_score - PRESCAN_TOLERANCE_FACTOR * tolerance


@helper
def scan_numeric_lanes(grower: CartGrower) -> int:
    """Scan the batch's numeric lanes, update the best split, and return the mask of lanes that have a candidate.

    The first pass sends missing values right. A second pass, over the lanes that have any, sends them left.
    """
    batch, best = grower.batch, grower.best_split
    all_lanes_mask = (1 << batch.lane_count) - 1
    missing_weights = _load_weights(grower, batch.histogram[MISSING_CODE * batch.stride :])
    batch.missing_mask = mask_to_bits(missing_weights > 0.0) & all_lanes_mask
    lane_mask = all_lanes_mask & ~batch.categorical_mask
    grower.lane_scan.min_filter_threshold = -1.0
    is_filter_exact = grower.config.divergence_type == SQUARED_DIVERGENCE and not grower.config.has_constraints
    if lane_mask and is_filter_exact and grower.node.output_count == 1 and batch.last_code <= MAX_PRESCAN_CODES:
        grower.lane_scan.min_filter_threshold = _prescan_filter_threshold(grower, lane_mask)
    varying_mask = 0
    first_code = FIRST_CODE
    while lane_mask:
        varying_mask |= _scan_lanes(grower, lane_mask, first_code)
        lane_mask = lane_mask & batch.missing_mask if first_code == FIRST_CODE else 0
        first_code = MISSING_CODE
    if batch.is_recoded and best.draw_order >= batch.draw_orders[0]:
        for lane in range(batch.lane_count):
            if batch.draw_orders[lane] == best.draw_order and batch.columns[lane] == best.column:
                decode_best_split(grower, lane)
    return varying_mask


@inline
def _scan_lanes(grower: CartGrower, lane_mask: int, first_code: int) -> int:
    """Scan the lanes of `lane_mask` from `first_code`, and return the mask of those that have a candidate.

    Starting at `MISSING_CODE` sends missing values left.
    """
    node, scan = grower.node, grower.lane_scan
    scan.current_code = first_code - 1
    scan.next_uncounted_code = first_code
    scan.varying_mask = 0
    store(scan.left_weights, 0, broadcast(0.0))
    for output in range(node.output_count):
        store(scan.left_sums, output * LANES, broadcast(0.0))
    while True:
        if node.is_multiclass:
            passed_mask = _advance_multiclass(grower, lane_mask)
        else:
            passed_mask = _advance_single_output(grower, lane_mask)
        if not passed_mask:
            return scan.varying_mask & lane_mask
        _evaluate_lanes(grower, passed_mask, first_code)


@inline
def _compute_min_weight_product(grower: CartGrower) -> float:
    """Return a positive lower bound on left weight * right weight for any valid split."""
    total_weight, config = grower.node.weight, grower.config
    min_leaf_weight = max(config.min_row_weight * config.min_samples_leaf, config.min_weight_leaf)
    min_child_weight = min(min_leaf_weight - config.min_row_weight / 2, total_weight / 2 * (1 - 1e-6))
    return min_child_weight * (total_weight - min_child_weight)


@inline
def _advance_single_output(grower: CartGrower, lane_mask: int) -> int:
    """Advance to the next code at which lanes of `lane_mask` pass the filter. Return their mask, or 0 at the end."""
    batch, scan = grower.batch, grower.lane_scan
    total_weight = grower.node.weight
    min_weight_product = _compute_min_weight_product(grower)
    thresholds = _compute_filter_thresholds(grower)
    left_weight = load(scan.left_weights, 0)
    deviation = load(scan.left_sums, 0)
    code = scan.current_code
    varying_mask = passed_mask = 0
    while passed_mask == 0 and code < batch.last_code:
        code += 1
        code_weight, code_deviation = _load_single_output(batch.histogram[code * batch.stride :])
        left_weight += code_weight
        deviation += code_deviation
        weight_product = left_weight * (total_weight - left_weight)
        is_candidate = (weight_product >= min_weight_product) & (code_weight > 0.0)
        varying_mask |= mask_to_bits(is_candidate)
        passed_mask = mask_to_bits(is_candidate & (deviation * deviation >= thresholds * weight_product)) & lane_mask
    store(scan.left_weights, 0, left_weight)
    store(scan.left_sums, 0, deviation)
    scan.current_code = code
    scan.varying_mask |= varying_mask
    return passed_mask


@inline
def _advance_multiclass(grower: CartGrower, lane_mask: int) -> int:
    """Advance like `_advance_single_output`, in a node whose histogram holds uncentered weights per class."""
    node, batch, scan = grower.node, grower.batch, grower.lane_scan
    min_weight_product = _compute_min_weight_product(grower)
    thresholds = _compute_filter_thresholds(grower)
    histogram = batch.histogram
    stride = batch.stride
    lane_count = batch.lane_count
    last_code = batch.last_code
    total_weight = node.weight
    means = node.means
    gain_scales = node.gain_scales
    output_count = node.output_count
    scaled_mean_squares = node.scaled_mean_squares
    left_sums = scan.left_sums
    left_weight = load(scan.left_weights, 0)
    code = scan.current_code
    varying_mask = passed_mask = 0
    while passed_mask == 0 and code < last_code:
        code += 1
        bucket = histogram[code * stride :]
        code_weight = left_squares = cross_products = broadcast(0.0)
        for output in range(output_count):
            class_weight = load(bucket, output * lane_count)
            left_sum = load(left_sums, output * LANES) + class_weight
            store(left_sums, output * LANES, left_sum)
            scaled_sum = gain_scales[output] * left_sum
            code_weight += class_weight
            left_squares += scaled_sum * left_sum
            cross_products += scaled_sum * means[output]
        left_weight += code_weight
        weight_product = left_weight * (total_weight - left_weight)
        is_candidate = (weight_product >= min_weight_product) & (code_weight > 0.0)
        varying_mask |= mask_to_bits(is_candidate)
        # The expansion of sum(gain_scales * (left_sums - means * left_weight) ** 2), as in `scan_splits`.
        mean_terms = left_weight * (left_weight * scaled_mean_squares - 2.0 * cross_products)
        squares = left_squares * (1 + FILTER_TOLERANCE) + mean_terms
        passed_mask = mask_to_bits(is_candidate & (squares >= thresholds * weight_product)) & lane_mask
    store(scan.left_weights, 0, left_weight)
    scan.current_code = code
    scan.varying_mask |= varying_mask
    return passed_mask


@inline
def _evaluate_lanes(grower: CartGrower, lane_mask: int, first_code: int) -> None:
    """Evaluate the split after the scan's current code in each lane of `lane_mask`, and update the best split."""
    splitter, batch, scan, best = grower.splitter, grower.batch, grower.lane_scan, grower.best_split
    code = scan.current_code
    if grower.config.needs_row_counts:
        row_counts = load(scan.left_row_counts, 0) * (1.0 if scan.next_uncounted_code > first_code else 0.0)
        for uncounted_code in range(scan.next_uncounted_code, code + 1):
            row_counts += load(batch.row_counts, uncounted_code * LANES)
        store(scan.left_row_counts, 0, row_counts)
        scan.next_uncounted_code = code + 1
    if code == MISSING_CODE:  # the first pass already evaluated missing against non-missing
        return
    while lane_mask:
        lane = count_trailing_zeros(lane_mask)
        lane_mask &= lane_mask - 1
        draw_order = int(batch.draw_orders[lane])
        for output in range(grower.node.output_count):
            splitter.left_sums[output] = scan.left_sums[output * LANES + lane]
        splitter.min_gain = compute_min_gain(grower, draw_order)
        if evaluate_split(grower, batch.columns[lane], int(scan.left_row_counts[lane]), scan.left_weights[lane]):
            best.draw_order = draw_order
            best.last_left_code = code
            has_missing = batch.missing_mask >> lane & 1
            best.missing_branch = int(first_code != MISSING_CODE) if has_missing else NO_MISSING_VALUES


@helper
def compute_gain_bounds(grower: CartGrower, last_code: int) -> int:
    """Store an upper bound on each categorical lane's gain, and return the mask of those with several categories.

    No subset split gains more than a multiway split with one branch per category. `last_code` is the largest code of
    any categorical lane.
    """
    node, batch = grower.node, grower.batch
    bounds = broadcast(0.0)
    varying_mask = 0
    max_weight = node.weight - grower.config.min_row_weight / 2
    for code in range(MISSING_CODE if batch.missing_mask else FIRST_CODE, last_code + 1):
        bucket = batch.histogram[code * batch.stride :]
        weight = _load_weights(grower, bucket)
        squares = broadcast(0.0)
        for output in range(node.output_count):
            if node.is_multiclass:
                deviation = load(bucket, output * batch.lane_count) - node.means[output] * weight
            else:
                deviation = _load_single_output(bucket)[1]
            squares += node.gain_scales[output] * deviation * deviation
        bounds += where(weight > 0.0, squares / weight, 0.0)
        varying_mask |= mask_to_bits((weight > 0.0) & (weight < max_weight))
    store(batch.gain_bounds, 0, bounds)
    return varying_mask & batch.categorical_mask


@inline
def filter_lanes_by_bound(grower: CartGrower, lane_mask: int) -> int:
    """Return the lanes of `lane_mask` whose gain bound is large enough to replace the best split."""
    bounds = minimum(load(grower.batch.gain_bounds, 0), grower.node.weighted_impurity)
    return lane_mask & mask_to_bits(bounds > _compute_min_gains(grower))


@inline
def find_max_bound_lane(grower: CartGrower, lane_mask: int) -> int:
    """Return the index of the lane of `lane_mask` with the largest gain bound."""
    bounds = where(bits_to_mask(lane_mask), load(grower.batch.gain_bounds, 0), -1.0)
    return count_trailing_zeros(lane_mask & (mask_to_bits(bounds == reduce_max(bounds)) or lane_mask))


@helper
def copy_lane_to_buckets(grower: CartGrower, lane: int) -> int:
    """Produce the result of `build_buckets` from one `lane` of the batch's histogram, without reading the rows."""
    node, batch, buckets = grower.node, grower.batch, grower.buckets
    stride = node.output_count + 1
    code_count = grower.columns.code_counts[batch.columns[lane]]
    bucket_count = 0
    for index in range(code_count + 1):
        code = FIRST_CODE + index if index < code_count else MISSING_CODE
        source, bucket = batch.histogram[code * batch.stride :], buckets.statistics[code * stride :]
        if node.is_multiclass:
            weight = 0.0
            for output in range(node.output_count):
                bucket[1 + output] = source[output * batch.lane_count + lane]
                weight += bucket[1 + output]
        else:
            weight, bucket[1] = source[2 * lane], source[2 * lane + 1]
        bucket[0] = weight
        buckets.row_counts[code] = int(batch.row_counts[code * LANES + lane])
        buckets.keys[bucket_count] = code << KEY_SHIFT | code if index < code_count else MISSING_BUCKET_KEY
        bucket_count += weight > 0
    return bucket_count
