"""One resumable booster, which runs boosting iterations and records their losses."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hornbeam.boosting.config import BoosterConfig
from hornbeam.boosting.gradients import BUCKET_COUNT, MIN_LOSS_SUM
from hornbeam.boosting.iteration import run_iterations
from hornbeam.boosting.robust_leaves import LEAVES_PER_BATCH
from hornbeam.boosting.state import (
    TRAINING,
    TRAINING_ROLE,
    VALIDATION,
    VALIDATION_ROLE,
    BoosterData,
    BoosterScratch,
    BoosterState,
    IterationResults,
    SamplingConfig,
    ScoreHistory,
)
from hornbeam.boosting.validation_scores import Scoring, ValidationScorer
from hornbeam.growers.histogram.state import DEPTHWISE, LEAFWISE, SYMMETRIC, BinnedMatrix, GrowerState, HistogramConfig
from hornbeam.growers.histogram.workspace import create_growers
from hornbeam.growers.packer import allocate_packer, get_packed_trees
from hornbeam.inference.links import Link
from hornbeam.objectives.base import Objective, TrainingTarget
from hornbeam.runtime.barrier import register_allreduce_callback
from hornbeam.runtime.jit.simd import LANES, allocate_aligned_zeros
from hornbeam.runtime.threads import ThreadPool, WorkQueue
from hornbeam.training.cart import NO_LIMIT
from hornbeam.tree.packed import PackedTrees, concatenate_trees

GROW_POLICIES = {"leafwise": LEAFWISE, "depthwise": DEPTHWISE, "symmetric": SYMMETRIC}
CELLS_PER_CALL, NODES_PER_CALL, LIST_ITEMS_PER_CALL = 100_000_000, 100_000, 1 << 24
# Bounds on a log-scale leaf value before and after the learning rate, since a Hessian near 0 allows any step.
MAX_DELTA_STEP, MAX_LEAF_VALUE = 20.0, 4.0
# The first loss evaluation is repeated until the logarithms, to base 2, of two consecutive results are this close.
MAX_LOSS_CALIBRATIONS, LOSS_CALIBRATION_BITS = 64, 6.5
LOSS_RESOLUTION = 1e-9  # a smaller relative difference of two loss sums may be due to their quantization


@dataclass(frozen=True)
class TrainingData:
    """The data on this machine's rows that all boosters share."""

    target: TrainingTarget  # with weights normalized to a median of 1
    row_offset: int  # the number of training rows on machines of lower rank
    objective: Objective
    scoring: Scoring | None = None


