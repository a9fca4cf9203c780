"""Each objective's gradients, Hessians, loss and base score, against NumPy losses and their numerical derivatives."""

import pickle

import numpy as np
import pytest
from boosting.factories import QUANTILE, create_booster, create_target
from scipy import special

from hornbeam.objectives.factory import build_objective

ROW_COUNT = 203  # not a multiple of the SIMD width
STEP = 1e-4
IS_VALIDATION = np.arange(ROW_COUNT) % 4 == 0
WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, ROW_COUNT)


def compute_log_loss(y, scores):
    if len(scores) == 1:
        return np.logaddexp(0, scores[0]) - y * scores[0]
    return special.logsumexp(scores, axis=0) - scores[y, np.arange(len(y))]


# Per-row losses of `y` and of raw scores with shape (output_count, row_count).
REFERENCE_LOSSES = {
    "squared_error": lambda y, scores: (scores[0] - y) ** 2 / 2,
    "absolute_error": lambda y, scores: np.abs(scores[0] - y),
    "quantile": lambda y, scores: np.maximum(QUANTILE * (y - scores[0]), (1 - QUANTILE) * (scores[0] - y)),
    "poisson": lambda y, scores: special.kl_div(y, np.exp(scores[0])),
    "gamma": lambda y, scores: y * np.exp(-scores[0]) - 1 - np.log(y) + scores[0],
    "log_loss": compute_log_loss,
}
SMOOTH_LOSSES = [("squared_error", 0), ("poisson", 0), ("gamma", 0), ("log_loss", 2), ("log_loss", 4)]


def make_target_and_scores(loss, class_count=0):
    rng = np.random.default_rng(0)
    if class_count:
        scores = 3 * rng.standard_normal((class_count if class_count > 2 else 1, ROW_COUNT))
        return rng.integers(class_count, size=ROW_COUNT), scores
    y = rng.poisson(2, ROW_COUNT) if loss == "poisson" else rng.gamma(2, 3, ROW_COUNT)
    return y, rng.normal(1 if loss in ("poisson", "gamma") else 6, 1, (1, ROW_COUNT))


def evaluate_in_kernel(loss, y, scores, class_count=0):
    """Return the booster, and its unweighted gradients and Hessians converted to user units."""
    target = create_target(y, class_count, WEIGHTS)
    objective = build_objective(loss, QUANTILE, target)
    booster = create_booster(np.zeros((ROW_COUNT, 1)), target, loss, initial_scores=scores, is_validation=IS_VALIDATION)
    if not objective.is_fused:
        booster.update(1)  # the kernel reads external derivatives on entry
    gradients, hessians = np.moveaxis(booster._states[0].gradients, 2, 0) / WEIGHTS * objective.loss_scale
    return booster, gradients / objective.score_scale, hessians / objective.score_scale**2


def differentiate(compute_loss, y, scores):
    """Return the first and second central differences with respect to each output's score."""
    offsets = STEP * np.eye(len(scores))[:, :, None]
    above, below = (np.array([compute_loss(y, scores + sign * offset) for offset in offsets]) for sign in (1, -1))
    return (above - below) / (2 * STEP), (above + below - 2 * compute_loss(y, scores)) / STEP**2


def assert_mean_losses(booster, row_losses):
    expected = [np.average(row_losses[mask], weights=WEIGHTS[mask]) for mask in (~IS_VALIDATION, IS_VALIDATION)]
    np.testing.assert_allclose(booster.loss_curve[0], expected, rtol=1e-8)


