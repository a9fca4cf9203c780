"""The CART growth loop: pop a node from the frontier, find its best split, and push its children.

Growth is depth-first, or best-first if `CartConfig.max_splits` is set, as in scikit-learn's two tree builders.
"""

from hornbeam.growers.cart.absolute_error import MedianBuffers, compute_median_statistics
from hornbeam.growers.cart.node_statistics import (
    compute_class_statistics,
    compute_regression_statistics,
    gather_targets,
    sample_target,
)
from hornbeam.growers.cart.partition import assign_local_codes, partition_node_rows, partition_sort_keys
from hornbeam.growers.cart.scan import RELATIVE_TOLERANCE
from hornbeam.growers.cart.split_recording import record_split
from hornbeam.growers.cart.splitter import find_best_split
from hornbeam.growers.cart.state import CartGrower, Frontier, FrontierEntry, get_frontier_entry
from hornbeam.preprocessing.presort import MAX_BIN_COUNT
from hornbeam.runtime.jit import helper, inline
from hornbeam.runtime.jit.intrinsics import fetch_and_add, fill_with_zeros
from hornbeam.runtime.random import mix_bits
from hornbeam.tree.node_layout import replace_first_child
from hornbeam.tree.structure import LEAF

UNSEARCHED = UNBOUNDED = float("inf")  # the priority of a node before its search; no bound on a node's value
MAX_LOCALLY_CODED_ROWS = MAX_BIN_COUNT  # every rank in such a node has a byte code
CURRENT_ENTRY = -1  # the index that stands for `Frontier.current_entry`


@inline
def _evaluate_node(grower: CartGrower, entry: FrontierEntry, medians: MedianBuffers | None) -> bool:
    """Store the statistics of the node of `entry`, search for its best split, and return whether to split it."""
    node, config = grower.node, grower.config
    node.index = entry.node
    node.start = entry.start
    node.row_count = entry.end - entry.start
    node.seed = entry.seed
    node.lower_bound, node.upper_bound = entry.lower_bound, entry.upper_bound
    if node.index == 0:
        gather_targets(grower, node.row_count)
    if len(grower.targets.labels) > 0:
        compute_class_statistics(grower)
    else:
        compute_regression_statistics(grower)
        if medians is not None:
            compute_median_statistics(grower, medians)
    _store_leaf(grower)

    has_split = False
    if node.weighted_impurity > 0 and entry.depth < config.max_depth and node.row_count >= config.min_samples_split:
        # A random threshold needs the values, not only their ranks.
        can_use_local_codes = grower.columns.has_sorted and config.uses_simd_scan and not config.uses_random_splits
        if can_use_local_codes and node.row_count <= MAX_LOCALLY_CODED_ROWS and not entry.local_code_count:
            assign_local_codes(grower, node.start, node.row_count)
            entry.local_code_count = node.row_count
        node.local_code_count = entry.local_code_count
        find_best_split(grower, medians)
        best = grower.best_split
        if best.column != LEAF:
            discount = best.gain_discount if grower.columns.category_counts[best.column] else 1.0
            has_split = best.gain >= discount * config.min_gain * (1 - RELATIVE_TOLERANCE)
    if len(grower.nodes.sampled_targets):
        can_be_leaf = not has_split or config.max_splits >= 0 or config.is_pruned
        needs_sample = can_be_leaf and (node.weighted_impurity > 0 or config.is_monotonic)
        grower.nodes.sampled_targets[node.index] = sample_target(grower) if needs_sample else 0.0
    return has_split


@inline
def _store_leaf(grower: CartGrower) -> None:
    """Write the current node's statistics to `grower.nodes` as a leaf, and clip its value to the monotonic bounds."""
    node, nodes = grower.node, grower.nodes
    nodes.links[node.index] = 0
    nodes.row_counts[node.index] = node.row_count
    nodes.weights[node.index] = node.weight
    nodes.impurities[node.index] = node.weighted_impurity / node.weight
    if grower.config.is_monotonic:
        # Clip the regression value, or the probability of the second class.
        value_index = (node.index + 1) * grower.targets.output_count - 1
        nodes.values[value_index] = min(max(nodes.values[value_index], node.lower_bound), node.upper_bound)
        if grower.targets.output_count == 2:
            nodes.values[value_index - 1] = 1 - nodes.values[value_index]


@inline
def _copy_entry(frontier: Frontier, source_index: int, target_index: int) -> None:
    """Copy a frontier entry with its bitset. Either index can be `CURRENT_ENTRY`."""
    word_count = frontier.entry_word_count
    source = frontier.entries[source_index * word_count :] if source_index >= 0 else frontier.current_entry
    target = frontier.entries[target_index * word_count :] if target_index >= 0 else frontier.current_entry
    for word_index in range(word_count):
        target[word_index] = source[word_index]


@inline
def _get_priority(frontier: Frontier, index: int) -> float:
    return get_frontier_entry(frontier.entries, index * frontier.entry_word_count).priority


