"""The area under the ROC curve, fast enough to evaluate after every boosting iteration."""

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.jit import Floats, Ints, Struct, kernel


class _AucTask(Struct):
    scores: Floats  # shape (ranking_count, row_count)
    orders: Ints  # the argsort of each row of `scores`
    signed_weights: Floats  # per row: positive for the positive class, and negative for the other
    pair_weights: Floats  # output, per ranking: the weight of the (negative, positive) pairs in ascending order


def compute_binary_aucs(
    is_positive: NDArray[np.bool_], scores: NDArray[np.float64], weights: NDArray[np.float64] | None = None
) -> NDArray[np.float64]:
    """Return the ROC AUC of each row of `scores`, of shape (ranking_count, row_count). It is NaN with one class."""
    weights = np.ones(len(is_positive)) if weights is None else weights / weights.max()
    scores = np.ascontiguousarray(scores, np.float64)
    task = _AucTask(
        scores=scores,
        orders=np.argsort(scores, axis=1),
        signed_weights=np.where(is_positive, weights, -weights),
        pair_weights=np.empty(len(scores)),
    )
    _sum_ordered_pairs(task)
    return task.pair_weights / (weights[is_positive].sum() * weights[~is_positive].sum() or np.nan)


@kernel
def _sum_ordered_pairs(task: _AucTask) -> None:
    """Sum the trapezoids of the ROC curve, one per run of equal scores. Tied pairs count half."""
    signed_weights, row_count = task.signed_weights, len(task.signed_weights)
    for ranking in range(len(task.pair_weights)):
        scores, order = task.scores[ranking * row_count :], task.orders[ranking * row_count :]
        total = negatives = tied_negatives = tied_positives = previous_score = 0.0
        for position in range(row_count):
            score, weight = scores[order[position]], signed_weights[order[position]]
            is_tied = score == previous_score  # unpredictable, so it is a factor and not a branch
            positive, negative = max(weight, 0.0), max(-weight, 0.0)
            tied_positives = tied_positives * is_tied + positive
            tied_negatives = tied_negatives * is_tied + negative
            negatives += negative
            total += positive * (2 * negatives - tied_negatives) + negative * tied_positives
            previous_score = score
        task.pair_weights[ranking] = total / 2
