"""The interface between a booster and the loss that it minimizes."""

import sys
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hornbeam.inference.links import Link
from hornbeam.model_selection.roles import TRAINING, VALIDATION
from hornbeam.objectives.losses import EXTERNAL, LossState
from hornbeam.runtime.communicator import Communicator


@dataclass(frozen=True)
class TrainingTarget:
    """The target and sample weights of this machine's rows."""

    values: NDArray  # class indices of shape (row_count,), or floats of shape (row_count, 1)
    class_count: int  # 0 for regression
    weights: NDArray[np.float64] | None
    training_row_count: int  # the user's validation rows come after these
    sample_rows: NDArray[np.int64]  # this machine's part of a sample of all machines' training rows
    communicator: Communicator

    def sum_by_subset(self, row_values: NDArray[np.float64], roles: NDArray[np.uint8]) -> NDArray[np.float64]:
        """Return the sums of `row_values` over the training rows and over the validation rows of all machines."""
        masks = roles == TRAINING, roles == VALIDATION
        return np.array([self.communicator.sum_reproducibly(row_values[mask]) for mask in masks])


class LossEvaluator:
    """Supplies one booster's gradients, Hessians and losses.

    This class serves the pointwise losses that are fused into the boosting kernel. A loss that is evaluated outside
    the kernel overrides `evaluate` to fill `derivatives`, and allows one iteration per kernel call.
    """

    max_iterations_per_call = sys.maxsize
    # Unweighted gradients and Hessians for the next iteration, shape (output_count, 2, row_count); empty if fused.
    derivatives: NDArray[np.float32] = np.empty(0, np.float32)

    def __init__(self, loss_scale: float) -> None:
        self._loss_scale = loss_scale

    def evaluate(self, scores: NDArray[np.float64], kernel_loss_sums: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the weighted training and validation loss sums in user units, shaped like `kernel_loss_sums`.

        It is called before the first iteration and after each kernel call, with the current `scores` in kernel units,
        of shape (output_count, row_count). `kernel_loss_sums` has a row for each iteration of that call.
        """
        return kernel_loss_sums * self._loss_scale


@dataclass(frozen=True, kw_only=True)
class Objective:
    """A loss with its link, base score and units for one training target. It holds no per-row data."""

    loss_type: int
    link: Link
    base_score: NDArray[np.float64]  # initial raw score per output, in user units
    quantile: float = 0.5  # see `LossState.quantile`
    is_robust: bool = False  # see `RegressionLoss.is_robust`
    target_scale: float = 1.0  # kernel target = (user target - target_offset) * target_scale
    target_offset: float = 0.0
    l2_scale: float = 1.0  # converts `l2_regularization` to the kernel's Hessian units
    score_scale: float = 1.0  # user score = kernel score * score_scale + score_offset
    score_offset: float = 0.0
    loss_scale: float = 1.0  # reported loss = kernel loss * loss_scale

    @property
    def is_fused(self) -> bool:
        """Whether the boosting kernel evaluates the loss, so that boosters can train concurrently."""
        return self.loss_type != EXTERNAL

    def to_kernel_scores(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Convert raw `scores` from user units to kernel units."""
        return (scores - self.score_offset) / self.score_scale

    def create_loss_state(self) -> LossState:
        """Return one thread's parameters of the loss."""
        return LossState(loss_type=self.loss_type, is_robust=self.is_robust, quantile=self.quantile)

    def create_evaluator(self, target: TrainingTarget, roles: NDArray[np.uint8]) -> LossEvaluator:
        """Return the evaluator of a booster in which the rows of `target` have the given `roles`."""
        return LossEvaluator(self.loss_scale)
