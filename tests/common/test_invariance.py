"""Invariance properties: transformations of the data or of the fit that must not change the model."""

import numpy as np
import pandas as pd
import pytest
from support import (
    ALL_ESTIMATORS,
    BAGGING_ESTIMATORS,
    BOOSTING_ESTIMATORS,
    CART_ESTIMATORS,
    GRADIENT_BOOSTING_ESTIMATORS,
    QUINLAN_ESTIMATORS,
    make_mixed_table,
    make_numeric_table,
    make_target,
    predict_values,
)

import hornbeam as hb

pytestmark = [
    pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning"),
    pytest.mark.parametrize("seed", range(2)),
]
parametrize_estimators = pytest.mark.parametrize("estimator_class", ALL_ESTIMATORS)
X_TEST = make_mixed_table(200, seed=9)[0]


def make_estimator(estimator_class, seed, **parameters):
    if estimator_class in BAGGING_ESTIMATORS + BOOSTING_ESTIMATORS:
        parameters["n_estimators"] = 10
    if estimator_class is hb.AdaBoostRegressor:  # deeper trees have small resampled nodes, in which splits tie
        parameters["estimator"] = hb.DecisionTreeRegressor(max_depth=1)
    return estimator_class(random_state=seed, **parameters)


def make_unsampled_estimator(estimator_class, seed):
    """Return an estimator without row sampling, because bootstrap samples and folds depend on the row index."""
    model = make_estimator(estimator_class, seed)
    if estimator_class in GRADIENT_BOOSTING_ESTIMATORS:
        model.set_params(early_stopping=False)
    elif estimator_class in BAGGING_ESTIMATORS:
        model.set_params(bootstrap=False)
    return model


def make_dataset(estimator_class, seed):
    X, signal = make_mixed_table(300, seed)
    return X, make_target(estimator_class(), signal), np.random.default_rng(seed)


def assert_predictions_close(reference, candidate, X=X_TEST):
    np.testing.assert_allclose(predict_values(reference, X), predict_values(candidate, X), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    "estimator_class",
    [estimator_class for estimator_class in ALL_ESTIMATORS if estimator_class is not hb.AdaBoostRegressor],
)
def test_model_is_invariant_to_row_order(estimator_class, seed):
    X, y, rng = make_dataset(estimator_class, seed)
    if estimator_class in GRADIENT_BOOSTING_ESTIMATORS:
        X = X.drop(columns="shop")  # high-cardinality columns are target-encoded by fold
    order = rng.permutation(len(X))
    assert_predictions_close(
        make_unsampled_estimator(estimator_class, seed).fit(X, y),
        make_unsampled_estimator(estimator_class, seed).fit(X.iloc[order], y[order]),
    )


@pytest.mark.parametrize(
    "estimator_class",
    CART_ESTIMATORS + QUINLAN_ESTIMATORS + BOOSTING_ESTIMATORS + [hb.BaggingClassifier, hb.BaggingRegressor],
)
def test_model_is_invariant_to_column_order(estimator_class, seed):
    """Column sampling and tie-breaking use the column index, so this needs all columns searched and large nodes."""
    X, signal = make_numeric_table(1000, seed=seed)
    X, y = pd.DataFrame(X).add_prefix("x"), make_target(estimator_class(), signal)
    model = make_unsampled_estimator(estimator_class, seed)
    if "max_depth" in model.get_params():
        model.set_params(max_depth=2)
    elif estimator_class in BAGGING_ESTIMATORS:
        model.set_params(estimator=CART_ESTIMATORS[estimator_class is hb.BaggingRegressor](max_depth=2))
    expected = predict_values(model.fit(X, y), X)
    np.testing.assert_allclose(predict_values(model.fit(X.iloc[:, ::-1], y), X), expected, rtol=1e-7, atol=1e-9)


