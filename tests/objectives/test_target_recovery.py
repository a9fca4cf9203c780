"""Gradient boosting recovers known functions under every loss, for skewed targets at any origin and scale."""

import contextlib
import sqlite3

import numpy as np
import pandas as pd
import pytest
from boosting.factories import create_booster, create_target
from scipy import stats
from support import make_single_booster

from benchmarks.true_functions import make_target_problem
from hornbeam import GradientBoostingRegressor, export_sql
from hornbeam.boosting.robust_leaves import EXTRA_TAIL_ROWS, LEAVES_PER_BATCH, MIN_RENEWAL_ROWS

ROW_COUNT = 3000
X = np.random.default_rng(0).random((ROW_COUNT, 1))
NOISE = np.random.default_rng(1).standard_normal(ROW_COUNT)
GRID = np.linspace(0.01, 0.99, 200)[:, None]
ROBUST_LOSSES = [("absolute_error", 0.5), ("huber", 0.5), ("quantile", 0.1), ("quantile", 0.9)]


def make_model(loss, quantile=0.5, **parameters):
    if loss == "quantile":
        parameters["quantile"] = quantile
    return GradientBoostingRegressor(loss=loss, **{"n_members": 4, "random_state": 0, "n_jobs": 1} | parameters)


@pytest.mark.parametrize("early_stopping", [True, False])
@pytest.mark.parametrize(("loss", "quantile"), ROBUST_LOSSES)
@pytest.mark.parametrize(
    ("fraction", "means", "deviations"),
    [(0.2, (0, 50), (0, 5)), (0.05, (1, 5000), (0.1, 50)), (0.1, (3, -1e6), (0.1, 1e4))],
    ids=["zero-inflated", "bimodal", "negative-mode"],
)
def test_robust_loss_reaches_distant_group(fraction, means, deviations, loss, quantile, early_stopping):
    groups = (X[:, 0] < fraction).astype(int)
    y = np.take(means, groups) + np.take(deviations, groups) * NOISE
    model = make_model(
        loss, quantile, **{} if early_stopping else {"early_stopping": False, "n_members": 1, "n_estimators": 200}
    )
    predictions = model.fit(groups[:, None], y).predict([[0], [1]])
    errors = predictions - means - stats.norm.ppf(quantile) * np.array(deviations)
    assert (np.abs(errors) < 0.5 * np.array(deviations) + 0.01).all(), errors


@pytest.mark.parametrize(
    ("shape", "loss_name", "max_error"),
    [
        ("multimodal", "absolute", 0.15),
        ("multimodal", "quantile 0.9", 0.12),
        ("multimodal", "poisson", 0.1),
        ("multimodal", "gamma", 0.15),
        ("skewed counts", "quantile 0.1", 0.45),
        ("heavy-tailed", "huber", 0.4),
        ("tiny scale", "gamma", 0.15),
    ],
)
def test_default_model_recovers_skewed_target_beside_noise_columns(shape, loss_name, max_error):
    training, test = make_target_problem(shape, loss_name, 2000, seed=2)
    model = make_model(training.loss, training.quantile).fit(training.X, training.y)
    assert test.compute_error(model.predict(test.X)) < max_error


@pytest.mark.parametrize(("row_count", "min_samples_leaf"), [(199, None), (200, None), (400, 1), (400, 10)])
def test_outliers_are_ignored_with_small_and_large_leaves(row_count, min_samples_leaf):
    """The split search applies the default L2 penalty only where a leaf may have fewer than 10 rows."""
    y = np.where(np.arange(row_count) < 3, 1e9, 10 * X[:row_count, 0])
    model = make_model("absolute_error", min_samples_leaf=min_samples_leaf).fit(X[:row_count], y)
    assert np.abs(model.predict(GRID) - 10 * GRID[:, 0]).max() < 1


