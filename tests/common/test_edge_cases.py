"""Edge-case inputs for every estimator with its default parameters."""

import pickle
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from special_values import fit_special_values_model
from support import (
    ALL_ESTIMATORS,
    BAGGING_ESTIMATORS,
    BOOSTING_ESTIMATORS,
    QUINLAN_ESTIMATORS,
    make_mixed_table,
    make_numeric_table,
    make_target,
    predict_values,
)

import hornbeam as hb

CLASSIFIERS = [estimator_class for estimator_class in ALL_ESTIMATORS if is_classifier(estimator_class())]
REGRESSORS = [estimator_class for estimator_class in ALL_ESTIMATORS if estimator_class not in CLASSIFIERS]
ROW_INDICES = np.arange(40)
STEP = (ROW_INDICES >= 20).astype(int)
parametrize_estimators = pytest.mark.parametrize("estimator_class", ALL_ESTIMATORS)


def fit_estimator(estimator_class, X, y, **options):
    return estimator_class(random_state=0).fit(X, y, **options)


def make_small_estimator(estimator_class):
    is_ensemble = estimator_class in BAGGING_ESTIMATORS + BOOSTING_ESTIMATORS
    return estimator_class(n_estimators=3, random_state=0) if is_ensemble else estimator_class(random_state=0)


def assert_exports_work(model, X, path):
    """Assert that `model` can be saved, pickled, exported and explained, and return its text export."""
    hb.save(model, path)
    for copy in (hb.load(path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(predict_values(copy, X), predict_values(model, X))
    assert hb.export_rules(model)
    assert hb.export_graphviz(model)
    ElementTree.fromstring(hb.export_svg(model))
    assert str(hb.explain_row(model, X[:1]))
    return hb.export_text(model)


@pytest.mark.parametrize("estimator_class", QUINLAN_ESTIMATORS)
@pytest.mark.parametrize(("row_count", "step_positions"), [(40, [13]), (300, [31, 170]), (100_000, [50_001, 77_777])])
def test_multiway_tree_finds_steps_at_any_position(estimator_class, row_count, step_positions):
    x = np.arange(row_count)
    y = np.searchsorted(step_positions, x, "right")
    assert fit_estimator(estimator_class, x[:, None], y).score(x[:, None], y) == 1


@pytest.mark.parametrize("estimator_class", REGRESSORS)
@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-9), (-1e12, 1), (0, 1e-140), (0, 1e140)])
def test_regression_is_invariant_to_target_offset_and_scale(estimator_class, offset, scale):
    predicted = fit_estimator(estimator_class, ROW_INDICES[:, None], offset + STEP * scale).predict(
        ROW_INDICES[:, None]
    )
    assert np.rint((predicted - offset) / scale).tolist() == STEP.tolist()


@parametrize_estimators
def test_columns_and_categories_are_matched_by_name(estimator_class):
    X, signal = make_mixed_table(150)
    X = X.astype({"색": "category", "shop": "category"})
    model = fit_estimator(estimator_class, X, make_target(estimator_class(), signal))
    expected = predict_values(model, X)
    is_kept = (X["색"] != "green").to_numpy()
    reordered = (
        X[is_kept].iloc[:, ::-1].assign(색=lambda X: X["색"].cat.set_categories(["파랑", "pink", "빨강", "grey"]))
    )
    np.testing.assert_array_equal(predict_values(model, reordered), expected[is_kept])


@parametrize_estimators
def test_unseen_categories_warn_once_at_call_site(estimator_class):
    X, signal = make_mixed_table(150)
    model = fit_estimator(estimator_class, X, make_target(estimator_class(), signal))
    with pytest.warns(hb.UnseenCategoryWarning, match="3 in '색', 3 in 'shop'") as records:
        assert np.isfinite(model.predict(X[:3].assign(색="new", shop="new"))).all()
    assert [warning.filename for warning in records] == [__file__]
    assert pickle.loads(pickle.dumps(records[0].message)).counts == {"색": 3, "shop": 3}


