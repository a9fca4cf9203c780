"""Impurity criteria for CART splits. docs/architecture.md shows how to add one.

Every criterion except absolute error is a divergence from the node's mean, summed over rows. In classification, each
class fraction is such a mean.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.jit import Floats, Struct, helper, inline, kernel

SQUARED_DIVERGENCE, ENTROPY_DIVERGENCE, ABSOLUTE_DIVERGENCE = range(3)


@dataclass(frozen=True)
class Criterion:
    """An impurity criterion, defined by its divergence and scaling."""

    divergence_type: int  # one of the *_DIVERGENCE constants
    is_classification: bool = False
    homogeneity_degree: int = 1  # scaling the target by c scales the impurity by c ** homogeneity_degree
    impurity_factor: float = 1.0  # converts the divergence to the reported impurity, such as nats to bits
    requires_positive_means: bool = False

    def get_impurity_scale(self, output_count: int) -> float:
        """Return the factor that converts divergences, summed over `output_count` classes or targets, to impurity."""
        return self.impurity_factor / (1 if self.is_classification else output_count)


CRITERIA = {
    "gini": Criterion(SQUARED_DIVERGENCE, is_classification=True),
    "entropy": Criterion(ENTROPY_DIVERGENCE, is_classification=True, impurity_factor=1 / math.log(2)),
    "log_loss": Criterion(ENTROPY_DIVERGENCE, is_classification=True, impurity_factor=1 / math.log(2)),
    "squared_error": Criterion(SQUARED_DIVERGENCE, homogeneity_degree=2),
    "absolute_error": Criterion(ABSOLUTE_DIVERGENCE),
    "poisson": Criterion(ENTROPY_DIVERGENCE, requires_positive_means=True),
}


@inline
def compute_divergence(divergence_type: int, residual: float, mean: float) -> float:
    """Return the loss of predicting `mean` for the value `mean + residual`."""
    if divergence_type == SQUARED_DIVERGENCE:
        return residual * residual
    if divergence_type == ENTROPY_DIVERGENCE:
        return _compute_relative_entropy(residual, mean)
    return abs(residual)


@inline
def compute_bound_factor(divergence_type: int, mean: float) -> float:
    """Return a factor c such that `c * residual**2` is an upper bound on the divergence from `mean`.

    The tighter the bound, the fewer candidate splits need an exact gain.
    """
    return 1 / mean if divergence_type == ENTROPY_DIVERGENCE else 1.0


@helper
def _compute_relative_entropy(residual: float, mean: float) -> float:
    """Return the generalized Kullback-Leibler divergence of `mean + residual` from `mean`."""
    if residual <= -mean:
        return mean
    ratio = residual / mean
    if abs(ratio) < 1e-4:  # a Taylor series avoids cancellation between the two terms
        return residual * ratio * (0.5 - ratio * (1 / 6 - ratio / 12))
    return (mean + residual) * math.log1p(ratio) - residual


def get_criterion_names(*, is_classification: bool) -> list[str]:
    return [name for name, criterion in CRITERIA.items() if criterion.is_classification == is_classification]


class _DivergenceBuffers(Struct):
    """Arguments of `_compute_divergences_in_place`."""

    residuals: Floats  # overwritten with the divergences
    means: Floats


def compute_row_divergences(
    criterion: Criterion, values: NDArray[np.float64], means: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the divergence of each row of `values` from the same row of `means`, in units of impurity."""
    buffers = _DivergenceBuffers(residuals=np.subtract(values, means, order="C"), means=np.ascontiguousarray(means))
    _compute_divergences_in_place(buffers, criterion.divergence_type)
    return buffers.residuals.sum(axis=1) * criterion.get_impurity_scale(values.shape[1])


@kernel
def _compute_divergences_in_place(buffers: _DivergenceBuffers, divergence_type: int) -> None:
    for index in range(len(buffers.means)):
        buffers.residuals[index] = compute_divergence(divergence_type, buffers.residuals[index], buffers.means[index])