@pytest.mark.parametrize("outlier", [1e6, 1e15, -1e100])
@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_outliers_affect_neither_fit_nor_early_stopping(loss, outlier):
    y = np.where(np.arange(ROW_COUNT) < 30, outlier, 10 * X[:, 0])
    assert np.median(np.abs(make_model(loss).fit(X, y).predict(GRID) - 10 * GRID[:, 0])) < 0.03


@pytest.mark.parametrize("quantile", [0.05, 0.95])
def test_extreme_quantile_follows_oscillating_function(quantile):
    """Most of the error is due to the bins, over one of which the function changes by up to 3.5."""
    x, grid = 30 * X[:2000], 30 * GRID
    model = make_model("quantile", quantile).fit(x, (x * np.cos(x))[:, 0] + NOISE[:2000])
    assert np.abs(model.predict(grid) - (grid * np.cos(grid))[:, 0] - stats.norm.ppf(quantile)).mean() < 0.64


@pytest.mark.parametrize("group_count", [2, LEAVES_PER_BATCH + 6])
@pytest.mark.parametrize("group_size", [MIN_RENEWAL_ROWS - 1, MIN_RENEWAL_ROWS, 41])
def test_renewed_leaf_is_order_statistic_of_its_residuals(group_count, group_size):
    """Signs alternate, so that every group gets a leaf. The rows near 0 make `delta` and the Newton steps small."""
    rng = np.random.default_rng(0)
    signs = (-1.0) ** np.arange(group_count)
    distances = rng.uniform(100, 200, (group_count, group_size))
    x = np.r_[np.repeat(np.arange(group_count), group_size), np.full(8000, -1)][:, None]
    y = np.r_[(signs[:, None] * distances).ravel(), rng.normal(0, 1e-6, 8000)]
    parameters = {"learning_rate": 1, "max_leaf_nodes": 200, "min_samples_leaf": 1, "l2_regularization": 1e-5}
    model = make_single_booster(GradientBoostingRegressor, 1, loss="absolute_error", **parameters).fit(x, y)
    steps = signs * model.predict(np.arange(group_count)[:, None])
    rank = int((group_size + EXTRA_TAIL_ROWS) / 2) + 1
    if group_size < MIN_RENEWAL_ROWS:
        assert (steps < 1).all()
    else:
        np.testing.assert_allclose(steps, np.sort(distances)[:, -rank], rtol=2**-9)


@pytest.mark.parametrize("distance", [3, 5, 10, 100])
def test_renewed_leaf_is_within_one_bucket_of_its_bound(distance):
    """Rows on the other side keep the Newton step short. Radix selection takes over at about 12 times that step."""
    y = np.r_[np.zeros(8000), np.full(2000, -1.0), np.full(3000, float(distance)), np.full(8000, -1.0)]
    x = np.repeat([0, 1, 2], [8000, 5000, 8000])[:, None]
    model = make_single_booster(GradientBoostingRegressor, 1, loss="absolute_error", learning_rate=1).fit(x, y)
    assert distance * 7 / 8 < model.predict([[1]])[0] <= distance


@pytest.mark.parametrize("sign", [1, -1])
def test_renewed_leaves_obey_monotonic_constraint(sign):
    y = sign * (np.take([0, 900, 300, 5000, 2000], np.digitize(X[:, 0], [0.6, 0.7, 0.8, 0.9])) + NOISE)
    predictions = sign * make_model("absolute_error", monotonic_cst=[sign]).fit(X, y).predict(GRID)
    assert np.diff(predictions).min() >= 0
    assert abs(predictions[50]) < 1
    assert 1950 < predictions[-5] < 5050


def test_renewal_uses_sample_weights():
    is_distant, is_heavy = X[:, 0] > 0.8, np.arange(ROW_COUNT) % 3 == 0
    y = np.where(is_distant, np.where(is_heavy, 900, 500), 0) + NOISE
    model = make_model("absolute_error").fit(is_distant[:, None], y, np.where(is_heavy, 8, 1))
    np.testing.assert_allclose(model.predict([[False], [True]]), [0, 900], atol=1)


