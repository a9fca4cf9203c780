"""Split search for the absolute error criterion, which needs weighted medians and cannot be computed from sums.

A node's targets are sorted once. A scan links them in a doubly linked list and removes one row at a time, which
typically moves the median by about one element. This code is compiled only if the criterion is used: otherwise the
kernels receive `medians=None`.
"""

from hornbeam.growers.cart.buckets import get_row_code
from hornbeam.growers.cart.scan import NO_SPLIT, RELATIVE_TOLERANCE, try_accept_split
from hornbeam.growers.cart.state import CartGrower
from hornbeam.runtime.jit import Floats, Int32s, Ints, Struct, helper, inline
from hornbeam.runtime.sorting import KEY_SHIFT, POSITION_MASK, argsort_values, have_different_keys

MAX_MEDIAN_SUBSET_CATEGORIES = 8  # the limit of the exhaustive search, in which each subset costs a pass over the rows


class MedianBuffers(Struct):
    """Per-row buffers for absolute error. Each thread accesses only its node's range.

    In the first three, that range has shape (output_count, row_count). A *rank* is an index in target order.
    """

    deviations: Floats  # by rank: the target minus the node's median
    weights: Floats  # by rank
    ranks: Int32s  # by position
    targets: Floats  # by position, for one output
    target_keys: Ints  # by rank: the sort keys of `targets`
    category_by_rank: Int32s  # the index in `Buckets.keys` of the row's category
    next_ranks: Int32s  # the linked list of the rows that remain in a child
    previous_ranks: Int32s
    split_errors: Floats  # by split position: the weighted absolute error of both children, summed over outputs
    child_medians: Floats  # by split position: the left and right medians, minus the node's median


@helper
def compute_median_statistics(grower: CartGrower, medians: MedianBuffers) -> None:
    """Set the current node's value to its weighted medians, compute its absolute error, and fill `medians`.

    Call it after `compute_regression_statistics`. It replaces the deviations in the row statistics with centered
    weighted ranks, which order categories in a way that is robust to outliers.
    """
    node, rows = grower.node, grower.rows
    start, row_count, output_count = node.start, node.row_count, node.output_count
    statistics = rows.statistics[rows.statistics_stride * start :]
    targets, target_keys = medians.targets[start:], medians.target_keys[start:]
    half_weight = node.weight / 2
    node.weighted_impurity = 0.0
    for output in range(output_count):
        offset = start * output_count + output * row_count
        deviations, weights, ranks = medians.deviations[offset:], medians.weights[offset:], medians.ranks[offset:]
        for position in range(row_count):
            targets[position] = grower.targets.values[rows.indices[start + position] * output_count + output]
        argsort_values(grower.sort_buffers, targets[:row_count], target_keys, rows.scratch_keys[start:])
        weight_below = low_median = high_median = 0.0
        for rank in range(row_count):
            position = target_keys[rank] & POSITION_MASK
            row_statistics = statistics[rows.statistics_stride * position :]
            if weight_below < half_weight * (1 - RELATIVE_TOLERANCE):
                low_median = targets[position]
            if weight_below <= half_weight * (1 + RELATIVE_TOLERANCE):
                high_median = targets[position]
            weights[rank] = weight = row_statistics[0]
            ranks[position] = rank
            row_statistics[1 + output] = weight * (weight_below + weight / 2 - half_weight)
            weight_below += weight
        median = (low_median + high_median) / 2
        grower.nodes.values[node.index * output_count + output] = node.means[output] = median
        for rank in range(row_count):
            deviations[rank] = targets[target_keys[rank] & POSITION_MASK] - median
            node.weighted_impurity += weights[rank] * abs(deviations[rank]) / output_count


