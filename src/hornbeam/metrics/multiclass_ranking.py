"""ROC AUC and average precision of every class against the others, in one pass over the probabilities.

Both depend only on where the other rows rank among a class's own rows. With many classes those are few, so a binary
search replaces the sort of all rows per class.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.jit import Floats, Ints, Struct, inline, kernel


class ClassRankingMetrics(NamedTuple):
    """One value per class, which is NaN where the metric is undefined."""

    roc_aucs: NDArray[np.float64]
    average_precisions: NDArray[np.float64]


class _RankingTask(Struct):
    probabilities: Floats  # shape (row_count, class_count)
    labels: Ints
    weights: Floats
    offsets: Ints  # per class, the start of its thresholds; then their total number
    min_thresholds: Floats  # per class; infinite if it has none
    thresholds: Floats  # per class, the distinct probabilities of its own rows, ascending
    # Per threshold, the weight of the class's rows at it, of other rows at it, and of other rows up to the next one.
    positive_weights: Floats
    tied_weights: Floats
    above_weights: Floats
    # Outputs per class.
    misordered_weights: Floats  # of the (negative, positive) pairs; tied pairs count half
    precision_sums: Floats


def compute_class_rankings(y_true: NDArray, probabilities: NDArray, weights: NDArray | None) -> ClassRankingMetrics:
    """Return the metrics of each column of `probabilities`."""
    class_count = probabilities.shape[1]
    weights = np.ones(len(y_true)) if weights is None else weights / weights.max()
    rows = np.flatnonzero(weights)
    labels, scores = y_true[rows], probabilities[rows, y_true[rows]].astype(np.float64)
    order = np.lexsort((scores, labels))
    labels, scores = labels[order], scores[order]
    starts = np.flatnonzero(np.append(True, (labels[1:] != labels[:-1]) | (scores[1:] != scores[:-1])))
    min_thresholds = np.full(class_count, np.inf)
    np.minimum.at(min_thresholds, labels, scores)
    task = _RankingTask(
        probabilities=np.ascontiguousarray(probabilities, np.float64),
        labels=y_true.astype(np.int64),
        weights=weights.astype(np.float64),
        offsets=np.searchsorted(labels[starts], np.arange(class_count + 1)),
        min_thresholds=min_thresholds,
        thresholds=scores[starts],
        positive_weights=np.add.reduceat(weights[rows[order]], starts, dtype=np.float64),
        tied_weights=np.zeros(len(starts) + 1),  # a last class without rows adds 0 to the extra entry
        above_weights=np.zeros(len(starts)),
        misordered_weights=np.zeros(class_count),
        precision_sums=np.zeros(class_count),
    )
    _rank_classes(task)
    totals = np.bincount(y_true, weights, class_count)
    # Subtracting a dominant class from the total would lose the weight of the others.
    other_totals = np.append(0, totals[:-1].cumsum()) + np.append(totals[:0:-1].cumsum()[::-1], 0)
    with np.errstate(invalid="ignore"):
        return ClassRankingMetrics(1 - task.misordered_weights / (totals * other_totals), task.precision_sums / totals)


@kernel
def _rank_classes(task: _RankingTask) -> None:
    """Add each row's weight to the threshold at or below it in every other class, and sum the metrics."""
    offsets, min_thresholds, tied_weights = task.offsets, task.min_thresholds, task.tied_weights
    class_count = len(min_thresholds)
    for row in range(len(task.labels)):
        scores, label, row_weight = task.probabilities[row * class_count :], task.labels[row], task.weights[row]
        for class_index in range(class_count):
            score, weight = scores[class_index], row_weight * (class_index != label)
            if score > min_thresholds[class_index]:
                _add_negative(task, offsets[class_index], offsets[class_index + 1], score, weight)
            else:  # most cells, so this has no branch on the tie
                tied_weights[offsets[class_index]] += weight * (score == min_thresholds[class_index])
    for class_index in range(class_count):
        positives = negatives = 0.0
        for index in range(offsets[class_index + 1] - 1, offsets[class_index] - 1, -1):
            weight = task.positive_weights[index]
            negatives += task.above_weights[index]
            task.misordered_weights[class_index] += weight * (negatives + tied_weights[index] / 2)
            negatives += tied_weights[index]
            positives += weight
            task.precision_sums[class_index] += weight * (positives / (positives + negatives))


@inline
def _add_negative(task: _RankingTask, start: int, end: int, score: float, weight: float) -> None:
    """Add `weight` at the last of `thresholds[start:end]` that is at most `score`, which the first one is."""
    while end - start > 1:
        middle = (start + end) >> 1
        if task.thresholds[middle] <= score:
            start = middle
        else:
            end = middle
    is_tied = task.thresholds[start] == score
    task.tied_weights[start] += weight * is_tied
    task.above_weights[start] += weight * (not is_tied)