@parametrize_estimators
def test_missing_values_are_equivalent_across_dtypes(estimator_class):
    X, signal = make_mixed_table(150)
    X = X[["count", "flag", "색"]]
    y = make_target(estimator_class(), signal)
    object_table = X.astype(object).where(X.notna(), None)
    expected = predict_values(fit_estimator(estimator_class, object_table, y), object_table)
    for dtypes in ({"색": "category"}, {"count": "UInt8", "색": "string"}, {"count": float}):
        table = X.astype(dtypes)
        np.testing.assert_array_equal(predict_values(fit_estimator(estimator_class, table, y), table), expected)


@parametrize_estimators
@pytest.mark.parametrize(
    "y",
    [
        np.r_[STEP[1:], np.nan],
        [*STEP[1:], None],
        pd.array([*STEP[1:], None], "Int64"),
        pd.Categorical([*STEP[1:], None]),
    ],
    ids=["nan", "none", "nullable", "category"],
)
def test_missing_target_is_rejected(estimator_class, y):
    with pytest.raises(hb.InputError, match=r"missing|NaN"):
        fit_estimator(estimator_class, ROW_INDICES[:, None], y)


@parametrize_estimators
def test_special_names_and_values_are_exported(estimator_class, tmp_path):
    model, X = fit_special_values_model(estimator_class)
    text = assert_exports_work(model, X, tmp_path / "model.hbm")
    assert any(name in text for name in X)


@parametrize_estimators
def test_model_of_alternating_target_is_exported(estimator_class, tmp_path):
    X = np.repeat(np.arange(1200.0), 2 if estimator_class in QUINLAN_ESTIMATORS else 1)[:, None]
    y = X[:, 0].astype(int) % 2
    model = make_small_estimator(estimator_class).fit(X, y)
    assert_exports_work(model, X, tmp_path / "model.hbm")


@parametrize_estimators
def test_corrupt_model_file_is_rejected(estimator_class, tmp_path):
    path = tmp_path / "model.hbm"
    hb.save(fit_special_values_model(estimator_class)[0], path)
    original = path.read_bytes()
    for byte_index in np.linspace(0, len(original) - 1, 12).astype(int):
        for content in (
            original[:byte_index],
            original[:byte_index] + bytes([original[byte_index] ^ 0x55]) + original[byte_index + 1 :],
        ):
            path.write_bytes(content)
            with pytest.raises(hb.InputError):
                hb.load(path)


@pytest.mark.parametrize(
    "estimator_class",
    [estimator_class for estimator_class in ALL_ESTIMATORS if estimator_class is not hb.AdaBoostRegressor],
)
def test_shap_values_are_additive_on_sparse_binary_columns(estimator_class):
    rng = np.random.default_rng(0)
    X = (rng.random((600, 200)) < 0.015).astype(float)
    model = make_small_estimator(estimator_class)
    model.fit(X, make_target(model, rng.standard_normal(600)))
    explanation = hb.shap_values(model, X[:20])
    expected = (
        model.decision_function(X[:20])
        if estimator_class in BOOSTING_ESTIMATORS and estimator_class in CLASSIFIERS
        else predict_values(model, X[:20])
    )
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(axis=1), expected, atol=1e-9)


@pytest.mark.parametrize("estimator_class", [hb.BaggingClassifier, hb.AdaBoostClassifier])
@pytest.mark.parametrize("base_class", QUINLAN_ESTIMATORS)
def test_export_of_multiway_ensemble_names_supported_base_estimator(estimator_class, base_class):
    X, signal = make_numeric_table(100)
    model = estimator_class(base_class(max_depth=1), n_estimators=2, random_state=0).fit(X, signal > 0)
    with pytest.raises(hb.InputError, match=f"hornbeam.{base_class.__name__}.*DecisionTreeClassifier"):
        hb.export_text(model)
