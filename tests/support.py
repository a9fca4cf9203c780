"""Datasets, estimator factories and assertions shared by the tests."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier

import hornbeam

SHARED = Path(__file__).parents[2] / "shared"
BAGGING_ESTIMATORS = [
    getattr(hornbeam, prefix + suffix)
    for prefix in ("RandomForest", "ExtraTrees", "Bagging")
    for suffix in ("Classifier", "Regressor")
]
GRADIENT_BOOSTING_ESTIMATORS = [hornbeam.GradientBoostingClassifier, hornbeam.GradientBoostingRegressor]
BOOSTING_ESTIMATORS = [hornbeam.AdaBoostClassifier, hornbeam.AdaBoostRegressor, *GRADIENT_BOOSTING_ESTIMATORS]
QUINLAN_ESTIMATORS = [hornbeam.ID3Classifier, hornbeam.C45Classifier, hornbeam.C50Classifier]
CART_ESTIMATORS = [hornbeam.DecisionTreeClassifier, hornbeam.DecisionTreeRegressor]
ALL_ESTIMATORS = CART_ESTIMATORS + QUINLAN_ESTIMATORS + BAGGING_ESTIMATORS + BOOSTING_ESTIMATORS


def get_shared_path(relative_path):
    """Return the path of a dataset in `SHARED`, next to the checkout. Skip the test if it does not exist."""
    if not (SHARED / relative_path).exists():
        pytest.skip(f"{relative_path} does not exist in {SHARED}")
    return SHARED / relative_path


def import_onnxruntime():
    """Return the onnxruntime module. Skip the test if it is not installed."""
    return pytest.importorskip("onnxruntime", reason="onnxruntime is not installed: it has no build for Python 3.15")


def make_numeric_table(row_count=400, column_count=6, seed=0):
    """Return a matrix and a continuous signal. The values are exact in float32, which scikit-learn casts them to."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, column_count)).astype(np.float32).astype(np.float64)
    return X, X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] / 2 + rng.standard_normal(row_count) / 2


def bin_into_classes(signal, class_count):
    return np.searchsorted(np.quantile(signal, np.arange(1, class_count) / class_count), signal)


def make_mixed_table(row_count=600, seed=0):
    """Return a DataFrame with every column type and 8% missing values, and a signal that depends on all columns."""
    rng = np.random.default_rng(seed)
    color, shop = rng.integers(5, size=row_count), rng.integers(400, size=row_count)
    size, count, day = (
        rng.standard_normal(row_count),
        rng.integers(8, size=row_count),
        rng.integers(900, size=row_count),
    )
    flag = rng.random(row_count) < 0.4
    signal = (
        size + count / 4 + np.sin(color * 2.0) + (shop % 3) / 3 + flag + day / 900 + rng.standard_normal(row_count) / 2
    )
    X = pd.DataFrame(
        {
            "size": size,
            "count": pd.array(count, "Int64"),
            "색": np.array(["빨강", "파랑", "green", "grey", "pink"])[color],
            "shop": [f"s{code}" for code in shop],
            "flag": pd.array(flag, "boolean"),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
        }
    )
    return X.mask(rng.random(X.shape) < 0.08), signal


def make_target(estimator, signal, class_count=3):
    return bin_into_classes(signal, class_count) if is_classifier(estimator) else signal


def predict_values(model, X):
    """Return the probabilities of a classifier, or the predictions of a regressor."""
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def make_ensemble(estimator_class, n_estimators=8, **parameters):
    """Return a seeded ensemble. The `parameters` that `estimator_class` does not accept are set on its base tree."""
    model = estimator_class(n_estimators=n_estimators, random_state=0)
    if tree_parameters := {name: parameters.pop(name) for name in parameters.keys() - model.get_params()}:
        tree_class = hornbeam.DecisionTreeClassifier if is_classifier(model) else hornbeam.DecisionTreeRegressor
        parameters["estimator"] = tree_class(**tree_parameters)
    return model.set_params(**parameters)


def make_single_booster(estimator_class, n_estimators=10, **parameters):
    """Return a seeded single booster that trains on all rows for exactly `n_estimators` iterations."""
    return estimator_class(n_estimators=n_estimators, early_stopping=False, random_state=0).set_params(**parameters)


def assert_same_tree(actual_model, expected_model, exactly=False):
    actual, expected = actual_model.tree_, expected_model.tree_
    for name in ("children_left", "feature", "threshold", "missing_go_to_left"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), name)
    assert actual.left_categories == expected.left_categories
    np.testing.assert_allclose(actual.value, expected.value, rtol=0 if exactly else 1e-9, atol=0 if exactly else 1e-12)
