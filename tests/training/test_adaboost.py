"""AdaBoost: SAMME against scikit-learn, and AdaBoost.R2 against its definition."""

import pickle

import numpy as np
import pytest
from sklearn import ensemble
from sklearn import tree as sklearn_tree
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from support import (
    bin_into_classes,
    make_ensemble,
    make_mixed_table,
    make_numeric_table,
    make_target,
)

from hornbeam import AdaBoostClassifier, AdaBoostRegressor, DecisionTreeClassifier, InputError, save

X, SIGNAL = make_numeric_table(1000)
X_TEST, TEST_SIGNAL = make_numeric_table(seed=1)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("class_count", "learning_rate"), [(2, 1.0), (4, 0.5)])
@pytest.mark.parametrize(
    ("base_estimator", "reference_base"),
    [
        (None, None),
        (DecisionTreeClassifier(max_depth=2), sklearn_tree.DecisionTreeClassifier(max_depth=2)),
        [GaussianNB()] * 2,
    ],
    ids=["stumps", "trees", "external"],
)
def test_samme_matches_scikit_learn(base_estimator, reference_base, class_count, learning_rate, is_weighted):
    y = bin_into_classes(SIGNAL, class_count + 1).clip(1)  # with classes of equal size, gains tie
    weights = np.random.default_rng(0).lognormal(size=1000) if is_weighted else None
    model = AdaBoostClassifier(base_estimator, n_estimators=10, learning_rate=learning_rate).fit(X, y, weights)
    reference = ensemble.AdaBoostClassifier(
        reference_base, n_estimators=10, learning_rate=learning_rate, random_state=0
    ).fit(X, y, weights)
    for name in (
        "estimator_weights_",
        "estimator_errors_",
        *(["feature_importances_"] if base_estimator is None else []),
    ):
        values, expected = getattr(model, name), getattr(reference, name)  # scikit-learn pads after an early stop
        np.testing.assert_allclose(values, expected[: len(values)], atol=1e-9)
    for method in ("predict", "predict_proba", "decision_function"):
        np.testing.assert_allclose(getattr(model, method)(X), getattr(reference, method)(X), atol=1e-9)
        stages = (list(getattr(estimator, "staged_" + method)(X)) for estimator in (model, reference))
        np.testing.assert_allclose(*stages, atol=1e-9)


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_r2_matches_drucker_definition(loss):
    model = make_ensemble(AdaBoostRegressor, loss=loss, learning_rate=0.7, max_depth=3).fit(X, SIGNAL)
    weights = np.ones(len(X))
    for tree, error, tree_weight in zip(
        model.estimators_, model.estimator_errors_, model.estimator_weights_, strict=True
    ):
        residuals = np.abs(tree.predict(X) - SIGNAL)
        residuals /= residuals.max()
        losses = {"linear": residuals, "square": residuals**2, "exponential": 1 - np.exp(-residuals)}[loss]
        assert error == pytest.approx(np.average(losses, weights=weights))
        assert tree_weight == pytest.approx(0.7 * np.log((1 - error) / error))
        weights = weights * (error / (1 - error)) ** (0.7 * (1 - losses))
    predictions = np.array([tree.predict(X_TEST) for tree in model.estimators_])
    for tree_count, staged in enumerate(model.staged_predict(X_TEST), 1):
        tree_weights = model.estimator_weights_[:tree_count]
        median = np.quantile(predictions[:tree_count], 0.5, axis=0, weights=tree_weights, method="inverted_cdf")
        np.testing.assert_array_equal(staged, median)
    np.testing.assert_array_equal(model.predict(X_TEST), median)


def test_r2_accuracy_matches_scikit_learn():
    model = make_ensemble(AdaBoostRegressor, 30, max_depth=5).fit(X, SIGNAL)
    reference = ensemble.AdaBoostRegressor(
        sklearn_tree.DecisionTreeRegressor(max_depth=5), n_estimators=30, random_state=0
    )
    assert model.score(X_TEST, TEST_SIGNAL) > reference.fit(X, SIGNAL).score(X_TEST, TEST_SIGNAL) - 0.04


def test_boosting_stops_at_zero_or_chance_error():
    assert AdaBoostClassifier().fit([[0], [1]], [0, 1]).estimator_errors_.tolist() == [0]
    chance_model = AdaBoostClassifier().fit([[0], [0]], [0, 1])
    assert chance_model.estimator_errors_.tolist() == [0.5]


@pytest.mark.parametrize("seed", range(6))
def test_zero_error_estimator_determines_weighted_median(seed):
    x = np.arange(40)[:, None]
    assert AdaBoostRegressor(random_state=seed).fit(x, x[:, 0] // 20).score(x, x[:, 0] // 20) == 1


@pytest.mark.parametrize("estimator_class", [AdaBoostClassifier, AdaBoostRegressor])
def test_large_learning_rate_does_not_overflow(estimator_class):
    with np.errstate(over="raise", invalid="raise"):
        model = make_ensemble(estimator_class, learning_rate=1e4).fit(
            X, make_target(estimator_class(), SIGNAL), np.arange(1000) % 2
        )
    assert np.isfinite(model.estimator_weights_).all()


@pytest.mark.parametrize("estimator_class", [AdaBoostClassifier, AdaBoostRegressor])
def test_model_is_independent_of_thread_count(estimator_class):
    table, signal = make_mixed_table(20_000)
    y = make_target(estimator_class(), signal)
    serial, parallel = (
        make_ensemble(estimator_class, 3, max_depth=4, n_jobs=n_jobs).fit(table, y) for n_jobs in (1, 3)
    )
    np.testing.assert_equal(vars(serial.model_.trees), vars(parallel.model_.trees))


def test_external_base_estimator_is_boosted_but_not_saved(tmp_path):
    model = AdaBoostRegressor(LinearRegression(), n_estimators=5, random_state=0).fit(X, SIGNAL + 5 * X[:, 4])
    assert pickle.loads(pickle.dumps(model)).score(X_TEST, TEST_SIGNAL + 5 * X_TEST[:, 4]) > 0.9
    np.testing.assert_array_equal(list(model.staged_predict(X_TEST))[-1], model.predict(X_TEST))
    with pytest.raises(InputError, match="LinearRegression"):
        save(model, tmp_path / "model.hbm")
    with pytest.raises(InputError, match="does not accept sample_weight"):
        AdaBoostClassifier(KNeighborsClassifier()).fit(X, SIGNAL > 0)
