"""Drive a booster until its validation loss or metric stops improving."""

import sys

from hornbeam.boosting.booster import Booster
from hornbeam.boosting.config import BoosterConfig
from hornbeam.boosting.state import VALIDATION

# Relative to the improvement so far. The loss itself may be dominated by outliers that no iteration can fit.
EARLY_STOPPING_TOLERANCE = 1e-7


class EarlyStopping:
    """Updates `booster` up to `config.n_estimators` or until early stopping, and tracks the iterations to keep.

    Without validation rows, all iterations are kept. Otherwise at least one is, except after a warm start.
    """

    def __init__(self, booster: Booster, config: BoosterConfig) -> None:
        self.booster = booster
        self._max_iterations = config.n_estimators - booster.first_iteration
        self._n_iter_no_change = config.n_iter_no_change if booster.has_validation else self._max_iterations
        self._best_iteration = int(booster.first_iteration == 0)

    @property
    def kept_count(self) -> int:
        return min(self._best_iteration, self.booster.iteration_count)

    @property
    def remaining_count(self) -> int:
        """The iterations that will run even if none of them improves."""
        end = min(self._max_iterations, self._best_iteration + self._n_iter_no_change)
        return 0 if self.booster.is_cancelled else max(end - self.booster.iteration_count, 0)

    @property
    def progress(self) -> float:
        """The estimated fraction of the iterations that have run."""
        expected_count = min(self._max_iterations, 1.5 * self._best_iteration + self._n_iter_no_change)
        return self.booster.iteration_count / expected_count

    def advance(self, max_count: int = sys.maxsize) -> None:
        """Run one batch of at most `max_count` iterations. The result does not depend on the batch sizes."""
        booster, start = self.booster, self.booster.iteration_count
        booster.update(min(self.remaining_count, booster.iterations_per_call, max_count))
        for iteration in range(start + 1, booster.iteration_count + 1):
            if not booster.has_validation or self._is_improvement(iteration):
                self._best_iteration = iteration

    def _is_improvement(self, iteration: int) -> bool:
        """Compare by the metric, and by the loss where that ties: a metric of classes is flat in early iterations."""
        booster, losses, scores = self.booster, self.booster.stopping_curve, self.booster.score_curve
        if scores and abs(scores[iteration] - scores[self._best_iteration]) > 0:  # false for NaN
            return scores[iteration] > scores[self._best_iteration]
        loss = losses[iteration]
        min_improvement = EARLY_STOPPING_TOLERANCE * abs(booster.previous_improvement + losses[0] - loss)
        if booster.has_skewed_loss:  # the largest rows dominate the initial loss, and the smallest converge last
            min_improvement = min(min_improvement, EARLY_STOPPING_TOLERANCE * booster.loss_curve[iteration][VALIDATION])
        return loss < losses[self._best_iteration] - min_improvement
