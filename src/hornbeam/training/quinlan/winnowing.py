"""C5.0's winnowing: feature selection by cross-validated permutation importance."""

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.dataset import Dataset
from hornbeam.inference.fractional import predict_fractional
from hornbeam.inference.tree_buffers import build_tree_buffers
from hornbeam.metrics.classification import compute_brier_losses
from hornbeam.runtime.progress import track_subtask
from hornbeam.training.cross_validation import plan_cross_validation
from hornbeam.training.quinlan.trees import QuinlanParameters, train_quinlan_tree
from hornbeam.tree.packed import pack_tree

FOLD_COUNT = 4
MIN_Z_SCORE = 2.0


def winnow_columns(
    dataset: Dataset, parameters: QuinlanParameters, case_weights: NDArray, seed: int | None
) -> NDArray[np.int64]:
    """Return the columns whose permutation raises the Brier score by more than `MIN_Z_SCORE` standard errors.

    All columns are returned if none qualifies, or if there are too few rows to cross-validate.
    """
    rows = dataset.get_weighted_rows()
    column_count = len(dataset.category_counts)
    plan = plan_cross_validation(dataset, None, FOLD_COUNT, seed)
    if plan.units.unit_count < 2 * FOLD_COUNT:
        return parameters.column_order
    # Pruning reads weights as counts of independent rows, so copies would leave the trees overfitted.
    case_weights = case_weights * (plan.units.unit_count / len(rows))
    sums = np.zeros(column_count)
    squared_sums = np.zeros(column_count)
    for fold, (training_indices, validation_indices) in enumerate(plan.iterate_splits()):
        training_rows, validation_rows = rows[training_indices], rows[validation_indices]
        training_weights = np.zeros_like(case_weights)
        training_weights[training_rows] = case_weights[training_rows]
        with track_subtask(fold, FOLD_COUNT):
            tree = train_quinlan_tree(dataset, parameters, training_weights)
        tree_buffers = build_tree_buffers(pack_tree(tree), dataset.category_counts)
        table = dataset.table.select_rows(validation_rows)
        y_true = dataset.target[validation_rows]
        permuted_rows = np.random.RandomState(fold).permutation(validation_rows)
        losses = compute_brier_losses(y_true, predict_fractional(tree_buffers, table, 1))
        for column in np.unique(tree.column[tree.split_nodes]).tolist():
            permuted_table = table.replace_column(column, dataset.table.read_column(column, permuted_rows))
            permuted_losses = compute_brier_losses(y_true, predict_fractional(tree_buffers, permuted_table, 1))
            increases = case_weights[validation_rows] * (permuted_losses - losses)
            sums[column] += increases.sum()
            # A row with its copies is one observation.
            squared_sums[column] += np.square(np.bincount(plan.units.indices[validation_indices], increases)).sum()
    is_selected = (sums > MIN_Z_SCORE * np.sqrt(squared_sums))[parameters.column_order]
    return parameters.column_order[is_selected] if is_selected.any() else parameters.column_order
