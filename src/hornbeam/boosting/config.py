"""The hyperparameters of an ensemble and of its boosters, and their defaults.

By default, several boosters with different hyperparameters each stop early on their own validation fold, and their
scores are averaged. This trains on every row, and is more accurate than a search for the best single configuration.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.boosting.validation_scores import Scoring
from hornbeam.inference.links import Link
from hornbeam.model_selection.plan import IndexPairs
from hornbeam.objectives.custom import CustomLoss
from hornbeam.objectives.losses import RegressionLoss


@dataclass(frozen=True, kw_only=True)
class BoosterConfig:
    """The hyperparameters of one booster."""

    grow_policy: str = "leafwise"
    n_estimators: int = 100
    learning_rate: float = 0.1
    max_leaf_nodes: int | None = 31
    max_depth: int | None = None
    min_samples_leaf: int = 20
    l2_regularization: float = 0.0
    subsample: float = 1.0
    sampling: str = "uniform"
    max_features: Any = None
    splitter: str = "best"
    n_iter_no_change: int = 40
    gain_noise: float = 0.0  # each column's gain is reduced at random by up to this fraction
    category_smoothing: float = 10.0  # in rows
    split_l2_fraction: float = 1.0  # the part of `l2_regularization` that the split search applies; leaves apply all
    min_relative_gain: float = 0.0  # see `HistogramConfig`


# The fields of `BoosterConfig` that the user can set, as parameters of the estimator.
USER_PARAMETER_NAMES = (
    "grow_policy",
    "n_estimators",
    "learning_rate",
    "max_leaf_nodes",
    "max_depth",
    "min_samples_leaf",
    "l2_regularization",
    "subsample",
    "sampling",
    "max_features",
    "splitter",
    "n_iter_no_change",
)


@dataclass(frozen=True, kw_only=True)
class BoostingConfig:
    """The configuration of a whole ensemble of boosters."""

    loss: str | CustomLoss
    quantile: float  # of the quantile loss, or the fraction of residuals in the Huber loss's quadratic region
    booster_configs: list[BoosterConfig]
    uses_early_stopping: bool
    fold_count: int  # validation folds; 0 if no training row is held out
    cv: int | IndexPairs | None
    scoring: Scoring | None  # None stops on the loss
    max_bins: int
    column_names: list[str]
    monotonic_constraints: NDArray[np.int64]  # per input column
    seed: int

    @property
    def column_count(self) -> int:
        return len(self.column_names)

    def get_resolved_parameters(self) -> list[dict[str, Any]]:
        """Return the estimator parameters of each booster."""
        stopping = (
            {"early_stopping": True}
            if self.uses_early_stopping
            else {"early_stopping": False, "n_iter_no_change": None}
        )
        return [
            {name: getattr(config, name) for name in USER_PARAMETER_NAMES} | stopping for config in self.booster_configs
        ]


_EARLY_STOPPING_CONFIG = BoosterConfig(n_estimators=2000, l2_regularization=1.0, min_relative_gain=0.04)
_SYMMETRIC_CONFIG = replace(
    _EARLY_STOPPING_CONFIG,
    grow_policy="symmetric",
    max_leaf_nodes=None,
    min_samples_leaf=1,
    l2_regularization=3.0,
    min_relative_gain=0.1,
)
_DEFAULT_CONFIGS = (
    replace(_SYMMETRIC_CONFIG, max_depth=7, max_features=0.5, gain_noise=0.8),
    replace(_EARLY_STOPPING_CONFIG, learning_rate=0.06, max_features=0.5),
    replace(
        _EARLY_STOPPING_CONFIG,
        learning_rate=0.08,
        max_leaf_nodes=63,
        min_samples_leaf=3,
        max_features=0.7,
        splitter="random",
    ),
    replace(_SYMMETRIC_CONFIG, max_depth=6, subsample=0.8, gain_noise=0.3),
)
SMALL_DATASET_ROWS, LARGE_DATASET_ROWS, DEFAULT_MAX_DEPTH = 5_000, 100_000, 6
# (exclusive limit on row_count * output_count, booster count, learning rate multiplier)
_SIZE_TIERS = ((SMALL_DATASET_ROWS, 8, 0.7), (50_000, 4, 1.0), (200_000, 4, 1.5), (math.inf, 2, 2.0))
# The lowest default rate if the user sets `n_estimators`. It cannot depend on that value, which a warm start changes.
MIN_RATE_WITH_ITERATION_LIMIT = 0.1
SKEWED_LOSS_GAIN_NOISE = 0.8  # replaces column sampling
LOG_LINK_RATE_MULTIPLIER = 1.3  # offsets the cost of searching every column, which is negligible on a large dataset
ROBUST_MIN_SAMPLES_LEAF, ROBUST_SPLIT_L2_FRACTION, ROBUST_N_ITER_NO_CHANGE = 10, 1e-4, 80


def _get_size_tier(row_count: int, output_count: int) -> tuple[int, float]:
    """Return the default booster count and the learning rate multiplier for a dataset of this size."""
    return next(
        (booster_count, multiplier)
        for limit, booster_count, multiplier in _SIZE_TIERS
        if row_count * output_count < limit
    )


def get_default_booster_count(row_count: int, output_count: int) -> int:
    return _get_size_tier(row_count, output_count)[0]


def build_booster_configs(
    row_count: int,
    output_count: int,
    booster_count: int,
    user_parameters: dict[str, Any],
    *,
    uses_early_stopping: bool,
    loss: RegressionLoss | None,
) -> list[BoosterConfig]:
    """Return `booster_count` configurations, cycling through the defaults that are compatible with the grow policy.

    `user_parameters` holds the parameters that the user set. They override the defaults of every booster. `loss` is
    None for classification and for a custom loss.
    """
    grow_policy = user_parameters.get("grow_policy", "leafwise" if "max_leaf_nodes" in user_parameters else None)
    configs = [BoosterConfig()]
    if uses_early_stopping:
        compatible_configs = (
            _adapt_to_loss(config, loss, row_count, user_parameters) if loss else config
            for config in _DEFAULT_CONFIGS
            if not grow_policy or (config.grow_policy == "symmetric") == (grow_policy == "symmetric")
        )
        configs = [_scale_config(config, row_count, output_count, user_parameters) for config in compatible_configs]
    if grow_policy == "depthwise" or (grow_policy == "symmetric" and not uses_early_stopping):
        max_depth = None if "max_leaf_nodes" in user_parameters else DEFAULT_MAX_DEPTH
        configs = [replace(config, max_leaf_nodes=None, max_depth=max_depth) for config in configs]
    configs = [
        replace(config, min_samples_leaf=_limit_leaf_size(config.min_samples_leaf, row_count)) for config in configs
    ]
    return [replace(configs[index % len(configs)], **user_parameters) for index in range(booster_count)]


def _limit_leaf_size(min_samples_leaf: int, row_count: int) -> int:
    return min(min_samples_leaf, max(1, row_count // 20))


def _adapt_to_loss(
    config: BoosterConfig, loss: RegressionLoss, row_count: int, user_parameters: dict[str, Any]
) -> BoosterConfig:
    """Adapt a default `config` to a robust or log-link `loss`, whose target may span orders of magnitude."""
    if not loss.is_robust and loss.link is not Link.LOG:
        return config
    if config.max_features is not None:
        # A split that cannot see the column that sets the magnitude fits the large rows by their other columns.
        config = replace(config, max_features=None, gain_noise=SKEWED_LOSS_GAIN_NOISE)
    if not loss.is_robust:
        multiplier = LOG_LINK_RATE_MULTIPLIER if row_count <= LARGE_DATASET_ROWS else 1.0
        return replace(config, learning_rate=config.learning_rate * multiplier)
    # The few largest rows dominate the validation loss, which is therefore noisy.
    config = replace(config, n_iter_no_change=ROBUST_N_ITER_NO_CHANGE)
    leaf_size = ROBUST_MIN_SAMPLES_LEAF * (1 if row_count < SMALL_DATASET_ROWS else 2)
    config = replace(config, min_samples_leaf=max(config.min_samples_leaf, leaf_size))
    # A row's Hessian is inversely proportional to its residual, so the L2 penalty would hide the splits among large
    # rows. The leaf size keeps the search from isolating outliers instead.
    leaf_size = user_parameters.get("min_samples_leaf", _limit_leaf_size(leaf_size, row_count))
    if leaf_size < ROBUST_MIN_SAMPLES_LEAF or "l2_regularization" in user_parameters:
        return config
    return replace(config, split_l2_fraction=ROBUST_SPLIT_L2_FRACTION)


def _scale_config(
    config: BoosterConfig, row_count: int, output_count: int, user_parameters: dict[str, Any]
) -> BoosterConfig:
    """Adapt the tree size and learning rate of a default `config` to the size of the dataset."""
    if row_count > LARGE_DATASET_ROWS:
        max_leaves, max_depth = config.max_leaf_nodes, config.max_depth
        config = replace(
            config, max_leaf_nodes=max_leaves and min(4 * max_leaves + 3, 255), max_depth=max_depth and max_depth + 1
        )
    if "n_estimators" in user_parameters:  # a limited budget must not defer weak effects to later iterations
        config = replace(config, min_relative_gain=0.0)
    min_rate = MIN_RATE_WITH_ITERATION_LIMIT if "n_estimators" in user_parameters else 0.0
    return replace(
        config, learning_rate=max(config.learning_rate * _get_size_tier(row_count, output_count)[1], min_rate)
    )
