"""Maps a batch's codes to a smaller range, which shortens its SIMD scan.

The input is `BatchRecoding.gathered_codes` and the output is `BatchRecoding.compact_codes`. Both have shape
(row_count, LANES), so one byte vector holds all lanes of eight rows.
"""

from hornbeam.data.bin_edges import MISSING_CODE
from hornbeam.growers.cart.numeric_split import interpolate_threshold
from hornbeam.growers.cart.state import CartGrower, SplitInfo
from hornbeam.preprocessing.presort import BYTE_CODE_COUNT, FIRST_CODE
from hornbeam.runtime.jit import inline
from hornbeam.runtime.jit.intrinsics import count_set_bits, count_trailing_zeros, select, shift_right_logical
from hornbeam.runtime.jit.simd import BYTE_LANES, LANES, broadcast, load, load_repeated, mask_to_bits, store, where
from hornbeam.runtime.jit.simd_math import maximum, minimum
from hornbeam.runtime.random import mix_bits, sample_uniform

LANE_MASK_REPLICATOR = 0x0101010101010101  # multiplying a lane mask by this repeats it for each of eight rows
LEFT_CODE, RIGHT_CODE = FIRST_CODE, FIRST_CODE + 1  # the compact codes of a random split
# In byte arithmetic, the bin index (code - FIRST_CODE) of a missing value wraps around to above all others.
MISSING_BIN_INDEX = (MISSING_CODE - FIRST_CODE) % BYTE_CODE_COUNT


@inline
def recode_by_rank(grower: CartGrower) -> None:
    """Replace each non-missing code with `FIRST_CODE` plus the number of non-missing rows that have a smaller one.

    A small node uses only a fraction of a column's codes, and these ranks do not exceed its row count.
    """
    row_count = grower.node.row_count
    gathered_codes = grower.recoding.gathered_codes
    bin_indices = grower.recoding.bin_indices
    for offset in range(0, row_count * LANES, BYTE_LANES):
        store(bin_indices, offset, load(gathered_codes, offset) - FIRST_CODE)
    for offset in range(0, row_count * LANES, BYTE_LANES):
        bins, codes = load(bin_indices, offset), broadcast(FIRST_CODE)
        for position in range(row_count):
            codes += where(load_repeated(bin_indices, position * LANES) < bins, 1, 0)
        store(grower.recoding.compact_codes, offset, where(bins == MISSING_BIN_INDEX, MISSING_CODE, codes))


@inline
def _find_code_ranges(grower: CartGrower) -> None:
    """Store each lane's smallest bin index and largest code in the node. Missing values affect neither."""
    recoding = grower.recoding
    gathered_codes = recoding.gathered_codes
    size = grower.node.row_count * LANES
    min_bins, max_codes = broadcast(MISSING_BIN_INDEX), broadcast(MISSING_CODE)
    store(gathered_codes, size, broadcast(MISSING_CODE))  # pad the last vector
    for offset in range(0, size, BYTE_LANES):
        codes = load(gathered_codes, offset)
        min_bins = minimum(codes - FIRST_CODE, min_bins)
        max_codes = maximum(codes, max_codes)
    # Reduce the eight rows of each vector to one.
    store(recoding.min_bins, 0, min_bins)
    store(recoding.max_codes, 0, max_codes)
    for offset in range(0, min(size, BYTE_LANES), LANES):
        min_bins = minimum(load_repeated(recoding.min_bins, offset), min_bins)
        max_codes = maximum(load_repeated(recoding.max_codes, offset), max_codes)
    store(recoding.min_bins, 0, min_bins)
    store(recoding.max_codes, 0, max_codes)


@inline
def _draw_lane_threshold(grower: CartGrower, lane: int) -> None:
    """Store a random threshold between a numeric `lane`'s minimum and maximum in the node, and its last left code."""
    recoding = grower.recoding
    column = grower.batch.columns[lane]
    min_values = grower.columns.min_values[column * BYTE_CODE_COUNT :]
    max_values = grower.columns.max_values[column * BYTE_CODE_COUNT :]
    last_left_bin = recoding.min_bins[lane]
    max_bin = recoding.max_codes[lane] - FIRST_CODE  # negative if all values are missing
    fraction = sample_uniform(grower.node.seed, column)
    threshold = interpolate_threshold(min_values[last_left_bin], max_values[max(max_bin, 0)], fraction)
    candidate_count = max_bin - last_left_bin
    while candidate_count > 1:  # branch-free binary search
        half = candidate_count >> 1
        last_left_bin = select(min_values[last_left_bin + half] <= threshold, last_left_bin + half, last_left_bin)
        candidate_count -= half
    recoding.thresholds[lane] = threshold
    recoding.last_left_codes[lane] = FIRST_CODE + last_left_bin


