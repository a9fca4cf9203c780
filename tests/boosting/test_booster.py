"""`Booster.update` is resumable, and does not depend on how iterations are batched or rows are distributed."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from boosting.factories import create_booster, create_target
from support import bin_into_classes, make_numeric_table

from hornbeam.boosting import booster as booster_module
from hornbeam.growers.histogram import workspace
from hornbeam.runtime.communicator import Communicator

X, SIGNAL = make_numeric_table(500)
IS_VALIDATION = np.arange(500) % 5 == 0


class ThreadCommunicator(Communicator):
    """Simulates a single-threaded machine per thread."""

    def __init__(self, rank, barrier, items):
        self.rank, self.size = rank, barrier.parties
        self._barrier = barrier
        self._items = items

    def allgather(self, item):
        self._items[self.rank] = item
        self._barrier.wait()
        items = list(self._items)
        self._barrier.wait()
        return items

    def allreduce(self, channel, values, sum_count):
        gathered = np.array(self.allgather(values.copy()))
        values[:] = np.r_[gathered[:, :sum_count].sum(axis=0), gathered[:, sum_count:].max(axis=0)]


def compute_squared_error_derivatives(y, scores):
    return scores - y, 1.0


def assert_same_result(booster, expected):
    assert booster.iteration_count == expected.iteration_count == 7
    np.testing.assert_equal(vars(booster.get_trees(7)), vars(expected.get_trees(7)))
    np.testing.assert_array_equal(booster.loss_curve, expected.loss_curve)


@pytest.mark.parametrize("thread_count", [1, 2])
@pytest.mark.parametrize(
    ("loss", "class_count", "parameters"),
    [
        ("squared_error", 0, {"subsample": 0.7, "max_features": 3}),
        ("huber", 0, {"grow_policy": "symmetric", "max_depth": 3}),
        ("log_loss", 3, {"subsample": 0.5, "sampling": "goss"}),
        (compute_squared_error_derivatives, 0, {"subsample": 0.5, "sampling": "goss"}),
    ],
    ids=["subsample", "robust", "softmax", "custom"],
)
def test_update_in_two_calls_equals_one_call(loss, class_count, parameters, thread_count, monkeypatch):
    monkeypatch.setattr(workspace, "MIN_WORK_PER_THREAD", 1)
    target = create_target(bin_into_classes(SIGNAL, class_count) if class_count else 100 * SIGNAL, class_count)
    resumed, expected = (
        create_booster(X, target, loss, is_validation=IS_VALIDATION, thread_count=thread_count, **parameters)
        for _ in range(2)
    )
    resumed.update(3)
    assert len(resumed.get_trees(3)) == 3 * max(class_count, 1)
    resumed.update(0)
    resumed.update(4)
    expected.update(7)
    assert_same_result(resumed, expected)


def test_update_is_independent_of_kernel_batch_size(monkeypatch):
    expected = create_booster(X, create_target(SIGNAL))
    monkeypatch.setattr(booster_module, "CELLS_PER_CALL", 2 * X.size)
    batched = create_booster(X, create_target(SIGNAL))
    assert batched.iterations_per_call == 2 < 7 < expected.iterations_per_call
    expected.update(7)
    batched.update(7)
    assert_same_result(batched, expected)


@pytest.mark.parametrize(
    ("loss", "class_count"),
    [("huber", 0), ("log_loss", 3), (compute_squared_error_derivatives, 0)],
    ids=["robust", "softmax", "custom"],
)
def test_distributed_booster_equals_local_booster(loss, class_count):
    y = bin_into_classes(SIGNAL, class_count) if class_count else SIGNAL
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    partitions = [slice(0, 200), slice(200, 201), slice(201, None)]  # one machine has a single row
    barrier = threading.Barrier(len(partitions), timeout=300)
    items = [None] * len(partitions)

    def train_booster(rows, communicator):
        target = create_target(y[rows], class_count, weights[rows], communicator)
        booster = create_booster(X, target, loss, is_validation=IS_VALIDATION, subsample=0.8, min_samples_leaf=3)
        booster.update(7)
        return booster

    expected = train_booster(slice(None), Communicator())
    communicators = [ThreadCommunicator(rank, barrier, items) for rank in range(len(partitions))]
    with ThreadPoolExecutor(len(partitions)) as executor:
        for booster in executor.map(train_booster, partitions, communicators):
            assert_same_result(booster, expected)


def test_new_booster_has_initial_loss_and_no_trees():
    booster = create_booster(X, create_target(SIGNAL))
    assert booster.get_trees(0) is None
    assert not booster.has_validation
    np.testing.assert_allclose(booster.loss_curve, [[SIGNAL.var() / 2, np.nan]])


def test_cancelled_update_records_no_iteration():
    booster = create_booster(X, create_target(SIGNAL))
    booster.update(2)
    booster._thread_pool.cancel_flag[0] = 1
    booster.update(3)
    assert booster.is_cancelled
    assert booster.iteration_count == 2
