"""Split search in one categorical column: the best subset of its categories. Missing values are one more category.

With one output, the best subset is a prefix of the categories sorted by mean (Breiman et al., 1984). With several
outputs, or if a constraint rejects that prefix, up to `MAX_EXHAUSTIVE_CATEGORIES` categories are searched
exhaustively. More categories are sorted along their first principal component (Coppersmith, Hong and Hosking, 1999).
"""

from hornbeam.data.bin_edges import MISSING_CODE
from hornbeam.growers.cart.absolute_error import (
    MAX_MEDIAN_SUBSET_CATEGORIES,
    MedianBuffers,
    scan_median_categories,
    scan_median_subsets,
)
from hornbeam.growers.cart.category_discount import FALLBACK_DISCOUNT, compute_gain_discount, has_target_encoding
from hornbeam.growers.cart.scan import NO_SPLIT, scan_splits
from hornbeam.growers.cart.state import CartGrower
from hornbeam.preprocessing.presort import FIRST_CODE, MAX_BIN_COUNT
from hornbeam.runtime.jit import helper, inline
from hornbeam.runtime.jit.intrinsics import count_trailing_zeros, round_to_float32
from hornbeam.runtime.random import sample_uniform
from hornbeam.runtime.sorting import KEY_SHIFT, POSITION_MASK, argsort_values
from hornbeam.tree.structure import LEAF

MAX_EXHAUSTIVE_CATEGORIES = 12
POWER_ITERATIONS = 6


@helper
def _score_categories(grower: CartGrower, category_count: int) -> None:
    """Set `categories.scores` to each category's mean deviation, projected on the first principal component.

    With several outputs, the component is estimated by power iteration.
    """
    node = grower.node
    output_count = node.output_count
    means = node.means
    bucket_keys = grower.buckets.keys
    statistics = grower.buckets.statistics
    scores = grower.categories.scores
    axis, next_axis = grower.categories.principal_axis, grower.categories.next_axis
    centering = 1.0 if node.is_multiclass else 0.0
    # Scores are rounded to float32: means that differ only by summation order become equal, and the sort is faster.
    scale = (node.weight / node.weighted_impurity) ** 0.5
    if output_count == 1:
        for index in range(category_count):
            code = bucket_keys[index] & POSITION_MASK
            scores[index] = round_to_float32(scale * statistics[2 * code + 1] / statistics[2 * code])
        return
    for output in range(output_count):
        next_axis[output] = 1 / (1 + output * 0.618)
    for _ in range(POWER_ITERATIONS):
        norm = 1e-300
        for output in range(output_count):
            norm += abs(next_axis[output])
        for output in range(output_count):
            axis[output] = next_axis[output] / norm
            next_axis[output] = 0.0
        for index in range(category_count):
            sums = statistics[(output_count + 1) * (bucket_keys[index] & POSITION_MASK) :]
            score = 0.0
            for output in range(output_count):
                score += axis[output] * (sums[output + 1] - centering * means[output] * sums[0])
            score /= sums[0]
            scores[index] = round_to_float32(scale * score)
            for output in range(output_count):
                next_axis[output] += score * (sums[output + 1] - centering * means[output] * sums[0])


@inline
def _order_categories(grower: CartGrower, column: int, category_count: int) -> None:
    """Fill `categories.scan_keys` with the buckets in order of their scores.

    Where the key field changes, the earlier one is its bucket's index. With random splits, the key field changes
    only once, and the order is random unless the column is target-encoded.
    """
    bucket_keys = grower.buckets.keys
    scores, scan_keys = grower.categories.scores, grower.categories.scan_keys
    seed = grower.node.seed
    is_random = grower.config.uses_random_splits
    random_index = int(sample_uniform(seed - 1, column) * (category_count - 1)) if is_random else 0
    if is_random and not has_target_encoding(grower, column):
        # A category's index seeds its score. Missing values take an index that no category has.
        missing_index = max(MAX_BIN_COUNT, grower.columns.category_counts[column])
        for index in range(category_count):
            code = bucket_keys[index] & POSITION_MASK
            category = missing_index if code == MISSING_CODE else code - FIRST_CODE
            scores[index] = round_to_float32(sample_uniform(seed + (category << KEY_SHIFT | category), column))
    else:
        _score_categories(grower, category_count)
    argsort_values(grower.sort_buffers, scores[:category_count], scan_keys, grower.buckets.scratch_keys)
    for index in range(category_count):
        key = random_index + int(index > random_index) if is_random else index
        scan_keys[index] = key << KEY_SHIFT | bucket_keys[scan_keys[index] & POSITION_MASK] & POSITION_MASK


