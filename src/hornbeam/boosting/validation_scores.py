"""The metric by which a booster stops early, where that is not its loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.target_schema import TargetSchema
from hornbeam.exceptions import InputError
from hornbeam.metrics.ranking_kernel import compute_binary_aucs
from hornbeam.metrics.scorers import build_scorer
from hornbeam.objectives.base import Objective, TrainingTarget

MAX_SCORES_PER_CALL = 1 << 20


@dataclass(frozen=True)
class Scoring:
    """The `scoring` parameter, with the schema that decodes the targets and predictions for it."""

    scorer: Any  # a scikit-learn scorer, or its name
    target_schema: TargetSchema

    @property
    def is_auc(self) -> bool:
        """Whether the scorer is a ROC AUC that `compute_binary_aucs` gives much faster."""
        is_binary = len(self.target_schema.classes) == 2
        return self.scorer == "roc_auc_ovr" or (self.scorer == "roc_auc" and is_binary)


class ValidationScorer:
    """Scores the validation `rows` of one booster. On a cluster, every machine scores the rows of all machines."""

    def __init__(self, scoring: Scoring, objective: Objective, target: TrainingTarget, rows: NDArray[np.int32]) -> None:
        self.rows = rows
        self._scoring, self._objective, self._communicator = scoring, objective, target.communicator
        self._y_true = self._gather(target.values[rows], 0)
        self._weights = None if target.weights is None else self._gather(target.weights[rows], 0)
        self._scorer = build_scorer(scoring.scorer, scoring.target_schema, self._y_true, self._weights, objective.link)
        self.max_iterations_per_call = max(1, MAX_SCORES_PER_CALL // (len(self._y_true) * len(objective.base_score)))

    def compute_scores(self, kernel_scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the metric, or NaN, for raw scores of shape (iteration_count, output_count, len(rows))."""
        kernel_scores = self._gather(kernel_scores, 2)
        if self._scoring.is_auc:
            return self._compute_aucs(kernel_scores)
        raw_scores = kernel_scores * self._objective.score_scale + self._objective.score_offset
        return np.array([self._scorer(np.ascontiguousarray(scores.T)) for scores in raw_scores])

    def _compute_aucs(self, raw_scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the binary AUC, or the mean one-vs-rest AUC over the classes that the validation rows have."""
        if raw_scores.shape[1] == 1:
            return compute_binary_aucs(self._y_true == 1, raw_scores[:, 0], self._weights)
        probabilities = np.stack(
            [self._objective.link.apply_inverse(scores.T.copy(order="K")).T for scores in raw_scores]
        )
        aucs = [
            compute_binary_aucs(self._y_true == label, probabilities[:, label], self._weights)
            for label in np.unique(self._y_true)
        ]
        return np.mean(aucs, axis=0)

    def _gather(self, values: NDArray, axis: int) -> NDArray:
        return values if self._communicator.size == 1 else np.concatenate(self._communicator.allgather(values), axis)


def require_defined_score(scoring: Scoring, score_curves: list[NDArray[np.float64]]) -> None:
    """Raise `InputError` if no booster could compute the metric. One that alone cannot stops on its loss."""
    if all(np.isnan(curve).all() for curve in score_curves):
        raise InputError(f"scoring={scoring.scorer!r} is undefined on the validation rows, which may lack a class.")
