"""The compact, prediction-ready representation of a model's trees, and its conversion to and from `Tree`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.tree.node_layout import (
    HAS_MISSING,
    IS_CATEGORICAL_SPLIT,
    IS_CONTINUATION,
    IS_LEAF,
    IS_LIST_SPLIT,
    IS_MASK_SPLIT,
    MASK_CATEGORY_COUNT,
    SECTION_ARRAYS,
    SECTION_COUNT,
    get_column,
    get_first_child,
    get_missing_branch,
    has_flag,
    make_leaf_link,
    make_leaf_test,
    make_split_link,
)
from hornbeam.tree.statistics import compute_node_statistics
from hornbeam.tree.structure import LEAF, Tree


@dataclass(frozen=True, eq=False)
class PackedTrees:
    """One or more trees, concatenated into flat arrays. docs/model-file.md describes the layout."""

    offsets: NDArray[np.int64]  # shape (tree_count + 1, SECTION_COUNT): where each tree starts in each array
    nodes: NDArray[np.int64]  # shape (node_count, 2): the test and link words
    category_lists: NDArray[np.int32]  # each list is its length, then its sorted codes
    threshold_margin: NDArray[np.float32]  # per split
    row_counts: NDArray[np.int32]
    weight: NDArray[np.float64]
    impurity: NDArray[np.float64]
    value: NDArray[np.float64]  # one column per output
    # For quantile prediction: per row of `value`, one training target minus that value, divided by a scale that the
    # training metadata holds. Empty if the model does not predict quantiles.
    sampled_targets: NDArray[np.float32]
    # If set, only leaves store statistics, which keeps a forest small, and this criterion derives those of the splits.
    statistics_criterion: str = ""
    uses_fractional_instances: bool = False

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def output_count(self) -> int:
        return self.value.shape[1]

    @property
    def leaf_count(self) -> int:
        return len(self.nodes) - len(self.threshold_margin)

    def slice_trees(self, start: int, end: int) -> PackedTrees:
        """Return a view of the trees in `range(start, end)`."""
        start_offsets, end_offsets = self.offsets[start], self.offsets[end]
        arrays = {
            name: getattr(self, name)[start_offsets[section] : end_offsets[section]]
            for section, names in enumerate(SECTION_ARRAYS)
            for name in names
        }
        return replace(self, offsets=self.offsets[start : end + 1] - start_offsets, **arrays)

    def unpack_tree(self, tree_index: int) -> Tree:
        """Return tree `tree_index` as a `Tree`. Splits on derived features keep their feature indices."""
        packed = self.slice_trees(tree_index, tree_index + 1)
        test, link = packed.nodes[:, 0], packed.nodes[:, 1]
        is_leaf = has_flag(link, IS_LEAF)
        is_numeric = ~has_flag(link, IS_LEAF | IS_CATEGORICAL_SPLIT)
        threshold_margin = np.zeros(len(link), np.float32)
        threshold_margin[~is_leaf] = packed.threshold_margin
        category_nodes, category_codes = packed._list_left_categories()
        statistics = compute_node_statistics(packed) if self.statistics_criterion else packed
        return Tree(
            column=np.where(is_leaf, LEAF, get_column(link)).astype(np.int32),
            first_child=np.where(is_leaf, LEAF, get_first_child(link)).astype(np.int32),
            threshold=np.where(is_numeric, test.view(np.float64), np.where(is_leaf, 0.0, np.nan)),
            missing_branch=get_missing_branch(link).astype(np.int32),
            category_nodes=category_nodes,
            category_codes=category_codes,
            is_continuation=has_flag(link, IS_CONTINUATION).astype(np.uint8),
            threshold_margin=threshold_margin,
            has_missing=has_flag(link, HAS_MISSING).astype(np.uint8),
            row_counts=statistics.row_counts,
            weight=statistics.weight,
            impurity=statistics.impurity,
            value=statistics.value,
            uses_fractional_instances=self.uses_fractional_instances,
        )

    def _list_left_categories(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """Return `Tree.category_nodes` and `Tree.category_codes`, for a single tree."""
        test, link = self.nodes[:, 0], self.nodes[:, 1]
        mask_nodes = np.flatnonzero(has_flag(link, IS_MASK_SPLIT))
        list_nodes = np.flatnonzero(has_flag(link, IS_LIST_SPLIT))
        left_mask_bytes = (~test[mask_nodes]).view(np.uint8).reshape(-1, 8)
        mask_indices, mask_codes = np.nonzero(np.unpackbits(left_mask_bytes, 1, bitorder="little"))
        lengths = self.category_lists[test[list_nodes]]
        list_codes = self.category_lists[concatenate_ranges(test[list_nodes] + 1, lengths)]
        return sort_categories([mask_nodes[mask_indices], np.repeat(list_nodes, lengths)], [mask_codes, list_codes])


def sort_categories(nodes: list[NDArray], codes: list[NDArray]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Concatenate the chunks in `nodes` and in `codes`, and sort the pairs by node, then by code."""
    code_bits = 32  # sorting one combined key is faster than np.lexsort
    keys = np.sort(np.concatenate(nodes, dtype=np.int64) << code_bits | np.concatenate(codes))
    return (keys >> code_bits).astype(np.int32), keys.astype(np.int32)


