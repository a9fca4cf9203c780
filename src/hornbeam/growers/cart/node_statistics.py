"""Node statistics: a node's value and impurity, and the per-row statistics that the split search accumulates.

Row statistics are centered on the node's mean, so a large offset in the target causes no loss of precision.
"""

from hornbeam.growers.cart.state import CartGrower
from hornbeam.runtime.jit import Floats, helper, inline
from hornbeam.runtime.jit.intrinsics import fill_with_zeros
from hornbeam.runtime.jit.simd import EVEN_LANES, LANES, ODD_LANES, broadcast, load, shuffle, store, where
from hornbeam.runtime.jit.simd_math import reduce_sum
from hornbeam.runtime.sorting import POSITION_MASK, argsort_values
from hornbeam.tree.criteria import compute_bound_factor, compute_divergence

# Shuffle patterns for vectors a and b: (a0, a0, a2, a2, ...) and (a0, b1, a2, b3, ...).
DUPLICATE_EVEN_LANES, BLEND_EVEN_ODD_LANES = 0x00224466, 0x092B4D6F
ACCUMULATORS_PER_CLASS = 4


@helper
def gather_targets(grower: CartGrower, row_count: int) -> None:
    """Copy each row's weight and class (or first target) to its position.

    Only the root needs this: afterwards the pairs are partitioned together with the rows.
    """
    targets, row_indices, pairs = grower.targets, grower.rows.indices, grower.rows.targets
    for position in range(row_count):
        row = row_indices[position]
        pairs[2 * position] = targets.weights[row] if len(targets.weights) else 1.0
        target = targets.labels[row] if len(targets.labels) else targets.values[row * targets.output_count]
        pairs[2 * position + 1] = target


@inline
def _sum_binary_weights(targets: Floats) -> tuple[float, float]:
    """Return the weights of classes 0 and 1. `targets` holds a multiple of `LANES` (weight, label) pairs."""
    negative = positive = broadcast(0.0)
    for offset in range(0, len(targets), 2 * LANES):
        low, high = load(targets, offset), load(targets, offset + LANES)
        weights = shuffle(low, high, EVEN_LANES)
        is_positive = shuffle(low, high, ODD_LANES) > 0.0
        negative += where(is_positive, 0.0, weights)
        positive += where(is_positive, weights, 0.0)
    return reduce_sum(negative), reduce_sum(positive)


