"""C5.0's category grouping: greedily merge the most similar groups, and keep the grouping with the best gain ratio."""

import math

from hornbeam.growers.multiway.impurity import compute_weighted_impurity, xlogx
from hornbeam.growers.multiway.state import MultiwayGrower
from hornbeam.runtime.jit import helper, inline
from hornbeam.runtime.jit.intrinsics import copy_buffer, fill_with_zeros
from hornbeam.runtime.sorting import POSITION_MASK, argsort_values

MAX_GROUPS = 32
MIN_RETAINED_FRACTION = 0.5  # of the impurity decrease before any merge


@helper
def group_categories(
    grower: MultiwayGrower, parent_impurity: float, known_weight: float, weight: float
) -> tuple[float, float]:
    """Find the best grouping of the categories in the buckets by agglomerative merging, and store it in `best_group`.

    Return its weighted impurity decrease minus the bits that encode the grouping (NaN if no grouping is valid), and the
    sum of `xlogx` of its group weights.
    """
    groups = grower.groups
    tolerance = grower.config.tolerance
    initial_count = _initialize_groups(grower)
    merged_group = groups.merged_group[:initial_count]
    merge_losses = groups.merge_losses
    best_ratio, best_decrease, best_branch_terms = 0.0, math.nan, 0.0
    min_decrease = 0.0
    for group_count in range(initial_count, 1, -1):
        decrease = parent_impurity
        branch_terms = 0.0
        valid_branch_count = 0
        target, source, min_loss = 0, 0, math.inf
        for group in range(initial_count):
            if merged_group[group] != group:
                continue
            decrease -= groups.weighted_impurities[group]
            branch_terms += xlogx(grower, groups.weights[group])
            valid_branch_count += grower.config.min_branch_weight - groups.weights[group] < tolerance
            for other in range(group + 1, initial_count):
                loss = merge_losses[group * MAX_GROUPS + other]
                if merged_group[other] == other and loss < min_loss - tolerance:
                    target, source, min_loss = group, other, loss
        min_decrease = max(min_decrease, MIN_RETAINED_FRACTION * decrease)
        penalized_decrease = decrease - (grower.buckets.present_count - group_count) * math.log2(group_count)
        ratio = penalized_decrease / (xlogx(grower, weight) - branch_terms - xlogx(grower, weight - known_weight))
        if valid_branch_count >= 2 and decrease >= min_decrease and ratio > best_ratio + tolerance:
            best_ratio, best_decrease, best_branch_terms = ratio, penalized_decrease, branch_terms
            copy_buffer(merged_group, groups.best_group)
        _merge_groups(grower, target, source, initial_count)
    return best_decrease, best_branch_terms


@inline
def _initialize_groups(grower: MultiwayGrower) -> int:
    """Assign the categories to at most `MAX_GROUPS` initial groups, and return the group count.

    Categories are sorted by majority class and then by its fraction, so that similar ones share a group.
    """
    buckets, groups, rows = grower.buckets, grower.groups, grower.rows
    class_count = grower.data.class_count
    present_count = buckets.present_count
    group_count = min(present_count, MAX_GROUPS)
    for index in range(present_count):
        code = buckets.present_codes[index]
        class_weights = buckets.class_weights[code * class_count :]
        majority_label = 0
        for label in range(class_count):
            if class_weights[label] > class_weights[majority_label]:
                majority_label = label
        groups.sort_values[index] = 2 * majority_label + class_weights[majority_label] / buckets.weights[code]
    argsort_values(rows.sorter, groups.sort_values[:present_count], rows.sort_keys, rows.sort_scratch)
    fill_with_zeros(groups.class_weights[: group_count * class_count])
    fill_with_zeros(groups.weights)
    for rank in range(present_count):
        code = buckets.present_codes[rows.sort_keys[rank] & POSITION_MASK]
        group = groups.initial_group[code] = rank * group_count // present_count
        for label in range(class_count):
            groups.class_weights[group * class_count + label] += buckets.class_weights[code * class_count + label]
        groups.weights[group] += buckets.weights[code]
    for group in range(group_count):
        groups.merged_group[group] = group
        class_weights = groups.class_weights[group * class_count :]
        groups.weighted_impurities[group] = compute_weighted_impurity(grower, class_weights)
        for other in range(group):
            _update_merge_loss(grower, group, other)
    return group_count


@inline
def _merge_groups(grower: MultiwayGrower, target: int, source: int, initial_count: int) -> None:
    """Merge the group `source` into the group `target`, and update the merge losses of `target`."""
    groups = grower.groups
    class_count = grower.data.class_count
    class_weights = groups.class_weights[target * class_count :]
    for label in range(class_count):
        class_weights[label] += groups.class_weights[source * class_count + label]
    groups.weights[target] += groups.weights[source]
    groups.weighted_impurities[target] = compute_weighted_impurity(grower, class_weights)
    for group in range(initial_count):
        if groups.merged_group[group] == source:
            groups.merged_group[group] = target
        if groups.merged_group[group] == group and group != target:
            _update_merge_loss(grower, target, group)


@helper
def _update_merge_loss(grower: MultiwayGrower, group: int, other: int) -> None:
    """Store the increase in weighted impurity from merging the groups `group` and `other`."""
    class_weights, impurities = grower.groups.class_weights, grower.groups.weighted_impurities
    merged_weights = grower.classes.merged_weights
    class_count = len(merged_weights)
    for label in range(class_count):
        merged_weights[label] = class_weights[group * class_count + label] + class_weights[other * class_count + label]
    loss = compute_weighted_impurity(grower, merged_weights) - impurities[group] - impurities[other]
    grower.groups.merge_losses[min(group, other) * MAX_GROUPS + max(group, other)] = loss
