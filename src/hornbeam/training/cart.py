"""Training of one CART tree from an encoded table and scikit-learn's tree parameters."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.dataset import Dataset
from hornbeam.exceptions import InputError
from hornbeam.growers.cart.packing import pack_grown_tree
from hornbeam.growers.cart.scheduler import TreeScheduler
from hornbeam.growers.cart.state import CartConfig, Targets
from hornbeam.preprocessing.presort import (
    MAX_BIN_COUNT,
    SORTED,
    UNSORTED,
    PresortConfig,
    PresortedColumns,
    presort_columns,
)
from hornbeam.runtime.threads import ThreadPool
from hornbeam.tree.criteria import ABSOLUTE_DIVERGENCE, CRITERIA
from hornbeam.tree.packed import PackedTrees

CELLS_PER_THREAD = 20_000  # minimum rows times columns that justify one thread
LONG_CALL_CELL_COUNT = 2_000_000  # above this, kernels run off the calling thread so that Ctrl-C can cancel them
NO_LIMIT = 1 << 62
MIN_SUBSET_RELIABILITY, MIN_SUBSET_ROWS = 0.25, 24  # for subset splits of a target-encoded column
EXACT_SPLITS = PresortConfig(MAX_BIN_COUNT, SORTED)


@dataclass(frozen=True, kw_only=True)
class TreeParameters:
    """Validated tree hyperparameters, with the meanings that they have in scikit-learn."""

    criterion: str
    splitter: str = "best"
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: int  # already resolved to a column count
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float | str = 0.0  # "cv" selects it by cross-validation
    monotonic_constraints: NDArray[np.int64]  # per column: -1, 0 or 1
    min_discounts: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))  # see `category_evidence`
    copy_counts: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))  # likewise

    def is_random(self, column_count: int) -> bool:
        """Return whether growing a tree on `column_count` columns draws random numbers."""
        return self.splitter == "random" or self.max_features < column_count


@dataclass(frozen=True)
class ScaleFactors:
    """Factors that convert the kernels' results back to the user's units.

    Kernels work on weights and targets near 1, so that their squares neither overflow nor underflow.
    """

    weight: float
    value: float
    impurity: float

    def unscale_trees(self, trees: PackedTrees) -> PackedTrees:
        """Convert the statistics of `trees` to the user's units in place, and return `trees`."""
        with np.errstate(over="ignore"):
            trees.weight[:] *= self.weight
            trees.value[:] *= self.value
            trees.impurity[:] *= self.impurity
        return trees


@dataclass(frozen=True)
class GrowerInputs:
    """A dataset and parameters in the form that the CART grower reads."""

    columns: PresortedColumns
    targets: Targets
    scales: ScaleFactors
    config: CartConfig


