"""The objective of a user-defined loss function, which is evaluated in Python between kernel calls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from hornbeam.exceptions import InputError
from hornbeam.objectives.base import LossEvaluator, Objective, TrainingTarget

type CustomLoss = Callable[[NDArray, NDArray[np.float64]], Any]  # (y_true, raw_scores) -> (gradients, Hessians)


@dataclass(frozen=True, kw_only=True)
class CustomObjective(Objective):
    """An objective whose gradients and Hessians come from `function`, in user units."""

    function: CustomLoss

    @override
    def create_evaluator(self, target: TrainingTarget, roles: NDArray[np.uint8]) -> LossEvaluator:
        return _CustomLossEvaluator(self, target, roles)


class _CustomLossEvaluator(LossEvaluator):
    """Calls a user-defined loss and validates its result.

    The function returns no loss value, so each row's loss starts at 0 and integrates its gradient along its scores
    with the trapezoidal rule.
    """

    max_iterations_per_call = 1

    def __init__(self, objective: CustomObjective, target: TrainingTarget, roles: NDArray[np.uint8]) -> None:
        self._function = objective.function
        self._target = target
        self._roles = roles
        self._row_losses = np.zeros(len(roles))
        self._previous_scores: NDArray[np.float64] | None = None
        self.derivatives = np.zeros((len(objective.base_score), 2, len(roles)), np.float32)

    @override
    def evaluate(self, scores: NDArray[np.float64], kernel_loss_sums: NDArray[np.float64]) -> NDArray[np.float64]:
        previous_gradients = self.derivatives[:, 0].astype(np.float64)
        self._update_derivatives(scores[0].copy() if len(scores) == 1 else scores.T.copy())
        if self._previous_scores is not None:
            mean_gradients = (previous_gradients + self.derivatives[:, 0]) / 2
            self._row_losses += (mean_gradients * (scores - self._previous_scores)).sum(axis=0)
        self._previous_scores = scores.copy()
        weights = 1.0 if self._target.weights is None else self._target.weights
        return self._target.sum_by_subset(self._row_losses * weights, self._roles)[None]

    def _update_derivatives(self, user_scores: NDArray[np.float64]) -> None:
        y_true = self._target.values.reshape(-1)  # a new view
        y_true.flags.writeable = False
        result = self._function(y_true, user_scores)
        try:
            gradient, hessian = result
            if np.shape(gradient) != user_scores.shape:
                raise ValueError
            with np.errstate(over="ignore"):
                self.derivatives[:, 0] = np.transpose(gradient)
                self.derivatives[:, 1] = np.broadcast_to(hessian, user_scores.shape).T
        except TypeError, ValueError:
            raise InputError(f"loss must return gradients and Hessians, each of shape {user_scores.shape}.") from None
        if not np.isfinite(self.derivatives).all() or self.derivatives[:, 1].min(initial=0) < 0:
            raise InputError("loss must return finite gradients and finite, non-negative Hessians.")
