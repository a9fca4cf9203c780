"""Invariances and edge cases of the ensembles: thread counts, weights, containers, binning and noise columns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from support import (
    BAGGING_ESTIMATORS,
    BOOSTING_ESTIMATORS,
    get_shared_path,
    make_ensemble,
    make_mixed_table,
    make_numeric_table,
    make_target,
    predict_values,
)

from hornbeam import RandomForestClassifier, UnseenCategoryWarning, export_text

TABLE, SIGNAL = make_mixed_table()
STEP_TARGET = np.arange(40) >= 20
CLASSIFIERS, REGRESSORS = BAGGING_ESTIMATORS[::2], BAGGING_ESTIMATORS[1::2]


@pytest.mark.parametrize("estimator_class", BAGGING_ESTIMATORS)
def test_model_is_independent_of_thread_count(estimator_class):
    X, signal = make_mixed_table(3000)
    y = make_target(estimator_class(), signal)
    serial, *parallel_models = (
        make_ensemble(estimator_class, 20, bootstrap=True, oob_score=True, n_jobs=n_jobs).fit(X, y)
        for n_jobs in (1, 2, 5)
    )
    for parallel in parallel_models:
        np.testing.assert_array_equal(predict_values(serial, X), predict_values(parallel, X))
        assert serial.oob_score_ == parallel.oob_score_
    reseeded = clone(serial).set_params(random_state=1).fit(X, y)
    assert (predict_values(serial, X) != predict_values(reseeded, X)).any()


@pytest.mark.parametrize("scale", [1 / 600, 1e-6, 1e12])
@pytest.mark.parametrize("estimator_class", BAGGING_ESTIMATORS + BOOSTING_ESTIMATORS)
def test_model_is_invariant_to_weight_scale(estimator_class, scale):
    y = make_target(estimator_class(), SIGNAL)
    random_weights = np.random.default_rng(0).integers(1, 4, 600)
    for weights, scaled_weights in ((None, np.full(600, scale)), (random_weights, random_weights * scale)):
        expected = predict_values(make_ensemble(estimator_class, 4).fit(TABLE, y, weights), TABLE)
        scaled_model = make_ensemble(estimator_class, 4).fit(TABLE, y, scaled_weights)
        np.testing.assert_allclose(expected, predict_values(scaled_model, TABLE), atol=1e-9)


@pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")
@pytest.mark.parametrize("estimator_class", BAGGING_ESTIMATORS + BOOSTING_ESTIMATORS)
def test_zero_weight_rows_are_ignored(estimator_class):
    y = make_target(estimator_class(), SIGNAL)
    weights = np.arange(600) % 3
    is_kept = weights > 0
    modified_table = TABLE.copy()
    modified_table.loc[~is_kept, ["size", "색", "shop"]] = [1e9, "aaa", None]
    expected = predict_values(
        make_ensemble(estimator_class, 4).fit(TABLE[is_kept], y[is_kept], weights[is_kept]), TABLE
    )
    for arguments in ((TABLE, y), (modified_table, np.where(is_kept, y, 99))):
        np.testing.assert_array_equal(
            predict_values(make_ensemble(estimator_class, 4).fit(*arguments, weights), TABLE), expected
        )


@pytest.mark.parametrize("estimator_class", BAGGING_ESTIMATORS + BOOSTING_ESTIMATORS)
def test_model_is_independent_of_input_container(estimator_class):
    y = make_target(estimator_class(), SIGNAL)
    model = make_ensemble(estimator_class, 4).fit(TABLE, y)
    expected = predict_values(model, TABLE)
    shop_dtype = pd.CategoricalDtype(TABLE["shop"].dropna().unique())
    for container in (pl.from_pandas(TABLE), TABLE.astype({"shop": shop_dtype}), TABLE.astype(object)):
        np.testing.assert_array_equal(predict_values(model, container), expected)
        np.testing.assert_array_equal(predict_values(clone(model).fit(container, y), TABLE), expected)
    np.testing.assert_array_equal(predict_values(model, TABLE.iloc[:, ::-1]), expected)
    np.testing.assert_array_equal(predict_values(model, TABLE.iloc[7].to_dict()), expected[7:8])
    assert len(model.predict(TABLE[:0])) == 0

    X = np.maximum(make_numeric_table(600)[0], 0)
    expected = predict_values(model.fit(X, y), X)
    for container in (sparse.csr_matrix(X), X.astype(np.float32), np.asfortranarray(X)):
        np.testing.assert_array_equal(predict_values(model.fit(container, y), container), expected)


@pytest.mark.parametrize("estimator_class", REGRESSORS + BOOSTING_ESTIMATORS[1::2])
def test_unseen_categories_warn_once(estimator_class):
    model = make_ensemble(estimator_class).fit(TABLE, SIGNAL)
    with pytest.warns(UnseenCategoryWarning, match="3 in '색', 3 in 'shop'") as records:
        assert np.isfinite(model.predict(TABLE[:3].assign(색="new", shop="new"))).all()
    assert len(records) == 1


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-9), (1e140, 1e140)])
@pytest.mark.parametrize("estimator_class", REGRESSORS)
def test_regressor_is_equivariant_to_target_offset_and_scale(estimator_class, offset, scale):
    X = np.arange(40)[:, None]
    model, transformed_model = (
        make_ensemble(estimator_class).fit(X, y) for y in (STEP_TARGET * 1.0, offset + scale * STEP_TARGET)
    )
    np.testing.assert_allclose((transformed_model.predict(X) - offset) / scale, model.predict(X), atol=1e-6)
    assert model.score(X, STEP_TARGET) > 0.95
    assert transformed_model.feature_importances_.tolist() == [1]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
def test_missing_value_unseen_in_training_follows_heavier_child(estimator_class, sign):
    X = sign * np.arange(1.0, 41)[:, None]
    y = np.arange(40) >= 8
    assert make_ensemble(estimator_class).fit(X, y).predict([[np.nan]])[0]
    assert not make_ensemble(estimator_class).fit(X, y, np.where(y, 1, 30)).predict([[np.nan]])[0]


@pytest.mark.parametrize("estimator_class", BAGGING_ESTIMATORS + BOOSTING_ESTIMATORS)
def test_constant_data_gives_constant_model(estimator_class):
    for row_count in (1, 4):
        X = np.array([[np.nan, 1, "a", None]] * row_count, object)
        model = make_ensemble(estimator_class).fit(X, [3] * row_count)
        assert model.predict(X).tolist() == [3] * row_count
        assert not model.feature_importances_.any()


def test_export_text_preserves_special_column_names():
    X, signal = make_numeric_table()
    X = pd.DataFrame(X, columns=["größe", "价格", "len [cm]", "age<30", "a b", "a_b"])
    text = export_text(make_ensemble(RandomForestClassifier, 2).fit(X, signal > 0))
    assert all(f"{name} <= " in text for name in X)


def make_narrow_signal(signal_type, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(20_000)
    if signal_type == "tail":
        return x, x > 3
    if signal_type == "band":
        return x, np.abs(x - 0.3) < 0.003
    # Mostly zero, as capital gains are, with one predictive value among many.
    x = np.where(rng.random(20_000) < 0.9, 0, rng.integers(1, 100_000, 20_000))
    x[:40] = 50_000
    return x, x == 50_000


@pytest.mark.parametrize("signal_type", ["tail", "band", "rare value"])
@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
def test_binning_preserves_narrow_signal(estimator_class, signal_type):
    x, y = make_narrow_signal(signal_type, 0)
    x_test, y_test = make_narrow_signal(signal_type, 1)
    binned_error, exact_error = (
        (make_ensemble(estimator_class, max_bins=max_bins).fit(x[:, None], y).predict(x_test[:, None]) != y_test).sum()
        for max_bins in (255, None)
    )
    assert binned_error <= exact_error + 0.1 * y_test.sum()
    assert exact_error <= 0.2 * y_test.sum()


def read_real_table(name, row_count):
    table = pd.read_parquet(get_shared_path(f"tables/{name}.parquet")).sample(row_count, random_state=0)
    return table.iloc[:, :-1], table.iloc[:, -1].to_numpy() == table.iloc[:, -1].max()


@pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")
def test_binning_preserves_brier_score_on_adult():
    X, y = read_real_table("adult", 20_000)
    models = (
        make_ensemble(RandomForestClassifier, 30, max_bins=max_bins).fit(X[:10_000], y[:10_000])
        for max_bins in (255, None)
    )
    binned_error, exact_error = (
        np.square(model.predict_proba(X[10_000:])[:, 1] - y[10_000:]).mean() for model in models
    )
    assert binned_error < 1.02 * exact_error


@pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")
@pytest.mark.parametrize("id_type", [int, str])
@pytest.mark.parametrize("estimator_class", CLASSIFIERS + BOOSTING_ESTIMATORS[::2])
def test_id_and_noise_columns_do_not_reduce_auc(estimator_class, id_type):
    X, y = read_real_table("adult", 8000)
    noisy = X.assign(
        id=list(map(id_type, range(8000))), noise=np.random.default_rng(1).integers(200, size=8000).astype(str)
    )
    baseline, model = (make_ensemble(estimator_class, 50).fit(table[:4000], y[:4000]) for table in (X, noisy))
    baseline_auc, auc = (
        roc_auc_score(y[4000:], fitted.predict_proba(noisy[4000:])[:, 1]) for fitted in (baseline, model)
    )
    assert auc > baseline_auc - 0.01
    for name in ("id", "noise"):
        shuffled = noisy[4000:].assign(**{name: noisy[name].to_numpy()[:3999:-1]})
        assert roc_auc_score(y[4000:], model.predict_proba(shuffled)[:, 1]) == pytest.approx(auc, abs=0.005)
