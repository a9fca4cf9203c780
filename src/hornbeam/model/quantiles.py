"""Quantile regression forests (Meinshausen, 2006).

A row's conditional distribution is the mean, over the trees, of the distribution of training targets in its leaf. A
leaf with one distinct target is represented exactly. To keep the model small, any other leaf stores only one of its
quantiles, at a level that varies from tree to tree.
"""

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.encoded_table import EncodedTable
from hornbeam.inference.traversal import find_leaf_indices
from hornbeam.model.model import Model
from hornbeam.tree.node_layout import NODE_SECTION, VALUE_SECTION, get_value_index

MAX_LEAVES_PER_CHUNK = 1 << 21  # rows times trees; bounds the size of temporary arrays


def compute_quantiles(
    model: Model, table: EncodedTable, quantiles: NDArray[np.float64], thread_count: int
) -> NDArray[np.float64]:
    """Return the conditional `quantiles` of each row of `table`, with shape (row_count, len(quantiles))."""
    trees = model.trees
    chunk_size = max(1, MAX_LEAVES_PER_CHUNK // len(model.trees))
    # The expected cumulative probability of the k-th of n order statistics is k / (n + 1).
    ranks = np.clip(quantiles * (len(trees) + 1) - 1, 0, len(trees) - 1)
    lower = np.floor(ranks).astype(int)
    upper = np.ceil(ranks).astype(int)
    result = np.empty((table.row_count, len(quantiles)))
    for start in range(0, table.row_count, chunk_size):
        leaves = (
            find_leaf_indices(model.tree_buffers, table.slice_rows(start, start + chunk_size), thread_count)
            + trees.offsets[:-1, NODE_SECTION]
        )
        value_indices = get_value_index(trees.nodes.reshape(-1).take(2 * leaves)) + trees.offsets[:-1, VALUE_SECTION]
        targets = trees.value.take(value_indices) + trees.sampled_targets.take(value_indices) * np.float64(
            model.training_metadata.sampled_target_scale
        )
        targets.sort(axis=1)
        result[start : start + chunk_size] = targets[:, lower] + (ranks - lower) * (
            targets[:, upper] - targets[:, lower]
        )
    return result
