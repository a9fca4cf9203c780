"""The step of the boosting kernel that evaluates the objective: gradients, Hessians and losses, in one pass."""

from hornbeam.boosting.robust_leaves import compute_residual
from hornbeam.boosting.state import TRAINING, TRAINING_ROLE, VALIDATION, VALIDATION_ROLE, BoosterData, BoosterState
from hornbeam.objectives.losses import (
    EXTERNAL,
    QUANTILE,
    SOFTMAX,
    compute_derivatives,
    compute_softmax_derivatives,
    compute_softmax_loss,
)
from hornbeam.runtime.barrier import allreduce_values
from hornbeam.runtime.jit import Float32s, Ints, helper, inline
from hornbeam.runtime.jit.intrinsics import bits_to_float, fill_with_zeros, float32_to_bits, float_to_bits
from hornbeam.runtime.jit.simd import LANES, Lanes, broadcast, load_floats, shuffle, store_floats, where
from hornbeam.runtime.jit.simd_math import ROUNDING_BIAS, absolute, maximum, minimum, reduce_max, reduce_sum

# Quantiles of magnitudes come from a log-scale histogram, keyed by a float32's exponent and top three mantissa bits.
BUCKET_SHIFT, BUCKET_COUNT = 20, 2048
# A float64 has 29 more mantissa bits than a float32, and an exponent bias of 1023 instead of 127.
FLOAT64_BUCKET_SHIFT, FLOAT64_BIAS_BITS = BUCKET_SHIFT + 29, 1023 - 127 << 52
INTERLEAVE_LOW, INTERLEAVE_HIGH = 0x08192A3B, 0x4C5D6E7F  # shuffle patterns for the two halves of two vectors
# Losses are scaled so that the previous loss sum maps to the first value. They saturate at the second.
QUANTIZED_LOSS_UNIT, MAX_QUANTIZED_LOSS = 2.0**44, 2.0**51
MIN_LOSS_SUM = 1e-200
# For the quantile loss, the fraction of residuals below `delta` is this multiple of min(quantile, 1 - quantile).
QUANTILE_DELTA_FRACTION = 0.5
MIN_DELTA, MAX_DELTA = 1e-25, 1e18  # gradients are of the order of `delta`, and must fit in float32


@helper
def evaluate_objective(state: BoosterState) -> None:
    """Compute the derivatives of this thread's rows, and update `loss_sums`, `max_gradient` and `max_hessian`.

    Each row's loss is rounded to an integer multiple of a small fraction of the previous loss sum. The sum is then
    exact, and does not depend on how the rows are partitioned between threads and machines. An external loss already
    has its derivatives, which are only weighted here.
    """
    data, loss, assignment = state.data, state.loss, state.grower.assignment
    if loss.is_robust:
        _update_delta(state)
    row_count, row_end = state.grower.binned.row_count, assignment.row_end
    roles = data.roles[:row_end]
    probabilities = state.scratch.probabilities
    training_scale = QUANTIZED_LOSS_UNIT / state.loss_sums[TRAINING]
    validation_scale = QUANTIZED_LOSS_UNIT / state.loss_sums[VALIDATION]
    training_loss = validation_loss = max_gradient = max_hessian = gradient = hessian = row_loss = broadcast(0.0)
    for start in range(assignment.row_start, row_end, LANES):
        role = load_floats(roles, start)
        target, weight = _load_rows(data, start, role)
        is_validation = role == VALIDATION_ROLE
        is_training = where(is_validation, 0.0, weight) > 0.0
        if loss.loss_type == SOFTMAX:
            row_loss = compute_softmax_loss(state.scores[start:], row_count, target, probabilities)
        elif loss.loss_type != EXTERNAL:
            gradient, hessian, row_loss = compute_derivatives(loss, load_floats(state.scores, start), target)
        for output in range(data.output_count):
            offset = 2 * output * row_count
            if loss.loss_type == EXTERNAL:
                gradient = load_floats(state.external_derivatives, offset + start)
                hessian = load_floats(state.external_derivatives, offset + row_count + start)
            elif loss.loss_type == SOFTMAX:
                gradient, hessian = compute_softmax_derivatives(probabilities, output, target)
            max_gradient = maximum(max_gradient, where(is_training, absolute(gradient), 0.0))
            max_hessian = maximum(max_hessian, where(is_training, hessian, 0.0))
            _store_pairs(state.gradients[offset : offset + 2 * row_end], start, gradient * weight, hessian * weight)
        quantized_loss = _quantize_loss(row_loss * weight, where(is_validation, validation_scale, training_scale))
        training_loss += where(is_training, quantized_loss, 0.0)
        validation_loss += where(is_validation, quantized_loss, 0.0)
    _reduce_statistics(state, training_loss, validation_loss, max_gradient, max_hessian)


