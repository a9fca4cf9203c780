"""Aggregation of an ensemble's trees: how their leaf values combine into raw scores, and those into a prediction."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from hornbeam.inference.links import Link
from hornbeam.inference.weighted_median import compute_weighted_medians


class AggregationMethod(Enum):
    SUM = auto()  # gradient boosting: a leaf holds an update of one raw score
    MEAN = auto()  # the weighted sum, divided by the total tree weight
    SAMME = auto()  # AdaBoost's weighted vote, scaled by the total tree weight and the class count
    MEDIAN = auto()  # the weighted median of the leaf values, in place of their sum
    RULE_VOTE = auto()  # the votes of a rule set, divided by their total


@dataclass(frozen=True, eq=False)
class Aggregation:
    """The rule that combines the leaf values of an ensemble into one prediction."""

    tree_weights: NDArray[np.float64]  # shape (tree_count,)
    output_offsets: NDArray[np.int32]  # per tree, the index of the first raw score that its leaf values are added to
    base_score: NDArray[np.float64]  # the initial value of each raw score
    method: AggregationMethod
    link: Link = Link.IDENTITY
    uses_hard_voting: bool = False  # a leaf gives the whole tree weight to its most probable class

    @classmethod
    def build_mean(cls, tree_count: int, output_count: int, *, uses_hard_voting: bool = False) -> Aggregation:
        """Return the unweighted mean of `tree_count` trees with `output_count` values per leaf."""
        output_offsets = np.zeros(tree_count, np.int32)
        base_score = np.zeros(output_count)
        return cls(
            np.ones(tree_count), output_offsets, base_score, AggregationMethod.MEAN, uses_hard_voting=uses_hard_voting
        )

    @property
    def is_gradient_boosting(self) -> bool:
        """Whether a leaf holds an additive update to a raw score, rather than a prediction."""
        return self.method is AggregationMethod.SUM

    @property
    def score_scale(self) -> float:
        """The factor that converts raw scores to the input of the inverse link."""
        if self.is_gradient_boosting:
            return 1.0
        class_count = len(self.base_score)
        factor = class_count / max(class_count - 1, 1) ** 2 if self.method is AggregationMethod.SAMME else 1.0
        return factor / self.tree_weights.sum()

    def truncate(self, tree_count: int) -> Aggregation:
        """Return the aggregation of the first `tree_count` trees."""
        return replace(
            self, tree_weights=self.tree_weights[:tree_count], output_offsets=self.output_offsets[:tree_count]
        )

    def initialize_raw_scores(self, row_count: int) -> NDArray[np.float64]:
        """Return a new array that holds `base_score` in each of `row_count` rows."""
        raw_scores = np.empty((row_count, len(self.base_score)))
        raw_scores[:] = self.base_score
        return raw_scores

    def compute_raw_scores(self, estimator_outputs: Iterable[NDArray[np.float64]]) -> NDArray[np.float64]:
        """Return `base_score` plus the weighted sum of `estimator_outputs`, which has one array per base estimator.

        For the median, return the outputs stacked as columns instead.
        """
        if self.method is AggregationMethod.MEDIAN:
            return np.hstack(list(estimator_outputs))
        return sum(
            (weight * output for weight, output in zip(self.tree_weights, estimator_outputs, strict=True)),
            self.base_score,
        )

    def apply_inverse_link(self, raw_scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Convert `raw_scores` to class probabilities or regression predictions. May overwrite `raw_scores`."""
        match self.method:
            case AggregationMethod.MEAN:
                raw_scores /= self.tree_weights.sum()
            case AggregationMethod.RULE_VOTE:
                raw_scores /= raw_scores.sum(axis=1, keepdims=True)
            case AggregationMethod.MEDIAN:
                raw_scores = compute_weighted_medians(raw_scores, self.tree_weights)
            case AggregationMethod.SAMME:
                return self.link.apply_inverse(raw_scores, self.score_scale)
        return self.link.apply_inverse(raw_scores)

    def compute_decision_scores(self, raw_scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Convert `raw_scores` to the output of scikit-learn's `decision_function`."""
        class_count = len(self.base_score)
        if self.method is AggregationMethod.SAMME:
            raw_scores = (raw_scores * (class_count / self.tree_weights.sum()) - 1) / max(class_count - 1, 1)
            return raw_scores[:, 1] - raw_scores[:, 0] if class_count == 2 else raw_scores
        return raw_scores[:, 0] if self.link is Link.LOGIT else raw_scores
