"""Minimal cost-complexity pruning (Breiman et al., 1984).

The effective alpha of every node is computed once, after which pruning with any alpha is a mask over the nodes.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.jit import Floats, Int32s, Struct, inline, kernel
from hornbeam.tree.packed import PackedTrees, pack_tree
from hornbeam.tree.structure import LEAF, Tree

ALPHA_TOLERANCE = 1e-10  # relative
EMPTY_HEAP = 0  # the root is never in a heap, so its index serves as the null pointer


class PruningLinks(Struct):
    """Per-node state of the weakest-link computation.

    A link is a split node together with the descendant splits that are pruned in the same step.
    """

    parent: Int32s
    gain: Floats  # the weighted impurity decrease of the link's splits
    split_count: Int32s  # the number of those splits; 0 for a leaf, or once the link is merged into an ancestor's
    alpha: Floats  # gain / split_count
    # For each node, a skew max-heap of its descendant links, keyed by alpha.
    heap_root: Int32s
    heap_left: Int32s
    heap_right: Int32s


@dataclass(frozen=True)
class CostComplexityPruner:
    """A tree with its effective alphas, which give the optimal subtree for any `ccp_alpha`."""

    tree: Tree
    node_alphas: NDArray[np.float64]  # the smallest alpha at which a node is a leaf or is removed; 0 for leaves
    path_alphas: NDArray[np.float64]  # ascending, one per pruning step
    path_gains: NDArray[np.float64]  # the increase in total leaf impurity at each step

    @classmethod
    def from_tree(cls, tree: Tree) -> CostComplexityPruner:
        """Compute the effective alphas of `tree`."""
        links = PruningLinks(
            parent=tree.parent,
            gain=tree.compute_impurity_decrease(),
            split_count=(tree.first_child > 0).astype(np.int32),
            alpha=np.zeros(len(tree)),
            **{name: np.zeros(len(tree), np.int32) for name in ("heap_root", "heap_left", "heap_right")},
        )
        _compute_effective_alphas(links)
        link_roots = np.flatnonzero(links.split_count)
        link_roots = link_roots[np.argsort(links.alpha[link_roots])]
        return cls(tree, links.alpha, links.alpha[link_roots], links.gain[link_roots])

    def compute_path(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the alphas of the pruning path, starting with 0, and the total leaf impurity at each."""
        tree, is_leaf = self.tree, self.tree.column == LEAF
        unpruned_impurity = np.dot(tree.impurity[is_leaf], tree.weight[is_leaf] / tree.weight[0])
        return np.append(0.0, self.path_alphas), unpruned_impurity + np.append(0.0, np.cumsum(self.path_gains))

    def find_collapse_steps(self, alphas: NDArray[np.float64]) -> NDArray[np.intp]:
        """Return, for each node, the index of the first of the ascending `alphas` at which it is not a split."""
        return np.searchsorted(alphas * (1 + ALPHA_TOLERANCE), self.node_alphas)

    def compute_leaf_mask(self, alpha: float) -> NDArray[np.bool_]:
        """Return a mask of the nodes that are leaves, or are removed, after pruning with `alpha`."""
        return self.find_collapse_steps(np.array([alpha])) == 0

    def prune_tree(self, alpha: float) -> Tree:
        """Return a copy of the tree pruned with `alpha`."""
        return self.tree.collapse_nodes(self.compute_leaf_mask(alpha))


@inline
def _merge_heaps(links: PruningLinks, first: int, second: int) -> int:
    """Merge the skew heaps rooted at `first` and `second` top-down, and return the new root."""
    root = tail = EMPTY_HEAP
    while first != EMPTY_HEAP or second != EMPTY_HEAP:
        if first == EMPTY_HEAP or (second != EMPTY_HEAP and links.alpha[second] > links.alpha[first]):
            first, second = second, first
        if root == EMPTY_HEAP:
            root = first
        else:
            links.heap_left[tail] = first
        if second == EMPTY_HEAP:
            break
        tail, first = first, links.heap_right[first]
        links.heap_right[tail] = links.heap_left[tail]
    return root


@kernel
def _compute_effective_alphas(links: PruningLinks) -> None:
    """Merge the links bottom-up in O(n log n) time, then cap each node's alpha at that of its parent."""
    gain, split_count, alpha, heap_root = links.gain, links.split_count, links.alpha, links.heap_root
    node = len(gain)
    while node > 0:
        node -= 1
        if split_count[node] == 0:
            continue
        # A descendant link whose alpha is at least this node's is pruned together with this node.
        while heap_root[node] != EMPTY_HEAP and alpha[heap_root[node]] * split_count[node] >= gain[node]:
            top = heap_root[node]
            gain[node] += gain[top]
            split_count[node] += split_count[top]
            split_count[top], heap_root[node] = 0, _merge_heaps(links, links.heap_left[top], links.heap_right[top])
        alpha[node], links.heap_left[node] = gain[node] / split_count[node], heap_root[node]
        if node > 0:
            heap_root[links.parent[node]] = _merge_heaps(links, heap_root[links.parent[node]], node)
    for node in range(1, len(gain)):
        if alpha[node] > alpha[links.parent[node]]:
            alpha[node] = alpha[links.parent[node]]


def prune_packed_tree(packed: PackedTrees, ccp_alpha: float) -> PackedTrees:
    """Prune the single tree in `packed`, keeping the sampled targets of the remaining nodes."""
    if ccp_alpha == 0:
        return packed
    tree = packed.unpack_tree(0)
    is_leaf = CostComplexityPruner.from_tree(tree).compute_leaf_mask(ccp_alpha)
    return pack_tree(
        tree.collapse_nodes(is_leaf),
        packed.sampled_targets[tree.find_retained_nodes(is_leaf)] if len(packed.sampled_targets) else None,
    )