@inline
def _sum_class_weights(targets: Floats, totals: Floats, partial_sums: Floats) -> None:
    """Sum the (weight, label) pairs of `targets` into `totals`, by class.

    In a large node, consecutive rows use different accumulators, which avoids a dependency chain through memory.
    """
    interleaved_end = len(targets) & -LANES if len(targets) > LANES * len(totals) else 0
    fill_with_zeros(totals)
    if interleaved_end:
        fill_with_zeros(partial_sums)
        for index in range(0, interleaved_end, 2):
            accumulator = index >> 1 & ACCUMULATORS_PER_CLASS - 1
            partial_sums[int(targets[index + 1]) * ACCUMULATORS_PER_CLASS + accumulator] += targets[index]
        for index in range(len(partial_sums)):
            totals[index // ACCUMULATORS_PER_CLASS] += partial_sums[index]
    for index in range(interleaved_end, len(targets), 2):
        totals[int(targets[index + 1])] += targets[index]


@inline
def _store_binary_statistics(
    targets: Floats, statistics: Floats, vector_end: int, positive_label: float, fraction: float
) -> None:
    """Store each row's weight and its deviation in the class `positive_label`, whose mean is `fraction`."""
    for offset in range(0, 2 * vector_end, LANES):
        pairs = load(targets, offset)
        weights = shuffle(pairs, pairs, DUPLICATE_EVEN_LANES)
        deviations = weights * where(pairs == positive_label, 1 - fraction, -fraction)
        store(statistics, offset, shuffle(pairs, deviations, BLEND_EVEN_ODD_LANES))
    for position in range(vector_end, len(targets) >> 1):
        weight = targets[2 * position]
        is_positive = int(targets[2 * position + 1] == positive_label)
        statistics[2 * position], statistics[2 * position + 1] = weight, weight * (is_positive - fraction)


@helper
def compute_class_statistics(grower: CartGrower) -> None:
    """Compute the class fractions, weight, impurity and row statistics of the current classification node.

    Only the classes present in the node become outputs. With two present, a row's statistics are its weight and its
    deviation in the second class. With more, they are its weight and its output index. A pure node needs none.
    """
    node = grower.node
    row_count = node.row_count
    class_count = grower.targets.output_count
    class_weights = node.class_weights
    targets = grower.rows.targets[2 * node.start : 2 * (node.start + row_count)]
    statistics = grower.rows.statistics[2 * node.start :]
    vector_end = row_count & -LANES if row_count >= 2 * LANES else 0
    if class_count == 2:  # accumulate in registers, which avoids a dependency chain through memory
        negative, positive = _sum_binary_weights(targets[: 2 * vector_end]) if vector_end else (0.0, 0.0)
        for position in range(vector_end, row_count):
            weight, label = targets[2 * position], targets[2 * position + 1]
            negative += weight - weight * label
            positive += weight * label
        class_weights[0], class_weights[1] = negative, positive
    else:
        _sum_class_weights(targets, class_weights, node.partial_class_weights)

    fractions = grower.nodes.values[node.index * class_count :]
    divergence_type = grower.config.divergence_type
    total_weight = impurity = node.scaled_mean_squares = 0.0
    for class_index in range(class_count):
        total_weight += class_weights[class_index]
    present_count = last_class = 0
    for class_index in range(class_count):
        fractions[class_index] = 0.0
        if class_weights[class_index] > 0:
            fraction = class_weights[class_index] / total_weight
            inside_divergence = compute_divergence(divergence_type, 1 - fraction, fraction)
            outside_divergence = compute_divergence(divergence_type, -fraction, fraction)
            impurity += fraction * inside_divergence + (1 - fraction) * outside_divergence
            fractions[class_index] = node.means[present_count] = fraction
            node.gain_scales[present_count] = compute_bound_factor(divergence_type, fraction)
            node.scaled_mean_squares += node.gain_scales[present_count] * fraction * fraction
            node.output_by_class[class_index] = present_count
            present_count += 1
            last_class = class_index

    node.weight = total_weight
    node.weighted_impurity = impurity * total_weight
    node.is_multiclass = present_count > 2
    node.output_count = present_count if present_count > 2 else 1
    if present_count == 2:
        # The deviations of the two classes differ only in sign, so one output represents both.
        node.means[0] = node.means[1]
        node.gain_scales[0] += node.gain_scales[1]
        _store_binary_statistics(targets, statistics, vector_end, float(last_class), node.means[0])
    elif present_count > 2:
        output_by_class = node.output_by_class
        for position in range(row_count):
            statistics[2 * position] = targets[2 * position]
            statistics[2 * position + 1] = output_by_class[int(targets[2 * position + 1])]


@helper
def compute_regression_statistics(grower: CartGrower) -> None:
    """Compute the means, weight, impurity (averaged over outputs) and row statistics of the current regression node."""
    node, rows = grower.node, grower.rows
    stride = rows.statistics_stride
    row_count = node.row_count
    output_count = grower.targets.output_count
    row_indices = rows.indices[node.start :]
    statistics = rows.statistics[stride * node.start :]
    targets = rows.targets[2 * node.start :]
    values = grower.targets.values
    divergence_type = grower.config.divergence_type
    total_weight = weighted_impurity = 0.0
    for output in range(output_count):
        # Shifting by the first row's value makes the mean of a constant target exact, and its impurity exactly zero.
        origin = values[row_indices[0] * output_count + output] if output else targets[1]
        total_weight = shifted_sum = 0.0
        for position in range(row_count):
            value = values[row_indices[position] * output_count + output] if output else targets[2 * position + 1]
            weight, deviation = targets[2 * position], value - origin
            statistics[stride * position], statistics[stride * position + 1 + output] = weight, deviation
            total_weight += weight
            shifted_sum += weight * deviation
        shifted_mean = shifted_sum / total_weight
        mean = origin + shifted_mean
        for position in range(row_count):
            weight = statistics[stride * position]
            deviation = statistics[stride * position + 1 + output] - shifted_mean
            statistics[stride * position + 1 + output] = weight * deviation
            weighted_impurity += weight * compute_divergence(divergence_type, deviation, mean)
        grower.nodes.values[node.index * output_count + output] = node.means[output] = mean
        node.gain_scales[output] = compute_bound_factor(divergence_type, mean) / output_count
    node.weight = total_weight
    node.weighted_impurity = weighted_impurity / output_count
    node.output_count = output_count


@helper
def sample_target(grower: CartGrower) -> float:
    """Return the weighted `sampling_quantile` of the current node's targets, minus its value. Requires one output."""
    node, rows = grower.node, grower.rows
    values = rows.values[node.start :]
    sort_keys = rows.sort_keys[node.start :]
    statistics = rows.statistics[2 * node.start :]
    for position in range(node.row_count):
        values[position] = rows.targets[2 * (node.start + position) + 1]
    argsort_values(grower.sort_buffers, values[: node.row_count], sort_keys, rows.scratch_keys[node.start :])
    rank = 0
    remaining_weight = node.weight * grower.nodes.sampling_quantile - statistics[2 * (sort_keys[0] & POSITION_MASK)]
    while remaining_weight > 0 and rank + 1 < node.row_count:
        rank += 1
        remaining_weight -= statistics[2 * (sort_keys[rank] & POSITION_MASK)]
    return values[sort_keys[rank] & POSITION_MASK] - grower.nodes.values[node.index]
