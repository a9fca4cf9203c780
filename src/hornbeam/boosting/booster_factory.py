"""Prepare what the boosters of an ensemble share on one machine's shard, and create each of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hornbeam.boosting.binned_dataset import Shard
from hornbeam.boosting.booster import Booster, TrainingData, build_histogram_config
from hornbeam.boosting.category_features import CategoryFeatures
from hornbeam.boosting.config import BoosterConfig, BoostingConfig
from hornbeam.boosting.time_bins import merge_time_bins
from hornbeam.growers.histogram.state import BinnedMatrix
from hornbeam.growers.histogram.workspace import create_binned_matrix
from hornbeam.model_selection.roles import TRAINING
from hornbeam.model_selection.units import RowUnits
from hornbeam.objectives.base import TrainingTarget
from hornbeam.objectives.factory import build_objective
from hornbeam.preprocessing.binning import sample_binning_rows
from hornbeam.preprocessing.target_encoding import ColumnEncoding
from hornbeam.runtime.communicator import Communicator
from hornbeam.runtime.random import derive_seed
from hornbeam.runtime.threads import ThreadPool

HELD_OUT_WEIGHT = 1e-3


@dataclass(frozen=True)
class WarmStart:
    """The state of a previous model from which training continues."""

    iteration_counts: list[int]  # per booster
    # Maps a booster's index and encodings to its raw scores, with shape (output_count, row_count).
    compute_scores: Callable[[int, list[ColumnEncoding]], NDArray[np.float64]]


@dataclass(frozen=True)
class BoosterFactory:
    """The objective, weights and features of a shard. On a cluster, all machines must make the same calls."""

    config: BoostingConfig
    data: TrainingData
    features: CategoryFeatures | BinnedMatrix  # target encodings differ between boosters, so their matrix is not shared
    training_row_count: int  # over all machines

    @classmethod
    def from_shard(
        cls, shard: Shard, units: RowUnits | None, config: BoostingConfig, communicator: Communicator
    ) -> BoosterFactory:
        """`units` covers the training rows of `shard`, and is required if it has high-cardinality columns."""
        if units is not None and units.time_column is not None and config.fold_count:
            shard = merge_time_bins(shard, config.column_names.index(units.time_column), communicator)
        local_row_count = shard.training_row_count
        row_offset = communicator.sum_lower_ranks(local_row_count)
        training_row_count = communicator.allreduce_sum(local_row_count)
        global_row_count = communicator.allreduce_sum(len(shard.target))
        sample_rows = sample_binning_rows(training_row_count, config.column_count) - row_offset
        sample_rows = sample_rows[(sample_rows >= 0) & (sample_rows < local_row_count)]
        weights = _normalize_weights(shard, sample_rows, communicator)
        target = TrainingTarget(shard.target, shard.class_count, weights, local_row_count, sample_rows, communicator)
        data = TrainingData(target, row_offset, build_objective(config.loss, config.quantile, target), config.scoring)
        features: CategoryFeatures | BinnedMatrix
        if shard.high_cardinality_columns:
            assert units is not None
            features = CategoryFeatures.from_shard(shard, units, data, global_row_count)
        else:
            features = create_binned_matrix(shard.bin_mapper, shard.codes, global_row_count)
        return cls(config, data, features, training_row_count)

    def compute_base_score(self, roles: NDArray[np.uint8]) -> NDArray[np.float64]:
        """Return the base score of the training rows. The others keep a little weight, so that no class is absent."""
        target = self.data.target
        weights = np.where(roles == TRAINING, 1.0, HELD_OUT_WEIGHT) * (
            1.0 if target.weights is None else target.weights
        )
        return build_objective(self.config.loss, self.config.quantile, replace(target, weights=weights)).base_score

    def create_booster(
        self,
        index: int,
        booster_config: BoosterConfig,
        roles: NDArray[np.uint8],
        base_score: NDArray[np.float64],
        warm_start: WarmStart | None,
        thread_pool: ThreadPool,
    ) -> tuple[Booster, list[ColumnEncoding]]:
        """Return the ensemble's booster `index`, for rows with the given `roles`, and its target encodings."""
        config, objective = self.config, self.data.objective
        seed = derive_seed(config.seed, index)
        if isinstance(self.features, CategoryFeatures):
            encodings = self.features.compute_encodings(roles, seed)
            binned = self.features.build_binned_matrix(encodings, config.column_count, config.max_bins, thread_pool)
        else:
            encodings, binned = [], self.features
        constraints = np.append(config.monotonic_constraints, np.zeros(len(encodings), np.int64))[binned.source_columns]
        # Sample the same fraction of the binned columns as was requested of the input columns.
        max_features = -(-booster_config.max_features * binned.column_count // config.column_count)
        booster_config = replace(booster_config, max_features=max_features)
        booster = Booster(
            self.data,
            binned,
            build_histogram_config(booster_config, objective, self.training_row_count, constraints),
            booster_config,
            roles,
            thread_pool,
            initial_scores=warm_start.compute_scores(index, encodings) if warm_start else base_score[:, None],
            first_iteration=warm_start.iteration_counts[index] if warm_start else 0,
            seed=seed,
        )
        return booster, encodings


def _normalize_weights(
    shard: Shard, sample_rows: NDArray[np.int64], communicator: Communicator
) -> NDArray[np.float64] | None:
    """Return the sample weights divided by their median over `sample_rows`, or None if all of them are then 1.

    With the mean as the divisor, one huge weight would make the others negligible next to the L2 penalty.
    """
    if shard.weights is None:
        return None
    weights = (shard.weights / np.median(np.concatenate(communicator.allgather(shard.weights[sample_rows])))).clip(
        1e-18, 1e18
    )
    return None if all(communicator.allgather((weights == 1).all())) else weights.astype(np.float32).astype(np.float64)