@helper
def _add_child_errors(grower: CartGrower, sort_keys: Ints, output: int, branch: int, medians: MedianBuffers) -> None:
    """Add one child's absolute error in `output` to `medians.split_errors`, and store its median, for every split.

    The child (`branch` 0 is left, 1 is right) starts with all rows and loses them one by one from the opposite end of
    `sort_keys`. `weight_below` and `sum_below` cover its remaining rows that rank below `median_rank`.
    """
    node = grower.node
    start, row_count = node.start, node.row_count
    offset = start * node.output_count + output * row_count
    deviations, weights, ranks = medians.deviations[offset:], medians.weights[offset:], medians.ranks[offset:]
    next_ranks, previous_ranks = medians.next_ranks[start:], medians.previous_ranks[start:]
    errors = medians.split_errors[start:]
    child_medians = medians.child_medians[2 * start + branch :]
    total_weight = node.weight
    total_sum = 0.0
    for rank in range(row_count):
        next_ranks[rank], previous_ranks[rank] = rank + 1, rank - 1
        total_sum += weights[rank] * deviations[rank]
    median_rank = 0
    weight_below = sum_below = 0.0
    for step in range(row_count - 1):
        split_position = step if branch else row_count - 2 - step
        removed_rank = ranks[sort_keys[split_position + 1 - branch] & POSITION_MASK]
        next_rank, previous_rank = next_ranks[removed_rank], previous_ranks[removed_rank]
        weight = weights[removed_rank]
        if previous_rank >= 0:
            next_ranks[previous_rank] = next_rank
        if next_rank < row_count:
            previous_ranks[next_rank] = previous_rank
        total_weight -= weight
        total_sum -= weight * deviations[removed_rank]
        weight_below -= weight * (removed_rank < median_rank)
        sum_below -= weight * deviations[removed_rank] * (removed_rank < median_rank)
        if removed_rank == median_rank and next_rank < row_count:
            median_rank = next_rank
        # Restore the invariant weight_below < half_weight <= weight_below + weights[median_rank].
        half_weight = total_weight / 2 * (1 - RELATIVE_TOLERANCE)
        while previous_ranks[median_rank] >= 0 and (median_rank == removed_rank or weight_below >= half_weight):
            median_rank = previous_ranks[median_rank]
            weight_below -= weights[median_rank]
            sum_below -= weights[median_rank] * deviations[median_rank]
        while next_ranks[median_rank] < row_count and weight_below + weights[median_rank] < half_weight:
            weight_below += weights[median_rank]
            sum_below += weights[median_rank] * deviations[median_rank]
            median_rank = next_ranks[median_rank]
        median, next_rank = deviations[median_rank], next_ranks[median_rank]
        errors[split_position] += total_sum - 2 * sum_below - median * (total_weight - 2 * weight_below)
        is_midpoint = next_rank < row_count and weight_below + weights[median_rank] <= total_weight - half_weight
        child_medians[2 * split_position] = (median + deviations[next_rank if is_midpoint else median_rank]) / 2


@helper
def _evaluate_median_split(
    grower: CartGrower, column: int, left_count: int, left_weight: float, error: float, child_medians: Floats
) -> bool:
    """Evaluate a split whose children have a total absolute `error`, and return whether it became the best split."""
    node = grower.node
    gain = max(0.0, node.weighted_impurity - error / node.output_count)
    values = node.means[0] + child_medians[0], node.means[0] + child_medians[1]
    return gain > grower.splitter.min_gain and try_accept_split(grower, column, gain, left_count, left_weight, values)


@helper
def scan_median_splits(grower: CartGrower, column: int, sort_keys: Ints, medians: MedianBuffers) -> int:
    """Scan like `scan_splits`, for absolute error. `sort_keys` must have one element per row."""
    node, rows = grower.node, grower.rows
    errors = medians.split_errors[node.start :]
    for index in range(node.row_count):
        errors[index] = 0.0
    for output in range(node.output_count):
        for branch in range(2):
            _add_child_errors(grower, sort_keys, output, branch, medians)
    best_index = NO_SPLIT
    left_weight = 0.0
    for index in range(node.row_count - 1):
        left_weight += rows.statistics[rows.statistics_stride * (node.start + (sort_keys[index] & POSITION_MASK))]
        if have_different_keys(sort_keys[index], sort_keys[index + 1]):
            child_medians = medians.child_medians[2 * (node.start + index) :]
            if _evaluate_median_split(grower, column, index + 1, left_weight, errors[index], child_medians):
                best_index = index
    return best_index