@pytest.mark.parametrize(("loss", "class_count"), SMOOTH_LOSSES)
def test_smooth_loss_matches_numerical_derivatives(loss, class_count):
    y, scores = make_target_and_scores(loss, class_count)
    booster, gradients, hessians = evaluate_in_kernel(loss, y, scores, class_count)
    expected_gradients, expected_hessians = differentiate(REFERENCE_LOSSES[loss], y, scores)
    damping = class_count / (class_count - 1) if class_count > 2 else 1
    np.testing.assert_allclose(gradients, expected_gradients, rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(hessians, damping * expected_hessians, rtol=1e-4, atol=2e-6)
    assert_mean_losses(booster, REFERENCE_LOSSES[loss](y, scores))


@pytest.mark.parametrize(("loss", "quantile"), [("absolute_error", 0.5), ("quantile", QUANTILE)])
def test_quantile_gradient_is_proportional_to_numerical_derivative(loss, quantile):
    y, scores = make_target_and_scores(loss)
    booster, gradients, hessians = evaluate_in_kernel(loss, y, scores)
    factor = booster._states[0].loss.delta / (2 * quantile * (1 - quantile))
    np.testing.assert_allclose(gradients, factor * differentiate(REFERENCE_LOSSES[loss], y, scores)[0], rtol=1e-6)
    # The Hessian is a surrogate, with which a row's Newton step is proportional to its residual outside `delta`.
    residuals = scores - y
    delta = booster._states[0].loss.delta * build_objective(loss, QUANTILE, create_target(y)).score_scale
    slopes = np.where(residuals > 0, 1 - quantile, quantile)
    expected_steps = np.sqrt(2 * slopes) * np.sign(residuals) * np.maximum(np.abs(residuals), delta)
    np.testing.assert_allclose(gradients / hessians, expected_steps, rtol=1e-6)
    assert_mean_losses(booster, REFERENCE_LOSSES[loss](y, scores))


def test_huber_gradient_matches_numerical_derivative():
    y, scores = make_target_and_scores("huber")
    booster, gradients, hessians = evaluate_in_kernel("huber", y, scores)
    residuals = scores - y
    delta = booster._states[0].loss.delta * build_objective("huber", QUANTILE, create_target(y)).score_scale
    exact_delta = np.quantile(np.abs(residuals[0, ~IS_VALIDATION]), QUANTILE, method="inverted_cdf")
    assert exact_delta <= delta <= exact_delta * 9 / 8  # the upper edge of a bucket of three mantissa bits
    expected_gradients, _ = differentiate(lambda y, scores: special.huber(delta, scores[0] - y), y, scores)
    np.testing.assert_allclose(gradients, expected_gradients, rtol=1e-6)
    np.testing.assert_allclose(hessians, expected_gradients / residuals, rtol=1e-6)  # the IRLS weight
    assert_mean_losses(booster, special.huber(delta, residuals[0]))


@pytest.mark.parametrize("class_count", [0, 2, 4])
def test_custom_derivatives_reach_kernel_unchanged(class_count):
    y, scores = make_target_and_scores("squared_error", class_count)
    _, gradients, hessians = evaluate_in_kernel(lambda _, raw: (np.sin(raw), raw**2), y, scores, class_count)
    np.testing.assert_allclose(gradients, np.sin(scores), rtol=1e-6)
    np.testing.assert_allclose(hessians, scores**2, rtol=1e-6)


@pytest.mark.parametrize(("loss", "class_count"), [*SMOOTH_LOSSES, ("absolute_error", 0), ("quantile", 0)])
def test_base_score_minimizes_weighted_loss(loss, class_count):
    y, _ = make_target_and_scores(loss, class_count)
    base_score = build_objective(loss, QUANTILE, create_target(y, class_count, WEIGHTS)).base_score
    scores = np.repeat(base_score[:, None], ROW_COUNT, axis=1)
    base_loss = WEIGHTS @ REFERENCE_LOSSES[loss](y, scores)
    for offset in STEP * np.eye(len(scores))[:, :, None]:
        assert base_loss < min(WEIGHTS @ REFERENCE_LOSSES[loss](y, scores + sign * offset) for sign in (1, -1))


@pytest.mark.parametrize("loss", ["huber", np.subtract], ids=["built-in", "custom"])
def test_objective_holds_no_row_data(loss):
    """A cluster's workers send the objective to the client."""
    assert len(pickle.dumps(build_objective(loss, QUANTILE, create_target(np.arange(10_000))))) < 1000
