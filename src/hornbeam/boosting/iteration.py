"""The boosting kernel. An iteration samples rows and grows a tree for each output, then recomputes the gradients."""

from hornbeam.boosting.gradients import BUCKET_COUNT, evaluate_objective, find_quantile_bucket, get_magnitude_bucket
from hornbeam.boosting.robust_leaves import compute_validation_change, renew_leaves
from hornbeam.boosting.state import TRAINING_ROLE, BoosterState
from hornbeam.growers.histogram.grower import grow_tree
from hornbeam.growers.histogram.packing import pack_tree
from hornbeam.growers.histogram.score_update import compute_node_weights, partition_out_of_bag_rows, update_scores
from hornbeam.growers.histogram.state import GrowerState
from hornbeam.objectives.losses import EXTERNAL, GAMMA, POISSON
from hornbeam.runtime.barrier import allreduce_values
from hornbeam.runtime.jit import helper, inline, kernel
from hornbeam.runtime.jit.intrinsics import copy_buffer, fill_with_zeros
from hornbeam.runtime.random import mix_bits, sample_uniform

SUM_BITS, OVERFLOW_MARGIN, MIN_MAGNITUDE = 62, 1.001, 1e-30
MAX_GAIN_DECAY = 0.8  # per iteration; a tree that misses the strong effect of its predecessors then stays small
GOSS_TOP_FRACTION = 2 / 3  # the fraction of a GOSS sample that is selected for its large gradients


@kernel
def run_iterations(state: BoosterState, first_iteration: int, iteration_count: int) -> None:
    """Run `iteration_count` boosting iterations. Every thread of the group must call this with its own `state`.

    A fused loss is evaluated after each iteration, and by a call with `iteration_count=0`, which must come first. The
    derivatives of an external loss are read on entry, so they serve one iteration.
    """
    data, grower = state.data, state.grower
    row_count = grower.binned.row_count
    is_fused = state.loss.loss_type != EXTERNAL
    if iteration_count == 0 or not is_fused:
        evaluate_objective(state)
    for iteration in range(iteration_count):
        for output in range(data.output_count):
            seed = mix_bits(state.sampling.seed + (first_iteration + iteration) * data.output_count + output)
            grower.gradients = state.gradients[2 * output * row_count :]
            in_bag_end, amplification = _sample_rows(state, mix_bits(~seed))
            _set_quantization_scales(state, in_bag_end, amplification)
            _set_l2_penalty(grower, state.split_l2_fraction)
            grower.max_gain = MAX_GAIN_DECAY * state.max_gains[output]
            if not grow_tree(grower, in_bag_end, seed):
                return
            state.max_gains[output] = grower.max_gain
            _set_l2_penalty(grower, 1.0)
            compute_node_weights(grower, data.weights, data.training_weight)
            partition_out_of_bag_rows(grower)
            if state.loss.is_robust:
                renew_leaves(state)
                validation_change = compute_validation_change(state)
                if grower.group.rank == 0:
                    state.results.validation_changes[iteration] = validation_change
            update_scores(grower, state.scores[output * row_count :])
            _record_validation_scores(state, iteration, output)
            if grower.group.rank == 0:
                pack_tree(grower, state.results.packer)
        if is_fused:
            evaluate_objective(state)
        if grower.group.rank == 0:
            copy_buffer(state.loss_sums, state.results.loss_sums[2 * iteration :])


@inline
def _record_validation_scores(state: BoosterState, iteration: int, output: int) -> None:
    history, rows = state.history, state.history.rows
    scores = state.scores[output * state.grower.binned.row_count :]
    offset = (iteration * state.data.output_count + output) * history.row_count + history.first_index
    for index in range(len(rows)):
        history.scores[offset + index] = scores[rows[index]]


@inline
def _set_quantization_scales(state: BoosterState, in_bag_end: int, amplification: float) -> None:
    """Set the largest gradient and Hessian scales with which no sum exceeds SUM_BITS bits.

    `amplification` is the largest factor by which row sampling multiplied a gradient.
    """
    grower = state.grower
    weight_bound = state.data.training_weight * amplification * OVERFLOW_MARGIN
    grower.gradient_scale = (1 << SUM_BITS) / (weight_bound * max(state.max_gradient, MIN_MAGNITUDE))
    # Rounding up adds at most 1 to the Hessian of each row.
    hessian_capacity = (1 << SUM_BITS - grower.binned.count_bits) - state.data.training_row_count
    hessian_bound = weight_bound * max(state.max_hessian, MIN_MAGNITUDE)
    loss_type = state.loss.loss_type
    if (loss_type == POISSON) | (loss_type == GAMMA) | (loss_type == EXTERNAL):
        hessian_bound = _sum_hessians(state, in_bag_end, hessian_bound) * OVERFLOW_MARGIN
    grower.hessian_scale = hessian_capacity / hessian_bound