@helper
def scan_median_categories(grower: CartGrower, column: int, category_keys: Ints, medians: MedianBuffers) -> int:
    """Scan ordered categories for absolute error, by expanding them to one sort key per row with a counting sort.

    Return the key field of the last of `category_keys` on the left of the new best split, or `NO_SPLIT`.
    """
    node = grower.node
    sort_keys = grower.rows.scan_keys[node.start :]
    next_slots = grower.categories.next_slots
    offset = 0
    for index in range(len(category_keys)):
        code = category_keys[index] & POSITION_MASK
        next_slots[code] = category_keys[index] & ~POSITION_MASK | offset
        offset += grower.buckets.row_counts[code]
    for position in range(node.row_count):
        code = get_row_code(grower.columns, column, grower.rows.indices[node.start + position])
        sort_keys[next_slots[code] & POSITION_MASK] = next_slots[code] & ~POSITION_MASK | position
        next_slots[code] += 1
    best_index = scan_median_splits(grower, column, sort_keys, medians)
    return NO_SPLIT if best_index == NO_SPLIT else sort_keys[best_index] >> KEY_SHIFT


@inline
def _find_subset_median(deviations: Floats, weights: Floats, categories: Int32s, subset: int, weight: float) -> float:
    """Return the weighted median of the rows whose category is in the bit mask `subset`, and which total `weight`."""
    half_weight = weight / 2
    weight_below = low_median = high_median = 0.0
    for rank in range(len(deviations)):
        low_median = deviations[rank] if weight_below < half_weight * (1 - RELATIVE_TOLERANCE) else low_median
        high_median = deviations[rank]
        weight_below += weights[rank] * (subset >> categories[rank] & 1)
        if weight_below > half_weight * (1 + RELATIVE_TOLERANCE):
            break
    return (low_median + high_median) / 2


@helper
def scan_median_subsets(grower: CartGrower, column: int, category_count: int, medians: MedianBuffers) -> int:
    """Evaluate every two-way partition of the `category_count` non-empty buckets, for absolute error.

    Return the new best split as a bit mask of the buckets on the left, or `NO_SPLIT`.
    """
    node, buckets = grower.node, grower.buckets
    start, row_count, output_count = node.start, node.row_count, node.output_count
    category_by_code = grower.categories.category_by_code
    subset_errors = grower.categories.subset_errors
    categories = medians.category_by_rank[start:]
    child_medians = medians.child_medians[2 * start :]
    best_subset = NO_SPLIT
    for category in range(category_count):
        category_by_code[buckets.keys[category] & POSITION_MASK] = category
    for subset in range(1, 1 << (category_count - 1)):
        subset_errors[subset] = 0.0
    for output in range(output_count):
        offset = start * output_count + output * row_count
        deviations, weights = medians.deviations[offset : offset + row_count], medians.weights[offset:]
        for position in range(row_count):
            code = get_row_code(grower.columns, column, grower.rows.indices[start + position])
            categories[medians.ranks[offset + position]] = category_by_code[code]
        for subset in range(1, 1 << (category_count - 1)):
            left_count = 0
            left_weight = 0.0
            for category in range(category_count):
                code = buckets.keys[category] & POSITION_MASK
                is_left = subset >> category & 1
                left_count += buckets.row_counts[code] * is_left
                left_weight += buckets.statistics[(output_count + 1) * code] * is_left
            child_medians[0] = _find_subset_median(deviations, weights, categories, subset, left_weight)
            child_medians[1] = _find_subset_median(deviations, weights, categories, ~subset, node.weight - left_weight)
            error = subset_errors[subset]
            for rank in range(row_count):
                error += weights[rank] * abs(deviations[rank] - child_medians[~subset >> categories[rank] & 1])
            subset_errors[subset] = error
            is_complete = output == output_count - 1
            if is_complete and _evaluate_median_split(grower, column, left_count, left_weight, error, child_medians):
                best_subset = subset
    return best_subset
