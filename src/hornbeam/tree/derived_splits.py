"""Splits on derived features: their renumbering when models are merged, and their conversion to category lists."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.derived_features import MISSING_INDEX, UNSEEN_INDEX, DerivedFeatures
from hornbeam.tree.node_layout import get_column, make_split_link
from hornbeam.tree.packed import PackedTrees, concatenate_ranges, sort_categories
from hornbeam.tree.structure import LEAF, Tree


def merge_derived_features(
    existing: DerivedFeatures, added: DerivedFeatures, tree_chunks: Iterable[PackedTrees], column_count: int
) -> DerivedFeatures:
    """Return `existing` with `added` appended, unless it already contains an identical block.

    The splits of `tree_chunks`, which refer to `added`, are renumbered in place to refer to the result.
    """
    merged = existing
    start = existing.find_block(added)
    if start is None:
        start = len(existing)
        merged = existing.concatenate(added)
    if start:
        for chunk in tree_chunks:
            links = chunk.nodes[:, 1]
            links[get_column(links) >= column_count] += make_split_link(first_child=0, column=start, flags=0)
    return merged


def _find_unseen_values(tree: Tree, features: DerivedFeatures, column_count: int) -> NDArray[np.float64]:
    """Return, per node, the value of an unseen category if the node splits a target encoding, and otherwise NaN."""
    return np.where(tree.column == LEAF, np.nan, features.build_unseen_values(column_count)[tree.column])


def find_swapped_splits(tree: Tree, features: DerivedFeatures, column_count: int) -> NDArray[np.bool_]:
    """Return the mask of the splits on target encodings that send unseen categories to branch 0.

    A `Tree` reserves branch 0 for listed categories, so `decode_target_encodings` swaps the children of these splits.
    """
    return _find_unseen_values(tree, features, column_count) <= tree.threshold


@dataclass(frozen=True, eq=False)
class LazyTree(Tree):
    """A read-only tree whose splits on target encodings are categorical, but are absent from `category_codes`.

    Storing their lists would take split_count * category_count entries. `list_left_categories` computes one on demand.
    """

    # By node: the encoded value of each category, the threshold, and whether values above it take branch 0.
    encoded_splits: dict[int, tuple[NDArray, float, bool]] = field(default_factory=dict)


def list_left_categories(tree: Tree, node: int) -> NDArray[np.int32]:
    """Return the sorted codes of the categories that take branch 0 of the categorical split `node`."""
    if isinstance(tree, LazyTree) and node in tree.encoded_splits:
        values, threshold, is_swapped = tree.encoded_splits[node]
        return np.flatnonzero(values > threshold if is_swapped else values <= threshold).astype(np.int32)
    return tree.category_codes[tree.get_category_slice(node)]


def decode_target_encodings(tree: Tree, features: DerivedFeatures, column_count: int, *, is_lazy: bool = False) -> Tree:
    """Return `tree` with each threshold on a target encoding replaced by a categorical split on its source column.

    The split lists the categories of the branch that unseen categories do not take. With `is_lazy`, a tree that has
    such splits becomes a `LazyTree`.
    """
    if not len(features):
        return tree
    is_encoded = ~np.isnan(_find_unseen_values(tree, features, column_count))
    if not is_encoded.any():
        return tree
    column = tree.column.copy()
    threshold = tree.threshold.copy()
    missing_branch = tree.missing_branch.copy()
    node_chunks: list[NDArray] = [tree.category_nodes]
    code_chunks: list[NDArray] = [tree.category_codes]
    is_swapped = find_swapped_splits(tree, features, column_count)
    new_indices = tree.compute_swap_permutation(is_swapped)
    encoded_splits: dict[int, tuple[NDArray, float, bool]] = {}
    for feature_index in np.unique(tree.column[is_encoded]).tolist():
        nodes = np.flatnonzero(tree.column == feature_index)
        _, (source_column,), values = features.resolve_feature(feature_index, column_count)
        category_values = values[:UNSEEN_INDEX]
        if is_lazy:
            encoded_splits |= {
                new_indices.item(node): (category_values, threshold[node], is_swapped.item(node)) for node in nodes
            }
        else:
            sorted_codes = np.argsort(category_values)
            left_counts = np.searchsorted(values[sorted_codes], threshold[nodes], "right")
            starts = np.where(is_swapped[nodes], left_counts, 0)
            lengths = np.where(is_swapped[nodes], len(sorted_codes) - left_counts, left_counts)
            node_chunks.append(np.repeat(nodes, lengths))
            code_chunks.append(sorted_codes[concatenate_ranges(starts, lengths)])
        missing_branch[nodes] = (values[MISSING_INDEX] > threshold[nodes]) ^ is_swapped[nodes]
        column[nodes] = source_column
        threshold[nodes] = np.nan
    category_nodes, category_codes = sort_categories(node_chunks, code_chunks)
    decoded = replace(
        tree,
        column=column,
        threshold=threshold,
        missing_branch=missing_branch,
        category_nodes=category_nodes,
        category_codes=category_codes,
    ).swap_children(is_swapped)
    if not is_lazy:
        return decoded
    attributes = {attribute.name: getattr(decoded, attribute.name) for attribute in fields(decoded)}
    return LazyTree(**attributes, encoded_splits=encoded_splits)
