"""Training of a single CART model, with pruning."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.dataset import Dataset
from hornbeam.model.metadata import TrainingMetadata
from hornbeam.model.model import Model
from hornbeam.model_selection.plan import IndexPairs
from hornbeam.training.cart import TreeParameters, resolve_row_limit, train_cart_tree
from hornbeam.training.category_evidence import measure_category_evidence
from hornbeam.training.cross_validation import FOLD_COUNT, cross_validate_pruning, plan_cross_validation
from hornbeam.training.pruning import prune_packed_tree
from hornbeam.tree.packed import pack_tree
from hornbeam.tree.structure import Tree


def train_decision_tree(
    dataset: Dataset, parameters: TreeParameters, cv: int | IndexPairs | None, seed: int | None, thread_count: int
) -> Model:
    """Grow a tree on `dataset`, and prune it according to `parameters.ccp_alpha`, which `cv` can select."""
    parameters = measure_category_evidence(dataset).configure_tree(parameters)
    grow_tree = partial(train_cart_tree, dataset, parameters, seed=seed, thread_count=thread_count)
    if isinstance(parameters.ccp_alpha, str) or cv is not None:
        plan = plan_cross_validation(dataset, cv, FOLD_COUNT, seed)
        pruner, curve = cross_validate_pruning(dataset, parameters.criterion, grow_tree, plan, thread_count)
        alpha = curve.best_alpha if isinstance(parameters.ccp_alpha, str) else parameters.ccp_alpha
        tree = pruner.prune_tree(alpha) if parameters.ccp_alpha else pruner.tree
        return Model.from_dataset(dataset, pack_tree(tree), TrainingMetadata(ccp_alpha=alpha, pruning_curve=curve))
    trees = prune_packed_tree(grow_tree(dataset.get_weighted_rows()), parameters.ccp_alpha)
    return Model.from_dataset(dataset, trees, TrainingMetadata(ccp_alpha=parameters.ccp_alpha))


def train_column_stumps(dataset: Dataset, parameters: TreeParameters, is_in_node: NDArray[np.bool_]) -> list[Tree]:
    """Return each column's best split of the rows in the mask `is_in_node`."""
    all_rows = dataset.get_weighted_rows()
    rows = all_rows[is_in_node[all_rows]]
    # Fractional limits are relative to the full training set, not to the node.
    weights = np.ones(dataset.row_count) if dataset.weights is None else dataset.weights
    parameters = replace(
        parameters,
        splitter="best",
        max_depth=1,
        min_samples_split=resolve_row_limit(parameters.min_samples_split, len(all_rows)),
        min_samples_leaf=resolve_row_limit(parameters.min_samples_leaf, len(all_rows)),
        min_weight_fraction_leaf=min(0.5, parameters.min_weight_fraction_leaf * weights.sum() / weights[rows].sum()),
        max_features=1,
        min_impurity_decrease=0.0,
    )
    stumps = []
    for columns in np.arange(dataset.column_count)[:, None]:
        column_parameters = replace(parameters, monotonic_constraints=parameters.monotonic_constraints[columns])
        stump = train_cart_tree(dataset.select_columns(columns), column_parameters, rows, None, 1).unpack_tree(0)
        stump.column[stump.split_nodes] = columns
        stumps.append(stump)
    return stumps
