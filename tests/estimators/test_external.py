"""Bagging with base estimators from other libraries."""

import pickle
import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import ExtraTreeRegressor
from support import bin_into_classes, make_ensemble, make_numeric_table

from hornbeam import BaggingClassifier, BaggingRegressor, InputError, export_text, save

X, SIGNAL = make_numeric_table(200)
LABELS = np.array(["a", "b", "c"])[bin_into_classes(SIGNAL, 3)]
FRAME = pd.DataFrame({"size": X[:, 3], "colour": np.where(X[:, 2] > 0, "red", "blue")})


@pytest.mark.parametrize("container", [np.asarray, sparse.coo_matrix, np.ndarray.tolist, pd.DataFrame, pl.DataFrame])
def test_base_estimators_are_clones_fitted_on_sampled_rows_and_columns(container):
    model = make_ensemble(BaggingRegressor, 4, estimator=LinearRegression(), max_features=4).fit(container(X), SIGNAL)
    predictions = [
        LinearRegression().fit(X[rows][:, columns], SIGNAL[rows]).predict(X[:, columns])
        for rows, columns in zip(model.estimators_samples_, model.estimators_features_, strict=True)
    ]
    np.testing.assert_allclose(model.predict(container(X)), np.mean(predictions, axis=0), atol=1e-5)


@pytest.mark.parametrize(
    ("base_estimator", "voting"),
    [(LogisticRegression(), "soft"), (LogisticRegression(), "hard"), (RidgeClassifier(), "soft")],
)
def test_probabilities_and_votes_match_base_estimators(base_estimator, voting):
    model = make_ensemble(BaggingClassifier, 4, estimator=base_estimator, voting=voting).fit(X, LABELS)
    votes = sum(np.eye(3)[fitted.predict(X)] for fitted in model)
    is_soft = voting == "soft" and hasattr(base_estimator, "predict_proba")
    expected = sum(fitted.predict_proba(X) for fitted in model) if is_soft else votes
    np.testing.assert_array_equal(model.count_votes(X), votes)
    np.testing.assert_allclose(model.predict_proba(X), expected / 4)
    np.testing.assert_array_equal(model.predict(X), model.classes_[expected.argmax(axis=1)])


@pytest.mark.parametrize("class_count", [2, 3])
def test_probabilities_align_when_sample_lacks_class(class_count):
    y = np.r_[0, 1 + bin_into_classes(SIGNAL, class_count - 1)[1:]]
    model = make_ensemble(BaggingClassifier, estimator=LogisticRegression()).fit(X, y)
    with_rare_class = [fitted for fitted, rows in zip(model, model.estimators_samples_, strict=True) if 0 in rows]
    assert 0 < len(with_rare_class) < 8
    np.testing.assert_allclose(
        model.predict_proba(X)[:, 0], sum(fitted.predict_proba(X)[:, 0] for fitted in with_rare_class) / 8
    )


@pytest.mark.parametrize("labels", [[1, 2], ["no", "yes"]])
def test_base_class_weight_uses_original_labels(labels):
    base_estimator = make_pipeline(LogisticRegression(class_weight={labels[0]: 100}))
    model = make_ensemble(BaggingClassifier, 2, estimator=base_estimator).fit(
        X, np.array(labels)[bin_into_classes(SIGNAL, 2)]
    )
    assert (model.predict(X) == labels[0]).mean() > 0.9


def test_pipeline_accepts_every_container():
    base_estimator = make_pipeline(
        make_column_transformer((OneHotEncoder(), [1]), ("passthrough", [0])), LinearRegression()
    )
    model = make_ensemble(BaggingRegressor, 2, estimator=base_estimator).fit(FRAME, SIGNAL)
    expected = model.predict(FRAME)
    records = FRAME.to_dict("records")
    for table in (records, pl.from_pandas(FRAME), pa.Table.from_pandas(FRAME)):
        np.testing.assert_allclose(model.predict(table), expected)
    for table in (records, FRAME.to_numpy().tolist()):
        np.testing.assert_allclose(clone(model).fit(table, SIGNAL).predict(table), expected)
    np.testing.assert_allclose(model.predict(FRAME.iloc[:, ::-1].assign(extra=1)), expected)
    np.testing.assert_allclose(model.predict(records[5]), expected[5:6])
    assert model.predict(FRAME[:0]).shape == (0,)
    with pytest.raises(InputError, match="missing a column required by the model: 'colour'"):
        model.predict(FRAME[["size"]])


def test_predictions_are_bit_identical_with_threads_and_warm_start():
    single_fit = make_ensemble(BaggingRegressor, 7, estimator=ExtraTreeRegressor(), n_jobs=1).fit(X, SIGNAL)
    warm_started = clone(single_fit).set_params(n_jobs=2, n_estimators=3, warm_start=True).fit(X, SIGNAL)
    np.testing.assert_array_equal(
        warm_started.set_params(n_estimators=7).fit(X, SIGNAL).predict(X), single_fit.predict(X)
    )
    np.testing.assert_allclose(
        single_fit.feature_importances_, np.mean([fitted.feature_importances_ for fitted in single_fit], axis=0)
    )


def test_base_estimators_fit_and_predict_concurrently():
    barrier = threading.Barrier(2, timeout=30)

    class BarrierRegression(LinearRegression):
        def fit(self, X, y):
            barrier.wait()
            return super().fit(X, y)

        def predict(self, X):
            barrier.wait()
            return super().predict(X)

    parallel = make_ensemble(BaggingRegressor, 4, estimator=BarrierRegression(), n_jobs=2).fit(X, SIGNAL)
    serial = make_ensemble(BaggingRegressor, 4, estimator=LinearRegression(), n_jobs=1).fit(X, SIGNAL)
    np.testing.assert_array_equal(parallel.predict(X), serial.predict(X))


def test_sample_weight_is_resampled_or_forwarded():
    weights = np.arange(200) % 3
    model = make_ensemble(BaggingRegressor, 2, estimator=KNeighborsRegressor())
    assert weights[np.concatenate(model.fit(X, SIGNAL, weights).estimators_samples_)].min() == 1
    with pytest.raises(InputError, match="does not accept sample_weight"):
        model.set_params(bootstrap=False).fit(X, SIGNAL, weights)
    model.set_params(estimator=LinearRegression()).fit(X, SIGNAL, weights)
    np.testing.assert_allclose(model.predict(X), LinearRegression().fit(X, SIGNAL, weights).predict(X))


def test_pickle_works_and_save_and_export_are_rejected(tmp_path):
    model = make_ensemble(BaggingRegressor, 2, estimator=KNeighborsRegressor()).fit(X, SIGNAL)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert not hasattr(model, "feature_importances_")
    for operation in (export_text, lambda model: save(model, tmp_path / "model.hbm")):
        with pytest.raises(InputError, match="KNeighborsRegressor"):
            operation(model)


def test_html_repr_contains_base_estimator():
    model = make_ensemble(BaggingRegressor, 2, estimator=KNeighborsRegressor()).fit(X, SIGNAL)
    assert "KNeighborsRegressor" in model._repr_html_()
