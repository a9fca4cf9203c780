"""Split search: the gain and gain ratio of every column in a node. C4.5 reproduces Weka's J48, tolerances included.

Throughout, `weight` is the node's total weight and `known_weight` is the weight of its rows with a non-missing value.
"""

import math

from hornbeam.data.encoded_table import gather_column_values
from hornbeam.growers.multiway.category_groups import group_categories
from hornbeam.growers.multiway.impurity import compute_weighted_impurity, xlogx
from hornbeam.growers.multiway.reliability import estimate_reliability
from hornbeam.growers.multiway.state import MultiwayGrower, StackFrame
from hornbeam.runtime.jit import Floats, helper, inline
from hornbeam.runtime.jit.intrinsics import fill_with_zeros, is_flag_set
from hornbeam.runtime.sorting import KEY_SHIFT, MISSING_KEY, POSITION_MASK, argsort_values

AVERAGE_GAIN_TOLERANCE = 1e-3
# As in J48, each side of a threshold needs MIN_SIDE_FRACTION of the mean class weight, capped at MIN_SIDE_WEIGHT_CAP.
MIN_SIDE_FRACTION, MIN_SIDE_WEIGHT_CAP = 0.1, 25.0


@helper
def find_best_column(grower: MultiwayGrower, frame: StackFrame, weight: float) -> int:
    """Return the column of the best split, or -1 if there is none or the fit is cancelled.

    ID3 maximizes the gain times the reliability; only its root falls back on an unreliable column. C4.5 maximizes the
    gain ratio among the columns with at least average gain.
    """
    config = grower.config
    columns = grower.data.column_order
    gains = grower.splits.gains
    gain_sum, gain_count = 0.0, 0
    for index in range(len(columns)):
        if is_flag_set(grower.cancel_flag):
            return -1
        column = columns[index]
        gains[column] = math.nan
        reliability = 1.0
        if grower.data.category_counts[column]:
            build_buckets(grower, frame, column)
            evaluate_categorical_split(grower, column, weight)
            if not config.is_c45 and not math.isnan(gains[column]):
                reliability = estimate_reliability(grower, column, frame.end - frame.start, weight)
            clear_buckets(grower, column)
        else:
            _evaluate_numeric_split(grower, frame, column, weight)
        grower.splits.reliable_gains[column] = gains[column] * reliability
        if not math.isnan(gains[column]) and grower.data.is_in_average_gain[column]:
            gain_sum += gains[column]
            gain_count += 1
    if config.is_c45:
        min_gain = gain_sum / gain_count - AVERAGE_GAIN_TOLERANCE if gain_count else math.inf
        return _select_column(grower, grower.splits.gain_ratios, min_gain)
    best_column = _select_column(grower, grower.splits.reliable_gains, -math.inf)
    return _select_column(grower, gains, -math.inf) if best_column < 0 and frame.depth == 0 else best_column


@helper
def _select_column(grower: MultiwayGrower, split_scores: Floats, min_gain: float) -> int:
    """Return the column with the highest positive score among those with at least `min_gain`, or -1."""
    config, columns, gains = grower.config, grower.data.column_order, grower.splits.gains
    best_column, best_score = -1, 0.0
    for index in range(len(columns)):
        column = columns[index]
        is_better = gains[column] >= min_gain and split_scores[column] - best_score > config.tolerance
        if is_better or (config.accepts_any_split and not math.isnan(gains[column])):
            best_column, best_score = column, split_scores[column]
    return best_column


@helper
def build_buckets(grower: MultiwayGrower, frame: StackFrame, column: int) -> None:
    """Fill `grower.buckets` for `column`. Missing values count as a present category in ID3 only."""
    buckets = grower.buckets
    class_weights, row_counts, present_codes = buckets.class_weights, buckets.row_counts, buckets.present_codes
    values, row_weights, row_labels = grower.rows.values, grower.rows.weights, grower.rows.labels
    class_count = grower.data.class_count
    missing_code = grower.data.category_counts[column]
    has_missing_category = not grower.config.is_c45
    gather_column_values(grower.data.table, column, grower.traversal.row_indices[frame.start : frame.end], values)
    present_count = 0
    for index in range(frame.end - frame.start):
        code = int(missing_code if math.isnan(values[index]) else values[index])
        present_codes[present_count] = code
        present_count += (row_counts[code] == 0) & ((code != missing_code) | has_missing_category)
        row_counts[code] += 1
        class_weights[code * class_count + row_labels[index]] += row_weights[index]
    buckets.present_count = present_count
    for index in range(present_count):
        code = present_codes[index]
        weight = 0.0
        for label in range(class_count):
            weight += class_weights[code * class_count + label]
        buckets.weights[code] = weight


