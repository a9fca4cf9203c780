"""Preallocated output buffers to which the growers' kernels append packed trees."""

import numpy as np

from hornbeam.runtime.jit import Float32s, Floats, Int32s, Ints, Struct
from hornbeam.tree.node_layout import SECTION_ARRAYS, SECTION_COUNT
from hornbeam.tree.packed import PackedTrees


class Packer(Struct):
    """The arrays of `PackedTrees`, with spare capacity for more trees."""

    stores_split_statistics: bool  # if False, only leaves store statistics and values
    is_classification: bool
    output_count: int
    tree_count: int  # trees appended so far
    # `get_packed_trees` reads these arrays by name, so they must be named as in `PackedTrees`.
    offsets: Ints
    nodes: Ints
    category_lists: Int32s
    threshold_margin: Float32s
    row_counts: Int32s
    weight: Floats
    impurity: Floats
    value: Floats
    sampled_targets: Float32s
    # Scratch for renumbering one tree.
    source_indices: Int32s  # per packed node, its index in the grower
    stack: Int32s


def allocate_packer(
    max_tree_count: int,
    nodes_per_tree: int,
    output_count: int,
    *,
    is_classification: bool = False,
    stores_split_statistics: bool = True,
) -> Packer:
    """Allocate a packer for `max_tree_count` trees of up to `nodes_per_tree` nodes each.

    It has no capacity for category lists: a caller whose trees have any must replace that array.
    """
    capacity = max_tree_count * nodes_per_tree
    return Packer(
        stores_split_statistics=stores_split_statistics,
        is_classification=is_classification,
        output_count=output_count,
        offsets=np.zeros((max_tree_count + 1, SECTION_COUNT), np.int64),
        nodes=np.empty((capacity, 2), np.int64),
        category_lists=np.empty(0, np.int32),
        threshold_margin=np.empty(capacity // 2, np.float32),
        row_counts=np.empty(capacity, np.int32),
        weight=np.empty(capacity),
        impurity=np.empty(capacity),
        value=np.empty((capacity, output_count)),
        sampled_targets=np.empty(capacity, np.float32),
        source_indices=np.empty(nodes_per_tree, np.int32),
        stack=np.empty(nodes_per_tree, np.int32),
    )


def get_packed_trees(packer: Packer, criterion: str = "") -> PackedTrees:
    """Return the trees appended so far, as views of the packer's arrays.

    If only leaves store statistics, `criterion` names the criterion with which those of the splits are derived.
    """
    arrays = {name: getattr(packer, name) for names in SECTION_ARRAYS for name in names}
    return PackedTrees(packer.offsets, **arrays, statistics_criterion=criterion).slice_trees(0, packer.tree_count)