def build_histogram_config(
    config: BoosterConfig, objective: Objective, row_count: int, monotonic_constraints: NDArray[np.int64]
) -> HistogramConfig:
    """Convert `config` to the grower's configuration for `row_count` rows. `config.max_features` must be a count."""
    max_depth = min(config.max_depth or NO_LIMIT, NO_LIMIT)
    min_samples_leaf = min(config.min_samples_leaf, row_count)
    max_leaves = min(config.max_leaf_nodes or row_count, row_count // min_samples_leaf, 1 << min(max_depth, 62))
    has_identity_link = objective.link is Link.IDENTITY
    return HistogramConfig(
        grow_policy=GROW_POLICIES[config.grow_policy],
        max_leaves=max(1, max_leaves),
        max_depth=max_depth,
        min_samples_leaf=min_samples_leaf,
        l2_regularization=config.l2_regularization * objective.l2_scale,
        category_smoothing=config.category_smoothing,
        max_features=config.max_features,
        uses_random_thresholds=config.splitter == "random",
        gain_noise=config.gain_noise,
        min_relative_gain=config.min_relative_gain,
        is_monotonic=monotonic_constraints.any(),
        monotonic_constraints=monotonic_constraints,
        learning_rate=config.learning_rate,
        max_delta_step=math.inf if has_identity_link else min(MAX_DELTA_STEP, MAX_LEAF_VALUE / config.learning_rate),
    )


class Booster:
    """One sequence of boosted trees, trained and validated on the rows that have those `roles`.

    `loss_curve` holds the mean training and validation loss before the first iteration and after each one. The
    validation loss is NaN unless `has_validation`. `iterations_per_call` is the size of the batches that `update` runs
    without returning to Python. `stopping_curve` is the validation loss up to a constant, and keeps its precision
    where outliers dominate a robust loss. `score_curve` holds the metric of `data.scoring`, and is empty without one.
    """

    def __init__(
        self,
        data: TrainingData,
        binned: BinnedMatrix,
        tree_config: HistogramConfig,
        config: BoosterConfig,
        roles: NDArray[np.uint8],
        thread_pool: ThreadPool,
        *,
        initial_scores: NDArray[np.float64],
        first_iteration: int,
        seed: int,
    ) -> None:
        """Start from `initial_scores`, in user units. `first_iteration` is positive for a warm start."""
        target, objective = data.target, data.objective
        self.first_iteration = first_iteration
        self.loss_curve: list[NDArray[np.float64]] = []
        self.stopping_curve: list[float] = []
        self.score_curve: list[float] = []
        self.previous_improvement = 0.0  # of the validation loss, before a warm start
        self.has_skewed_loss = objective.is_robust or objective.link is Link.LOG
        self._is_robust = objective.is_robust
        self._tree_chunks: list[PackedTrees] = []
        self._errors: list[BaseException] = []
        self._thread_pool = thread_pool
        self._max_leaves = tree_config.max_leaves
        self._max_list_size = self._max_leaves * int(
            binned.bin_counts[binned.byte_column_count :].max(initial=0)
        )  # per tree
        self._output_count = len(objective.base_score)
        self._score_scale, self._loss_scale = objective.score_scale, objective.loss_scale

        row_counts = target.communicator.allreduce_sum(
            np.array([np.count_nonzero(roles == role) for role in (TRAINING_ROLE, VALIDATION_ROLE)])
        )
        self._weight_sums = row_counts.astype(np.float64)
        if target.weights is not None:
            self._weight_sums = target.sum_by_subset(target.weights, roles)
        self.has_validation = bool(self._weight_sums[VALIDATION] > 0)
        self._evaluator = objective.create_evaluator(target, roles)
        self._scorer = None
        if data.scoring and self.has_validation:
            validation_rows = np.flatnonzero(roles == VALIDATION_ROLE).astype(np.int32)
            self._scorer = ValidationScorer(data.scoring, objective, target, validation_rows)
        cell_count = int(row_counts[TRAINING]) * binned.column_count
        trees_per_call = min(
            CELLS_PER_CALL // cell_count,
            NODES_PER_CALL // self._max_leaves,
            LIST_ITEMS_PER_CALL // max(self._max_list_size, 1),
        )
        self.iterations_per_call = min(
            max(1, trees_per_call // self._output_count),
            *(source.max_iterations_per_call for source in (self._evaluator, self._scorer) if source),
        )

        uses_goss = config.sampling == "goss" and config.subsample < 1
        template = BoosterState(
            data=self._build_kernel_data(data, roles, row_counts[TRAINING]),
            sampling=SamplingConfig(seed=seed, subsample=config.subsample, uses_goss=uses_goss),
            split_l2_fraction=config.split_l2_fraction,
            scores=np.empty((self._output_count, binned.row_count)),
            gradients=np.empty((self._output_count, binned.row_count, 2), np.float32),
            external_derivatives=self._evaluator.derivatives,
        )
        growers = create_growers(binned, tree_config, target.communicator.size, BUCKET_COUNT, thread_pool)
        self._states = [self._create_thread_state(template, grower, data) for grower in growers]
        self._evaluate_initial_scores(objective, initial_scores)

    @property
    def iteration_count(self) -> int:
        """The number of iterations that `update` has completed."""
        return len(self.loss_curve) - 1

    @property
    def is_cancelled(self) -> bool:
        return bool(self._thread_pool.cancel_flag[0])

    def update(self, iteration_count: int) -> None:
        """Run `iteration_count` more iterations, or fewer if cancelled, and append their losses to `loss_curve`.

        The result does not depend on how the iterations are divided between calls.
        """
        end = self.iteration_count + iteration_count
        while self.iteration_count < end:
            batch_size = min(end - self.iteration_count, self.iterations_per_call)
            packer = allocate_packer(batch_size * self._output_count, 2 * self._max_leaves, 1)
            packer.category_lists = np.empty(batch_size * self._output_count * self._max_list_size, np.int32)
            results = self._states[0].results = IterationResults(
                packer=packer, loss_sums=np.zeros((batch_size, 2)), validation_changes=np.zeros(batch_size)
            )
            validation_scores = self._allocate_score_history(batch_size)
            self._run_kernel(self.first_iteration + self.iteration_count, batch_size)
            if self.is_cancelled:
                return
            trees = get_packed_trees(packer)
            trees.value[:] *= self._score_scale
            self._tree_chunks.append(replace(trees, category_lists=trees.category_lists.copy()))  # frees the capacity
            self._record_losses(results.loss_sums, results.validation_changes)
            if self._scorer:
                self.score_curve.extend(self._scorer.compute_scores(validation_scores))

    def get_trees(self, iteration_count: int) -> PackedTrees | None:
        """Return the trees of the first `iteration_count` iterations, in user units, or None if no iteration ran."""
        if not self._tree_chunks:
            return None
        self._tree_chunks = [concatenate_trees(self._tree_chunks)]
        return self._tree_chunks[0].slice_trees(0, iteration_count * self._output_count)

    def _build_kernel_data(self, data: TrainingData, roles: NDArray[np.uint8], training_row_count: int) -> BoosterData:
        target = data.target
        return BoosterData(
            **{"labels" if target.class_count else "targets": target.values},
            target_offset=data.objective.target_offset,
            target_scale=data.objective.target_scale,
            weights=np.empty(0) if target.weights is None else target.weights,
            roles=roles,
            output_count=self._output_count,
            row_offset=data.row_offset,
            training_row_count=training_row_count,
            training_weight=self._weight_sums[TRAINING],
            validation_weight=self._weight_sums[VALIDATION],
        )

    def _create_thread_state(self, template: BoosterState, grower: GrowerState, data: TrainingData) -> BoosterState:
        """Return a copy of `template`, which holds the shared fields, for the thread of `grower`."""
        communicator = data.target.communicator
        if communicator.size > 1:
            histogram_words = grower.assignment.splits_per_round_trip * grower.binned.histogram_offsets[-1]
            capacity = max(BUCKET_COUNT, self._max_leaves, histogram_words)
            register_allreduce_callback(grower.group, communicator.allreduce, capacity, self._errors)
        state = template.copy()
        state.grower = grower
        state.max_gains = np.zeros(self._output_count)
        state.history = ScoreHistory()
        if self._scorer:
            rows = self._scorer.rows
            start, end = np.searchsorted(rows, [grower.assignment.row_start, grower.assignment.row_end])
            state.history = ScoreHistory(rows=rows[start:end], first_index=start, row_count=len(rows))
        state.loss = data.objective.create_loss_state()
        state.loss_sums = self._weight_sums + MIN_LOSS_SUM  # a first estimate, which sets the quantization scale
        state.scratch = BoosterScratch(
            probabilities=allocate_aligned_zeros(self._output_count * LANES),
            bucket_counts=np.empty(BUCKET_COUNT, np.int64),
            statistics=allocate_aligned_zeros(4, np.int64),
            distant_leaves=np.empty(LEAVES_PER_BATCH, np.int64),
            tail_weights=np.empty(LEAVES_PER_BATCH, np.int64),
            distance_prefixes=np.empty(LEAVES_PER_BATCH, np.int64),
            step_ranges=np.empty(4 * len(grower.tree.leaves)),
        )
        return state

    def _allocate_score_history(self, iteration_count: int) -> NDArray[np.float64]:
        """Return the array into which the next kernel call copies the scores that the metric needs."""
        scores = np.empty((iteration_count, self._output_count, self._states[0].history.row_count))
        for state in self._states if self._scorer else ():
            state.history.scores = scores
        return scores

    def _run_kernel(self, first_iteration: int, iteration_count: int) -> None:
        states = WorkQueue(self._states)
        self._thread_pool.run(lambda: run_iterations(next(states), first_iteration, iteration_count), len(self._states))
        if self._errors:
            raise self._errors[0]

    def _evaluate_initial_scores(self, objective: Objective, initial_scores: NDArray[np.float64]) -> None:
        """Start the loss curves, and set `previous_improvement`.

        A warm start evaluates the base score first, so that it has the Huber delta and stopping tolerance of one fit.
        """
        base_loss_sums = None
        if self.first_iteration and objective.is_fused:
            base_loss_sums = self._compute_loss_sums(objective.to_kernel_scores(objective.base_score[:, None])).copy()
        loss_sums = self._compute_loss_sums(objective.to_kernel_scores(initial_scores))
        self._record_losses(loss_sums[None], np.zeros(1))
        if self._scorer:
            self.score_curve.extend(self._scorer.compute_scores(self._states[0].scores[None, :, self._scorer.rows]))
        if base_loss_sums is not None and self.has_validation:
            relative_improvement = base_loss_sums[VALIDATION] / loss_sums[VALIDATION] - 1
            if relative_improvement > LOSS_RESOLUTION:
                self.previous_improvement = relative_improvement * self.loss_curve[0][VALIDATION]

    def _compute_loss_sums(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Let the kernel start from `scores`, in its units, and return its training and validation loss sums.

        Each evaluation quantizes the loss relative to the previous result, so it is repeated until the scale converges.
        """
        self._states[0].scores[:] = scores
        loss_sums = self._states[0].loss_sums
        for _ in range(MAX_LOSS_CALIBRATIONS):
            previous_sums = loss_sums.copy()
            self._run_kernel(0, 0)
            if (np.abs(np.log2(loss_sums / previous_sums))[self._weight_sums > 0] < LOSS_CALIBRATION_BITS).all():
                break
        return loss_sums

    def _record_losses(self, kernel_loss_sums: NDArray[np.float64], validation_changes: NDArray[np.float64]) -> None:
        """Pass the current scores to the evaluator, and append a mean loss pair per row of `kernel_loss_sums`."""
        loss_sums = self._evaluator.evaluate(self._states[0].scores, kernel_loss_sums)
        self.loss_curve.extend(loss_sums / np.where(self._weight_sums, self._weight_sums, np.nan))
        if not self._is_robust:
            self.stopping_curve.extend(losses[VALIDATION] for losses in self.loss_curve[-len(loss_sums) :])
            return
        for change in validation_changes * (self._loss_scale / (self._weight_sums[VALIDATION] or np.nan)):
            self.stopping_curve.append(self.stopping_curve[-1] + change if self.stopping_curve else 0.0)
