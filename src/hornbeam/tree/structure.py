"""A binary tree as flat arrays. Siblings are adjacent and follow their parent, so no traversal needs recursion."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.jit import Floats, Int32s, Struct, kernel

LEAF = -1


@dataclass(frozen=True, eq=False)
class Tree:
    """A decision tree with one array per node attribute. A split sends each row to branch 0 or branch 1.

    In a numeric split, values less than or equal to the threshold take branch 0. In a categorical split the threshold
    is NaN, and the listed categories take branch 0. A multiway split is stored as several binary nodes, all but the
    first marked as continuation nodes: prediction treats them as ordinary splits, and exports hide them.
    """

    column: NDArray[np.int32]  # LEAF for a leaf
    first_child: NDArray[np.int32]  # branch 0, and branch 1 is the next node; LEAF for a leaf
    threshold: NDArray[np.float64]
    missing_branch: NDArray[np.int32]  # the branch that missing values take
    # The (node, code) pairs of the categories that take branch 0, sorted by node, then by code. Listing only one
    # branch keeps the tree small for columns with many thousands of categories.
    category_nodes: NDArray[np.int32]
    category_codes: NDArray[np.int32]
    is_continuation: NDArray[np.uint8]
    # Training statistics of each node.
    threshold_margin: NDArray[np.float32]  # no value is this close to the threshold; if negative, only from above
    has_missing: NDArray[np.uint8]  # the split column had missing values
    row_counts: NDArray[np.int32]
    weight: NDArray[np.float64]
    impurity: NDArray[np.float64]
    value: NDArray[np.float64]  # shape (node_count, output_count): class fractions, or the prediction per target
    # As in C4.5: a missing value or an unseen category takes both branches, in proportion to their weights.
    uses_fractional_instances: bool = False

    @classmethod
    def allocate_nodes(cls, node_count: int, output_count: int) -> Tree:
        """Return `node_count` leaves with zero statistics, for the caller to fill in."""
        arrays: dict[str, Any] = {
            "value": np.zeros((node_count, output_count)),
            "threshold_margin": np.zeros(node_count, np.float32),
        }
        arrays |= {name: np.full(node_count, LEAF, np.int32) for name in ("column", "first_child")}
        arrays |= {name: np.zeros(node_count) for name in ("threshold", "weight", "impurity")}
        arrays |= {name: np.zeros(node_count, np.int32) for name in ("missing_branch", "row_counts")}
        arrays |= {name: np.zeros(node_count, np.uint8) for name in ("is_continuation", "has_missing")}
        return cls(**arrays, category_nodes=np.empty(0, np.int32), category_codes=np.empty(0, np.int32))

    def __len__(self) -> int:
        return len(self.column)

    @property
    def split_nodes(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.column != LEAF)

    @property
    def leaf_count(self) -> int:
        return int(np.count_nonzero(self.column == LEAF))

    @cached_property
    def parent(self) -> NDArray[np.int32]:
        """The parent of each node; -1 for the root."""
        split_nodes = self.split_nodes
        split_nodes = split_nodes[np.argsort(self.first_child[split_nodes])]
        return np.concatenate([[LEAF], np.repeat(split_nodes, 2)]).astype(np.int32)

    @cached_property
    def visible_nodes(self) -> NDArray[np.intp]:
        """The nodes that are not continuation nodes. A node's user-facing ID is its index in this array."""
        return np.flatnonzero(self.is_continuation == 0)

    def get_node_ids(self, nodes: Any) -> Any:
        """Return the user-facing ID of `nodes`, a node index or an array of them."""
        return nodes if len(self.visible_nodes) == len(self) else np.searchsorted(self.visible_nodes, nodes)

    def sum_over_ancestors(self, values: NDArray) -> NDArray:
        """Return, for each node, the sum of `values` over its ancestors, excluding the node itself."""
        # Pointer jumping: each iteration doubles the distance covered, so O(log depth) iterations suffice.
        ancestor = np.maximum(self.parent, 0)
        sums = values[ancestor]
        sums[0] = 0
        while ancestor.any():
            sums, ancestor = sums + sums[ancestor], ancestor[ancestor]
        return sums

    def sum_over_subtrees(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return, for each node, the sum of `values` over the node and its descendants."""
        sums = np.array(values, np.float64, order="C")
        _add_to_parents(_SubtreeSumTask(parent=self.parent, sums=sums, output_count=sums[0].size))
        return sums

    @property
    def depth(self) -> NDArray[np.int64]:
        """The depth of each node, not counting continuation nodes."""
        return self.sum_over_ancestors(1 - self.is_continuation.astype(np.int64))

    def get_category_slice(self, node: int) -> slice:
        """Return the slice of `category_nodes` and `category_codes` that belongs to `node`."""
        return slice(*np.searchsorted(self.category_nodes, np.array([node, node + 1], np.int32)))

    def compute_impurity_decrease(self) -> NDArray[np.float64]:
        """Return the weighted impurity decrease of each node's split, per unit of the root's weight; 0 for a leaf."""
        weighted_impurity = self.impurity * (self.weight / self.weight[0])
        decrease = weighted_impurity - np.bincount(self.parent[1:], weighted_impurity[1:], len(self))
        return np.where(self.column == LEAF, 0.0, np.maximum(decrease, 0.0))

    def compute_swap_permutation(self, is_swapped: NDArray[np.bool_]) -> NDArray[np.intp]:
        """Return the node permutation that exchanges the two children of each node in the mask `is_swapped`."""
        order = np.arange(len(self))
        left = self.first_child[is_swapped]
        order[left], order[left + 1] = left + 1, left
        return order

    def swap_children(self, is_swapped: NDArray[np.bool_]) -> Tree:
        """Return a copy in which the two children of each node in the mask `is_swapped` are exchanged."""
        order = self.compute_swap_permutation(is_swapped)
        category_order = np.lexsort((self.category_codes, order[self.category_nodes]))
        arrays = {
            field.name: getattr(self, field.name)[order]
            for field in fields(self)
            if field.name not in ("category_nodes", "category_codes", "uses_fractional_instances")
        }
        return replace(
            self,
            **arrays,
            category_nodes=order[self.category_nodes[category_order]].astype(np.int32),
            category_codes=self.category_codes[category_order],
        )

    def find_retained_nodes(self, is_collapsed: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return the mask of the nodes that have no ancestor in the mask `is_collapsed`."""
        return self.sum_over_ancestors(is_collapsed.astype(np.int64)) == 0

    def collapse_nodes(self, is_collapsed: NDArray[np.bool_]) -> Tree:
        """Return a pruned copy in which each node in the mask `is_collapsed` is a leaf."""
        is_retained = self.find_retained_nodes(is_collapsed)
        is_split = is_retained & ~is_collapsed & (self.column != LEAF)
        new_indices = np.cumsum(is_retained, dtype=np.int32) - 1
        is_category_retained = is_split[self.category_nodes]
        return replace(
            self,
            column=np.where(is_split, self.column, LEAF)[is_retained],
            first_child=np.where(is_split, new_indices[self.first_child], LEAF)[is_retained],
            threshold=np.where(is_split, self.threshold, 0.0)[is_retained],
            missing_branch=np.where(is_split, self.missing_branch, 0)[is_retained],
            category_nodes=new_indices[self.category_nodes[is_category_retained]],
            category_codes=self.category_codes[is_category_retained],
            is_continuation=self.is_continuation[is_retained],
            threshold_margin=np.where(is_split, self.threshold_margin, 0)[is_retained],
            has_missing=np.where(is_split, self.has_missing, 0)[is_retained],
            row_counts=self.row_counts[is_retained],
            weight=self.weight[is_retained],
            impurity=self.impurity[is_retained],
            value=self.value[is_retained],
        )


class _SubtreeSumTask(Struct):
    """Arguments of `_add_to_parents`."""

    parent: Int32s
    sums: Floats  # shape (node_count, output_count), updated in place
    output_count: int


@kernel
def _add_to_parents(task: _SubtreeSumTask) -> None:
    """Add each node's sums to its parent's. Reverse node order visits children before their parent."""
    parent, sums, output_count = task.parent, task.sums, task.output_count
    for node in range(len(parent) - 1, 0, -1):
        for output in range(output_count):
            sums[parent[node] * output_count + output] += sums[node * output_count + output]
