"""Benchmark datasets: synthetic ones, and real ones from Parquet files whose last column is the target."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

# (row_count, column_count, class_count); a class_count of 0 means regression.
SYNTHETIC_SHAPES = {
    "two classes": (100_000, 30, 2),
    "two classes, large": (500_000, 30, 2),
    "six classes": (100_000, 30, 6),
    "regression": (100_000, 30, 0),
    "wide": (20_000, 400, 2),
    "small": (2_000, 30, 2),
}
# A numeric target is a class label if it has two distinct values or its name ends with one of these suffixes.
CLASS_TARGET_SUFFIXES = ("type", "class", "label")
TEST_FRACTION = 0.25
TABLES_HELP = "directory of Parquet files, each with the target as its last column"


@dataclass(frozen=True)
class Workload:
    name: str
    X: Any  # a float32 array, or a data frame whose string columns are categorical
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray
    class_count: int  # 0 for regression
    weights: np.ndarray | None = None
    estimator_fraction: float = 1.0  # scales n_estimators where the full ensemble would take too long

    def compute_loss(self, predictions: np.ndarray, *, use_log_loss: bool = False) -> float:
        """Return the test loss: the RMSE for regression, else the Brier score or, if `use_log_loss`, the log loss."""
        if not self.class_count:
            return float(np.sqrt(np.mean((predictions - self.y_test) ** 2)))
        if use_log_loss:
            return float(-np.log(np.maximum(predictions[np.arange(len(predictions)), self.y_test], 1e-15)).mean())
        return float(np.square(predictions - np.eye(self.class_count)[self.y_test]).sum(axis=1).mean() / 2)


def make_target(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    signal = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + np.abs(X[:, 3]) + X[:, 4:12].sum(axis=1) / 3
    return signal + rng.standard_normal(len(X)) * 0.7


def make_synthetic_workload(name: str, row_count: int, column_count: int, class_count: int) -> Workload:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2 * row_count, column_count), dtype=np.float32)
    y = make_target(X, rng)
    if class_count:
        y = np.searchsorted(np.quantile(y, np.arange(1, class_count) / class_count), y)
    return Workload(name, X[:row_count], y[:row_count], X[row_count:], y[row_count:], class_count)


def load_workload(path: Path, seed: int = 0, max_rows: int | None = None) -> Workload:
    table = pd.read_parquet(path).sample(frac=1, random_state=seed)[:max_rows].reset_index(drop=True)
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number").columns, "category"))
    is_regression = y.dtype.kind in "if" and y.nunique() > 2 and not str(y.name).lower().endswith(CLASS_TARGET_SUFFIXES)
    class_count = 0 if is_regression else y.nunique()
    y = y.to_numpy(float) if is_regression else pd.factorize(y, sort=True)[0]
    train_count = int(len(y) * (1 - TEST_FRACTION))
    return Workload(
        path.stem, X[:train_count].copy(), y[:train_count], X[train_count:].copy(), y[train_count:], class_count
    )


def iter_workloads(directory: Path | None, names: list[str]) -> Iterator[Workload]:
    """Yield the synthetic workloads, then those in `directory`. A non-empty `names` selects a subset."""
    for name, shape in SYNTHETIC_SHAPES.items():
        if not names or name in names:
            yield make_synthetic_workload(name, *shape)
    if directory:
        for path in sorted(directory.glob("*.parquet")):
            if not names or path.stem in names:
                yield load_workload(path)
