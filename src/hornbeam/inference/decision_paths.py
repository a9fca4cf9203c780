"""Decision paths: the nodes that each row visits between the root and its leaf."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.jit import Int32s, Ints, Struct, kernel
from hornbeam.tree.node_layout import IS_CONTINUATION, IS_LEAF, NODE_SECTION, SECTION_COUNT, get_first_child
from hornbeam.tree.packed import PackedTrees


class _PathTask(Struct):
    """Buffers for building decision paths. Node indices are global, across all trees."""

    offsets: Ints
    nodes: Ints
    node_ids: Ints  # per node, its user-facing ID
    parents: Ints  # per node, the nearest ancestor that is not a continuation node; -1 for a root
    path_lengths: Int32s  # per node, the number of nodes from the root to it, inclusive
    leaves: Ints  # per row and tree
    path_offsets: Ints  # per leaf, the start of its path in `path_nodes`; then the total length
    path_nodes: Ints  # the node IDs of all paths


def build_decision_paths(leaves: NDArray[np.int64], trees: PackedTrees, node_ids: NDArray[np.int64]) -> Any:
    """Return a CSR matrix with one row per row of `leaves`, and a 1 at the ID of each node on its paths.

    `leaves` has shape (row_count, tree_count). `node_ids` maps each packed node to its column in the result.
    """
    from scipy.sparse import csr_matrix

    task = _PathTask(
        offsets=trees.offsets, nodes=trees.nodes, node_ids=node_ids, leaves=leaves + trees.offsets[:-1, NODE_SECTION]
    )
    task.parents = np.empty(len(node_ids), np.int64)
    task.path_lengths = np.empty(len(node_ids), np.int32)
    _compute_parents(task)
    task.path_offsets = path_offsets = np.cumsum(np.append(0, task.path_lengths.take(task.leaves)))
    task.path_nodes = np.empty(path_offsets[-1], np.int64)
    _write_paths(task)
    csr_arrays = np.ones(path_offsets[-1], np.int64), task.path_nodes, path_offsets[:: len(trees)]
    return csr_matrix(csr_arrays, shape=(len(leaves), node_ids.max() + 1))


@kernel
def _compute_parents(task: _PathTask) -> None:
    """Fill `task.parents` and `task.path_lengths`, skipping continuation nodes."""
    parents, path_lengths = task.parents, task.path_lengths
    for tree_offset in range(0, len(task.offsets) - SECTION_COUNT, SECTION_COUNT):
        root = task.offsets[tree_offset + NODE_SECTION]
        parents[root] = -1
        path_lengths[root] = 1
        for node in range(root, task.offsets[tree_offset + SECTION_COUNT + NODE_SECTION]):
            link = task.nodes[2 * node + 1]
            if not link & IS_LEAF:
                left = root + get_first_child(link)
                parent = parents[node] if link & IS_CONTINUATION else node
                parents[left] = parents[left + 1] = parent
                path_lengths[left] = path_lengths[left + 1] = path_lengths[parent] + 1


@kernel
def _write_paths(task: _PathTask) -> None:
    """Fill `task.path_nodes` by following parents from each leaf to its root."""
    parents, node_ids, path_nodes = task.parents, task.node_ids, task.path_nodes
    for path in range(len(task.leaves)):
        node = task.leaves[path]
        for index in range(task.path_offsets[path + 1] - 1, task.path_offsets[path] - 1, -1):
            path_nodes[index] = node_ids[node]
            node = parents[node]
