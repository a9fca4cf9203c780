"""Split search in one numeric column: the best threshold, and the branch for missing values."""

from hornbeam.data.encoded_table import read_cell
from hornbeam.growers.cart.absolute_error import MedianBuffers, scan_median_splits
from hornbeam.growers.cart.scan import NO_SPLIT, scan_splits
from hornbeam.growers.cart.state import NO_CODE, NO_MISSING_VALUES, CartGrower
from hornbeam.preprocessing.presort import get_bin_offset
from hornbeam.runtime.jit import Floats, Ints, helper, inline
from hornbeam.runtime.random import sample_uniform
from hornbeam.runtime.sorting import KEY_SHIFT, MISSING_KEY, POSITION_MASK


@inline
def _get_key_value(grower: CartGrower, column: int, sort_key: int, is_per_row: bool) -> float:
    """Return the value in `column` of the row that `sort_key` refers to, or the minimum value of its bucket."""
    columns, position = grower.columns, sort_key & POSITION_MASK
    if is_per_row:
        return read_cell(columns.table, column, grower.rows.indices[grower.node.start + position])
    if columns.table.is_sparse:
        return grower.buckets.values[position]
    return columns.min_values[get_bin_offset(column, position)]


@inline
def interpolate_threshold(low: float, high: float, fraction: float) -> float:
    """Return the point at `fraction` of [`low`, `high`), or `low` if rounding or an infinite limit puts it outside."""
    threshold = low * (1 - fraction) + high * fraction
    return threshold if threshold >= low and threshold < high else low


@inline
def _draw_threshold(grower: CartGrower, column: int, sort_keys: Ints, is_per_row: bool) -> tuple[float, int]:
    """Return a random threshold within the range of the non-missing `sort_keys`, and the last index on its left."""
    last_left, end = 0, len(sort_keys)
    min_value = _get_key_value(grower, column, sort_keys[0], is_per_row)
    max_value = _get_key_value(grower, column, sort_keys[end - 1], is_per_row)
    threshold = interpolate_threshold(min_value, max_value, sample_uniform(grower.node.seed, column))
    while end - last_left > 1:
        middle = (last_left + end) >> 1
        if _get_key_value(grower, column, sort_keys[middle], is_per_row) <= threshold:
            last_left = middle
        else:
            end = middle
    return threshold, last_left


@helper
def find_numeric_split(
    grower: CartGrower,
    column: int,
    sort_keys: Ints,
    statistics: Floats,
    is_per_row: bool,
    medians: MedianBuffers | None,
) -> None:
    """Search the thresholds of the non-constant `column`, and update the best split.

    `sort_keys` and `statistics` belong to rows if `is_per_row`, and to buckets otherwise. With random splits, the
    only threshold is drawn uniformly between the column's minimum and maximum in the node.
    """
    best = grower.best_split
    key_count = non_missing_count = len(sort_keys)
    while sort_keys[non_missing_count - 1] >> KEY_SHIFT == MISSING_KEY:
        non_missing_count -= 1
    has_missing = non_missing_count < key_count
    is_random = grower.config.uses_random_splits
    random_threshold, random_index = 0.0, 0
    if is_random:
        random_threshold, random_index = _draw_threshold(grower, column, sort_keys[:non_missing_count], is_per_row)

    # Missing values sort last, so the first scan sends them right. The second rotates them to the front.
    for scan_index in range(1 + has_missing):
        rotation = scan_index * (key_count - non_missing_count)
        scan_keys = sort_keys
        if rotation > 0 or is_random:
            scan_keys = grower.rows.scan_keys[grower.node.start :][:key_count]
            for index in range(key_count):
                source = index - rotation
                if is_random:  # key fields change only at the threshold and before trailing missing values
                    key = int(source > random_index) + int(source >= non_missing_count)
                else:
                    key = sort_keys[max(source, 0)] >> KEY_SHIFT
                scan_keys[index] = key << KEY_SHIFT | sort_keys[source + key_count * (source < 0)] & POSITION_MASK
        if medians is None:
            best_index = scan_splits(grower, column, scan_keys, statistics, is_per_row)
        else:
            best_index = scan_median_splits(grower, column, scan_keys, medians)
        if best_index == NO_SPLIT:
            continue
        last_left = best_index - rotation
        best.random_threshold = random_threshold
        best.left_row_count = last_left + 1
        best.missing_branch = 1 - scan_index if has_missing else NO_MISSING_VALUES
        if is_per_row or grower.columns.table.is_sparse:
            best.last_left_code = NO_CODE
            best.left_max = _get_key_value(grower, column, sort_keys[last_left], is_per_row)
            best.right_min = _get_key_value(grower, column, sort_keys[last_left + 1], is_per_row)
        else:
            best.last_left_code = sort_keys[last_left] >> KEY_SHIFT
