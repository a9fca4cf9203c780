"""Selection of `ccp_alpha` by cross-validation. Each fold grows one tree, which scores all candidates at once."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.dataset import Dataset
from hornbeam.inference.traversal import find_leaf_indices
from hornbeam.inference.tree_buffers import build_tree_buffers
from hornbeam.metrics.classification import compute_brier_losses_from_norms
from hornbeam.model.metadata import PruningCurve
from hornbeam.model_selection.plan import IndexPairs, ValidationPlan
from hornbeam.runtime import progress
from hornbeam.training.pruning import CostComplexityPruner
from hornbeam.tree.criteria import CRITERIA, Criterion, compute_row_divergences
from hornbeam.tree.packed import PackedTrees
from hornbeam.tree.structure import LEAF, Tree

FOLD_COUNT = 5


def plan_cross_validation(
    dataset: Dataset, cv: int | IndexPairs | None, fold_count: int, seed: int | None
) -> ValidationPlan:
    """Return the splits of `cv`, or else `fold_count` folds, which divide the later half of time-ordered rows."""
    split_count = cv if isinstance(cv, int) else fold_count
    plan = ValidationPlan.from_dataset(dataset, cv, fold_count, split_count, seed or 0)
    if plan.units.time_fractions is None:
        return plan
    return ValidationPlan.from_dataset(dataset, cv, 2 * fold_count, split_count, seed or 0)


def cross_validate_pruning(
    dataset: Dataset,
    criterion: str,
    train_tree: Callable[[NDArray[np.int32]], PackedTrees],
    plan: ValidationPlan,
    thread_count: int,
) -> tuple[CostComplexityPruner, PruningCurve]:
    """Return the pruner of the tree trained on all rows, and the validation loss of each of its alphas.

    `train_tree` takes row indices and returns an unpruned tree. An alpha is a penalty per unit of training weight, so
    it applies to splits of any size. If `plan` has no usable split, the only candidate is 0.
    """
    rows, split_count = dataset.get_weighted_rows(), len(plan.roles)
    with progress.track_subtask(0, split_count + 1):
        pruner = CostComplexityPruner.from_tree(train_tree(rows).unpack_tree(0))
    # Each interval between consecutive effective alphas is represented by the geometric mean of its ends.
    breakpoints = np.unique(np.append(0.0, pruner.path_alphas))
    alphas = np.append(np.sqrt(breakpoints[:-1]) * np.sqrt(breakpoints[1:]), breakpoints[-1])
    fold_alphas = np.append(alphas[:-1], np.inf)

    weights = np.ones(len(dataset.target)) if dataset.weights is None else dataset.weights / dataset.weights.max()
    losses, validation_weight = np.zeros(len(alphas)), 0.0
    for split_index, (training_indices, validation_indices) in enumerate(plan.iterate_splits()):
        with progress.track_subtask(split_index + 1, split_count + 1):
            packed = train_tree(rows[training_indices])
        tree = packed.unpack_tree(0)
        validation_rows = rows[validation_indices]
        validation_weight += weights[validation_rows].sum()
        tree_buffers = build_tree_buffers(packed, dataset.category_counts)
        leaves = find_leaf_indices(tree_buffers, dataset.table, thread_count)[validation_rows, 0]
        node_losses = _compute_node_losses(
            tree, leaves, dataset.target[validation_rows], weights[validation_rows], criterion
        )
        losses += _sum_over_leaves(CostComplexityPruner.from_tree(tree), node_losses, fold_alphas)

    leaf_counts = _sum_over_leaves(pruner, np.ones(len(pruner.tree)), alphas).astype(np.int64)
    if validation_weight:
        curve = PruningCurve(alphas, leaf_counts, np.maximum(losses, 0) / validation_weight)
    else:
        curve = PruningCurve(alphas[:1], leaf_counts[:1], np.zeros(1))
    return pruner, curve


def _compute_node_losses(
    tree: Tree, nodes: NDArray, target: NDArray, weights: NDArray, criterion: str
) -> NDArray[np.float64]:
    """Return, for each node, the weighted loss that it would have as a leaf on the validation rows that reach it.

    `nodes` holds the leaf of each validation row.
    """
    losses = np.zeros(len(tree))
    squared_norms = np.square(tree.value).sum(axis=1)
    majority_class = tree.value.argmax(axis=1)
    while len(nodes):
        if target.ndim == 1:
            # The error rate alone ignores better probabilities for a rare class; the Brier score alone lowers accuracy.
            brier_losses = compute_brier_losses_from_norms(tree.value[nodes, target], squared_norms[nodes])
            loss = ((majority_class[nodes] != target) + brier_losses) / 2
        else:
            loss = _compute_regression_loss(target, tree.value[nodes], CRITERIA[criterion])
        np.add.at(losses, nodes, loss * weights)
        nodes = tree.parent[nodes]
        if not (has_parent := nodes != LEAF).all():
            nodes, target, weights = nodes[has_parent], target[has_parent], weights[has_parent]
    return losses


def _compute_regression_loss(y_true: NDArray, y_pred: NDArray, criterion: Criterion) -> NDArray[np.float64]:
    if criterion.requires_positive_means:
        y_pred = np.maximum(y_pred, y_true * 1e-12)  # a fold's training targets may all be zero
    return compute_row_divergences(criterion, y_true, y_pred)


def _sum_over_leaves(pruner: CostComplexityPruner, node_values: NDArray, alphas: NDArray) -> NDArray[np.float64]:
    """Return, for each of the ascending `alphas`, the sum of `node_values` over the leaves of the pruned tree."""
    # A node is a leaf from the step at which it stops splitting until the step at which its parent does.
    start_steps = pruner.find_collapse_steps(alphas)
    end_steps = np.append(len(alphas), start_steps[pruner.tree.parent[1:]])
    node_values = np.where(start_steps < end_steps, node_values, 0)
    return np.cumsum(np.bincount(start_steps, node_values, len(alphas) + 1) - np.bincount(end_steps, node_values))[:-1]
