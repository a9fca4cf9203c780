"""scikit-learn's callbacks on a booster of several members."""

import threading

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.callback import FitCallback, ProgressBar, ScoringMonitor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from hornbeam import GradientBoostingRegressor

rng = np.random.default_rng(0)
X = pd.DataFrame({"x": rng.standard_normal(400), "k": rng.integers(80, size=400).astype(str)})
y = X["x"].to_numpy() + X["k"].astype(int).to_numpy() % 2 + rng.normal(0, 0.5, 400)
X_DATED = X.assign(date=pd.date_range("2025-01-01", periods=400))


class Recorder(FitCallback):
    def __init__(self, action=lambda iteration: False):
        self.action = action
        self.predictions, self.threads = [], set()

    def on_fit_task_end(self, estimator, context, *, X=None, fitted_estimator=None):
        self.threads.add(threading.current_thread())
        self.predictions.append(fitted_estimator.predict(X))
        return self.action(context.task_id if context.parent else "fit")


def create_model(**parameters):
    defaults = {"n_members": 3, "n_estimators": 60, "n_iter_no_change": 3, "random_state": 0, "n_jobs": 2}
    return GradientBoostingRegressor(**defaults | parameters)


@pytest.mark.parametrize("table", [X, X_DATED], ids=["folds", "time"])
def test_callbacks_see_every_iteration_and_do_not_change_the_model(table):
    recorder = Recorder()
    model, expected = create_model().set_callbacks(recorder).fit(table, y), create_model().fit(table, y)
    np.testing.assert_array_equal(model.predict(table), expected.predict(table))
    np.testing.assert_array_equal(recorder.predictions[-1], expected.predict(table))
    assert len(recorder.predictions) == len(model.validation_score_)
    assert recorder.threads == {threading.current_thread()}


@pytest.mark.parametrize("table", [X, X_DATED], ids=["folds", "time"])
def test_stopping_equals_a_fit_of_that_many_iterations(table):
    model = create_model().set_callbacks(Recorder(lambda iteration: iteration == 4)).fit(table, y)
    np.testing.assert_array_equal(model.predict(table), create_model(n_estimators=5).fit(table, y).predict(table))


@pytest.mark.parametrize("warm_start", [False, True])
@pytest.mark.parametrize("failing_task", [2, "fit"])
def test_exception_reaches_the_caller_and_keeps_the_previous_model(failing_task, warm_start):
    callback = Recorder(lambda task: task == failing_task and 1 / 0)
    unfitted, model = create_model(), create_model(n_estimators=3, warm_start=warm_start).fit(X, y)
    expected = model.predict(X)
    for estimator in (unfitted, model):
        with pytest.raises(ZeroDivisionError):
            estimator.set_params(n_estimators=9).set_callbacks(callback).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), expected)
    with pytest.raises(NotFittedError):
        unfitted.predict(X)


def test_scoring_monitor_logs_the_staged_scores():
    with sklearn.config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_train="r2", scoring_val="r2").set_on_fit_task_end_request(
            X_val=True, y_val=True
        )
        model = create_model(n_estimators=4).set_callbacks(monitor).fit(X, y, X_val=X[:50], y_val=y[:50])
    logs = monitor.get_logs()
    for scores, rows in ((logs.train_scores, slice(None)), (logs.val_scores, slice(50))):
        logged = [entry["r2"] for entry in scores if entry["task_name"] == "iteration"]
        assert logged == pytest.approx(list(model.staged_score(X[rows], y[rows])))


def test_progress_bar_reaches_the_end_despite_early_stopping(capsys):
    create_model().set_callbacks(ProgressBar()).fit(X, y)
    assert "100%" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")
def test_search_propagates_its_progress_bar(capsys):
    search = GridSearchCV(create_model(), {"max_depth": [2]}, cv=2, error_score="raise")
    search.set_callbacks(ProgressBar()).fit(X, y)
    assert capsys.readouterr().out.count("| GradientBoosting") == 3


def test_unknown_argument_of_fit_is_rejected():
    with pytest.raises(TypeError, match="unexpected keyword argument 'eval_set'"):
        create_model().fit(X, y, eval_set=[])
