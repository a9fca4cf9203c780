"""Kernel access to packed trees: branch selection at a split, and accumulation of leaf values."""

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.derived_features import DerivedFeatures
from hornbeam.inference.features import DerivedFeatureBuffers, build_derived_feature_buffers
from hornbeam.runtime.jit import Floats, Int32s, Ints, Struct, inline
from hornbeam.runtime.jit.intrinsics import bits_to_float, select
from hornbeam.runtime.jit.simd import LANES, load_floats, mask_to_bits
from hornbeam.tree.node_layout import (
    IS_CATEGORICAL_SPLIT,
    IS_LIST_SPLIT,
    IS_PURE,
    MASK_CATEGORY_COUNT,
    get_column,
    get_missing_branch,
    get_value_index,
    has_flag,
)
from hornbeam.tree.packed import PackedTrees

BOTH_BRANCHES = -1
MAX_SCANNED_NODES_PER_COLUMN = 64  # a larger model is assumed to use every feature


class TreeBuffers(Struct):
    """The arrays of `PackedTrees`, `Aggregation` and `DerivedFeatures` that the prediction kernels read."""

    offsets: Ints
    nodes: Ints
    category_lists: Int32s
    value: Floats
    output_count: int
    weight: Floats  # per node
    uses_fractional_instances: bool
    tree_weights: Floats
    output_offsets: Int32s  # per tree
    uses_hard_voting: bool  # a leaf gives the whole tree weight to its most probable class
    has_categorical_splits: bool
    category_counts: Ints  # per feature: the table's columns, then the derived features
    used_features: Ints  # a superset of the features that splits test
    has_derived_features: bool
    derived_features: DerivedFeatureBuffers  # null unless `has_derived_features`


def build_tree_buffers(
    trees: PackedTrees, category_counts: NDArray[np.int64], derived_features: DerivedFeatures | None = None
) -> TreeBuffers:
    """Return buffers for `trees`, with tree weights of 1 and output offsets of 0. `category_counts` is per column."""
    links = trees.nodes[:, 1]
    buffers = TreeBuffers(
        offsets=trees.offsets,
        nodes=trees.nodes,
        category_lists=trees.category_lists,
        value=trees.value,
        output_count=trees.output_count,
        weight=trees.weight,
        uses_fractional_instances=trees.uses_fractional_instances,
        tree_weights=np.ones(len(trees)),
        output_offsets=np.zeros(len(trees), np.int32),
        has_categorical_splits=has_flag(np.bitwise_or.reduce(links), IS_CATEGORICAL_SPLIT),
        category_counts=category_counts,
    )
    if derived_features:
        buffers.has_derived_features = True
        buffers.derived_features = build_derived_feature_buffers(derived_features)
        buffers.category_counts = derived_features.build_category_counts(category_counts)
    if len(links) < MAX_SCANNED_NODES_PER_COLUMN * len(category_counts):
        buffers.used_features = np.flatnonzero(np.bincount(get_column(links)))
    else:
        buffers.used_features = np.arange(len(buffers.category_counts))
    return buffers


@inline
def add_leaf_value(trees: TreeBuffers, test: int, value: Floats, weight: float, raw_scores: Floats) -> None:
    """Add `weight` times a leaf's value or vote to `raw_scores`.

    `test` is the leaf's test word, and `value` is the value array of its tree.
    """
    value_index = get_value_index(test)
    output_count = trees.output_count
    value_start = value_index * output_count
    if test & IS_PURE:
        raw_scores[value_index] += weight
    elif trees.uses_hard_voting:
        best_class = 0
        for output in range(1, output_count):
            best_class = select(value[value_start + output] > value[value_start + best_class], output, best_class)
        raw_scores[best_class] += weight
    elif output_count == 1:
        raw_scores[0] += weight * value[value_index]
    else:
        for output in range(output_count):
            raw_scores[output] += weight * value[value_start + output]


@inline
def select_list_branch(category_lists: Int32s, list_offset: int, code: int) -> int:
    """Return 0 if `code` is in the list at `list_offset`, otherwise 1.

    A branchless binary search narrows the list to one SIMD vector, which is compared at once.
    """
    start, length = list_offset + 1, category_lists[list_offset]
    while length > LANES:
        half = length >> 1
        start = select(category_lists[start + half] <= code, start + half, start)
        length -= half
    return int(mask_to_bits(load_floats(category_lists, start) == code) & (1 << length) - 1 == 0)


@inline
def select_branch(trees: TreeBuffers, test: int, link: int, category_lists: Int32s, value: float) -> int:
    """Return the branch that `value` takes at the split with words `test` and `link`: 0, 1 or `BOTH_BRANCHES`."""
    if value != value:
        return BOTH_BRANCHES if trees.uses_fractional_instances else get_missing_branch(link)
    if not link & IS_CATEGORICAL_SPLIT:
        return int(value > bits_to_float(test))
    if trees.uses_fractional_instances and value >= trees.category_counts[get_column(link)]:
        return BOTH_BRANCHES
    if link & IS_LIST_SPLIT:
        return select_list_branch(category_lists, test, int(value))
    return test >> min(int(value), MASK_CATEGORY_COUNT) & 1
