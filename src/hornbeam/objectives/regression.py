"""The objectives of the built-in regression losses."""

import math

import numpy as np
from numpy.typing import NDArray

from hornbeam.exceptions import InputError
from hornbeam.inference.links import Link
from hornbeam.objectives.base import Objective, TrainingTarget
from hornbeam.objectives.losses import POISSON, QUANTILE, REGRESSION_LOSSES

MIN_RELATIVE_MEAN = 1e-15  # replaces a training mean of 0 under the log link, as a fraction of the largest target
# A robust loss's unit is at most this multiple of the typical deviation, and at least this fraction of the range.
MAX_UNIT_PER_DEVIATION, MIN_UNIT_PER_RANGE = 2.0**20, 2.0**-300
# The unit of the Poisson L2 penalty is at most this multiple of the positive target of this rank.
MAX_L2_UNIT_RATIO, SMALL_TARGET_RANK = 16.0, 10


def build_regression_objective(loss_name: str, quantile: float, target: TrainingTarget) -> Objective:
    """Validate `target` for the loss `loss_name`, and return an objective in whose units the target is of order 1."""
    loss = REGRESSION_LOSSES[loss_name]
    ranges = target.communicator.allgather((target.values.min(initial=np.inf), target.values.max(initial=-np.inf)))
    min_target, max_target = np.min(ranges, axis=0)[0], np.max(ranges, axis=0)[1]
    if loss.link is Link.LOG and (min_target < 0 or (max_target if loss.allows_zero_target else min_target) == 0):
        requirement = "must not be negative or all zero" if loss.allows_zero_target else "must be above zero"
        raise InputError(f"With loss={loss_name!r}, the target y {requirement}; got a minimum of {min_target:g}.")
    quantile = loss.quantile or quantile
    center_quantile = quantile if loss.loss_type == QUANTILE else 0.5
    center = _compute_center(target, center_quantile if loss.is_robust else None)
    if has_log_link := loss.link is Link.LOG:
        scale = center or max_target * MIN_RELATIVE_MEAN
        base_score = math.log(scale)
    else:
        spread = max_target - min_target
        if loss.is_robust:
            spread = _limit_spread(spread, np.abs(_gather_sample(target, target.values[:, 0]) - center))
        scale = math.ldexp(1.0, math.frexp(spread)[1])  # division by a power of two is exact
        base_score = center
    return Objective(
        loss_type=loss.loss_type,
        link=loss.link,
        base_score=np.array([base_score]),
        quantile=quantile,
        is_robust=loss.is_robust,
        target_scale=1 / scale,
        score_scale=1.0 if has_log_link else scale,
        target_offset=0.0 if has_log_link else center,
        l2_scale=_compute_poisson_l2_scale(target, scale) if loss.loss_type == POISSON else 1.0,
        score_offset=base_score,
        loss_scale=loss.report_factor * scale**loss.degree,
    )


def _gather_sample(target: TrainingTarget, row_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `row_values` at the sampled rows of all machines."""
    return np.concatenate(target.communicator.allgather(row_values[target.sample_rows]))


def _limit_spread(target_range: float, deviations: NDArray[np.float64]) -> float:
    """Return `target_range`, reduced if outliers would make the float32 gradients of the other rows underflow."""
    if not deviations.any():
        return target_range
    typical_deviation = float(np.median(deviations[deviations > 0]))
    return min(target_range, max(typical_deviation * MAX_UNIT_PER_DEVIATION, target_range * MIN_UNIT_PER_RANGE))


def _compute_poisson_l2_scale(target: TrainingTarget, mean: float) -> float:
    """Return the unit of the L2 penalty as a fraction of the `mean` target.

    A row's Hessian is its predicted mean. In units of a mean that large rows dominate, the penalty would exceed the
    Hessian sum of all small rows.
    """
    sample = _gather_sample(target, target.values[:, 0])
    smallest_targets = np.sort(sample[sample > 0])[:SMALL_TARGET_RANK]
    return min(1.0, MAX_L2_UNIT_RATIO * smallest_targets[-1] / mean) if len(smallest_targets) else 1.0


def _compute_center(target: TrainingTarget, quantile: float | None) -> float:
    """Return the weighted `quantile` of the sampled targets or, if it is None, the weighted mean of all of them."""
    communicator, row_count = target.communicator, target.training_row_count
    values = target.values[:, 0]
    weights = np.broadcast_to(1.0 if target.weights is None else target.weights, values.shape)
    sampled_values = _gather_sample(target, values)
    if quantile is not None:
        sampled_weights = _gather_sample(target, weights)
        return float(np.quantile(sampled_values, quantile, weights=sampled_weights, method="inverted_cdf"))
    origin = float(sampled_values.min())  # subtracting it preserves precision if the target has a large offset
    weighted_sum = communicator.sum_reproducibly((values[:row_count] - origin) * weights[:row_count])
    return origin + weighted_sum / communicator.sum_reproducibly(weights[:row_count])
