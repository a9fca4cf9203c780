"""Gradient boosting's losses through the estimators, including extreme targets and sample weights."""

import numpy as np
import pytest
from scipy import special
from sklearn import ensemble, metrics
from support import (
    GRADIENT_BOOSTING_ESTIMATORS,
    bin_into_classes,
    make_numeric_table,
    make_single_booster,
    make_target,
    predict_values,
)

from hornbeam import GradientBoostingClassifier, GradientBoostingRegressor, InputError, load, save

X, SIGNAL = make_numeric_table(2000)
X_TEST, TEST_SIGNAL = make_numeric_table(4000, seed=1)
LOSS_METRICS = {
    "squared_error": lambda *pair, **weights: metrics.mean_squared_error(*pair, **weights) / 2,
    "absolute_error": metrics.mean_absolute_error,
    "quantile": lambda *pair, **weights: metrics.mean_pinball_loss(*pair, alpha=0.9, **weights),
    "poisson": lambda *pair, **weights: metrics.mean_poisson_deviance(*pair, **weights) / 2,
    "gamma": lambda *pair, **weights: metrics.mean_gamma_deviance(*pair, **weights) / 2,
}


def compute_squared_error_derivatives(y, scores):
    return scores - y, np.ones(len(y))


def compute_logistic_derivatives(y, scores):
    probabilities = special.expit(scores)
    return probabilities - y, probabilities * (1 - probabilities)


def compute_softmax_derivatives(y, scores):
    probabilities = special.softmax(scores, axis=1)
    return probabilities - np.eye(3)[y], probabilities * (1 - probabilities) * 3 / 2


@pytest.mark.parametrize("loss", [*LOSS_METRICS, 2, 3])
def test_loss_curves_match_staged_predictions(loss):
    if loss in LOSS_METRICS:
        model = GradientBoostingRegressor(loss=loss)
        y = 50 * np.exp(SIGNAL / 3)
        metric = LOSS_METRICS[loss]
    else:
        model = GradientBoostingClassifier()
        y = bin_into_classes(SIGNAL, loss)
        metric = metrics.log_loss
    weights = np.random.default_rng(0).lognormal(size=2000)
    train, validation = ((X[rows], y[rows], weights[rows]) for rows in (slice(1500), slice(1500, None)))
    model.set_params(n_estimators=6, n_members=1, random_state=0)
    model.fit(*train, X_val=validation[0], y_val=validation[1], sample_weight_val=validation[2])
    predict_staged = model.staged_predict if loss in LOSS_METRICS else model.staged_predict_proba
    for curve, (table, target, weight) in ((model.train_loss_, train), (model.validation_loss_, validation)):
        expected = [metric(target, predictions, sample_weight=weight) for predictions in predict_staged(table)]
        np.testing.assert_allclose(curve[1:], expected, rtol=1e-6)


@pytest.mark.parametrize("quantile", [0.01, 0.05, 0.5, 0.9, 0.99])
def test_quantile_loss_is_calibrated(quantile):
    rng = np.random.default_rng(0)
    y, y_test = (table[:, 0] + rng.exponential(1 + np.abs(table[:, 1])) for table in (X, X_TEST))
    parameters = {"loss": "quantile", "quantile": quantile, "max_leaf_nodes": 6}
    predictions = make_single_booster(GradientBoostingRegressor, 100, **parameters).fit(X, y).predict(X_TEST)
    reference_predictions = ensemble.HistGradientBoostingRegressor(**parameters).fit(X, y).predict(X_TEST)
    assert (y_test <= predictions).mean() == pytest.approx(quantile, abs=0.03)
    reference_loss = metrics.mean_pinball_loss(y_test, reference_predictions, alpha=quantile)
    assert metrics.mean_pinball_loss(y_test, predictions, alpha=quantile) < 1.08 * reference_loss


@pytest.mark.parametrize("outlier", [100, 1e9])
@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_losses_ignore_outliers(loss, outlier):
    y = np.where(np.arange(2000) % 25, SIGNAL, outlier)
    reference = ensemble.HistGradientBoostingRegressor(loss="absolute_error").fit(X, y)
    max_error = 1.1 * np.abs(reference.predict(X_TEST) - TEST_SIGNAL).mean()
    for model in (
        make_single_booster(GradientBoostingRegressor, 100),
        GradientBoostingRegressor(random_state=0, n_members=1),
    ):
        assert np.abs(model.set_params(loss=loss).fit(X, y).predict(X_TEST) - TEST_SIGNAL).mean() < max_error


@pytest.mark.parametrize("loss", ["absolute_error", "huber", "quantile"])
def test_robust_losses_fit_zero_inflated_target(loss):
    y = np.where(X[:, 0] > 1, 10.0, 0)
    predicted = make_single_booster(GradientBoostingRegressor, 100, loss=loss).fit(X.round(1), y).predict(X_TEST)
    assert np.abs(predicted[X_TEST[:, 0] > 1.2] - 10).mean() < 0.5
    assert np.abs(predicted[X_TEST[:, 0] < 0.8]).mean() < 0.1