def create_thread_pool(cell_count: int, thread_count: int) -> ThreadPool:
    """Return the pool that grows one tree on a table of `cell_count` cells."""
    return ThreadPool(
        max(1, min(thread_count, cell_count // CELLS_PER_THREAD)), has_long_calls=cell_count > LONG_CALL_CELL_COUNT
    )


def prepare_grower_inputs(
    dataset: Dataset,
    parameters: TreeParameters,
    rows: NDArray[np.int32],
    presort_config: PresortConfig,
    thread_pool: ThreadPool,
    *,
    is_seeded: bool,
    sample_fraction: float = 1.0,
) -> GrowerInputs:
    """Scale the targets, resolve the limits and presort the columns, for any number of trees on `rows`.

    `sample_fraction` is the fraction of the total weight of `rows` that one tree is trained on.
    """
    targets, scales = _scale_targets(dataset, parameters.criterion, rows)
    config = _build_config(parameters, targets, scales, rows, is_seeded, sample_fraction)
    # Derived columns, which follow the table's, are unconstrained.
    config.monotonic_constraints = np.zeros(dataset.column_count, np.int64)
    config.monotonic_constraints[: len(parameters.monotonic_constraints)] = parameters.monotonic_constraints
    if config.divergence_type == ABSOLUTE_DIVERGENCE:  # medians need the rows themselves, not sums by bin
        presort_config = PresortConfig(0, SORTED if presort_config == EXACT_SPLITS else UNSORTED)
    columns = presort_columns(dataset.table, dataset.category_counts, rows, presort_config, thread_pool)
    return GrowerInputs(columns, targets, scales, config)


def train_cart_tree(
    dataset: Dataset, parameters: TreeParameters, rows: NDArray[np.int32], seed: int | None, thread_count: int
) -> PackedTrees:
    """Grow one unpruned tree on `rows`. If `seed` is None, ties between splits are broken by column order."""
    thread_pool = create_thread_pool(len(rows) * dataset.column_count, thread_count)
    inputs = prepare_grower_inputs(dataset, parameters, rows, EXACT_SPLITS, thread_pool, is_seeded=seed is not None)
    grown_tree = TreeScheduler(inputs.columns, inputs.targets, inputs.config, len(rows), thread_pool).grow_tree(
        rows, seed or 0
    )
    scales = inputs.scales
    del inputs  # free the presorted columns before packing copies the tree
    return scales.unscale_trees(pack_grown_tree(grown_tree, dataset.output_count))


def _scale_targets(dataset: Dataset, criterion: str, rows: NDArray[np.int32]) -> tuple[Targets, ScaleFactors]:
    """Return the targets and weights scaled to a magnitude near 1 on `rows`, and the factors that undo the scaling.

    If all weights are equal, the returned weights are empty, which the grower treats as unit weights.
    """
    if CRITERIA[criterion].requires_positive_means and (
        dataset.target.min() < 0 or not dataset.target.any(axis=0).all()
    ):
        raise InputError(f"With criterion={criterion!r}, the target y must be non-negative and not all zero.")
    targets = Targets(labels=np.empty(0, np.int32), weights=np.empty(0))
    scales = ScaleFactors(weight=1.0, value=1.0, impurity=1.0)
    if dataset.weights is not None:
        row_weights = dataset.weights[rows]
        is_uniform = row_weights.min() == row_weights.max()
        scales = replace(scales, weight=row_weights[0] if is_uniform else _floor_to_power_of_two(row_weights.max()))
        if not is_uniform:
            targets.weights = dataset.weights / scales.weight
    if dataset.class_count:
        targets.output_count, targets.labels = dataset.class_count, dataset.target
        return targets, replace(scales, impurity=CRITERIA[criterion].impurity_factor)
    scale = _floor_to_power_of_two(np.abs(dataset.target[rows]).max())
    targets.output_count, targets.values = dataset.target.shape[1], dataset.target / scale
    return targets, replace(
        scales,
        value=scale,
        impurity=CRITERIA[criterion].impurity_factor * scale ** CRITERIA[criterion].homogeneity_degree,
    )


def _build_config(
    parameters: TreeParameters,
    targets: Targets,
    scales: ScaleFactors,
    rows: NDArray[np.int32],
    is_seeded: bool,
    sample_fraction: float,
) -> CartConfig:
    """Convert `parameters` to the grower's configuration, with absolute limits in scaled units."""
    total_weight = sample_fraction * (targets.weights[rows].sum() if len(targets.weights) else len(rows))
    min_samples_leaf = resolve_row_limit(parameters.min_samples_leaf, len(rows))
    criterion = CRITERIA[parameters.criterion]
    has_one_target = len(targets.labels) > 0 or targets.output_count == 1
    is_monotonic = parameters.monotonic_constraints.any()
    return CartConfig(
        divergence_type=criterion.divergence_type,
        requires_positive_means=criterion.requires_positive_means,
        max_depth=min(parameters.max_depth or NO_LIMIT, NO_LIMIT),
        min_samples_split=max(resolve_row_limit(parameters.min_samples_split, len(rows)), 2 * min_samples_leaf),
        min_samples_leaf=min_samples_leaf,
        needs_row_counts=min_samples_leaf > 1 or criterion.divergence_type == ABSOLUTE_DIVERGENCE,
        min_weight_leaf=parameters.min_weight_fraction_leaf * total_weight * (1 - 1e-10),
        min_row_weight=targets.weights[rows].min() if len(targets.weights) else 1.0,
        min_gain=parameters.min_impurity_decrease and parameters.min_impurity_decrease * total_weight / scales.impurity,
        max_splits=-1 if parameters.max_leaf_nodes is None else min(parameters.max_leaf_nodes - 1, NO_LIMIT),
        max_features=parameters.max_features,
        shuffles_columns=is_seeded,
        uses_random_splits=parameters.splitter == "random",
        uses_simd_scan=has_one_target and criterion.divergence_type != ABSOLUTE_DIVERGENCE,
        has_constraints=min_samples_leaf > 1 or parameters.min_weight_fraction_leaf > 0 or is_monotonic,
        is_monotonic=is_monotonic,
        # Pruning ranks splits by their training gain, so it cannot remove one that memorizes rows before a useful one.
        skips_unreliable_columns=parameters.ccp_alpha == "cv",
        min_discounts=parameters.min_discounts,
        copy_counts=parameters.copy_counts,
        min_subset_reliability=MIN_SUBSET_RELIABILITY,
        min_subset_rows=MIN_SUBSET_ROWS,
    )


def resolve_row_limit(limit: float, row_count: int) -> int:
    """Return `limit` as a number of rows. A float is a fraction of `row_count`, rounded up."""
    return math.ceil(limit * row_count) if isinstance(limit, float | np.floating) else min(int(limit), row_count + 1)


def _floor_to_power_of_two(value: float) -> float:
    """Return the largest power of two that does not exceed a positive `value`. Division by it is exact."""
    return math.ldexp(1.0, math.frexp(value)[1] - 1)