@pytest.mark.parametrize("loss", ["quantile", "huber"])
def test_stopping_curve_is_change_in_validation_loss(loss):
    weights, is_validation = np.exp(NOISE[::-1]), np.arange(ROW_COUNT) % 4 == 0
    booster = create_booster(X, create_target(9 * X[:, 0] + NOISE, weights=weights), loss, is_validation=is_validation)
    booster.update(10)
    expected = np.array(booster.loss_curve)[:, 1] - booster.loss_curve[0][1]
    np.testing.assert_allclose(booster.stopping_curve, expected, atol=1e-8)


@pytest.mark.parametrize("large_mean", [5e4, 1e9])
@pytest.mark.parametrize("large_fraction", [0.02, 0.6])
@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_log_link_recovers_unequal_means(loss, large_fraction, large_mean):
    rng = np.random.default_rng(0)
    means = np.array([large_mean, 2, 0.2])
    groups = rng.choice(3, 10_000, p=[large_fraction, *[(1 - large_fraction) / 2] * 2])
    y = rng.poisson(means[groups]) if loss == "poisson" else rng.gamma(10, means[groups] / 10)
    np.testing.assert_allclose(make_model(loss).fit(groups[:, None], y).predict([[0], [1], [2]]), means, rtol=0.1)


def test_large_poisson_row_leaves_hessian_bits_for_small_rows():
    """The largest Hessian times the row count exceeds the integer range as it does at ten million rows."""
    row_count = 1 << 18
    is_large = np.arange(row_count) < 20
    y = np.where(is_large, 1e7, np.random.default_rng(0).poisson(0.016, row_count))
    model = make_single_booster(GradientBoostingRegressor, 40, loss="poisson", learning_rate=0.5)
    predictions = model.fit(is_large[:, None], y).predict([[False], [True]])
    np.testing.assert_allclose(predictions, [y[~is_large].mean(), 1e7], rtol=0.02)


@pytest.mark.parametrize(("origin", "scale"), [(-1e14, 1), (1e-90, 1e-100), (1e110, -1e100)])
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", "quantile"])
def test_default_model_learns_step_at_any_origin_and_scale(loss, origin, scale):
    x = (X[:500] > 0.7).astype(float)
    predictions = make_model(loss).fit(x, origin + scale * x[:, 0]).predict([[0], [1]])
    np.testing.assert_allclose((predictions - origin) / scale, [0, 1], atol=0.02)


def test_staged_predictions_and_sql_keep_step_at_large_origin():
    x = pd.DataFrame({"x": (X[:500, 0] > 0.7).astype(float)})
    model = make_model("squared_error").fit(x, -1e14 + x["x"])
    *_, staged_predictions = model.staged_predict(x)
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        x.to_sql("data", connection, index=False)
        sql_predictions = pd.read_sql(export_sql(model, dialect="sqlite", table="data"), connection)["prediction"]
    np.testing.assert_allclose(staged_predictions + 1e14, x["x"], atol=0.02)
    np.testing.assert_allclose(sql_predictions + 1e14, x["x"], atol=0.02)


@pytest.mark.parametrize("iteration_counts", [(20, 200), (3, 10, 30)])
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
def test_warm_start_with_default_learning_rate_equals_one_fit(loss, iteration_counts):
    y = np.sin(9 * X[:, 0]) + 0.1 * NOISE
    model = make_model(loss, warm_start=True)
    for iteration_count in iteration_counts:
        model.set_params(n_estimators=iteration_count).fit(X, y)
    expected = make_model(loss, n_estimators=iteration_counts[-1]).fit(X, y).predict(GRID)
    np.testing.assert_allclose(model.predict(GRID), expected, atol=1e-6)


def test_few_iterations_do_not_underfit():
    assert make_model("squared_error", n_estimators=20).fit(X, X[:, 0]).score(GRID, GRID[:, 0]) > 0.98
