"""Input that exceeds a limit is rejected before any large allocation, with a message that names the limit."""

import itertools
import tracemalloc

import numpy as np
import pytest
from support import ALL_ESTIMATORS, make_numeric_table, make_target

import hornbeam
from hornbeam.data import targets
from hornbeam.exceptions import InputError

CLASSIFIER_NAMES = [name for name in hornbeam.__all__ if name.endswith("Classifier")]


@pytest.mark.parametrize("name", CLASSIFIER_NAMES)
def test_too_many_classes_are_rejected(name):
    y = np.arange(100_000)
    with pytest.raises(InputError, match=r"100,000 distinct values.*10,000 classes.*regressor"):
        getattr(hornbeam, name)().fit(y[:, None] % 7, y)


def test_class_limit_is_checked_before_large_allocation():
    y = np.arange(100_000)
    X, labels = y[:, None] % 7, y.astype(str)
    tree = hornbeam.DecisionTreeClassifier()
    tree.fit(X[:9], labels[:9])
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="classes"):
            tree.fit(X, labels)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_zero_weight_rows_add_no_classes(monkeypatch):
    monkeypatch.setattr(targets, "MAX_CLASSES", 3)
    y = np.arange(8) % 4
    assert len(hornbeam.DecisionTreeClassifier().fit(y[:, None], y, sample_weight=y < 3).classes_) == 3


@pytest.mark.parametrize("estimator_class", ALL_ESTIMATORS)
def test_huge_integer_parameter_works_or_is_rejected_by_name(estimator_class):
    X, signal = make_numeric_table(50)
    y = make_target(estimator_class(), signal)
    names = estimator_class().get_params()
    defaults = {"n_estimators": 2} if "n_estimators" in names else {}
    for name, value in itertools.product(names, [2**63, 10**30, -(10**30), 10**400]):
        try:
            estimator_class(**defaults | {name: value}).fit(X, y).predict(X)
        except InputError as error:
            assert name in str(error)


def test_forest_memory_does_not_scale_with_trees_times_classes():
    X = np.arange(2000.0)[:, None]
    forest = hornbeam.RandomForestClassifier(40, n_jobs=1).fit(X[:20], np.arange(20) % 2)
    tracemalloc.start()
    try:
        forest.fit(X, np.arange(2000) % 200)
        assert tracemalloc.get_traced_memory()[1] < 100e6  # the capacity of 40 trees is 256 MB
    finally:
        tracemalloc.stop()