@pytest.mark.parametrize("early_stopping", [False, True])
@pytest.mark.parametrize(
    ("loss", "class_count"),
    [(compute_squared_error_derivatives, 0), (compute_logistic_derivatives, 2), (compute_softmax_derivatives, 3)],
)
def test_custom_loss_equals_built_in_loss(loss, class_count, early_stopping):
    estimator_class = GRADIENT_BOOSTING_ESTIMATORS[not class_count]
    y = bin_into_classes(SIGNAL, class_count) if class_count else SIGNAL
    weights = np.random.default_rng(0).lognormal(size=2000)
    parameters = {"early_stopping": early_stopping, "n_members": 1, "learning_rate": 0.5, "max_leaf_nodes": 8}
    built_in, custom = (
        make_single_booster(estimator_class, 200 if early_stopping else 5, **parameters | overrides).fit(X, y, weights)
        for overrides in ({}, {"loss": loss})
    )
    assert custom.n_estimators_ == built_in.n_estimators_ < 200
    np.testing.assert_allclose(predict_values(custom, X), predict_values(built_in, X), atol=1e-5)
    np.testing.assert_allclose(custom.train_loss_, built_in.train_loss_ - built_in.train_loss_[0], atol=0.01)


def test_loaded_model_needs_custom_loss_only_to_fit(tmp_path):
    model = make_single_booster(GradientBoostingRegressor, loss=compute_squared_error_derivatives).fit(X, SIGNAL)
    save(model, tmp_path / "model.hbm")
    loaded = load(tmp_path / "model.hbm")
    np.testing.assert_array_equal(loaded.predict(X_TEST), model.predict(X_TEST))
    with pytest.raises(InputError, match="Set loss again"):
        loaded.fit(X, SIGNAL)
    assert (
        loaded.set_params(loss=compute_squared_error_derivatives, warm_start=True, n_estimators=12)
        .fit(X, SIGNAL)
        .n_estimators_
        == 12
    )


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("poisson", [1, -1, 2], "must not be negative"),
        ("poisson", [0, 0, 0], "or all zero"),
        ("gamma", [1, 0, 2], "must be above zero"),
        ("huber", [1, np.nan, 2], "missing"),
        ("squared_error", [1, np.inf, 2], "maximum absolute value of inf"),
        ("squared_error", np.eye(3), "one target column"),
        (lambda y, scores: scores - y, [1, 2, 3], "gradients and Hessians"),
        (lambda y, scores: (y[:2], 1), [1, 2, 3], "gradients and Hessians"),
        (lambda y, scores: (y * np.nan, 1), [1, 2, 3], "finite gradients"),
        (lambda y, scores: (y, -y), [1, 2, 3], "non-negative"),
    ],
)
def test_invalid_target_or_custom_loss_is_rejected(loss, y, message):
    with pytest.raises(InputError, match=message):
        GradientBoostingRegressor(loss=loss).fit(X[:3], y)


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-9), (0, 1e140), (0, 1e-140)])
@pytest.mark.parametrize("loss", [*LOSS_METRICS, "huber"])
def test_fit_is_invariant_to_target_offset_and_scale(loss, offset, scale):
    x = np.arange(200)[:, None]
    step = 1.0 + (np.arange(200) >= 100)
    model = make_single_booster(GradientBoostingRegressor, 100, loss=loss).fit(x, offset + scale * step)
    np.testing.assert_allclose((model.predict(x) - offset) / scale, step, atol=0.01)
    assert model.feature_importances_.tolist() == [1]


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_extreme_target_preserves_precision_of_other_rows(loss):
    x = np.arange(200.0)[:, None]
    y = np.r_[1 + (x[:-1, 0] >= 100), 1e9]
    model = make_single_booster(GradientBoostingRegressor, 100, loss=loss, min_samples_leaf=1, learning_rate=0.5)
    np.testing.assert_allclose(model.fit(x, y).predict(x), y, rtol=0.01)


@pytest.mark.parametrize("weight", [1e6, 1e12])
@pytest.mark.parametrize("estimator_class", GRADIENT_BOOSTING_ESTIMATORS)
def test_extreme_weight_preserves_accuracy(estimator_class, weight):
    y, y_test = (make_target(estimator_class(), signal, 2) for signal in (SIGNAL, TEST_SIGNAL))
    for model in (make_single_booster(estimator_class, 100), estimator_class(random_state=0)):
        unweighted_score = model.fit(X, y).score(X_TEST, y_test)
        assert model.fit(X, y, np.r_[weight, np.ones(1999)]).score(X_TEST, y_test) > unweighted_score - 0.03


@pytest.mark.parametrize("class_count", [2, 3])
def test_rare_class_is_learned_without_divergence(class_count):
    y, y_test = (np.where(table[:, 0] > 2.4, 9, table[:, 1] > 0 if class_count == 3 else 0) for table in (X, X_TEST))
    for model in (make_single_booster(GradientBoostingClassifier, 100), GradientBoostingClassifier(random_state=0)):
        assert metrics.log_loss(y_test, model.fit(X, y).predict_proba(X_TEST)) < 0.05
        assert metrics.roc_auc_score(y_test == 9, model.predict_proba(X_TEST)[:, -1]) > 0.95


def test_predicted_frequency_increases_with_class_weight():
    y = np.quantile(SIGNAL, 0.8) < SIGNAL
    models = (
        make_single_booster(GradientBoostingClassifier, 20, class_weight={True: weight})
        for weight in (0.1, 1, 10, 1000)
    )
    assert np.diff([model.fit(X, y).predict(X_TEST).mean() for model in models]).min() > 0.03