@inline
def recode_by_random_splits(grower: CartGrower) -> bool:
    """Draw a random split for each lane, and replace each code with its branch: `LEFT_CODE` or `RIGHT_CODE`.

    Numeric lanes keep the missing code. Return whether one of them has a missing value.
    """
    batch = grower.batch
    gathered_codes, compact_codes = grower.recoding.gathered_codes, grower.recoding.compact_codes
    size = grower.node.row_count * LANES
    _find_code_ranges(grower)
    numeric_mask = 0
    for lane in range(batch.lane_count):
        if grower.columns.category_counts[batch.columns[lane]] == 0:
            numeric_mask |= 1 << lane
            _draw_lane_threshold(grower, lane)
    last_left_codes = load_repeated(grower.recoding.last_left_codes, 0)
    missing_bits = 0
    for offset in range(0, size, BYTE_LANES):
        codes = load(gathered_codes, offset)
        is_missing = codes == MISSING_CODE
        store(compact_codes, offset, where(is_missing, codes, where(codes > last_left_codes, RIGHT_CODE, LEFT_CODE)))
        padding_size = max(0, offset + BYTE_LANES - size)
        missing_bits |= mask_to_bits(is_missing) << padding_size  # the shift discards the padding
    for lane in range(batch.lane_count):
        if not numeric_mask >> lane & 1:
            _recode_by_random_subset(grower, lane)
    return missing_bits & LANE_MASK_REPLICATOR * numeric_mask != 0


@inline
def _recode_by_random_subset(grower: CartGrower, lane: int) -> None:
    """Recode a categorical `lane` by a subset drawn uniformly from those that leave a category on both sides."""
    recoding = grower.recoding
    size = grower.node.row_count * LANES
    gathered_codes, compact_codes = recoding.gathered_codes[lane:], recoding.compact_codes[lane:]
    category_mask = right_mask = 0
    for offset in range(0, size, LANES):
        category_mask |= 1 << gathered_codes[offset]
    seed = grower.node.seed + (grower.batch.columns[lane] << 32)
    # Rejection sampling, if there are at least two categories.
    while category_mask & category_mask - 1 and (right_mask == 0 or right_mask == category_mask):
        seed = mix_bits(seed + 1)
        # Bit i of the seed is for category i, and its top bit for missing values. A rotation orders them by code.
        right_mask = (seed << 1 | shift_right_logical(seed, 63)) & category_mask
    for offset in range(0, size, LANES):
        compact_codes[offset] = LEFT_CODE + (right_mask >> gathered_codes[offset] & 1)
    recoding.category_masks[lane] = category_mask
    recoding.right_category_masks[lane] = right_mask


@inline
def _store_subset(split: SplitInfo, category_mask: int, right_mask: int) -> None:
    """Write the codes of `category_mask` to `split.categories`, with those of `right_mask` last."""
    split.category_count = 0
    split.left_category_count = count_set_bits(category_mask ^ right_mask)
    for branch in range(2):
        branch_mask = right_mask if branch else category_mask ^ right_mask
        while branch_mask:
            split.categories[split.category_count] = count_trailing_zeros(branch_mask)
            split.category_count += 1
            branch_mask &= branch_mask - 1


@inline
def decode_best_split(grower: CartGrower, lane: int) -> None:
    """Convert the best split, found in `lane`, from a compact code to a code of its column or a category subset."""
    best, recoding = grower.best_split, grower.recoding
    if grower.columns.category_counts[best.column]:
        best.gain_discount = 1.0
        _store_subset(best, recoding.category_masks[lane], recoding.right_category_masks[lane])
        return
    max_left_code = MISSING_CODE
    for position in range(grower.node.row_count):
        is_left = recoding.compact_codes[position * LANES + lane] <= best.last_left_code
        max_left_code = max(max_left_code, recoding.gathered_codes[position * LANES + lane] * is_left)
    best.last_left_code = max_left_code
    if grower.config.uses_random_splits:
        best.random_threshold = recoding.thresholds[lane]