@helper
def _push_entry(frontier: Frontier, is_heap: bool) -> None:
    """Push `frontier.current_entry` onto the stack, or insert it into the max-heap by priority."""
    index = frontier.size
    priority = get_frontier_entry(frontier.current_entry, 0).priority
    frontier.size += 1
    while is_heap and index > 0:
        parent = (index - 1) >> 1
        if priority <= _get_priority(frontier, parent) * (1 + RELATIVE_TOLERANCE):
            break
        _copy_entry(frontier, parent, index)
        index = parent
    _copy_entry(frontier, CURRENT_ENTRY, index)


@helper
def _pop_entry(frontier: Frontier, is_heap: bool) -> None:
    """Move the top of the stack, or the root of the heap, to `frontier.current_entry`."""
    frontier.size = last_index = frontier.size - 1
    index = 0 if is_heap else last_index
    _copy_entry(frontier, index, CURRENT_ENTRY)
    while index < last_index:
        best_index = last_index
        for child in range(2 * index + 1, min(2 * index + 3, last_index)):
            if _get_priority(frontier, child) > _get_priority(frontier, best_index) * (1 + RELATIVE_TOLERANCE):
                best_index = child
        _copy_entry(frontier, best_index, index)
        index = best_index


@inline
def _split_node(grower: CartGrower, entry: FrontierEntry) -> None:
    """Partition the node's rows by the split that `record_split` stored, and push both children.

    `entry` is overwritten with each child in turn, so both inherit the node's bitset of constant columns.
    """
    config = grower.config
    first_child = fetch_and_add(grower.nodes.node_count, 2)
    start, end = entry.start, entry.end
    seed = entry.seed
    right_start = start + partition_node_rows(grower, start, end - start)
    lower_bound = entry.lower_bound
    upper_bound = entry.upper_bound
    constraint = config.monotonic_constraints[entry.column]
    grower.nodes.links[entry.node] = replace_first_child(grower.nodes.links[entry.node], first_child)
    grower.split_count += 1
    entry.depth += 1
    entry.priority = UNSEARCHED
    left_count, right_count = right_start - start, end - right_start
    has_splittable_child = entry.depth < config.max_depth and max(left_count, right_count) >= config.min_samples_split
    if has_splittable_child and grower.columns.has_sorted and not entry.local_code_count:
        partition_sort_keys(grower, start, end - start)
    is_best_first = config.max_splits >= 0
    first_branch = int(right_count > left_count and not is_best_first)  # the smaller child last keeps a stack shallow
    for push_index in range(2):
        branch = push_index ^ first_branch
        entry.node = first_child + branch
        entry.seed = mix_bits(seed + 1 + branch)
        entry.start = right_start if branch else start
        entry.end = end if branch else right_start
        sign = constraint * (2 * branch - 1)  # positive if this child's value must be the larger one
        entry.lower_bound = entry.middle_value if sign > 0 else lower_bound
        entry.upper_bound = entry.middle_value if sign < 0 else upper_bound
        _push_entry(grower.frontier, is_best_first)


@helper
def initialize_root(grower: CartGrower, row_count: int, seed: int) -> None:
    """Start a new tree whose root holds the first `row_count` positions and is the only entry in the frontier."""
    frontier = grower.frontier
    fill_with_zeros(frontier.entries[: frontier.entry_word_count])
    root = get_frontier_entry(frontier.entries, 0)
    root.end = row_count
    root.seed = seed
    root.priority = UNSEARCHED
    root.lower_bound = -UNBOUNDED
    root.upper_bound = UNBOUNDED
    grower.nodes.node_count[0] = frontier.size = 1
    grower.split_count = grower.category_lists.size = 0


@helper
def expand_frontier(grower: CartGrower, row_budget: int, medians: MedianBuffers | None) -> None:
    """Search and split the nodes in the frontier.

    Return when the frontier is empty, when nodes with `row_budget` rows in total have been searched, or when
    `grower.category_lists` must be enlarged. Another call resumes the work. `medians` is None unless the criterion is
    absolute error.
    """
    frontier, lists = grower.frontier, grower.category_lists
    entry = get_frontier_entry(frontier.current_entry, 0)
    max_splits = grower.config.max_splits
    is_best_first = max_splits >= 0
    max_lists_size = len(lists.values) - len(grower.best_split.categories)
    while frontier.size > 0 and row_budget > 0 and lists.size <= max_lists_size:
        _pop_entry(frontier, is_best_first)
        if entry.priority == UNSEARCHED:
            row_budget -= entry.end - entry.start
            if not _evaluate_node(grower, entry, medians):
                grower.finished_row_count += entry.end - entry.start
                continue
            record_split(grower, entry)
            if is_best_first:
                # Best-first growth defers the split until its gain is the largest in the frontier.
                entry.priority = min(grower.best_split.gain, grower.node.weighted_impurity)
                _push_entry(grower.frontier, is_best_first)
                continue
        if grower.split_count != max_splits:
            _split_node(grower, entry)
