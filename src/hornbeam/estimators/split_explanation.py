"""Split explanations: the best split of each feature at a node, recomputed from the training data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.dataset import Dataset
from hornbeam.data.indexing import read_column_values
from hornbeam.estimators.persistence import create_estimator
from hornbeam.exceptions import InputError
from hornbeam.explain.split_table import SplitTable, build_split_table
from hornbeam.model.category_omission import restore_categories_from_table
from hornbeam.model.model import Model, get_model
from hornbeam.model.ordered_splits import list_ordered_categories
from hornbeam.tree.conditions import Edge, compute_branch_fractions, get_branches, iterate_edges
from hornbeam.tree.structure import LEAF


def explain_split(model: Any, X: Any, y: Any, node: int = 0, *, sample_weight: Any = None) -> SplitTable:
    """Compare the best split of every feature at one node of a single tree.

    Parameters
    ----------
    model : estimator
        A fitted single tree: CART, ID3, C4.5, or C5.0 without boosting or rules.
    X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
        The training rows.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The training target.
    node : int, default=0
        Node index, as used by `apply` and `decision_path`. The root is 0.
    sample_weight : array-like of shape (n_samples,), default=None
        The row weights that were passed to `fit`.

    Returns
    -------
    table : SplitTable
        One candidate split per feature, with its branches, row counts, impurities, gain and gain ratio. It can be
        indexed by feature name or position, and prints as a table.
    """
    explainer = _SplitExplainer(get_model(model), X, y, sample_weight)
    tree = explainer.model.tree
    if not isinstance(node, int | np.integer) or not 0 <= node < len(tree.visible_nodes):
        raise InputError(f"node must be an integer in [0, {len(tree.visible_nodes) - 1}], not {node!r}.")
    edge_by_node = {edge.node: edge for edge in iterate_edges(tree, explainer.model.schema)}
    path = []
    node_index = int(tree.visible_nodes[node])
    while node_index:
        path.append(edge_by_node[node_index])
        node_index = path[-1].parent
    fractions = np.ones(explainer.dataset.row_count)
    for edge in path:
        fractions = fractions * explainer.compute_edge_fractions(edge)
    return explainer.build_split_table(path[::-1], fractions)


def explain_all_splits(model: Model, X: Any, y: Any, max_depth: int | None) -> Iterator[SplitTable]:
    """Yield the split table of each internal node above `max_depth`, in depth-first order.

    The root is always included, so that a tree with a single leaf shows why it was not split.
    """
    explainer = _SplitExplainer(model, X, y, None)
    path: list[Edge] = []
    fractions = [np.ones(explainer.dataset.row_count)]
    yield explainer.build_split_table(path, fractions[0])
    for edge in iterate_edges(model.tree, model.schema, max_depth):
        if model.tree.column[edge.node] != LEAF and edge.depth != max_depth:
            path[edge.depth - 1 :] = [edge]
            fractions[edge.depth :] = [fractions[edge.depth - 1] * explainer.compute_edge_fractions(edge)]
            yield explainer.build_split_table(path, fractions[-1])


class _SplitExplainer:
    """Recomputes candidate splits from a fitted tree and its re-encoded training data."""

    def __init__(self, model: Model, X: Any, y: Any, sample_weight: Any) -> None:
        if model.aggregation is not None:
            raise InputError(
                f"Split explanations require a single tree, but this {model.estimator_name} is an ensemble or rule set."
            )
        self.model = model = restore_categories_from_table(model, X)  # a candidate split may need any of them
        self._estimator = create_estimator(model.estimator_name, model.parameters)
        builder = self._estimator._get_dataset_builder()
        reference = Dataset.create_empty(model.schema, model.target_schema, model.output_count)
        dataset = builder.apply_class_weight(builder.encode_like(reference, X, y, sample_weight))
        # Unseen categories have no name to print, so they count as missing.
        self.dataset = dataset.replace_unseen_with_missing(np.flatnonzero(dataset.category_counts))

    def compute_edge_fractions(self, edge: Edge) -> NDArray[np.float64]:
        """Return the fraction of each row that follows `edge` from its parent. C4.5 can send part of a row."""
        tree, column, dataset = self.model.tree, edge.condition.column, self.dataset
        values = read_column_values(dataset.table, column)
        condition = dict(get_branches(tree, edge.parent))[edge.node]
        return compute_branch_fractions(
            tree, edge.parent, edge.node, condition, values, dataset.schema.category_counts[column]
        )

    def build_split_table(self, path: list[Edge], fractions: NDArray[np.float64]) -> SplitTable:
        """Build the split table of the node at the end of `path`, which each row reaches with its `fractions` entry."""
        weights = self.dataset.weights
        is_reached = (fractions if weights is None else fractions * weights).any()
        stumps = [
            (list_ordered_categories(stump, self.model.schema), gain, gain_ratio)
            for stump, gain, gain_ratio in (self._estimator._fit_stumps(self.dataset, fractions) if is_reached else [])
        ]
        return build_split_table(self.model, path, stumps)
