"""Fits under concurrency: threads, forks, joblib workers and Ctrl-C."""

import _thread
import contextvars
import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from joblib import Parallel, cpu_count, delayed, parallel_config
from support import ALL_ESTIMATORS, make_numeric_table, make_target, predict_values

from hornbeam import (
    AdaBoostRegressor,
    BaggingRegressor,
    C50Classifier,
    DecisionTreeRegressor,
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    RandomForestRegressor,
)
from hornbeam.exceptions import UnseenCategoryWarning, suppress_unseen_category_warning, warn_unseen_categories
from hornbeam.runtime.progress import use_progress_callback
from hornbeam.runtime.threads import ThreadPool, resolve_thread_count


def fit_and_predict(_=None):
    X, y = make_numeric_table(20_000)
    models = (
        DecisionTreeRegressor(max_depth=8, n_jobs=2),
        RandomForestRegressor(4, max_depth=4, random_state=0, n_jobs=2),
        AdaBoostRegressor(n_estimators=3, random_state=0, n_jobs=2),
        GradientBoostingRegressor(n_estimators=3, n_members=1, random_state=0, n_jobs=2),
    )
    c50_ensemble = C50Classifier(trials=2, max_depth=3, n_jobs=2).fit(X[:2000], y[:2000] > 0)
    return [c50_ensemble.predict_proba(X)[:, 1], *(model.fit(X, y).predict(X) for model in models)]


def test_concurrent_fits_match_serial_fit():
    with ThreadPoolExecutor(6) as pool:
        for result in pool.map(fit_and_predict, range(6)):
            np.testing.assert_array_equal(result, fit_and_predict())


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="fork is unavailable")
def test_fit_after_fork_matches_parent():
    expected = fit_and_predict()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(fit_and_predict(), expected), daemon=True
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_fits_in_joblib_workers_match_local_fits():
    X, y = make_numeric_table(300)
    models = [estimator_class(random_state=0) for estimator_class in ALL_ESTIMATORS]
    with parallel_config("loky", inner_max_num_threads=1):
        fitted = Parallel(2)(delayed(model.fit)(X, make_target(model, y)) for model in models)
    for local_model, worker_model in zip(models, fitted, strict=True):
        np.testing.assert_array_equal(
            predict_values(worker_model, X), predict_values(local_model.fit(X, make_target(local_model, y)), X)
        )


def test_thread_count_respects_joblib_limit():
    with parallel_config("loky", inner_max_num_threads=1):
        assert Parallel(2)(delayed(resolve_thread_count)(None) for _ in range(2)) == [1, 1]


def test_thread_count_never_exceeds_the_usable_cores(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib treats it like a container's quota
    assert [resolve_thread_count(n_jobs) for n_jobs in (None, -1, -3, 64)] == [1, 1, 1, 1]
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT")
    assert resolve_thread_count(10_000) == cpu_count()


def test_thread_pool_propagates_exception():
    with pytest.raises(ZeroDivisionError):
        ThreadPool(3, has_long_calls=True).map(lambda item: 1 / item, [3, 2, 1, 0])


@contextmanager
def expect_interrupt():
    """Send SIGINT at the first progress report, expect `KeyboardInterrupt`, and yield the reported fractions.

    Other threads block until the main thread handles the signal, so their progress does not depend on scheduling.
    """
    fractions = []
    first_report_lock = threading.Lock()
    signal_handled = threading.Event()

    def handle_signal(*_):
        signal_handled.set()
        raise KeyboardInterrupt

    def send_interrupt(fraction, note=""):
        fractions.append(fraction)
        if first_report_lock.acquire(blocking=False):
            _thread.interrupt_main()
        if threading.current_thread() is not threading.main_thread():
            signal_handled.wait(60)

    previous_handler = signal.signal(signal.SIGINT, handle_signal)
    try:
        with pytest.raises(KeyboardInterrupt), use_progress_callback(send_interrupt):
            yield fractions
    finally:
        signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_interrupt_cancels_tree_fit(n_jobs):
    X, y = make_numeric_table(400_000, 8)
    model = DecisionTreeRegressor(n_jobs=n_jobs)
    with expect_interrupt() as fractions:
        model.fit(X, y)
    assert max(fractions) < 1
    assert not hasattr(model, "tree_")


@pytest.mark.parametrize("estimator_class", [RandomForestRegressor, ExtraTreesRegressor, BaggingRegressor])
@pytest.mark.parametrize(("n_jobs", "row_count"), [(1, 5_000), (2, 5_000), (1, 40_000)])
def test_interrupt_cancels_bagging_and_keeps_previous_model(estimator_class, n_jobs, row_count):
    X, y = make_numeric_table(row_count)
    model = estimator_class(n_estimators=1, n_jobs=n_jobs, warm_start=True).fit(X, y)
    expected = model.predict(X)
    with expect_interrupt() as fractions:
        model.set_params(n_estimators=2000).fit(X, y)
    assert max(fractions) < 0.5
    np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("n_jobs", [1, 2, 4])
@pytest.mark.parametrize(
    ("estimator_class", "parameters"),
    [
        (AdaBoostRegressor, {"learning_rate": 0.001}),
        (GradientBoostingRegressor, {"early_stopping": False}),
        (GradientBoostingRegressor, {"n_members": 2, "n_iter_no_change": 100_000}),
    ],
)
def test_interrupt_cancels_boosting_and_keeps_previous_model(estimator_class, parameters, n_jobs, monkeypatch):
    monkeypatch.setattr("hornbeam.boosting.booster.CELLS_PER_CALL", 1_000_000)
    X, y = make_numeric_table(20_000)
    model = estimator_class(n_estimators=1, n_jobs=n_jobs, **parameters).fit(X, y)
    expected = model.predict(X)
    with expect_interrupt() as fractions:
        model.set_params(n_estimators=20_000).fit(X, y)
    assert fractions[0] < 0.5
    assert len(fractions) < 1000
    np.testing.assert_array_equal(model.predict(X), expected)


def test_unseen_category_warning_suppression_is_context_local():
    with suppress_unseen_category_warning(), pytest.warns(UnseenCategoryWarning) as records:
        warn_unseen_categories({"caller": 1})
        thread = threading.Thread(target=contextvars.Context().run, args=[warn_unseen_categories, {"other": 1}])
        thread.start()
        thread.join()
        ThreadPool(2).run(lambda: warn_unseen_categories({"pool thread": 1}))
    assert [record.message.counts for record in records] == [{"other": 1}]
