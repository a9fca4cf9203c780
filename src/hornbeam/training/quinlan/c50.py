"""Training of a C5.0 model: winnowing, followed by one tree, boosted trees or rule sets."""

from dataclasses import replace

import numpy as np

from hornbeam.data.dataset import Dataset
from hornbeam.model.metadata import TrainingMetadata
from hornbeam.model.model import Model
from hornbeam.runtime.progress import track_subtask
from hornbeam.training.quinlan.ensemble import train_c50_ensemble
from hornbeam.training.quinlan.trees import QuinlanParameters, compute_case_weights, train_quinlan_tree
from hornbeam.training.quinlan.winnowing import winnow_columns
from hornbeam.tree.packed import pack_tree


def train_c50(
    dataset: Dataset,
    parameters: QuinlanParameters,
    *,
    trial_count: int,
    uses_rules: bool,
    uses_winnowing: bool,
    seed: int | None,
    thread_count: int,
) -> Model:
    """Train a C5.0 model. `seed` assigns the rows to the folds of winnowing."""
    case_weights = compute_case_weights(dataset.weights, dataset.row_count)
    all_columns = parameters.column_order
    if uses_winnowing:
        with track_subtask(0, 2):
            parameters = replace(parameters, column_order=winnow_columns(dataset, parameters, case_weights, seed))
    winnowed_columns = np.setdiff1d(all_columns, parameters.column_order)
    metadata = TrainingMetadata(row_count=dataset.row_count, winnowed_columns=winnowed_columns)
    with track_subtask(bool(uses_winnowing), 1 + bool(uses_winnowing)):
        if trial_count == 1 and not uses_rules:
            tree = train_quinlan_tree(dataset, parameters, case_weights)
            return Model.from_dataset(dataset, pack_tree(tree), metadata)
        trees, aggregation, trial_sizes = train_c50_ensemble(
            dataset, parameters, case_weights, trial_count, uses_rules, thread_count
        )
    return Model.from_dataset(dataset, trees, replace(metadata, trial_sizes=trial_sizes), aggregation)