@helper
def clear_buckets(grower: MultiwayGrower, column: int) -> None:
    """Zero the buckets of the categories present and the bucket of missing values."""
    buckets = grower.buckets
    class_count = grower.data.class_count
    for index in range(buckets.present_count + 1):
        code = buckets.present_codes[index] if index < buckets.present_count else grower.data.category_counts[column]
        buckets.row_counts[code] = 0
        fill_with_zeros(buckets.class_weights[code * class_count :][:class_count])


@inline
def _store_gain(
    grower: MultiwayGrower, column: int, gain: float, branch_terms: float, known_weight: float, weight: float
) -> None:
    """Store the gain and the gain ratio of `column`. `branch_terms` is the sum of `xlogx` of the branch weights.

    Missing values count as an additional branch in the split information.
    """
    splits = grower.splits
    split_information = xlogx(grower, weight) - branch_terms - xlogx(grower, weight - known_weight)
    has_information = split_information > grower.config.tolerance
    splits.gains[column] = gain
    splits.gain_ratios[column] = gain * weight / split_information if has_information else 0.0


@inline
def _compute_gain(impurity_decrease: float, known_weight: float, weight: float, tolerance: float) -> float:
    """Return the weighted `impurity_decrease` per unit of `weight`, or 0 if it is within `tolerance`."""
    return 0.0 if abs(impurity_decrease * known_weight / weight) < tolerance else impurity_decrease / weight


@helper
def evaluate_categorical_split(grower: MultiwayGrower, column: int, weight: float) -> None:
    """Store the gain of splitting `column` by category, or by group of categories, if that split is valid.

    The buckets must have been built for `column`.
    """
    config = grower.config
    buckets = grower.buckets
    class_count = grower.data.class_count
    known_weights = grower.classes.known_weights
    fill_with_zeros(known_weights)
    # A single row with a large weight is not a valid branch; otherwise an ID column could be selected.
    min_row_count = min(config.min_branch_weight, 2)
    known_weight = branch_terms = child_impurity = 0.0
    valid_branch_count = 0
    for index in range(buckets.present_count):
        code = buckets.present_codes[index]
        class_weights = buckets.class_weights[code * class_count :]
        bucket_weight = buckets.weights[code]
        row_count = buckets.row_counts[code]
        if row_count < config.min_samples_leaf:
            return
        valid_branch_count += config.min_branch_weight - bucket_weight < config.tolerance and row_count >= min_row_count
        known_weight += bucket_weight
        branch_terms += xlogx(grower, bucket_weight)
        child_impurity += compute_weighted_impurity(grower, class_weights)
        for label in range(class_count):
            known_weights[label] += class_weights[label]
    if valid_branch_count < 2 or buckets.present_count > config.max_branches:
        return
    parent_impurity = compute_weighted_impurity(grower, known_weights)
    impurity_decrease = parent_impurity - child_impurity
    if config.groups_categories and buckets.present_count > 2:
        impurity_decrease, branch_terms = group_categories(grower, parent_impurity, known_weight, weight)
    if not math.isnan(impurity_decrease):
        gain = _compute_gain(impurity_decrease, known_weight, weight, config.tolerance)
        _store_gain(grower, column, gain, branch_terms, known_weight, weight)


