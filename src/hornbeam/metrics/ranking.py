"""Metrics of the order of the predicted probabilities.

The arguments are those of the classification metrics. With a `positive_class`, a metric is that of this class against
all others. Otherwise it is the unweighted mean over the classes for which it is defined, or NaN if there is none.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hornbeam.metrics.multiclass_ranking import compute_class_rankings
from hornbeam.metrics.ranking_kernel import compute_binary_aucs

MAX_SORTED_CLASSES = 16  # with more, one pass over all classes is faster than a sort per class


@dataclass(frozen=True)
class SortedScores:
    """The scores of a set of rows in ascending order, from which the weight above any threshold follows by search."""

    values: NDArray[np.float64]
    weights: NDArray[np.float64] | None
    suffix_weights: NDArray[np.float64]  # element i is the weight of `values[i:]`; the last one is 0

    @classmethod
    def from_rows(cls, scores: NDArray, is_selected: NDArray[np.bool_], weights: NDArray | None) -> SortedScores:
        """Sort the `scores` of the selected rows of positive weight."""
        if weights is None:  # sorting values is several times faster than sorting indices
            values = np.sort(scores[is_selected])
            return cls(values, None, np.arange(len(values), -1, -1, dtype=np.float64))
        rows = np.flatnonzero(is_selected & (weights > 0))
        rows = rows[np.argsort(scores[rows])]
        sorted_weights = weights[rows]
        return cls(scores[rows], sorted_weights, np.append(np.cumsum(sorted_weights[::-1])[::-1], 0.0))

    @property
    def total_weight(self) -> float:
        return float(self.suffix_weights[0])

    def sum_weights_above(self, thresholds: NDArray) -> NDArray[np.float64]:
        """Return, for each of `thresholds`, the weight of the rows whose score is greater or equal."""
        return self.suffix_weights[np.searchsorted(self.values, thresholds)]


def sort_scores_by_outcome(
    y_true: NDArray, probabilities: NDArray, weights: NDArray | None, class_index: int
) -> tuple[SortedScores, SortedScores]:
    """Return the probabilities of the class `class_index` among the rows of that class, and among the other rows."""
    scores = np.ascontiguousarray(probabilities[:, class_index])
    is_positive = y_true == class_index
    return SortedScores.from_rows(scores, is_positive, weights), SortedScores.from_rows(scores, ~is_positive, weights)


def compute_roc_auc(
    y_true: NDArray, probabilities: NDArray, weights: NDArray | None = None, positive_class: int | None = None
) -> float:
    """Return the area under the ROC curve. It is defined for a class if there are rows both of it and of another."""
    if positive_class is None and probabilities.shape[1] > MAX_SORTED_CLASSES:
        return _average_defined(compute_class_rankings(y_true, probabilities, weights).roc_aucs)
    return _average_classes(_compute_class_roc_auc, y_true, probabilities, weights, positive_class)


def compute_average_precision(
    y_true: NDArray, probabilities: NDArray, weights: NDArray | None = None, positive_class: int | None = None
) -> float:
    """Return the average precision, without interpolation. It is defined for a class that has rows."""
    if positive_class is None and probabilities.shape[1] > MAX_SORTED_CLASSES:
        return _average_defined(compute_class_rankings(y_true, probabilities, weights).average_precisions)
    return _average_classes(_compute_class_average_precision, y_true, probabilities, weights, positive_class)


def _compute_class_roc_auc(y_true: NDArray, probabilities: NDArray, weights: NDArray | None, class_index: int) -> float:
    return float(compute_binary_aucs(y_true == class_index, probabilities[None, :, class_index], weights)[0])


def _compute_class_average_precision(
    y_true: NDArray, probabilities: NDArray, weights: NDArray | None, class_index: int
) -> float:
    """Return the mean, over the rows of the class, of the precision with the row's probability as the threshold."""
    positives, negatives = sort_scores_by_outcome(y_true, probabilities, weights, class_index)
    if not positives.total_weight:
        return math.nan
    true_positives = positives.sum_weights_above(positives.values)
    precisions = true_positives / (true_positives + negatives.sum_weights_above(positives.values))
    return float(np.average(precisions, weights=positives.weights))


def _average_classes(
    compute_class_metric: Callable[[NDArray, NDArray, NDArray | None, int], float],
    y_true: NDArray,
    probabilities: NDArray,
    weights: NDArray | None,
    positive_class: int | None,
) -> float:
    classes = np.flatnonzero(np.bincount(y_true)).tolist() if positive_class is None else [positive_class]
    return _average_defined(compute_class_metric(y_true, probabilities, weights, index) for index in classes)


def _average_defined(values: Iterable[float]) -> float:
    defined_values = [value for value in values if not math.isnan(value)]
    return float(np.mean(defined_values)) if defined_values else math.nan