@inline
def _scan_subsets(grower: CartGrower, column: int, category_count: int) -> int:
    """Scan every two-way partition of the buckets, and return the best as a bit mask of the left ones, or `NO_SPLIT`.

    The scan follows a Gray code: each step adds a category's bucket, or removes it by adding a negated copy. The
    copies are stored after the column's last code, and appended to `buckets.keys`.
    """
    bucket_keys = grower.buckets.keys
    statistics = grower.buckets.statistics
    row_counts = grower.buckets.row_counts
    stride = grower.node.output_count + 1
    for index in range(category_count):
        code = bucket_keys[index] & POSITION_MASK
        negated_code = FIRST_CODE + grower.columns.category_counts[column] + index
        bucket_keys[category_count + index] = negated_code
        row_counts[negated_code] = -row_counts[code]
        for field in range(stride):
            statistics[stride * negated_code + field] = -statistics[stride * code + field]
    scan_keys = grower.categories.scan_keys[: 1 << (category_count - 1)]
    for step in range(1, len(scan_keys) + 1):
        index = count_trailing_zeros(step)
        is_removed = step >> (index + 1) & 1
        scan_keys[step - 1] = step << KEY_SHIFT | bucket_keys[index + category_count * is_removed] & POSITION_MASK
    best_index = scan_splits(grower, column, scan_keys, statistics, False)
    best_step = best_index + 1
    return NO_SPLIT if best_index == NO_SPLIT else best_step ^ best_step >> 1  # the Gray code of that step


@helper
def find_categorical_split(grower: CartGrower, column: int, category_count: int, medians: MedianBuffers | None) -> int:
    """Search subsets of the `category_count` non-empty buckets of `column`, and update the best split.

    The best subset competes with its discounted gain. Return the number of buckets that the caller must clear, which
    includes the negated copies of an exhaustive search.
    """
    best, splitter = grower.best_split, grower.splitter
    discount = compute_gain_discount(grower, column, category_count)
    splitter.has_varying_column |= discount > FALLBACK_DISCOUNT  # otherwise the node samples further columns
    if discount == 0 or splitter.min_gain >= discount * grower.node.weighted_impurity:
        return category_count
    splitter.min_gain /= discount
    previous_column, best.column = best.column, LEAF
    bucket_count = _search_subsets(grower, column, category_count, medians)
    if best.column == LEAF:
        best.column = previous_column
    else:
        best.gain *= discount
        best.gain_discount = discount
    return bucket_count


@helper
def _search_subsets(grower: CartGrower, column: int, category_count: int, medians: MedianBuffers | None) -> int:
    """Run `find_categorical_split` on undiscounted gains. With random splits, the only candidate is a random prefix."""
    best = grower.best_split
    max_category_count = MAX_EXHAUSTIVE_CATEGORIES if medians is None else MAX_MEDIAN_SUBSET_CATEGORIES
    can_enumerate = category_count <= max_category_count and not grower.config.uses_random_splits
    is_order_exact = grower.node.output_count == 1 and medians is None
    if is_order_exact or not can_enumerate:
        _order_categories(grower, column, category_count)
        scan_keys = grower.categories.scan_keys[:category_count]
        grower.splitter.has_rejected_split = False
        if medians is None:
            best_index = scan_splits(grower, column, scan_keys, grower.buckets.statistics, False)
        else:
            best_index = scan_median_categories(grower, column, scan_keys, medians)
        if best_index != NO_SPLIT:
            best.category_count = category_count
            best.left_category_count = best_index + 1
            categories = best.categories
            for index in range(category_count):
                categories[index] = scan_keys[index] & POSITION_MASK
        if not (can_enumerate and grower.splitter.has_rejected_split):
            return category_count

    if medians is None:
        left_mask = _scan_subsets(grower, column, category_count)
    else:
        left_mask = scan_median_subsets(grower, column, category_count, medians)
    if left_mask != NO_SPLIT:
        left_count = 0
        for index in range(category_count):
            is_left = left_mask >> index & 1
            target_index = left_count if is_left else category_count - 1 - (index - left_count)
            best.categories[target_index] = grower.buckets.keys[index] & POSITION_MASK
            left_count += is_left
        best.category_count = category_count
        best.left_category_count = left_count
    return 2 * category_count if medians is None else category_count