@helper
def _evaluate_numeric_split(grower: MultiwayGrower, frame: StackFrame, column: int, weight: float) -> None:
    """Store the threshold of `column` with the highest information gain, if there is a valid one."""
    rows = grower.rows
    values = rows.values[: frame.end - frame.start]
    sort_keys = rows.sort_keys
    gather_column_values(grower.data.table, column, grower.traversal.row_indices[frame.start : frame.end], values)
    argsort_values(rows.sorter, values, sort_keys, rows.sort_scratch)
    known_count = len(values)
    while known_count and sort_keys[known_count - 1] >> KEY_SHIFT == MISSING_KEY:
        known_count -= 1
    known_weights, row_weights, row_labels = grower.classes.known_weights, rows.weights, rows.labels
    fill_with_zeros(known_weights)
    for index in range(len(values)):
        known_weights[row_labels[index]] += 0.0 if math.isnan(values[index]) else row_weights[index]
    known_weight = 0.0
    for label in range(len(known_weights)):
        known_weight += known_weights[label]

    index, gain, left_weight = _scan_thresholds(grower, known_count, known_weight, weight)
    if index >= 0 and (gain >= grower.config.tolerance or grower.config.accepts_any_split):
        low = values[sort_keys[index] & POSITION_MASK]
        high = values[sort_keys[index + 1] & POSITION_MASK]
        # Biased upward, so that rounding cannot put a training value at the midpoint above the threshold.
        midpoint = low * (0.5 - 1e-9) + high * (0.5 + 1e-9)
        grower.splits.thresholds[column] = midpoint if low <= midpoint < high else low
        branch_terms = xlogx(grower, left_weight) + xlogx(grower, known_weight - left_weight)
        _store_gain(grower, column, gain, branch_terms, known_weight, weight)


@inline
def _scan_thresholds(
    grower: MultiwayGrower, known_count: int, known_weight: float, weight: float
) -> tuple[int, float, float]:
    """Scan the first `known_count` sorted rows for the threshold with the highest information gain.

    Return the sorted index of the last row on its left (-1 if there is none), its gain and its left weight. At each
    candidate threshold, only the entropy terms of the classes whose left weight has changed are recomputed.
    """
    classes = grower.classes
    known_weights, left_weights, terms = classes.known_weights, classes.left_weights, classes.entropy_terms
    is_changed, changed_labels = classes.is_changed, classes.changed_labels
    sort_keys, row_weights, row_labels = grower.rows.sort_keys, grower.rows.weights, grower.rows.labels
    tolerance = grower.config.tolerance
    term_sum = 0.0
    for label in range(len(terms)):
        left_weights[label] = 0.0
        is_changed[label] = 0
        terms[label] = xlogx(grower, known_weights[label])
        term_sum += terms[label]
    parent_impurity = xlogx(grower, known_weight) - term_sum
    min_weight = MIN_SIDE_FRACTION * known_weight / len(terms)
    if min_weight - grower.config.min_branch_weight < tolerance:
        min_weight = grower.config.min_branch_weight - tolerance
    else:
        min_weight = min(min_weight, MIN_SIDE_WEIGHT_CAP) - tolerance

    best_index, best_gain, best_left_weight = -1, 0.0, 0.0
    candidate_count = changed_count = 0
    left_weight = 0.0
    for index in range(known_count - 1):
        position = sort_keys[index] & POSITION_MASK
        label = changed_labels[changed_count] = row_labels[position]
        changed_count += is_changed[label] == 0
        is_changed[label] = 1
        left_weights[label] += row_weights[position]
        left_weight += row_weights[position]
        right_weight = known_weight - left_weight
        is_tied = (sort_keys[index] ^ sort_keys[index + 1]) >> KEY_SHIFT == 0
        if is_tied or left_weight <= min_weight or right_weight <= min_weight:
            continue
        while changed_count:
            changed_count -= 1
            label = changed_labels[changed_count]
            term = xlogx(grower, left_weights[label]) + xlogx(grower, known_weights[label] - left_weights[label])
            term_sum += term - terms[label]
            terms[label] = term
            is_changed[label] = 0
        child_impurity = xlogx(grower, left_weight) + xlogx(grower, right_weight) - term_sum
        gain = _compute_gain(parent_impurity - child_impurity, known_weight, weight, tolerance)
        candidate_count += 1
        if gain - best_gain > tolerance:
            best_index, best_gain, best_left_weight = index, gain, left_weight
    mdl_penalty = math.log2(max(candidate_count, 1)) / weight  # the bits that encode the threshold
    return best_index, best_gain - mdl_penalty, best_left_weight