def concatenate_ranges(starts: NDArray[np.integer], lengths: NDArray[np.integer]) -> NDArray[np.int64]:
    """Return the concatenation of `range(start, start + length)` for each pair from `starts` and `lengths`."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def pack_tree(tree: Tree, sampled_targets: NDArray[np.float32] | None = None) -> PackedTrees:
    """Return `tree` in packed form, with statistics for every node.

    A categorical split becomes a bitmask if all its codes are less than `MASK_CATEGORY_COUNT`, and a list otherwise.
    """
    is_leaf = tree.column == LEAF
    node_indices = np.arange(len(tree))
    flags = tree.is_continuation * IS_CONTINUATION | tree.has_missing * HAS_MISSING | tree.missing_branch
    nodes = np.empty((len(tree), 2), np.int64)
    nodes[:, 0] = np.where(is_leaf, make_leaf_test(node_indices), tree.threshold.view(np.int64))
    link = make_split_link(tree.first_child.astype(np.int64), tree.column.astype(np.int64), flags)
    nodes[:, 1] = np.where(is_leaf, make_leaf_link(node_indices), link)

    categorical_nodes = np.flatnonzero(np.isnan(tree.threshold))
    starts, ends = np.searchsorted(tree.category_nodes, [categorical_nodes, categorical_nodes + 1])
    cumulative_bits = np.append(0, np.cumsum(np.int64(1) << np.minimum(tree.category_codes, MASK_CATEGORY_COUNT)))
    is_list = (ends > starts) & (np.append(0, tree.category_codes)[ends] >= MASK_CATEGORY_COUNT)
    lengths = np.where(is_list, ends - starts, 0)
    code_offsets = np.cumsum(lengths) - lengths
    category_lists = np.insert(
        tree.category_codes[concatenate_ranges(starts, lengths)], code_offsets[is_list], lengths[is_list]
    )
    list_offsets = code_offsets + np.cumsum(is_list) - 1
    nodes[categorical_nodes, 0] = np.where(is_list, list_offsets, ~(cumulative_bits[ends] - cumulative_bits[starts]))
    nodes[categorical_nodes, 1] |= np.where(is_list, IS_LIST_SPLIT, IS_MASK_SPLIT)

    margins = tree.threshold_margin[~is_leaf]
    sampled_targets = np.empty(0, np.float32) if sampled_targets is None else sampled_targets
    section_sizes = [len(tree), len(category_lists), len(margins), len(tree), len(tree), len(sampled_targets)]
    return PackedTrees(
        offsets=np.array([[0] * SECTION_COUNT, section_sizes]),
        nodes=nodes,
        category_lists=category_lists,
        threshold_margin=margins,
        row_counts=tree.row_counts,
        weight=tree.weight,
        impurity=tree.impurity,
        value=tree.value,
        sampled_targets=sampled_targets,
        uses_fractional_instances=tree.uses_fractional_instances,
    )


def concatenate_trees(chunks: list[PackedTrees]) -> PackedTrees:
    """Concatenate `chunks`, emptying the list while copying so that a large forest is never in memory twice."""
    if len(chunks) == 1:
        return chunks.pop()
    sizes = np.concatenate(
        [np.zeros((1, SECTION_COUNT), np.int64), *(np.diff(chunk.offsets, axis=0) for chunk in chunks)]
    )
    offsets = sizes.cumsum(axis=0)
    end_tree = len(sizes) - 1
    array_sections = [(name, section) for section, names in enumerate(SECTION_ARRAYS) for name in names]
    arrays: dict[str, Any] = {name: getattr(chunks[0], name) for name, _ in array_sections}
    for name, section in array_sections:
        arrays[name] = np.empty((offsets[-1, section], *arrays[name].shape[1:]), arrays[name].dtype)
    result = replace(chunks[0], offsets=offsets, **arrays)
    while chunks:
        chunk = chunks.pop()
        start_offsets, end_offsets = offsets[[end_tree - len(chunk), end_tree]].tolist()
        for name, section in array_sections:
            arrays[name][start_offsets[section] : end_offsets[section]] = getattr(chunk, name)
        end_tree -= len(chunk)
    return result
