"""Synthetic datasets of unusual shapes, with a different target function from the main workloads."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd

from benchmarks.workloads import Workload

MAX_TEST_ROWS = 200_000


def _make_target(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    nonlinear = (X[:, 0] > 1) * np.log1p(X[:, 1]) + np.cos(3 * X[:, 2]) - np.minimum(X[:, 3], X[:, 4])
    return nonlinear + X[:, 5:9].sum(axis=1) / 4 + rng.laplace(size=len(X)) * 0.3


def _split_workload(X: np.ndarray | pd.DataFrame, y: np.ndarray, train_count: int, class_count: int) -> Workload:
    if class_count:
        y = np.searchsorted(np.quantile(y, np.arange(1, class_count) / class_count), y)
    return Workload("", X[:train_count].copy(), y[:train_count], X[train_count:].copy(), y[train_count:], class_count)


@lru_cache(3)
def make_numeric_workload(
    row_count: int = 30_000, column_count: int = 20, class_count: int = 2, distinct_count: int = 0
) -> Workload:
    """Generate skewed float64 columns, rounded to `distinct_count` distinct values if that is nonzero."""
    rng = np.random.default_rng(7)
    X = rng.exponential(size=(row_count + min(row_count, MAX_TEST_ROWS), column_count))
    if distinct_count:
        X = np.minimum(X.round(), distinct_count - 1)
    return _split_workload(X, _make_target(X, rng), row_count, class_count)


@lru_cache(1)
def make_text_workload(row_count: int = 30_000, class_count: int = 2) -> Workload:
    """Generate 2 numeric columns and 12 categorical ones, of 3 to 3,000 Korean strings with skewed frequencies."""
    rng = np.random.default_rng(7)
    columns = {f"수{index}": rng.exponential(size=2 * row_count) for index in range(2)}
    effects = list(columns.values())
    for index, category_count in enumerate([3, 40, 300, 8, 3000, 5, 20, 100, 12, 4, 1000, 60]):
        codes = (category_count * rng.random(2 * row_count) ** 3).astype(int)
        columns[f"글{index}"] = pd.Categorical.from_codes(codes, [f"이름 {code}" for code in range(category_count)])
        effects.append(rng.exponential(size=category_count)[codes])
    return _split_workload(pd.DataFrame(columns), _make_target(np.column_stack(effects), rng), row_count, class_count)


def _make_missing_workload() -> Workload:
    workload = make_numeric_workload()
    rng = np.random.default_rng(8)
    X, X_test = (pd.DataFrame(np.where(rng.random(X.shape) < 0.8, np.nan, X)) for X in (workload.X, workload.X_test))
    return replace(workload, X=X, X_test=X_test)


def _make_one_hot_workload() -> Workload:
    """One-hot encode the text workload, dropping the columns of more than 100 categories."""
    workload = make_text_workload()
    frame = pd.concat([workload.X, workload.X_test])
    X = pd.get_dummies(frame.loc[:, (frame.dtypes != "category") | (frame.nunique() <= 100)]).to_numpy(np.float32)
    return replace(workload, X=X[: len(workload.y)].copy(), X_test=X[len(workload.y) :].copy())


def _make_weighted_workload() -> Workload:
    workload = make_numeric_workload()
    return replace(workload, weights=np.random.default_rng(8).lognormal(size=len(workload.y)))


def _make_sorted_workload() -> Workload:
    workload = make_numeric_workload(class_count=0)
    order = np.argsort(workload.y)
    return replace(workload, X=workload.X[order], y=workload.y[order])


WORKLOAD_FACTORIES: dict[str, Callable[[], Workload]] = {
    "200 rows": lambda: make_numeric_workload(200),
    "5,000,000 rows of 5 columns": lambda: replace(make_numeric_workload(5_000_000, 5), estimator_fraction=0.1),
    "5,000 columns": lambda: replace(make_numeric_workload(2_000, 5_000), estimator_fraction=0.2),
    "100 classes": lambda: replace(make_numeric_workload(10_000, class_count=100), estimator_fraction=0.2),
    "mostly text": make_text_workload,
    "one-hot": _make_one_hot_workload,
    "mostly missing": _make_missing_workload,
    "weighted": _make_weighted_workload,
    "sorted by target": _make_sorted_workload,
    "many ties": lambda: make_numeric_workload(distinct_count=3),
}
