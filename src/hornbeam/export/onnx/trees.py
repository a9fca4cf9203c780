"""Conversion of a model's trees to one ONNX `TreeEnsemble` node."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from hornbeam.export.onnx.graph import ML_DOMAIN, GraphBuilder, validate_graph_size
from hornbeam.export.onnx.inputs import CODE_OFFSET, add_feature_matrix
from hornbeam.model.model import Model
from hornbeam.tree.structure import LEAF, Tree

BRANCH_LEQ, BRANCH_MEMBER = 0, 6  # values of the operator's `nodes_modes` attribute
MIN_BYTES_PER_SPLIT = 24  # lower bound on the serialized size


@dataclass(frozen=True)
class TreeEnsemble:
    """The trees in the operator's layout, which numbers the splits and the leaves of all trees separately."""

    feature_matrix: str  # name of the input tensor
    split_attributes: dict[str, NDArray]  # the operator's attributes that describe the splits
    leaf_tree_indices: NDArray[np.int64]  # the tree of each leaf
    leaf_values: NDArray[np.float64]  # shape (leaf_count, output_count)

    @property
    def has_categorical_splits(self) -> bool:
        return "membership_values" in self.split_attributes

    def add_leaf_sums(
        self, graph: GraphBuilder, targets: NDArray[np.int64], weights: NDArray[np.float64], target_count: int
    ) -> str:
        """Add a TreeEnsemble node in which leaf i adds `weights[i]` to output column `targets[i]`.

        Return the name of the sums, with shape (row_count, target_count).
        """
        leaf_attributes = {"leaf_targetids": targets, "leaf_weights": weights, "n_targets": target_count}
        return graph.add_node(
            "TreeEnsemble", self.feature_matrix, domain=ML_DOMAIN, **self.split_attributes, **leaf_attributes
        )

    def add_leaf_lookup(self, graph: GraphBuilder, values: NDArray[np.float64]) -> str:
        """Add nodes that gather `values[leaf]` for the leaf that each row reaches in each tree.

        Return the name of the result, with shape (row_count, tree_count, *values.shape[1:]).
        """
        leaf_indices = np.arange(len(self.leaf_tree_indices), dtype=np.float64)
        reached_leaves = self.add_leaf_sums(
            graph, self.leaf_tree_indices, leaf_indices, len(self.split_attributes["tree_roots"])
        )
        return graph.add_node("Gather", values, graph.add_node("Cast", reached_leaves, to=TensorProto.INT64))


def build_tree_ensemble(graph: GraphBuilder, model: Model) -> TreeEnsemble:
    """Convert the trees of `model`, and add the inputs and the matrix of the features that they use to `graph`."""
    leaf_bytes = model.trees.leaf_count * model.trees.output_count * model.trees.value.itemsize
    validate_graph_size(len(model.trees.threshold_margin) * MIN_BYTES_PER_SPLIT + leaf_bytes)
    tree_attributes, leaf_values = [], []
    split_count = leaf_count = 0
    for tree_index in range(len(model.trees)):
        tree = _ensure_root_split(model.trees.unpack_tree(tree_index))
        tree_attributes.append(_build_split_attributes(tree, split_count, leaf_count))
        leaf_values.append(tree.value[tree.column == LEAF][::-1])
        split_count += len(tree_attributes[-1]["nodes_modes"])
        leaf_count += len(leaf_values[-1])
    attributes = {name: np.concatenate([arrays[name] for arrays in tree_attributes]) for name in tree_attributes[0]}
    feature_indices, attributes["nodes_featureids"] = np.unique(attributes["nodes_featureids"], return_inverse=True)
    if not len(attributes["membership_values"]):
        del attributes["membership_values"]
    leaf_tree_indices = np.repeat(np.arange(len(leaf_values)), [len(values) for values in leaf_values])
    feature_matrix = add_feature_matrix(graph, model, feature_indices)
    return TreeEnsemble(feature_matrix, attributes, leaf_tree_indices, np.concatenate(leaf_values))


def _ensure_root_split(tree: Tree) -> Tree:
    """Return `tree` or, if it is a single leaf, a split whose two leaves both have the value of that leaf.

    The operator requires a split in every tree, and runtimes misread one whose branches lead to the same leaf.
    """
    if len(tree) > 1:
        return tree
    stump = Tree.allocate_nodes(3, tree.value.shape[1])
    stump.column[0], stump.first_child[0] = 0, 1
    stump.value[:] = tree.value
    return stump


def _compute_preorder_indices(tree: Tree) -> NDArray[np.int64]:
    """Return, per node, the number of splits that precede it in a depth-first traversal that takes branch 0 first."""
    split_counts = tree.sum_over_subtrees((tree.column != LEAF).astype(np.float64)).astype(np.int64)
    left_children = tree.first_child[tree.split_nodes]
    increments = np.zeros(len(tree), np.int64)  # relative to the parent
    increments[left_children] = 1
    increments[left_children + 1] = 1 + split_counts[left_children]
    return tree.sum_over_ancestors(increments) + increments


def _build_split_attributes(tree: Tree, split_offset: int, leaf_offset: int) -> dict[str, NDArray]:
    """Return the operator's attributes for the splits of `tree`. Branch 0 is the operator's true branch.

    Splits are numbered from `split_offset`, and leaves from `leaf_offset`. onnxruntime reads the category sets in the
    order of the splits, and onnx's reference evaluator depth first, so the splits are numbered depth first.
    """
    is_leaf = tree.column == LEAF
    preorder_indices = _compute_preorder_indices(tree)
    # onnxruntime 1.23 reads a root as a leaf if its children have equal IDs, even those of a leaf and a split.
    # Numbering the leaves in reverse makes the ID of the root's leaf exceed those of all splits of the tree.
    node_ids = np.where(is_leaf, leaf_offset + tree.leaf_count - np.cumsum(is_leaf), split_offset + preorder_indices)
    splits = tree.split_nodes[np.argsort(preorder_indices[~is_leaf])]
    true_children = tree.first_child[splits]
    false_children = true_children + 1
    is_categorical = np.isnan(tree.threshold[splits])
    return {
        "tree_roots": np.array([split_offset], np.int64),
        "nodes_featureids": tree.column[splits].astype(np.int64),
        "nodes_modes": np.where(is_categorical, BRANCH_MEMBER, BRANCH_LEQ).astype(np.uint8),
        "nodes_splits": np.where(is_categorical, 0.0, tree.threshold[splits]),
        "nodes_missing_value_tracks_true": (tree.missing_branch[splits] == 0).astype(np.int64),
        "nodes_truenodeids": node_ids[true_children],
        "nodes_trueleafs": is_leaf[true_children].astype(np.int64),
        "nodes_falsenodeids": node_ids[false_children],
        "nodes_falseleafs": is_leaf[false_children].astype(np.int64),
        "membership_values": _build_membership_values(tree, splits[is_categorical], preorder_indices),
    }


def _build_membership_values(
    tree: Tree, splits: NDArray[np.intp], preorder_indices: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return the category sets of the categorical `splits`, ordered by `preorder_indices` and each terminated by NaN.

    A model with an empty set fails to load, so such a set gets the code -1, which no row has.
    """
    empty_splits = np.setdiff1d(splits, tree.category_nodes)
    nodes = np.concatenate([tree.category_nodes, empty_splits, splits])
    codes = np.concatenate(
        [tree.category_codes + CODE_OFFSET, np.full(len(empty_splits), -1.0), np.full(len(splits), np.nan)]
    )
    return codes[np.argsort(preorder_indices[nodes], kind="stable")]
