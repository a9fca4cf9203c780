"""Grow one tree: leaf-wise, depth-wise, or symmetric (oblivious), with one split for a whole level.

A node is first *expanded*: its rows are partitioned, and its children get histograms. Its split is then *committed*,
which replaces it with its children in `GrownTree.leaves`. On a cluster, nodes are expanded speculatively in batches,
so some expanded nodes are never committed.
"""

from hornbeam.growers.histogram.builder import build_child_histograms, build_root_histogram, release_histogram
from hornbeam.growers.histogram.partition import partition_by_split
from hornbeam.growers.histogram.splitter import find_best_splits, find_first_index
from hornbeam.growers.histogram.state import (
    DEPTHWISE,
    NO_SLOT,
    NODE_WORDS,
    SYMMETRIC,
    GrowerState,
    compute_newton_step,
    get_gain_scale,
    get_node,
    get_row_count,
    get_split,
)
from hornbeam.runtime.jit import Ints, helper, inline
from hornbeam.runtime.jit.intrinsics import fill_with_zeros
from hornbeam.runtime.jit.simd import LANES, broadcast, load
from hornbeam.runtime.jit.simd_math import maximum, reduce_max
from hornbeam.runtime.random import mix_bits

UNBOUNDED = float("inf")


@helper
def grow_tree(grower: GrowerState, in_bag_end: int, seed: int) -> bool:
    """Grow `grower.tree` together with the other threads of `grower.group`. Return False if cancelled.

    In this thread's range of `grower.row_indices`, the in-bag rows must come before position `in_bag_end`.
    """
    tree, pool = grower.tree, grower.pool
    fill_with_zeros(tree.nodes[:NODE_WORDS])
    fill_with_zeros(grower.leaf_priorities)
    root = get_node(grower, 0)
    root.start, root.end = grower.assignment.row_start, in_bag_end
    root.out_of_bag_start, root.out_of_bag_end = in_bag_end, grower.assignment.row_end
    root.lower_bound, root.upper_bound = -UNBOUNDED, UNBOUNDED
    root.seed = seed
    get_split(grower, 0).gain = 0.0
    tree.node_count = tree.leaf_count = 1
    tree.leaves[0] = 0
    pool.free_slot_count = len(pool.free_slots)
    for index in range(pool.free_slot_count):
        pool.free_slots[index] = pool.free_slot_count - 1 - index
    if not build_root_histogram(grower):
        return False
    return _grow_symmetric(grower) if grower.config.grow_policy == SYMMETRIC else _grow_by_priority(grower)


@inline
def _can_split(grower: GrowerState, node_index: int) -> bool:
    node = get_node(grower, node_index)
    row_count = get_row_count(grower, node.hessian_and_count)
    return node.depth < grower.config.max_depth and row_count >= 2 * grower.config.min_samples_leaf


@inline
def _accept_gain(grower: GrowerState, gain: float, depth: int) -> bool:
    """Return whether the quantized `gain` of a split or level is large enough, and update `grower.max_gain`.

    While a strong effect remains, it acts as noise in the search for weak ones, so those are left to later trees.
    """
    gain *= get_gain_scale(grower)
    grower.max_gain = max(grower.max_gain, gain)
    return depth == 0 or gain >= grower.config.min_relative_gain * grower.max_gain


@inline
def _grow_by_priority(grower: GrowerState) -> bool:
    """Split the leaf of highest priority until `max_leaves` is reached or no leaf gains. Return False if cancelled."""
    tree = grower.tree
    if not _search_new_nodes(grower, 0):
        return False
    _update_priority(grower, 0)
    while tree.leaf_count < grower.config.max_leaves:
        leaf_index = _find_next_leaf(grower)
        if leaf_index < 0:
            break
        node_index = tree.leaves[leaf_index]
        if not _accept_gain(grower, get_split(grower, node_index).gain, get_node(grower, node_index).depth):
            grower.leaf_priorities[leaf_index] = 0.0
            continue
        if not get_node(grower, node_index).left_child:
            first_new_node = tree.node_count
            batch = _select_nodes_to_expand(grower, node_index)
            is_last = tree.leaf_count + 1 == grower.config.max_leaves
            if not (_expand_nodes(grower, batch, is_last) and (is_last or _search_new_nodes(grower, first_new_node))):
                return False
        _commit_split(grower, leaf_index)
        _update_priority(grower, leaf_index)
        _update_priority(grower, tree.leaf_count - 1)
    return True


