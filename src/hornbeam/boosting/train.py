"""Train the boosters of a gradient boosting ensemble on one machine's shard."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hornbeam.boosting.binned_dataset import Shard
from hornbeam.boosting.booster_factory import BoosterFactory, WarmStart
from hornbeam.boosting.config import BoosterConfig, BoostingConfig
from hornbeam.boosting.early_stopping import EarlyStopping
from hornbeam.boosting.validation_scores import require_defined_score
from hornbeam.data.derived_features import DerivedFeatures
from hornbeam.model_selection.plan import ValidationPlan
from hornbeam.model_selection.roles import TRAINING, VALIDATION
from hornbeam.objectives.base import Objective
from hornbeam.preprocessing.target_encoding import pack_encodings
from hornbeam.runtime.communicator import Communicator
from hornbeam.runtime.monitor import IterationMonitor
from hornbeam.runtime.progress import get_progress_callback, track_subtask
from hornbeam.runtime.threads import ThreadPool
from hornbeam.tree.packed import PackedTrees

LONG_CALL_CELLS = 10_000_000  # kernel calls on a larger shard count as long-running


@dataclass(frozen=True)
class BoosterResult:
    """The result of training one booster."""

    trees: PackedTrees | None  # their encoded columns refer to this result's `derived_features`
    derived_features: DerivedFeatures
    base_shift: NDArray[np.float64]  # its base score minus the objective's
    loss_curve: NDArray[np.float64]  # training and validation loss, shape (iterations run + 1, 2)
    score_curve: NDArray[np.float64]  # the metric of `scoring` at the same points; NaN where there is none


@dataclass(frozen=True)
class _BoosterRun:
    """A booster in training."""

    stopping: EarlyStopping
    derived_features: DerivedFeatures
    base_shift: NDArray[np.float64]

    def get_result(self) -> BoosterResult:
        booster = self.stopping.booster
        score_curve = np.array(booster.score_curve or [np.nan] * len(booster.loss_curve))
        trees = booster.get_trees(self.stopping.kept_count)
        return BoosterResult(trees, self.derived_features, self.base_shift, np.array(booster.loss_curve), score_curve)


class EnsembleTrainer:
    """Trains one booster per entry of `config.booster_configs`. On a cluster, every machine has one for its `shard`.

    `plan` covers the training rows of `shard`. It may be None unless `requires_plan`. Boosters train
    concurrently only on a single machine and with a built-in loss. Threads beyond one per concurrent booster cooperate
    on each tree.
    """

    def __init__(
        self,
        shard: Shard,
        plan: ValidationPlan | None,
        config: BoostingConfig,
        thread_count: int,
        communicator: Communicator,
    ) -> None:
        self._shard, self._plan, self._config = shard, plan, config
        self._factory = BoosterFactory.from_shard(shard, plan.units if plan else None, config, communicator)
        self.objective: Objective = self._factory.data.objective
        self._thread_pool = ThreadPool(thread_count, has_long_calls=shard.codes.size > LONG_CALL_CELLS)
        is_concurrent = communicator.size == 1 and self.objective.is_fused
        self._concurrency = min(len(config.booster_configs), thread_count) if is_concurrent else 1

    def train(
        self,
        warm_start: WarmStart | None = None,
        monitor: IterationMonitor | None = None,
        build_model: Callable[[list[BoosterResult], bool], object] = lambda results, is_warm_start: None,
    ) -> list[BoosterResult]:
        """Return the result of each booster. `build_model` merges results so far for the callbacks of `monitor`.

        If the plan requires a refit, the boosters on its splits only determine the iteration counts.
        """
        requires_refit = self._plan is not None and self._plan.requires_refit
        start = None if requires_refit else warm_start  # a refitted model has seen the validation rows

        def create_run(index: int) -> _BoosterRun:
            return self._create_run(
                index, self._config.booster_configs[index], self._get_roles(index), start, is_search=requires_refit
            )

        with track_subtask(0, 1 + requires_refit):
            if monitor is None:
                results = self._train_independently(create_run)
            else:
                results = self._train_in_step(create_run, monitor, lambda partial: build_model(partial, bool(start)))
        if self._config.scoring:
            require_defined_score(self._config.scoring, [result.score_curve for result in results])
        if not requires_refit:
            return results
        with track_subtask(1, 2):
            return self._refit(results, warm_start)

    def _get_roles(self, booster_index: int) -> NDArray[np.uint8]:
        if self._plan is not None and len(self._plan.roles):
            return np.ascontiguousarray(self._plan.roles[booster_index % len(self._plan.roles)])
        row_counts = self._shard.training_row_count, self._shard.validation_row_count
        return np.repeat(np.array([TRAINING, VALIDATION], np.uint8), row_counts)

    def _create_run(
        self,
        index: int,
        config: BoosterConfig,
        roles: NDArray[np.uint8],
        warm_start: WarmStart | None,
        *,
        is_search: bool,
    ) -> _BoosterRun:
        """`is_search` means that a refit will replace the booster."""
        thread_pool = self._thread_pool.create_subpool(self._thread_pool.thread_count // self._concurrency)
        base_score = self.objective.base_score
        if is_search:  # under a trend, the base score of all rows would already predict the validation period
            base_score = self._factory.compute_base_score(roles)
        booster, encodings = self._factory.create_booster(index, config, roles, base_score, warm_start, thread_pool)
        return _BoosterRun(
            EarlyStopping(booster, config), pack_encodings(encodings), base_score - self.objective.base_score
        )

    def _create_progress_reporter(self) -> Callable[[int, EarlyStopping], None]:
        """Return a function that takes a booster's index and state, and reports the progress of the ensemble."""
        listener, fractions = get_progress_callback(), [0.0] * len(self._config.booster_configs)

        def report_progress(index: int, stopping: EarlyStopping) -> None:
            fractions[index] = max(fractions[index], stopping.progress if stopping.remaining_count else 1.0)
            _, loss = stopping.booster.loss_curve[-1]
            listener(sum(fractions) / len(fractions), "" if np.isnan(loss) else f"validation loss {loss:.5g}")

        return report_progress

    def _train_independently(self, create_run: Callable[[int], _BoosterRun]) -> list[BoosterResult]:
        """Train each booster to its end, so that only the concurrent ones take memory."""
        report_progress = self._create_progress_reporter()

        def train_booster(index: int) -> BoosterResult:
            run = create_run(index)
            while run.stopping.remaining_count:
                run.stopping.advance()
                report_progress(index, run.stopping)
            return run.get_result()

        return self._thread_pool.map(train_booster, range(len(self._config.booster_configs)), self._concurrency)

    def _train_in_step(
        self,
        create_run: Callable[[int], _BoosterRun],
        monitor: IterationMonitor,
        build_model: Callable[[list[BoosterResult]], object],
    ) -> list[BoosterResult]:
        """Advance every unfinished booster by one iteration at a time, and report each such step to `monitor`."""
        runs = self._thread_pool.map(create_run, range(len(self._config.booster_configs)), self._concurrency)
        report_progress = self._create_progress_reporter()

        def advance_booster(index: int) -> None:
            runs[index].stopping.advance(1)
            report_progress(index, runs[index].stopping)

        def build_current_model() -> object:
            return build_model([run.get_result() for run in runs])

        has_model = False
        while unfinished := [index for index, run in enumerate(runs) if run.stopping.remaining_count]:
            monitor.begin_iteration(build_current_model if has_model else None)
            self._thread_pool.map(advance_booster, unfinished, self._concurrency)
            has_model = True
            if monitor.end_iteration(build_current_model):
                break
        return [run.get_result() for run in runs]

    def _refit(self, results: list[BoosterResult], warm_start: WarmStart | None) -> list[BoosterResult]:
        """Train each booster on all rows for the iterations that it kept in `results`, whose curves remain."""
        roles = np.full(len(self._shard.target), TRAINING, np.uint8)
        starts = warm_start.iteration_counts if warm_start else [0] * len(results)
        ends = [
            max(len(result.trees or ()) // len(self.objective.base_score), start)
            for result, start in zip(results, starts, strict=True)
        ]

        def create_run(index: int) -> _BoosterRun:
            config = replace(self._config.booster_configs[index], n_estimators=ends[index])
            return self._create_run(index, config, roles, warm_start, is_search=False)

        refitted = self._train_independently(create_run)
        for index, (result, start, end) in enumerate(zip(results, starts, ends, strict=True)):
            run_count = len(result.loss_curve) - 1
            points = np.minimum(np.arange(start, max(end, run_count) + 1), run_count)
            refitted[index] = replace(
                refitted[index], loss_curve=result.loss_curve[points], score_curve=result.score_curve[points]
            )
        return refitted