@inline
def _set_l2_penalty(grower: GrowerState, fraction: float) -> None:
    """Let `grower` apply this `fraction` of `l2_regularization`. The Hessian scale must be set."""
    hessian_unit = 1 << grower.binned.count_bits
    grower.scaled_l2 = fraction * grower.config.l2_regularization * grower.hessian_scale * hessian_unit + 1


@helper
def _sum_hessians(state: BoosterState, in_bag_end: int, upper_bound: float) -> float:
    """Return the sum of the in-bag Hessians of all threads and machines, rounded up. It is below `upper_bound`.

    Where Hessians are unbounded, a scale derived from the largest one would leave no bits for the typical row.
    """
    grower = state.grower
    row_indices, gradients = grower.row_indices, grower.gradients
    scale = (1 << SUM_BITS) / upper_bound
    quantized_sum = 0
    for position in range(grower.assignment.row_start, in_bag_end):
        quantized_sum += int(gradients[2 * row_indices[position] + 1] * scale) + 1
    sums = state.scratch.statistics[:1]
    sums[0] = quantized_sum
    allreduce_values(grower.group, sums, 1)
    return max(sums[0], 1) / scale


@inline
def _find_goss_threshold(state: BoosterState) -> tuple[int, float]:
    """Return the last magnitude bucket of the small gradients, and the probability with which GOSS samples those."""
    data, grower = state.data, state.grower
    roles = data.roles
    gradients = grower.gradients
    counts = state.scratch.bucket_counts
    fill_with_zeros(counts)
    for row in range(grower.assignment.row_start, grower.assignment.row_end):
        counts[get_magnitude_bucket(gradients[2 * row])] += roles[row] == TRAINING_ROLE
    allreduce_values(grower.group, counts, BUCKET_COUNT)
    threshold_bucket = find_quantile_bucket(counts, 1 - state.sampling.subsample * GOSS_TOP_FRACTION)
    top_count = 0
    for bucket in range(threshold_bucket + 1, BUCKET_COUNT):
        top_count += counts[bucket]
    sample_size = state.sampling.subsample * data.training_row_count
    return threshold_bucket, (sample_size - top_count) / (data.training_row_count - top_count)


@helper
def _sample_rows(state: BoosterState, seed: int) -> tuple[int, float]:
    """Sample the next tree's in-bag rows, and write them to `grower.row_indices` before the out-of-bag rows.

    Each training row is sampled independently, from `seed` and its global index. GOSS keeps all rows with large
    gradients, and divides the derivatives of the others by their sampling probability. Return the end position of the
    in-bag rows, and the factor by which derivatives were amplified, which is 1 without GOSS.
    """
    data, grower = state.data, state.grower
    roles = data.roles
    row_offset = data.row_offset
    row_indices = grower.row_indices
    gradients = grower.gradients
    uses_goss = state.sampling.uses_goss
    threshold_bucket, probability = _find_goss_threshold(state) if uses_goss else (0, state.sampling.subsample)
    front, back = grower.assignment.row_start, grower.assignment.row_end - 1
    for row in range(grower.assignment.row_start, grower.assignment.row_end):
        is_in_bag = probability >= 1 or sample_uniform(seed, row_offset + row) < probability
        if uses_goss:
            has_small_gradient = get_magnitude_bucket(gradients[2 * row]) <= threshold_bucket
            is_in_bag = is_in_bag or not has_small_gradient
            factor = 1 / probability if has_small_gradient else 1.0
            gradients[2 * row], gradients[2 * row + 1] = gradients[2 * row] * factor, gradients[2 * row + 1] * factor
        is_in_bag &= roles[row] == TRAINING_ROLE
        # Branchless partition: write the row at both ends, and advance only one of them.
        row_indices[front] = row_indices[back] = row
        front, back = front + is_in_bag, back - 1 + is_in_bag
    return front, 1 / probability if uses_goss else 1.0