@inline
def _select_nodes_to_expand(grower: GrowerState, required_node: int) -> Ints:
    """Return `required_node`, followed on a cluster by the unexpanded nodes with the highest gains.

    A speculative split is committed only if its node later has the highest priority, so it does not change the tree.
    """
    tree = grower.tree
    remaining_splits = grower.config.max_leaves - tree.leaf_count
    uncommitted_count = tree.node_count // 2 + 1 - tree.leaf_count
    speculative_capacity = len(grower.pool.free_slots) - grower.config.max_leaves - uncommitted_count
    batch_size = max(1, min(grower.assignment.splits_per_round_trip, remaining_splits // 2, speculative_capacity))
    batch = grower.scratch.nodes_to_expand
    batch[0] = required_node
    for batch_index in range(1, batch_size):
        best_gain = 0.0
        for node_index in range(tree.node_count):
            gain = get_split(grower, node_index).gain
            if gain > best_gain and not get_node(grower, node_index).left_child:
                is_selected = False
                for previous_index in range(batch_index):
                    is_selected |= batch[previous_index] == node_index
                if not is_selected:
                    batch[batch_index], best_gain = node_index, gain
        if best_gain == 0:
            return batch[:batch_index]
    return batch[:batch_size]


@inline
def _find_next_leaf(grower: GrowerState) -> int:
    """Return the index in `tree.leaves` of the first leaf of highest priority, or -1 if no leaf can be split."""
    priorities = grower.leaf_priorities
    lane_maxima = broadcast(0.0)
    for start in range(0, grower.tree.leaf_count, LANES):
        lane_maxima = maximum(lane_maxima, load(priorities, start))
    max_priority = reduce_max(lane_maxima)
    return find_first_index(priorities, max_priority) if max_priority > 0 else -1


@inline
def _update_priority(grower: GrowerState, leaf_index: int) -> None:
    """Set a leaf's priority to its gain. In depth-wise growth, older leaves rank higher (breadth-first order)."""
    priority = get_split(grower, grower.tree.leaves[leaf_index]).gain
    if grower.config.grow_policy == DEPTHWISE and priority > 0:
        priority = 1 / grower.tree.leaf_count
    grower.leaf_priorities[leaf_index] = priority


@helper
def _search_new_nodes(grower: GrowerState, first_node: int) -> bool:
    """Find the best split of every node from index `first_node` on. Return False if cancelled.

    A node without a split releases its histogram.
    """
    nodes_to_search = grower.scratch.nodes_to_search
    search_count = 0
    for node_index in range(first_node, grower.tree.node_count):
        nodes_to_search[search_count] = node_index
        search_count += _can_split(grower, node_index)
    if not find_best_splits(grower, nodes_to_search[:search_count], 1):
        return False
    for node_index in range(first_node, grower.tree.node_count):
        if get_split(grower, node_index).gain == 0:
            release_histogram(grower.pool, get_node(grower, node_index))
    return True


@inline
def _grow_symmetric(grower: GrowerState) -> bool:
    """Grow level by level, with the same split for all leaves of a level. Return False if cancelled.

    A leaf that does not gain from the level's split remains a leaf, and is a candidate again at the next level.
    """
    config, tree = grower.config, grower.tree
    nodes_to_search, nodes_to_expand = grower.scratch.nodes_to_search, grower.scratch.nodes_to_expand
    for level in range(config.max_depth):
        search_count = expand_count = 0
        for leaf_index in range(tree.leaf_count):
            node_index = nodes_to_search[search_count] = tree.leaves[leaf_index]
            get_split(grower, node_index).gain = 0.0
            search_count += _can_split(grower, node_index)
        # The first node's seed drives column sampling. It must change even if that node was not split.
        get_node(grower, nodes_to_search[0]).seed += level
        if not find_best_splits(grower, nodes_to_search[:search_count], max(search_count, 1)):
            return False
        level_gain = 0.0
        for leaf_index in range(tree.leaf_count):
            node_index = nodes_to_expand[expand_count] = tree.leaves[leaf_index]
            level_gain += get_split(grower, node_index).gain
            has_capacity = tree.leaf_count + expand_count < config.max_leaves
            expand_count += has_capacity and get_split(grower, node_index).gain > 0
        if expand_count == 0 or not _accept_gain(grower, level_gain, level):
            break
        is_last = level + 1 == config.max_depth or tree.leaf_count + expand_count == config.max_leaves
        if not _expand_nodes(grower, nodes_to_expand[:expand_count], is_last):
            return False
        for leaf_index in range(tree.leaf_count):
            if get_node(grower, tree.leaves[leaf_index]).left_child:
                _commit_split(grower, leaf_index)
        if is_last:
            break
    return True


@inline
def _commit_split(grower: GrowerState, leaf_index: int) -> None:
    """Replace the expanded leaf at `leaf_index` with its left child, and append its right child to the leaves."""
    tree = grower.tree
    node_index = tree.internal_nodes[tree.leaf_count - 1] = tree.leaves[leaf_index]
    left_child = get_node(grower, node_index).left_child
    tree.leaves[leaf_index], tree.leaves[tree.leaf_count] = left_child, left_child + 1
    tree.leaf_count += 1


@helper
def _expand_nodes(grower: GrowerState, parents: Ints, is_last: bool) -> bool:
    """Create the children of `parents`, with histograms if they will be searched. Return False if cancelled.

    `is_last` means that no further split follows. `parents` is filtered in place.
    """
    build_count = 0
    for index in range(len(parents)):
        parent = get_node(grower, parents[index])
        _create_children(grower, parents[index])
        if not is_last and (_can_split(grower, parent.left_child) or _can_split(grower, parent.left_child + 1)):
            parents[build_count] = parents[index]
            build_count += 1
        else:
            release_histogram(grower.pool, parent)
    return build_child_histograms(grower, parents[:build_count])


@inline
def _create_children(grower: GrowerState, parent_index: int) -> None:
    """Append the two children of a node, and divide its in-bag rows and its sums between them by its split."""
    parent, split = get_node(grower, parent_index), get_split(grower, parent_index)
    parent.left_child = grower.tree.node_count
    grower.tree.node_count += 2
    for branch in range(2):
        child = get_node(grower, parent.left_child + branch)
        get_split(grower, parent.left_child + branch).gain = 0.0
        child.depth = parent.depth + 1
        child.seed = mix_bits(parent.seed + 1 + branch)
        child.histogram_slot = NO_SLOT
        child.left_child = 0
        child.lower_bound, child.upper_bound = parent.lower_bound, parent.upper_bound
    left = get_node(grower, parent.left_child)
    right = get_node(grower, parent.left_child + 1)
    left.start, right.end = parent.start, parent.end
    left.end = right.start = partition_by_split(grower, parent_index, parent.start, parent.end)
    left.sum_gradients, right.sum_gradients = split.left_sum_gradients, parent.sum_gradients - split.left_sum_gradients
    left.hessian_and_count = split.left_hessian_and_count
    right.hessian_and_count = parent.hessian_and_count - split.left_hessian_and_count
    # Under a monotonic constraint, the midpoint of the children's values bounds both subtrees.
    constraint = grower.config.monotonic_constraints[split.column]
    midpoint = (compute_newton_step(grower, left) + compute_newton_step(grower, right)) / 2
    if constraint > 0:
        left.upper_bound = right.lower_bound = midpoint
    elif constraint < 0:
        left.lower_bound = right.upper_bound = midpoint
