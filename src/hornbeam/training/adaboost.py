"""AdaBoost: SAMME for classification (Zhu et al., 2009) and AdaBoost.R2 for regression (Drucker, 1997)."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.dataset import Dataset
from hornbeam.growers.cart.packing import pack_grown_tree
from hornbeam.growers.cart.scan import RELATIVE_TOLERANCE
from hornbeam.growers.cart.scheduler import TreeScheduler
from hornbeam.inference.aggregation import Aggregation, AggregationMethod
from hornbeam.inference.links import Link
from hornbeam.inference.traversal import find_leaf_indices
from hornbeam.inference.tree_buffers import build_tree_buffers
from hornbeam.model.metadata import RowSampling, TrainingMetadata
from hornbeam.model.model import Model
from hornbeam.preprocessing.presort import BINS, MAX_BIN_COUNT, SORTED, PresortConfig
from hornbeam.runtime.jit import Floats, Ints, Struct, kernel
from hornbeam.runtime.monitor import IterationMonitor
from hornbeam.runtime.progress import track_subtask
from hornbeam.runtime.random import derive_seed
from hornbeam.training.cart import (
    EXACT_SPLITS,
    MIN_SUBSET_ROWS,
    NO_LIMIT,
    TreeParameters,
    create_thread_pool,
    prepare_grower_inputs,
)
from hornbeam.training.category_evidence import prepare_ensemble_categories
from hornbeam.training.pruning import prune_packed_tree
from hornbeam.training.sampling import Sampler
from hornbeam.tree.node_layout import HAS_MISSING, IS_LEAF, IS_LIST_SPLIT, IS_MASK_SPLIT, get_first_child
from hornbeam.tree.packed import PackedTrees, concatenate_trees

# (iteration, row indices, weight per table row) -> (fitted base estimator, its prediction for every table row)
WeakLearner = Callable[[int, NDArray[np.int32], NDArray[np.float64]], tuple[Any, NDArray]]
MIN_WEIGHT_FRACTION = float(np.finfo(np.float64).eps)  # of the total weight; keeps a row's weight from underflowing
MIN_BOOSTED_SUBSET_RELIABILITY = 0.8  # above a forest's, because later iterations amplify an overfitted subset
LOSSES: dict[str, Callable[[NDArray], NDArray]] = {
    "linear": lambda errors: errors,
    "square": np.square,
    "exponential": lambda errors: -np.expm1(-errors),
}


@dataclass(frozen=True)
class IterationResult:
    """The base estimator of one boosting iteration, its weight in the ensemble and its weighted training error."""

    estimator: Any
    weight: float
    error: float


@dataclass(frozen=True, kw_only=True)
class AdaBoostParameters:
    n_estimators: int
    learning_rate: float
    loss: str  # regression only
    seed: int | None  # None if the fit draws no random numbers


def train_adaboost_trees(
    dataset: Dataset,
    parameters: AdaBoostParameters,
    tree_parameters: TreeParameters,
    thread_count: int,
    monitor: IterationMonitor | None,
) -> Model:
    """Train an AdaBoost ensemble of CART trees."""
    learner = TreeLearner(dataset, tree_parameters, parameters.seed, thread_count)

    def assemble_model(trees: list[PackedTrees], aggregation: Aggregation, metadata: TrainingMetadata) -> Model:
        return Model.from_dataset(dataset, concatenate_trees(trees), metadata, aggregation, learner.derived_features)

    return train_adaboost(dataset, learner, parameters, assemble_model, monitor)


def train_adaboost[Ensemble](
    dataset: Dataset,
    learner: WeakLearner,
    parameters: AdaBoostParameters,
    assemble_model: Callable[[list[Any], Aggregation, TrainingMetadata], Ensemble],
    monitor: IterationMonitor | None,
) -> Ensemble:
    """Boost `learner`, and return the model that `assemble_model` makes of the fitted base estimators."""
    results: list[IterationResult] = []

    def build_model() -> Ensemble:
        return assemble_model(*_summarize_results(dataset, results))

    iterations = _run_iterations(dataset, learner, parameters, results)
    for _ in range(parameters.n_estimators):
        if monitor:
            monitor.begin_iteration(build_model if results else None)
        is_last = next(iterations)
        if (monitor and monitor.end_iteration(build_model)) or is_last:
            break
    return build_model()


def _summarize_results(
    dataset: Dataset, results: list[IterationResult]
) -> tuple[list[Any], Aggregation, TrainingMetadata]:
    """Return the fitted base estimators, their aggregation and their training errors."""
    weights = np.array([result.weight for result in results])
    output_offsets = np.zeros(len(results), np.int32)
    base_score = np.zeros(dataset.output_count)
    if dataset.class_count:
        aggregation = Aggregation(
            weights, output_offsets, base_score, AggregationMethod.SAMME, Link.SOFTMAX, uses_hard_voting=True
        )
    else:
        aggregation = Aggregation(weights, output_offsets, base_score, AggregationMethod.MEDIAN)
    errors = np.array([result.error for result in results])
    metadata = TrainingMetadata(row_count=dataset.row_count, estimator_errors=errors)
    return [result.estimator for result in results], aggregation, metadata


def _run_iterations(
    dataset: Dataset, learner: WeakLearner, parameters: AdaBoostParameters, results: list[IterationResult]
) -> Iterator[bool]:
    """Append each boosting iteration to `results`, and yield whether boosting must stop after it.

    Boosting stops early at a base estimator with zero error, or at one that is no better than chance. The latter is
    discarded unless it is the first.
    """
    rows, class_count = dataset.get_weighted_rows(), dataset.class_count
    weights = np.ones(len(dataset.target)) if dataset.weights is None else dataset.weights / dataset.weights.max()
    min_weights = np.where(weights > 0, MIN_WEIGHT_FRACTION * len(rows), 0.0)
    error_bitsets: list[NDArray[np.uint8]] = []  # classification only: per iteration, the misclassified rows
    chance_error = 1 - 1 / class_count if class_count else 0.5
    for iteration in range(parameters.n_estimators):
        weights = np.maximum(weights * (len(rows) / weights[rows].sum()), min_weights)
        with track_subtask(iteration, parameters.n_estimators):
            estimator, errors = _fit_base_estimator(dataset, learner, iteration, rows, weights, parameters)
        error = float((weights * errors)[rows].sum() / weights[rows].sum())
        if error <= 0 or error >= chance_error * (1 - 1e-12):
            if error <= 0 and (not class_count or _can_outvote_unit_weight(results, error_bitsets, rows)):
                # The exact weight is infinite. It must exceed the sum of the others to determine the prediction.
                results.append(IterationResult(estimator, 1.0 + sum(result.weight for result in results), error))
            elif error <= 0 or not results:
                results.append(IterationResult(estimator, 1.0, error))
            yield True
            return
        estimator_weight = parameters.learning_rate * math.log((1 - error) / error * max(class_count - 1, 1))
        results.append(IterationResult(estimator, estimator_weight, error))
        if class_count:
            error_bitsets.append(np.packbits(errors))
        # Scale the correctly predicted rows down instead of the others up, to avoid overflow.
        weights *= (
            np.where(errors, 1.0, math.exp(-estimator_weight))
            if class_count
            else np.exp(estimator_weight * (errors - errors.max()))
        )
        yield False


def _can_outvote_unit_weight(
    results: list[IterationResult], error_bitsets: list[NDArray[np.uint8]], rows: NDArray[np.int32]
) -> bool:
    """Return whether `results` can outvote, on any of `rows`, the weight of 1 that scikit-learn gives a perfect fit."""
    margins = np.ones(len(rows))
    for result, bitset in zip(results, error_bitsets, strict=True):
        margins += np.where(np.unpackbits(bitset)[rows], -result.weight, result.weight)
    return bool(margins.min() <= 0)


def _fit_base_estimator(
    dataset: Dataset,
    learner: WeakLearner,
    iteration: int,
    rows: NDArray[np.int32],
    weights: NDArray,
    parameters: AdaBoostParameters,
) -> tuple[Any, NDArray]:
    """Fit one base estimator, and return it with its error on each row, in [0, 1].

    SAMME fits on the weighted rows. AdaBoost.R2 fits on a bootstrap sample drawn in proportion to `weights`.
    """
    if dataset.class_count:
        estimator, predictions = learner(iteration, rows, weights)
        return estimator, predictions != dataset.target
    sampler = Sampler(RowSampling(len(weights), len(rows), True, weights, parameters.seed or 0))
    sample = sampler.allocate_sample()
    estimator, predictions = learner(iteration, sampler.draw_rows(sample, iteration), sample.counts)
    errors = np.where(weights > 0, np.abs(predictions - dataset.target[:, 0]), 0.0)
    return estimator, LOSSES[parameters.loss](errors / (errors.max() or 1.0))


class TreeLearner:
    """A `WeakLearner` that grows CART trees on a table that is presorted once for all iterations.

    Classification trees search exact splits. Regression trees, which fit bootstrap samples, search bins.
    """

    def __init__(self, dataset: Dataset, parameters: TreeParameters, seed: int | None, thread_count: int) -> None:
        rows = dataset.get_weighted_rows()
        self._thread_pool = create_thread_pool(len(rows) * dataset.column_count, thread_count)
        self._ccp_alpha = float(parameters.ccp_alpha)
        self._seed = seed or 0
        evidence, target_encoded = prepare_ensemble_categories(dataset, self._seed)
        self.derived_features = target_encoded.derived_features
        self._column_variants = target_encoded.build_variant_columns(dataset.column_count)
        self._dataset = target_encoded.extend_dataset(dataset)
        self._inputs = inputs = prepare_grower_inputs(
            replace(self._dataset, weights=None),
            evidence.configure_tree(parameters),
            rows,
            EXACT_SPLITS if dataset.class_count else PresortConfig(MAX_BIN_COUNT, BINS),
            self._thread_pool,
            is_seeded=seed is not None,
        )
        inputs.config.source_columns = target_encoded.build_source_columns(dataset.column_count)
        inputs.config.min_subset_reliability = MIN_BOOSTED_SUBSET_RELIABILITY
        # Growing a tree partitions the sort keys by node, so each iteration restores a copy. A stump moves none.
        self._sorted_columns = (
            np.flatnonzero(inputs.columns.layouts == SORTED) if inputs.config.max_depth > 1 else rows[:0]
        )
        self._sort_keys = inputs.columns.sort_keys[self._sorted_columns]
        self._scheduler = TreeScheduler(inputs.columns, inputs.targets, inputs.config, len(rows), self._thread_pool)

    def __call__(
        self, iteration: int, rows: NDArray[np.int32], weights: NDArray[np.float64]
    ) -> tuple[PackedTrees, NDArray]:
        """Grow a tree on `rows` with `weights`, and return it with its prediction for every row of the table."""
        dataset, inputs = self._dataset, self._inputs
        inputs.columns.sort_keys[self._sorted_columns] = self._sort_keys
        inputs.targets.weights = weights
        inputs.config.min_row_weight = weights[rows].min()
        cycle, variant = divmod(iteration, len(self._column_variants))
        # With many classes, optimal subsets alone repeat a few partitions, whose votes cancel. Every second cycle
        # through the encodings therefore uses no subsets of the encoded columns.
        inputs.config.min_subset_rows = MIN_SUBSET_ROWS if cycle % 2 else NO_LIMIT
        columns = self._column_variants[variant]
        grown_tree = self._scheduler.grow_tree(rows, derive_seed(self._seed, iteration), columns)
        trees = inputs.scales.unscale_trees(pack_grown_tree(grown_tree, dataset.output_count))
        trees = prune_packed_tree(trees, self._ccp_alpha)
        buffers = build_tree_buffers(trees, dataset.category_counts)
        leaves = find_leaf_indices(buffers, dataset.table, self._thread_pool.thread_count)[:, 0]
        if dataset.class_count:
            return trees, trees.value.argmax(axis=1).take(leaves)
        node_weights = np.bincount(leaves, dataset.weights, len(trees.nodes)).astype(np.float64)
        _route_missing_to_heavier_child(_WeightedTree(nodes=trees.nodes, weights=node_weights))
        return trees, trees.value[:, 0].take(leaves)


class _WeightedTree(Struct):
    """The packed nodes of one tree, with a weight per node."""

    nodes: Ints  # two words per node
    weights: Floats  # input for the leaves; computed for the splits


@kernel
def _route_missing_to_heavier_child(tree: _WeightedTree) -> None:
    """At numeric splits that saw no missing value, route missing values to the child with the larger sample weight.

    The tree's own weights come from a skewed bootstrap sample, and a single tree can determine the weighted median.
    """
    for node in range(len(tree.weights) - 1, -1, -1):
        link = tree.nodes[2 * node + 1]
        if not link & IS_LEAF:
            left = get_first_child(link)
            left_weight, right_weight = tree.weights[left], tree.weights[left + 1]
            tree.weights[node] = left_weight + right_weight
            if not link & (IS_MASK_SPLIT | IS_LIST_SPLIT | HAS_MISSING):
                tree.nodes[2 * node + 1] = link & ~1 | int(right_weight >= left_weight * (1 - RELATIVE_TOLERANCE))
