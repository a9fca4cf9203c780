"""Scores as a function of model size."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold
from support import make_ensemble, make_numeric_table, make_target

import hornbeam
from hornbeam.explain.curves import compute_size_curve


@pytest.mark.parametrize(
    ("model", "size_name"),
    [
        (hornbeam.DecisionTreeRegressor(max_depth=2), "leaves"),
        (hornbeam.C45Classifier(), "leaves"),
        (hornbeam.C50Classifier(rules=True), "rules"),
        (hornbeam.C50Classifier(rules=True, trials=3), "trials"),
        (make_ensemble(hornbeam.RandomForestRegressor), "trees"),
        (make_ensemble(hornbeam.AdaBoostClassifier), "rounds"),
    ],
)
def test_curve_ends_at_the_scores_of_the_full_model(model, size_name):
    X, signal = make_numeric_table(300)
    y = make_target(model, signal)
    curve = compute_size_curve(model.fit(X[:200], y[:200]), X[:200], y[:200], X_val=X[200:], y_val=y[200:])
    assert curve.size_name == size_name
    assert (np.diff(curve.sizes) > 0).all()
    assert curve.training[0] < curve.training[-1] == pytest.approx(model.score(X[:200], y[:200]))
    assert curve.validation[-1] == pytest.approx(model.score(X[200:], y[200:]))


def test_internal_split_keeps_copies_together():
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.random((300, 3)), (3, 1)), np.tile(rng.integers(2, size=300), 3)
    assert compute_size_curve(hornbeam.DecisionTreeClassifier().fit(X, y), X, y).validation.max() < 0.65


def test_internal_split_validates_on_the_latest_rows():
    X, y = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=100)}), np.arange(100.0)
    model = hornbeam.DecisionTreeRegressor().fit(X, y)
    curve = compute_size_curve(model, X, y, scoring="neg_mean_absolute_error")
    assert curve.validation[-1] == pytest.approx(y[74] - y[75:].mean())


@pytest.mark.parametrize("cv", [3, KFold(3), list(KFold(3).split(range(100)))])
def test_curve_of_a_tree_does_not_depend_on_its_pruning_folds(cv):
    X = np.random.default_rng(0).random((100, 2))
    expected, curve = (
        compute_size_curve(hornbeam.DecisionTreeRegressor(max_depth=2, **options).fit(X, X[:, 0]), X, X[:, 0])
        for options in ({}, {"ccp_alpha": "cv", "cv": cv})
    )
    np.testing.assert_array_equal(curve.validation, expected.validation)
