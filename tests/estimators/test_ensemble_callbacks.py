"""Callbacks of forests, bagging and AdaBoost, and the truncation of AdaBoost."""

import pickle

import numpy as np
import polars as pl
import pytest
import sklearn
from sklearn.base import clone
from sklearn.callback import FitCallback, ProgressBar, ScoringMonitor
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

import hornbeam as hb

X, Y = make_friedman1(400, noise=1.0, random_state=0)
LABELS = (Y > 14).astype(float)
ENSEMBLES = [
    hb.RandomForestRegressor(11, oob_score=True, n_jobs=2),
    hb.ExtraTreesClassifier(11, n_jobs=1),
    hb.BaggingClassifier(n_estimators=11, max_features=0.5, oob_score=True, n_jobs=2),
    hb.BaggingRegressor(Ridge(), 11, oob_score=True, n_jobs=2),
    hb.AdaBoostClassifier(n_estimators=11),
    hb.AdaBoostRegressor(DecisionTreeRegressor(max_depth=3), n_estimators=11),
]


class Recorder(FitCallback):
    """Records the tasks and their models. After `stop_count` iterations it stops the fit, or raises `error`."""

    def __init__(self, stop_count=None, error=None):
        self.stop_count, self.error, self.events, self.models = stop_count, error, [], []

    def on_fit_task_begin(self, estimator, context, *, fitted_estimator=None):
        self.events.append(("begin", context.task_name, context.task_id))

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.events.append(("end", context.task_name, context.task_id))
        self.models.append(fitted_estimator)
        if len(self.models) == self.stop_count and self.error:
            raise self.error
        return len(self.models) == self.stop_count


def create_ensemble(ensemble, **parameters):
    return clone(ensemble).set_params(random_state=0, **parameters)


def assert_same_ensemble(actual, expected, table=X):
    assert len(actual.estimators_) == len(expected.estimators_)
    method = "predict_proba" if hasattr(expected, "predict_proba") else "predict"
    np.testing.assert_array_equal(getattr(actual, method)(table), getattr(expected, method)(table))
    assert getattr(actual, "oob_score_", None) == getattr(expected, "oob_score_", None)


@pytest.mark.parametrize("ensemble", ENSEMBLES)
def test_callbacks_observe_each_estimator_without_changing_the_model(ensemble):
    recorder = Recorder()
    model = create_ensemble(ensemble).set_callbacks(recorder).fit(X, LABELS)
    iterations = [(hook, "iteration", index) for index in range(11) for hook in ("begin", "end")]
    assert recorder.events == [("begin", "fit", 0), *iterations, ("end", "fit", 0)]
    assert_same_ensemble(model, create_ensemble(ensemble).fit(X, LABELS))
    assert_same_ensemble(recorder.models[2], create_ensemble(ensemble, n_estimators=3).fit(X, LABELS))


@pytest.mark.parametrize("ensemble", ENSEMBLES)
def test_stopped_fit_equals_a_shorter_fit(ensemble, tmp_path):
    model = create_ensemble(ensemble).set_callbacks(Recorder(5)).fit(X, LABELS)
    expected = create_ensemble(ensemble, n_estimators=5).fit(X, LABELS)
    assert_same_ensemble(model, expected)
    assert_same_ensemble(pickle.loads(pickle.dumps(model)), expected)
    if hasattr(model, "model_"):
        hb.save(model, tmp_path / "model.hbm")
        assert_same_ensemble(hb.load(tmp_path / "model.hbm"), expected)
    if hasattr(model, "warm_start"):
        assert len(model.estimators_samples_) == 5
        model.set_params(warm_start=True).set_callbacks(recorder := Recorder()).fit(X, LABELS)
        assert len(recorder.models) == 6 + 1
        assert_same_ensemble(model, create_ensemble(ensemble).fit(X, LABELS))
        assert_same_ensemble(model.fit(X, LABELS), create_ensemble(ensemble).fit(X, LABELS))


@pytest.mark.parametrize("stop_count", [2, 12])
@pytest.mark.parametrize("ensemble", ENSEMBLES)
def test_exception_keeps_the_earlier_model(ensemble, stop_count):
    model = create_ensemble(ensemble).fit(X, LABELS)
    if hasattr(model, "warm_start"):
        model.set_params(warm_start=True, n_estimators=22)
    with pytest.raises(KeyError, match="pruned"):
        model.set_callbacks(Recorder(stop_count, KeyError("pruned"))).fit(X, 1 - LABELS)
    assert_same_ensemble(model, create_ensemble(ensemble).fit(X, LABELS))


def test_warm_start_on_other_rows_renumbers_the_encodings_of_every_batch():
    table = pl.DataFrame(X).with_columns(code=pl.Series((Y.argsort().argsort() // 5).astype(str)))
    models = [hb.RandomForestRegressor(3, warm_start=True, oob_score=True, random_state=0, n_jobs=1) for _ in range(2)]
    models[0].set_callbacks(Recorder())
    for model in models:
        model.fit(table, Y).set_params(n_estimators=7).fit(table, 100 * np.sqrt(np.abs(Y)))
    assert_same_ensemble(*models, table)
    np.testing.assert_array_equal(*(model.predict_quantiles(table) for model in models))


def test_adaboost_reports_the_iteration_that_ends_boosting():
    model = hb.AdaBoostClassifier().set_callbacks(recorder := Recorder()).fit(X, X[:, 0] > 0.5)
    assert [len(snapshot.estimators_) for snapshot in (*recorder.models, model)] == [1, 1, 1]


@pytest.mark.parametrize("ensemble_class", [hb.RandomForestRegressor, hb.AdaBoostRegressor])
def test_scikit_learn_callbacks(ensemble_class):
    model = ensemble_class(n_estimators=3, random_state=0)
    with pytest.raises(TypeError, match="X_val"):
        model.fit(X, Y, X_val=X)
    with sklearn.config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val="r2")
        model.set_callbacks(monitor, ProgressBar()).fit(X[:300], Y[:300], X_val=X[300:], y_val=Y[300:])
    assert monitor.get_logs().val_scores[-1]["r2"] == model.score(X[300:], Y[300:])
    pipeline = make_pipeline(model.set_callbacks(recorder := Recorder(), ScoringMonitor(scoring_train="r2")))
    grid = {f"{pipeline.steps[0][0]}__random_state": [0]}
    GridSearchCV(pipeline, grid, cv=2, error_score="raise").set_callbacks(ProgressBar()).fit(X, Y)
    assert len(recorder.models) == 3 * (3 + 1)


@pytest.mark.parametrize("ensemble", [*ENSEMBLES[-2:], hb.AdaBoostRegressor(n_estimators=11)])
def test_truncated_adaboost_equals_a_shorter_fit(ensemble, tmp_path):
    model = create_ensemble(ensemble).fit(X, LABELS)
    truncated, expected = model.truncate(4), create_ensemble(ensemble, n_estimators=4).fit(X, LABELS)
    if hasattr(truncated, "model_"):
        hb.save(truncated, tmp_path / "model.hbm")
        truncated = hb.load(tmp_path / "model.hbm")
    assert_same_ensemble(truncated, expected)
    np.testing.assert_array_equal(truncated.estimator_errors_, expected.estimator_errors_)
    assert (truncated.n_estimators, len(model.estimators_)) == (4, 11)
    for invalid_count in (0, 12, 2.0, True):
        with pytest.raises(hb.InputError, match="iteration_count"):
            model.truncate(invalid_count)