@inline
def _load_rows(data: BoosterData, start: int, role: Lanes) -> tuple[Lanes, Lanes]:
    """Return the targets, in kernel units, and the weights of the rows from `start` on. Unused rows have weight 0."""
    weight = where(role > 0.0, load_floats(data.weights, start) if len(data.weights) else broadcast(1.0), 0.0)
    if len(data.labels):
        return load_floats(data.labels, start), weight
    return (load_floats(data.targets, start) - data.target_offset) * data.target_scale, weight


@inline
def _store_pairs(gradients: Float32s, start: int, gradient: Lanes, hessian: Lanes) -> None:
    """Store interleaved (gradient, Hessian) pairs from row `start` on, without writing past the end of `gradients`."""
    store_floats(gradients, 2 * start, shuffle(gradient, hessian, INTERLEAVE_LOW))
    store_floats(gradients, 2 * start + LANES, shuffle(gradient, hessian, INTERLEAVE_HIGH))


@inline
def _quantize_loss(weighted_loss: Lanes, scale: Lanes) -> Lanes:
    """Return `weighted_loss * scale`, rounded to an integer between 0 and MAX_QUANTIZED_LOSS."""
    return minimum(maximum(weighted_loss, 0.0) * scale, MAX_QUANTIZED_LOSS) + ROUNDING_BIAS - ROUNDING_BIAS


@inline
def _reduce_statistics(
    state: BoosterState, training_loss: Lanes, validation_loss: Lanes, max_gradient: Lanes, max_hessian: Lanes
) -> None:
    """Reduce the quantized losses and the maxima across lanes, threads and machines, and store them in `state`."""
    statistics = state.scratch.statistics
    statistics[TRAINING] = int(min(reduce_sum(training_loss), MAX_QUANTIZED_LOSS))
    statistics[VALIDATION] = int(min(reduce_sum(validation_loss), MAX_QUANTIZED_LOSS))
    # Non-negative floats have the same order as their bit patterns, so an integer maximum reduces them.
    statistics[2], statistics[3] = float_to_bits(reduce_max(max_gradient)), float_to_bits(reduce_max(max_hessian))
    allreduce_values(state.grower.group, statistics, 2)
    state.max_gradient, state.max_hessian = bits_to_float(statistics[2]), bits_to_float(statistics[3])
    if state.loss.loss_type != EXTERNAL:
        for subset in range(2):
            quantized_sum = min(max(statistics[subset], 1), MAX_QUANTIZED_LOSS)
            state.loss_sums[subset] = max(state.loss_sums[subset] * quantized_sum / QUANTIZED_LOSS_UNIT, MIN_LOSS_SUM)


@inline
def get_magnitude_bucket(value: float) -> int:
    return float32_to_bits(abs(value)) >> BUCKET_SHIFT & BUCKET_COUNT - 1


@inline
def _get_upper_edge(bucket: int) -> float:
    return bits_to_float((bucket + 1 << FLOAT64_BUCKET_SHIFT) + FLOAT64_BIAS_BITS)


@helper
def find_quantile_bucket(counts: Ints, quantile: float) -> int:
    """Return the bucket of `quantile` in a histogram of magnitudes. Bucket 0, which holds the zeros, is excluded."""
    total_count = cumulative_count = 0
    for bucket in range(1, BUCKET_COUNT):
        total_count += counts[bucket]
    for bucket in range(1, BUCKET_COUNT):
        cumulative_count += counts[bucket]
        if cumulative_count >= quantile * total_count:
            return bucket
    return BUCKET_COUNT - 1


@helper
def _update_delta(state: BoosterState) -> None:
    """Set the `delta` of a robust loss to an approximate quantile of the absolute training residuals."""
    data, loss, assignment = state.data, state.loss, state.grower.assignment
    counts = state.scratch.bucket_counts
    fill_with_zeros(counts)
    scores, roles = state.scores, data.roles
    targets, target_offset, target_scale = data.targets, data.target_offset, data.target_scale
    for row in range(assignment.row_start, assignment.row_end):
        residual = compute_residual(scores[row], targets[row], target_offset, target_scale)
        counts[get_magnitude_bucket(residual)] += roles[row] == TRAINING_ROLE
    quantile = loss.quantile
    if loss.loss_type == QUANTILE:
        quantile = QUANTILE_DELTA_FRACTION * min(quantile, 1 - quantile)
    allreduce_values(state.grower.group, counts, BUCKET_COUNT)
    loss.median_residual = _get_upper_edge(find_quantile_bucket(counts, 0.5))
    loss.delta = min(max(_get_upper_edge(find_quantile_bucket(counts, quantile)), MIN_DELTA), MAX_DELTA)
    loss.initial_delta = loss.initial_delta or loss.delta
