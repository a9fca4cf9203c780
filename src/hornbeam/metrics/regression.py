"""Regression metrics.

`y_true` has shape (row_count, target_count), `y_pred` broadcasts to it, and `weights` has one value per row.
"""

import math

import numpy as np
from numpy.typing import NDArray


def compute_absolute_errors(y_true: NDArray, y_pred: NDArray) -> NDArray[np.float64]:
    """Return the absolute error of each row and target."""
    return np.abs(y_true - y_pred)


def compute_squared_errors(y_true: NDArray, y_pred: NDArray) -> NDArray[np.float64]:
    """Return the squared error of each row and target."""
    return np.square(y_true - y_pred)


def compute_mae(y_true: NDArray, y_pred: NDArray, weights: NDArray | None = None) -> float:
    """Return the mean absolute error, pooled over the targets."""
    return _pool_errors(compute_absolute_errors(y_true, y_pred), weights)


def compute_mse(y_true: NDArray, y_pred: NDArray, weights: NDArray | None = None) -> float:
    """Return the mean squared error, pooled over the targets."""
    return _pool_errors(compute_squared_errors(y_true, y_pred), weights)


def compute_rmse(y_true: NDArray, y_pred: NDArray, weights: NDArray | None = None) -> float:
    """Return the square root of the mean squared error, which is pooled over the targets first."""
    return math.sqrt(compute_mse(y_true, y_pred, weights))


def compute_r2(y_true: NDArray, y_pred: NDArray, weights: NDArray | None = None, *, pool_targets: bool) -> float:
    """Return the coefficient of determination, or NaN if there are fewer than two rows.

    With `pool_targets`, the errors of all targets are pooled, and the result is NaN if all targets are constant.
    Otherwise it is the mean of the targets' R², as in scikit-learn's `r2_score`.
    """
    if len(y_true) < 2:
        return math.nan
    means = np.average(y_true, axis=0, weights=weights)
    if pool_targets:
        variance = compute_mse(y_true, means, weights)
        return compute_r2_from_errors(compute_mse(y_true, y_pred, weights), variance) if variance else math.nan
    row_weights = 1.0 if weights is None else weights[:, None]
    model_errors = (row_weights * compute_squared_errors(y_true, y_pred)).sum(axis=0)
    baseline_errors = (row_weights * compute_squared_errors(y_true, means)).sum(axis=0)
    return compute_r2_from_errors(model_errors, baseline_errors)


def compute_r2_from_errors(model_errors: NDArray | float, baseline_errors: NDArray | float) -> float:
    """Return the mean R² of the targets, from the squared errors of the model and of the mean, reduced over the rows.

    A constant target, whose `baseline_errors` is 0, scores 1 if it is predicted exactly and 0 otherwise.
    """
    ratios = np.where(model_errors > 0, 1.0, model_errors)
    np.divide(model_errors, baseline_errors, out=ratios, where=baseline_errors != 0)
    return float(np.mean(1 - ratios))


def _pool_errors(errors: NDArray[np.float64], weights: NDArray | None) -> float:
    return float(errors.mean() if weights is None else np.average(errors.mean(axis=1), weights=weights))
