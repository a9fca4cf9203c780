"""A view of a binary tree with the attribute names of scikit-learn's `tree_`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hornbeam.model.model import Model
from hornbeam.tree.structure import LEAF

UNDEFINED = -2  # scikit-learn's value for the feature and threshold of a leaf


@dataclass(frozen=True, eq=False)
class TreeView:
    """The nodes of a fitted tree as read-only parallel arrays. Node 0 is the root.

    Attributes
    ----------
    node_count : int
        Number of nodes.
    capacity : int
        Equal to `node_count`; provided for compatibility with scikit-learn.
    max_depth : int
        Depth of the tree.
    n_leaves : int
        Number of leaves.
    n_features : int
        Number of features seen during `fit`.
    n_outputs : int
        Number of target columns.
    n_classes : ndarray of shape (n_outputs,)
        Number of classes per output; 1 for regression.
    children_left, children_right : ndarray of shape (node_count,)
        Indices of the left and right child; -1 for a leaf.
    feature : ndarray of shape (node_count,)
        Index of the split feature; -2 for a leaf.
    threshold : ndarray of shape (node_count,)
        Rows with a value <= the threshold go left. NaN for a categorical split and -2 for a leaf.
    missing_go_to_left : ndarray of shape (node_count,)
        1 if missing values go to the left child, otherwise 0.
    left_categories : dict of int to list of str
        The categories that go left at each categorical split, by node index.
    value : ndarray of shape (node_count, n_outputs, n_classes)
        Weighted class fractions, or the predicted value of each output.
    impurity : ndarray of shape (node_count,)
        Impurity of each node.
    n_node_samples : ndarray of shape (node_count,)
        Number of training rows that reach each node.
    weighted_n_node_samples : ndarray of shape (node_count,)
        Total weight of the training rows that reach each node.
    """

    node_count: int
    capacity: int
    max_depth: int
    n_leaves: int
    n_features: int
    n_outputs: int
    n_classes: NDArray[np.intp]
    children_left: NDArray[np.intp]
    children_right: NDArray[np.intp]
    feature: NDArray[np.intp]
    threshold: NDArray[np.float64]
    missing_go_to_left: NDArray[np.uint8]
    left_categories: dict[int, list[str]]
    value: NDArray[np.float64]
    impurity: NDArray[np.float64]
    n_node_samples: NDArray[np.intp]
    weighted_n_node_samples: NDArray[np.float64]


def build_tree_view(model: Model) -> TreeView:
    """Build the `TreeView` of a single-tree `model`."""
    tree, columns = model.tree, model.schema.columns
    is_leaf = tree.column == LEAF
    value = tree.value[:, :, None] if model.target_schema.is_regression else tree.value[:, None, :]
    left_categories: dict[int, list[str]] = {node: [] for node in np.flatnonzero(np.isnan(tree.threshold)).tolist()}
    for node, code in zip(tree.category_nodes.tolist(), tree.category_codes.tolist(), strict=True):
        left_categories[node].append(columns[tree.column[node]].categories[code])
    view = TreeView(
        node_count=len(tree),
        capacity=len(tree),
        max_depth=int(tree.depth.max()),
        n_leaves=tree.leaf_count,
        n_features=len(columns),
        n_outputs=value.shape[1],
        n_classes=np.full(value.shape[1], value.shape[2]),
        children_left=tree.first_child.astype(np.intp),
        children_right=np.where(is_leaf, LEAF, tree.first_child + 1).astype(np.intp),
        feature=np.where(is_leaf, UNDEFINED, tree.column).astype(np.intp),
        threshold=np.where(is_leaf, UNDEFINED, tree.threshold),
        missing_go_to_left=(~is_leaf & (tree.missing_branch == 0)).astype(np.uint8),
        left_categories=left_categories,
        value=value,
        impurity=tree.impurity.view(),
        n_node_samples=tree.row_counts.astype(np.intp),
        weighted_n_node_samples=tree.weight.view(),
    )
    for array in vars(view).values():
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
    return view
