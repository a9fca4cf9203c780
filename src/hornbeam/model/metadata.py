"""What a fit records besides its trees. Prediction needs none of it, so every part is optional."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class PruningCurve:
    """The tree size and the cross-validated loss of each candidate `ccp_alpha`."""

    alphas: NDArray[np.float64]  # ascending
    leaf_counts: NDArray[np.int64]  # of the tree trained on all rows
    losses: NDArray[np.float64]  # weighted mean over the validation rows

    @property
    def best_alpha(self) -> float:
        """The alpha with the lowest loss. Ties go to the smallest tree."""
        return float(self.alphas[np.flatnonzero(self.losses <= self.losses.min() * (1 + 1e-9))[-1]])


@dataclass(frozen=True, eq=False)
class RowSampling:
    """A reproducible scheme that draws `sample_count` of `row_count` rows for each base estimator."""

    row_count: int
    sample_count: int
    with_replacement: bool
    # Per row. With replacement, relative sampling weights; without, the probability that a drawn row is kept.
    probabilities: NDArray[np.float64] | None
    seed: int
    # Shape (2, copy_count): the rows that are copies, then their originals, with which they are drawn.
    copies: NDArray[np.int32] | None = None
    # Whether a model file left these two arrays out. The samples can then be drawn again only given the dataset.
    omits_probabilities: bool = False
    omits_copies: bool = False


@dataclass(frozen=True)
class ColumnSampling:
    """The number of columns that each base estimator draws, and whether it draws them with replacement."""

    sample_count: int
    with_replacement: bool = False


@dataclass(frozen=True, eq=False)
class SamplingStage:
    """Consecutive base estimators with one row sampling and dataset. A warm start that changes either adds a stage."""

    estimator_indices: range
    rows: RowSampling
    dataset_checksum: int


@dataclass(frozen=True, eq=False)
class SamplingHistory:
    """What is needed to draw the samples of a bagged ensemble again."""

    stages: tuple[SamplingStage, ...]  # oldest first
    columns: ColumnSampling | None = None  # None in a forest, whose trees may use every column
    is_subsampled: bool = False  # the workers of a cluster drew from subsamples of the table, which are not stored

    @property
    def seed(self) -> int:
        return self.stages[-1].rows.seed

    @property
    def current_stages(self) -> list[SamplingStage]:
        """The stages that were fitted on the dataset of the most recent fit."""
        return [stage for stage in self.stages if stage.dataset_checksum == self.stages[-1].dataset_checksum]

    def truncate(self, estimator_count: int) -> SamplingHistory:
        """Return the history with its last stage ending after `estimator_count` base estimators."""
        *earlier_stages, last = self.stages
        last = replace(last, estimator_indices=range(last.estimator_indices.start, estimator_count))
        return replace(self, stages=(*earlier_stages, last))


@dataclass(frozen=True, eq=False)
class OutOfBagResult:
    values: NDArray[np.float64]  # shape (row_count, output_count); NaN for a row in every sample; no rows if omitted
    score: float


@dataclass(frozen=True, eq=False)
class BoostingHistory:
    """The state of a gradient boosting model's boosters, from which a warm start continues."""

    iteration_counts: list[int]  # per booster, the iterations that were kept
    loss_curves: list[NDArray[np.float64]]  # per booster: training and validation loss, shape (iterations run + 1, 2)
    seed: int
    fold_count: int  # 0 if no training row was held out
    score_curves: list[NDArray[np.float64]] | None = None  # per booster: the metric of `scoring`, unless it is the loss
    resolved_parameters: list[dict[str, Any]] | None = None  # per booster; None in a model of release 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingMetadata:
    """The results of a fit other than its trees. A field is None where it does not apply to the model."""

    row_count: int | None = None  # of the training table; a single tree has it in its root
    tree_parameters: dict[str, Any] | None = None  # the serialized parameters of an ensemble's base estimator
    ccp_alpha: float | None = None  # of a CART tree
    pruning_curve: PruningCurve | None = None
    sampling: SamplingHistory | None = None
    sampled_target_scale: float | None = None  # converts `PackedTrees.sampled_targets` to the target's units
    out_of_bag: OutOfBagResult | None = None
    estimator_errors: NDArray[np.float64] | None = None  # AdaBoost's weighted training error per iteration
    boosting: BoostingHistory | None = None
    winnowed_columns: NDArray[np.int64] | None = None  # the columns that C5.0 dropped
    trial_sizes: list[int] | None = None  # the number of trees or rules in each C5.0 trial
    # How the training file wrote each column: its "decimal", "date_order" and "unit". Set by the command line.
    column_formats: dict[str, dict[str, str]] | None = None
