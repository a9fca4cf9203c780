"""Built-in losses with their gradients and Hessians, evaluated for eight rows per SIMD step.

The absolute, quantile and Huber losses have no useful Hessian. They use the curvature of a quadratic that is tangent to
the loss at the row's residual. Leaf values are then Newton steps too, which `boosting.robust_leaves` lengthens where
they fall short.
"""

import math
from dataclasses import dataclass

from hornbeam.inference.links import Link
from hornbeam.runtime.jit import Floats, Struct, inline
from hornbeam.runtime.jit.simd import LANES, Lanes, broadcast, load, load_floats, store, where
from hornbeam.runtime.jit.simd_math import absolute, exp, log, maximum, minimum

SQUARED, QUANTILE, HUBER, POISSON, GAMMA, LOGISTIC, SOFTMAX = range(7)
EXTERNAL = -1  # the loss type of an objective that is evaluated outside the kernel
LOG_EPSILON, MAX_EXPONENT = 1e-300, 60.0  # exp(MAX_EXPONENT) fits in float32


@dataclass(frozen=True)
class RegressionLoss:
    """The properties of a regression loss other than its derivatives. docs/architecture.md shows how to add one."""

    loss_type: int
    degree: float  # of homogeneity: scaling target and prediction by c scales the loss by c ** degree
    report_factor: float = 1.0  # converts the loss of `compute_derivatives` to the reported loss
    quantile: float | None = None  # None uses the estimator's parameter
    is_robust: bool = False  # the base score is a quantile, and `LossState.delta` tracks the residuals
    link: Link = Link.IDENTITY  # with the log link, the target must be non-negative
    allows_zero_target: bool = True


REGRESSION_LOSSES = {
    "squared_error": RegressionLoss(SQUARED, degree=2),
    "absolute_error": RegressionLoss(QUANTILE, degree=1, report_factor=2.0, quantile=0.5, is_robust=True),
    "huber": RegressionLoss(HUBER, degree=2, is_robust=True),
    "quantile": RegressionLoss(QUANTILE, degree=1, is_robust=True),
    "poisson": RegressionLoss(POISSON, degree=1, link=Link.LOG),
    "gamma": RegressionLoss(GAMMA, degree=0, link=Link.LOG, allows_zero_target=False),
}


class LossState(Struct):
    """The parameters of a loss, as kernels read and update them."""

    loss_type: int
    is_robust: bool
    quantile: float  # of the quantile loss, or the fraction of residuals in the Huber loss's quadratic region
    delta: float  # curvature is constant for absolute residuals below it; re-estimated at every iteration
    initial_delta: float  # the Huber loss is reported with this delta, so that iterations are comparable
    median_residual: float  # of the non-zero absolute residuals; re-estimated with `delta`


@inline
def compute_derivatives(loss: LossState, score: Lanes, target: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return the gradient and Hessian with respect to the raw `score`, and the non-negative loss value."""
    loss_type = loss.loss_type
    residual = score - target
    if loss_type == SQUARED:
        return residual, broadcast(1.0), 0.5 * residual * residual
    if loss_type == LOGISTIC:
        odds = exp(0.0 - absolute(score))  # of the less probable class, which cannot overflow
        max_probability = 1.0 / (1.0 + odds)
        is_misclassified = (score > 0.0) & (target == 0.0) | (score <= 0.0) & (target == 1.0)
        error = where(is_misclassified, max_probability, odds * max_probability)
        value = log(1.0 + odds) + where(is_misclassified, absolute(score), 0.0)
        return error * (1.0 - 2.0 * target), odds * max_probability * max_probability, value
    if loss_type == POISSON:
        mean = exp(minimum(score, MAX_EXPONENT))
        return mean - target, mean, mean - target + target * (log(target + LOG_EPSILON) - score)
    if loss_type == GAMMA:
        ratio = target * exp(minimum(0.0 - score, MAX_EXPONENT))
        return 1.0 - ratio, ratio, ratio - 1.0 - log(ratio + LOG_EPSILON)
    absolute_residual = absolute(residual)
    huber_weight = loss.delta / maximum(absolute_residual, loss.delta)  # as in iteratively reweighted least squares
    if loss_type == HUBER:
        clipped_residual = minimum(absolute_residual, loss.initial_delta)
        return residual * huber_weight, huber_weight, clipped_residual * (absolute_residual - 0.5 * clipped_residual)
    slope = where(residual > 0.0, 1.0 - loss.quantile, loss.quantile)
    scale = 0.5 / (loss.quantile * (1.0 - loss.quantile))
    # With curvature proportional to the slope, the shallow side would make a leaf overshoot an extreme quantile.
    curvature = where(residual > 0.0, math.sqrt((1.0 - loss.quantile) / 2), math.sqrt(loss.quantile / 2)) * scale
    sign = where(residual > 0.0, 1.0, where(residual < 0.0, -1.0, 0.0))
    return (
        sign * slope * (scale * loss.delta),
        where(absolute_residual > 0.0, curvature, 1.0) * huber_weight,
        slope * absolute_residual,
    )


@inline
def compute_robust_loss_change(loss: LossState, residual: float, step: float) -> float:
    """Return the change in a robust loss when `step` is added to `residual`, without cancellation if that is large."""
    delta = loss.initial_delta if loss.loss_type == HUBER else 0.0
    limit = abs(step) + delta  # beyond it, the loss is linear over the whole step
    before = min(max(residual, -limit), limit)
    after = before + step
    if loss.loss_type != HUBER:
        return max(after, 0.0) - max(before, 0.0) - loss.quantile * step
    clipped_before, clipped_after = min(abs(before), delta), min(abs(after), delta)
    return clipped_after * (abs(after) - 0.5 * clipped_after) - clipped_before * (abs(before) - 0.5 * clipped_before)


@inline
def compute_softmax_loss(scores: Floats, stride: int, target: Lanes, probabilities: Floats) -> Lanes:
    """Return the cross-entropy loss, and write the softmax to `probabilities`, with shape (class_count, LANES).

    The raw scores of class `k` start at `scores[k * stride]`.
    """
    class_count = len(probabilities) // LANES
    max_score = load_floats(scores, 0)
    target_logit = broadcast(0.0)
    total = broadcast(0.0)
    for label in range(1, class_count):
        max_score = maximum(max_score, load_floats(scores, label * stride))
    for label in range(class_count):
        logit = load_floats(scores, label * stride) - max_score
        target_logit = where(target == label, logit, target_logit)
        exponential = exp(logit)
        store(probabilities, label * LANES, exponential)
        total += exponential
    inverse_total = 1.0 / total
    for label in range(class_count):
        store(probabilities, label * LANES, load(probabilities, label * LANES) * inverse_total)
    return log(total) - target_logit


@inline
def compute_softmax_derivatives(probabilities: Floats, label: int, target: Lanes) -> tuple[Lanes, Lanes]:
    """Return the gradient and Hessian for class `label`.

    All K classes are updated at once, so the Hessian is multiplied by K / (K - 1) to shorten each step.
    """
    probability = load(probabilities, label * LANES)
    class_count = len(probabilities) // LANES
    hessian = probability * (1.0 - probability) * (class_count / (class_count - 1))
    return probability - where(target == label, 1.0, 0.0), hessian
