"""C5.0's ensembles: boosted trees, a rule set, or boosted rule sets."""

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.dataset import Dataset
from hornbeam.inference.aggregation import Aggregation, AggregationMethod
from hornbeam.inference.fractional import predict_fractional
from hornbeam.inference.tree_buffers import build_tree_buffers
from hornbeam.runtime.progress import track_subtask
from hornbeam.training.quinlan.row_sets import RowSets
from hornbeam.training.quinlan.rules import convert_rule_to_tree, extract_rule_set
from hornbeam.training.quinlan.trees import QuinlanParameters, apply_class_costs, train_quinlan_tree
from hornbeam.tree.packed import PackedTrees, concatenate_trees, pack_tree


def train_c50_ensemble(
    dataset: Dataset,
    parameters: QuinlanParameters,
    case_weights: NDArray[np.float64],
    trial_count: int,
    uses_rules: bool,
    thread_count: int,
) -> tuple[PackedTrees, Aggregation, list[int]]:
    """Run up to `trial_count` boosting trials, and return the trees, their aggregation and the tree count per trial.

    Boosting stops early at a trial with zero error, or at one that is no better than chance. The latter is discarded
    unless it is the first.
    """
    trials: list[PackedTrees] = []
    boost_weights = np.ones(len(case_weights))
    chance_error = (1 - 1 / dataset.class_count) * (1 - 1e-12)
    for trial_index in range(trial_count):
        trial_weights = _compute_effective_weights(case_weights, boost_weights)
        with track_subtask(trial_index, trial_count):
            trials.append(_train_trial(dataset, parameters, trial_weights, uses_rules))
        if trial_count == 1:
            break
        tree_buffers = build_tree_buffers(trials[-1], dataset.category_counts)
        votes = predict_fractional(tree_buffers, dataset.table, thread_count)
        is_misclassified = votes.argmax(axis=1) != dataset.target
        error = np.average(is_misclassified, weights=case_weights * boost_weights)
        if error >= chance_error and trial_index:
            trials.pop()
        if not 0 < error < chance_error:
            break
        # The update is additive, not multiplicative as in AdaBoost, so that mislabeled rows do not dominate.
        transfer = (chance_error - error) / 2
        increment = transfer / np.average(is_misclassified, weights=case_weights)
        shrinkage = 1 - transfer / (1 - error)
        boost_weights = np.where(is_misclassified, boost_weights + increment, boost_weights * shrinkage)
    tree_counts = list(map(len, trials))
    method = AggregationMethod.RULE_VOTE if uses_rules else AggregationMethod.MEAN
    aggregation = Aggregation(
        np.ones(sum(tree_counts)), np.zeros(sum(tree_counts), np.int32), np.zeros(dataset.class_count), method
    )
    return concatenate_trees(trials), aggregation, tree_counts


def _compute_effective_weights(
    case_weights: NDArray[np.float64], boost_weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the boosted case weights, scaled to sum to Kish's effective sample size.

    Otherwise pruning would treat one heavily boosted row as many independent cases.
    """
    return case_weights * boost_weights / np.average(boost_weights, weights=case_weights * boost_weights)


def _train_trial(
    dataset: Dataset, parameters: QuinlanParameters, case_weights: NDArray[np.float64], uses_rules: bool
) -> PackedTrees:
    """Train one tree and return it packed; with `uses_rules`, return its rule set as one tree per rule."""
    with track_subtask(0, 1 + uses_rules):
        tree = train_quinlan_tree(dataset, parameters, case_weights)
    if not uses_rules:
        return pack_tree(tree)
    row_sets = RowSets(tree, dataset, apply_class_costs(case_weights, dataset, parameters.class_costs))
    with track_subtask(1, 2):
        rules = extract_rule_set(tree, dataset, row_sets, parameters.config)
    return concatenate_trees(
        [pack_tree(convert_rule_to_tree(rule, row_sets, parameters.class_costs)) for rule in rules]
    )