@parametrize_estimators
def test_model_is_invariant_to_column_scale(estimator_class, seed):
    X, y, _ = make_dataset(estimator_class, seed)
    transformed = X.assign(size=X["size"] * 2.0**-40)
    reference, candidate = (
        make_estimator(estimator_class, seed).fit(X, y),
        make_estimator(estimator_class, seed).fit(transformed, y),
    )
    np.testing.assert_allclose(
        predict_values(reference, X), predict_values(candidate, transformed), rtol=1e-7, atol=1e-9
    )


@pytest.mark.parametrize(
    "estimator_class",
    [estimator_class for estimator_class in ALL_ESTIMATORS if "ExtraTrees" not in estimator_class.__name__],
)
def test_splits_are_invariant_to_monotonic_column_transform(estimator_class, seed):
    """Thresholds move only between adjacent values. Extra trees are excluded: they sample thresholds uniformly."""
    X, y, _ = make_dataset(estimator_class, seed)
    transformed = X.assign(size=np.exp(3 * X["size"]))
    reference, candidate = (
        make_estimator(estimator_class, seed).fit(X, y),
        make_estimator(estimator_class, seed).fit(transformed, y),
    )
    np.testing.assert_allclose(reference.feature_importances_, candidate.feature_importances_, atol=1e-9)


@parametrize_estimators
@pytest.mark.parametrize("scale", [1 / 300, 1e-6, 1e12])
def test_model_is_invariant_to_weight_scale(estimator_class, seed, scale):
    X, y, rng = make_dataset(estimator_class, seed)
    for weights in (None, rng.random(len(X)) + 0.1):
        scaled = scale * (np.ones(len(X)) if weights is None else weights)
        assert_predictions_close(
            make_estimator(estimator_class, seed).fit(X, y, weights),
            make_estimator(estimator_class, seed).fit(X, y, scaled),
        )


@parametrize_estimators
def test_zero_weight_rows_are_ignored(estimator_class, seed):
    X, y, rng = make_dataset(estimator_class, seed)
    is_kept = rng.random(len(X)) < 0.7
    outliers, _ = make_mixed_table(300, seed + 5)
    outliers = outliers.assign(size=outliers["size"] * 1e9, shop="closed")
    table = pd.concat([X[is_kept], outliers[~is_kept]]).sort_index()
    transformed = np.where(is_kept, y, y[::-1] * (1 if y.dtype.kind == "i" else 1e9))
    assert_predictions_close(
        make_estimator(estimator_class, seed).fit(X[is_kept], y[is_kept]),
        make_estimator(estimator_class, seed).fit(table, transformed, is_kept * 1.0),
    )


@pytest.mark.parametrize("estimator_class", [*CART_ESTIMATORS, hb.ID3Classifier, hb.C45Classifier])
def test_integer_weights_equal_repeated_rows(estimator_class, seed):
    X, y, rng = make_dataset(estimator_class, seed)
    if estimator_class is not hb.C45Classifier:
        X = X.assign(
            shop=X["shop"].str[-1].replace({"8": "0", "9": "1"})
        )  # above 8 categories, the discount counts rows
    weights = rng.integers(1, 3, len(X))
    rows = np.repeat(np.arange(len(X)), weights)
    assert_predictions_close(
        make_estimator(estimator_class, seed).fit(X, y, weights),
        make_estimator(estimator_class, seed).fit(X.iloc[rows], y[rows]),
    )


@parametrize_estimators
def test_model_is_bit_identical_across_thread_counts_and_save_load(estimator_class, seed, tmp_path):
    X, signal = make_mixed_table(3000, seed)
    reference, parallel = (
        make_estimator(estimator_class, seed, n_jobs=n_jobs).fit(X, make_target(estimator_class(), signal))
        for n_jobs in (1, 2)
    )
    hb.save(parallel, tmp_path / "model.hbm")
    for candidate in (parallel, hb.load(tmp_path / "model.hbm")):
        np.testing.assert_array_equal(predict_values(candidate, X_TEST), predict_values(reference, X_TEST))
        np.testing.assert_array_equal(candidate.feature_importances_, reference.feature_importances_)
