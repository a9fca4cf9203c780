"""Conversion of the splits on ordered categorical columns between their training form and their stored form.

Training reads the codes of such a column as numbers, and splits them at thresholds. A stored model has no threshold on
a categorical column: a single tree lists the categories, and an ensemble splits derived features that hold their ranks,
which take no space per split. In both, an unseen category takes the branch of the missing values.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.derived_features import DerivedFeatures
from hornbeam.data.schema import Schema
from hornbeam.model.model import Model
from hornbeam.tree.node_layout import IS_LEAF, get_column, get_missing_branch, has_flag, make_split_link
from hornbeam.tree.packed import concatenate_ranges, concatenate_trees, pack_tree, sort_categories
from hornbeam.tree.structure import Tree

RANK_FEATURES_PER_COLUMN = 2  # one per missing branch, since a derived feature maps missing values to a number


def convert_to_stored_splits(model: Model) -> Model:
    """Return the trained `model` without thresholds on its ordered categorical columns."""
    if not len(model.schema.ordered_columns):
        return model
    if model.aggregation is not None and model.training_metadata.trial_sizes is None:
        return _append_rank_features(model)
    trees = (model.trees.unpack_tree(tree_index) for tree_index in range(len(model.trees)))
    chunks = [pack_tree(list_ordered_categories(tree, model.schema)) for tree in trees]
    return replace(model, trees=concatenate_trees(chunks))


def convert_to_training_splits(model: Model) -> Model:
    """Invert `convert_to_stored_splits` for an ensemble, so that training can evaluate and extend its trees."""
    if not len(model.schema.ordered_columns):
        return model
    features, column_count = model.derived_features, len(model.schema.columns)
    kept_count = len(features) - RANK_FEATURES_PER_COLUMN * len(model.schema.ordered_columns)
    nodes = model.trees.nodes.copy()
    splits = np.flatnonzero(get_column(nodes[:, 1]) >= column_count + kept_count)
    _set_feature_indices(nodes, splits, features.source_columns[get_column(nodes[splits, 1]) - column_count])
    kept_features = DerivedFeatures(
        features.source_columns[:kept_count],
        features.offsets[: kept_count + 1],
        features.values[: features.offsets[kept_count]],
        features.feature_types[:kept_count],
    )
    return replace(model, trees=replace(model.trees, nodes=nodes), derived_features=kept_features)


def list_ordered_categories(tree: Tree, schema: Schema) -> Tree:
    """Return `tree` with each threshold on an ordered categorical column replaced by a list of categories.

    A split lists only categories that can reach it. Unlisted categories take branch 1, so the children are swapped
    where missing values take branch 0.
    """
    is_ordered = np.isin(tree.column, schema.ordered_columns)
    if not is_ordered.any():
        return tree
    is_swapped = is_ordered & (tree.missing_branch == 0) & (not tree.uses_fractional_instances)
    node_chunks: list[NDArray] = [tree.category_nodes]
    code_chunks: list[NDArray] = [tree.category_codes]
    for column in np.unique(tree.column[is_ordered]).tolist():
        nodes = np.flatnonzero(tree.column == column)
        category_count = schema.category_counts[column]
        cuts = _count_left_categories(tree.threshold[nodes], category_count)
        lower_bounds = _propagate_maximum(tree, tree.first_child[nodes] + 1, cuts)[nodes]
        upper_bounds = category_count - _propagate_maximum(tree, tree.first_child[nodes], category_count - cuts)[nodes]
        cuts = np.clip(cuts, lower_bounds, upper_bounds)
        starts, ends = np.where(is_swapped[nodes], [cuts, upper_bounds], [lower_bounds, cuts])
        lengths = np.maximum(ends - starts, 0)
        node_chunks.append(np.repeat(nodes, lengths))
        code_chunks.append(concatenate_ranges(starts, lengths))
    category_nodes, category_codes = sort_categories(node_chunks, code_chunks)
    return replace(
        tree,
        threshold=np.where(is_ordered, np.nan, tree.threshold),
        threshold_margin=np.where(is_ordered, 0, tree.threshold_margin),
        missing_branch=tree.missing_branch ^ is_swapped,
        category_nodes=category_nodes,
        category_codes=category_codes,
    ).swap_children(is_swapped)


def _count_left_categories(thresholds: NDArray[np.float64], category_counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the number of codes that do not exceed each of `thresholds`, which may be infinite."""
    return np.clip(np.floor(thresholds) + 1, 0, category_counts).astype(np.int64)


def _propagate_maximum(tree: Tree, nodes: NDArray[np.integer], values: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return, per node, the maximum of the `values` of those `nodes` that are on its path from the root; 0 if none."""
    maxima = np.zeros(len(tree), np.int64)
    maxima[nodes] = values
    ancestors = np.maximum(tree.parent, 0)
    while ancestors.any():  # pointer jumping, as in `Tree.sum_over_ancestors`
        maxima, ancestors = np.maximum(maxima, maxima[ancestors]), ancestors[ancestors]
    return maxima


def _append_rank_features(model: Model) -> Model:
    """Append the rank features of the ordered columns to the derived features, and move the splits to them."""
    schema = model.schema
    nodes = model.trees.nodes.copy()
    splits = np.flatnonzero(np.isin(get_column(nodes[:, 1]), schema.ordered_columns) & ~has_flag(nodes[:, 1], IS_LEAF))
    links = nodes[splits, 1]
    columns, thresholds = get_column(links), nodes[:, 0].view(np.float64)
    thresholds[splits] = _count_left_categories(thresholds[splits], schema.category_counts[columns]) - 0.5
    offsets = RANK_FEATURES_PER_COLUMN * np.searchsorted(schema.ordered_columns, columns) + get_missing_branch(links)
    _set_feature_indices(nodes, splits, len(schema.columns) + len(model.derived_features) + offsets)
    features = model.derived_features.concatenate(_build_rank_features(schema))
    return replace(model, trees=replace(model.trees, nodes=nodes), derived_features=features)


def _build_rank_features(schema: Schema) -> DerivedFeatures:
    """Return two features per ordered column, which rank unseen and missing values first and last, respectively."""
    ranks = [
        np.append(np.arange(category_count, dtype=np.float64), [missing_rank, missing_rank])
        for category_count in schema.category_counts[schema.ordered_columns].tolist()
        for missing_rank in (-1, category_count)
    ]
    source_columns = np.repeat(schema.ordered_columns, RANK_FEATURES_PER_COLUMN)
    return DerivedFeatures(source_columns, np.cumsum([0, *map(len, ranks)]), np.concatenate(ranks))


def _set_feature_indices(nodes: NDArray[np.int64], splits: NDArray[np.intp], indices: NDArray[np.int64]) -> None:
    """Set the feature index of the packed `nodes` at `splits` to `indices`, in place."""
    nodes[splits, 1] += make_split_link(first_child=0, column=indices - get_column(nodes[splits, 1]), flags=0)
