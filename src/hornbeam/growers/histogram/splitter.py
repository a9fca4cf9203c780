"""Find the best split of one node, or the best common split of a level of a symmetric tree.

Categories are sorted and then scanned like numeric bins. Among splits with equal scores, the first one wins.
"""

from hornbeam.data.bin_edges import MISSING_CODE
from hornbeam.growers.category_significance import MAX_UNTESTED_CATEGORIES
from hornbeam.growers.histogram.category_order import compute_probe_bonus, is_root, sort_categories
from hornbeam.growers.histogram.default_bin import can_split_column
from hornbeam.growers.histogram.gains import compute_split_gains
from hornbeam.growers.histogram.sparse import fill_zero_bins
from hornbeam.growers.histogram.state import (
    BITSET_MASK,
    BITSET_SHIFT,
    FIRST_BIN_CODE,
    FIRST_BIN_OFFSET,
    MISSING_BIN_OFFSET,
    GrowerState,
    SplitInfo,
    get_bitsets,
    get_histogram,
    get_node,
    read_split,
)
from hornbeam.runtime.barrier import get_receive_buffer, get_send_buffer, wait_at_barrier
from hornbeam.runtime.jit import Floats, Ints, helper, inline
from hornbeam.runtime.jit.intrinsics import copy_buffer, count_trailing_zeros, fill_with_zeros
from hornbeam.runtime.jit.simd import LANES, load, mask_to_bits
from hornbeam.runtime.random import sample_integer, sample_uniform


@helper
def find_best_splits(grower: GrowerState, nodes: Ints, nodes_per_split: int) -> bool:
    """Store the best split of each of `nodes` in `tree.splits`. Return False if cancelled.

    Every `nodes_per_split` consecutive nodes share one split. Each thread searches its columns, and after a barrier all
    threads select the same best candidate.
    """
    group, split_words = grower.group, grower.binned.split_words
    candidates = get_send_buffer(group)[: len(nodes) * split_words]
    fill_with_zeros(candidates)
    for start in range(0, len(nodes), nodes_per_split):
        _find_local_split(grower, nodes[start : start + nodes_per_split], candidates[start * split_words :])
    if not wait_at_barrier(group):
        return False
    for index in range(len(nodes)):
        best = get_receive_buffer(group, 0)[index * split_words :]
        for rank in range(1, group.size):
            candidate = get_receive_buffer(group, rank)[index * split_words :]
            if read_split(candidate, 0).score > read_split(best, 0).score:
                best = candidate
        copy_buffer(best[:split_words], grower.tree.splits[nodes[index] * split_words :])
    return True


@inline
def _find_local_split(grower: GrowerState, nodes: Ints, candidates: Ints) -> None:
    """Find the best common split of `nodes` in this thread's columns, and write a `SplitInfo` per node to `candidates`.

    Columns are chosen by selection sampling. Every thread replays it from column 0, so the sample does not depend on
    the number of threads.
    """
    binned = grower.binned
    column_start = grower.assignment.column_start
    best = read_split(candidates, 0)
    seed = random_state = get_node(grower, nodes[0]).seed
    remaining_features = grower.config.max_features
    first_column = 0 if remaining_features < binned.column_count else column_start
    for column in range(first_column, grower.assignment.column_end):
        random_state, random_index = sample_integer(random_state, binned.column_count - column)
        is_sampled = random_index < remaining_features
        remaining_features -= is_sampled
        if not is_sampled or column < column_start:
            continue
        if fill_zero_bins(grower, nodes, column) if binned.is_sparse else can_split_column(grower, nodes, column):
            _search_column(grower, nodes, column, seed, best)
    if best.score > 0:
        _finalize_splits(grower, nodes, candidates)


@inline
def _search_column(grower: GrowerState, nodes: Ints, column: int, seed: int, best: SplitInfo) -> None:
    """Overwrite `best` with the best common split of `nodes` in `column`, if that has a higher score."""
    config = grower.config
    gains = grower.scratch.gains
    is_categorical = grower.binned.is_categorical[column]
    bin_count = grower.binned.bin_counts[column]
    has_missing = False
    reliability = 1.0
    if is_categorical:
        bin_count, reliability = sort_categories(grower, nodes, column, best.score)
    else:
        for index in range(len(nodes)):
            has_missing |= get_histogram(grower, get_node(grower, nodes[index]), column)[MISSING_BIN_OFFSET + 1] != 0
    if bin_count + has_missing < 2:
        return
    has_random_order = reliability == 0
    is_probe = grower.binned.sums_squares and is_root(grower, nodes)
    is_probe &= has_random_order or bin_count <= MAX_UNTESTED_CATEGORIES
    # Scan with missing values on the right and, if there are any, again with them on the left.
    for missing_goes_left in range(1 + has_missing):
        gain = _compute_column_gains(grower, nodes, column, bin_count, missing_goes_left > 0)
        threshold_bin = -1
        if config.uses_random_thresholds and gain > 0 and not is_categorical:
            threshold_bin = _select_random_threshold(gains, bin_count, sample_uniform(seed, column))
            gain = gains[threshold_bin]
        if is_probe and has_random_order:
            threshold_bin = bin_count // 2 - 1
            gain = gains[threshold_bin]
        score = gain if has_random_order else gain * reliability
        if is_probe and gain > 0:
            score += compute_probe_bonus(grower, column, seed)
        score *= 1 - config.gain_noise * sample_uniform(~seed, column)
        if score > best.score:
            best.score, best.gain = score, gain
            best.column = column
            best.threshold_bin = threshold_bin if threshold_bin >= 0 else _select_best_threshold(gains, bin_count, gain)
            best.missing_goes_left = missing_goes_left > 0
            best.has_missing = has_missing


@helper
def _compute_column_gains(
    grower: GrowerState, nodes: Ints, column: int, bin_count: int, missing_goes_left: bool
) -> float:
    """Write each threshold's gain, summed over `nodes`, to `scratch.gains`, and return the largest."""
    constraint = grower.config.monotonic_constraints[column]
    max_gain = 0.0
    for index in range(len(nodes)):
        node = get_node(grower, nodes[index])
        histogram = get_histogram(grower, node, column)
        bins = histogram[FIRST_BIN_OFFSET:]
        if grower.binned.is_categorical[column]:
            bins = _gather_sorted_bins(grower, histogram, bin_count)
        missing_bin = histogram[MISSING_BIN_OFFSET : MISSING_BIN_OFFSET + 2 * missing_goes_left]
        max_gain = compute_split_gains(grower, node, bins, bin_count, missing_bin, constraint, index > 0)
    return max_gain


@inline
def find_first_index(values: Floats, value: float) -> int:
    """Return the first index of `value`, which must occur in `values`."""
    start = 0
    while not mask_to_bits(load(values, start) == value):
        start += LANES
    return start + count_trailing_zeros(mask_to_bits(load(values, start) == value))


@inline
def _select_best_threshold(gains: Floats, bin_count: int, max_gain: float) -> int:
    """Return the middle of the first run of thresholds that reach `max_gain`.

    Thresholds separated only by empty bins have equal gains, and the middle one lies halfway between the rows. A run
    that extends to the last bin separates missing from non-missing values, so the last bin is returned.
    """
    first = last = find_first_index(gains, max_gain)
    while last + 1 < bin_count and gains[last + 1] == max_gain:
        last += 1
    return last if last + 1 == bin_count else (first + last) >> 1


@inline
def _select_random_threshold(gains: Floats, bin_count: int, fraction: float) -> int:
    """Map `fraction`, in [0, 1), to a threshold between the first and the last one with a positive gain."""
    first, last = 0, bin_count - 1
    while gains[first] == 0:
        first += 1
    while gains[last] == 0:
        last -= 1
    return first + int(fraction * (last + 1 - first))


@inline
def _gather_sorted_bins(grower: GrowerState, histogram: Ints, bin_count: int) -> Ints:
    """Return the bins of `histogram` in the order of `sorted_codes`, zero-padded to a multiple of LANES."""
    sorted_bins, sorted_codes = grower.category_scratch.sorted_bins, grower.category_scratch.sorted_codes
    fill_with_zeros(sorted_bins[2 * (bin_count & -LANES) :][: 2 * LANES])
    for index in range(bin_count):
        copy_buffer(histogram[MISSING_BIN_OFFSET + 2 * sorted_codes[index] :][:2], sorted_bins[2 * index :])
    return sorted_bins


@helper
def _finalize_splits(grower: GrowerState, nodes: Ints, candidates: Ints) -> None:
    """Copy the first of `candidates` to each of `nodes`, and fill in that node's gain and left-side sums."""
    column = read_split(candidates, 0).column
    is_categorical = grower.binned.is_categorical[column]
    split_words = grower.binned.split_words
    bin_count = sort_categories(grower, nodes, column, 0.0)[0] if is_categorical else grower.binned.bin_counts[column]
    for index in range(len(nodes) - 1, -1, -1):  # the first candidate is the template, so it is modified last
        copy_buffer(candidates[:split_words], candidates[index * split_words :])
        split = read_split(candidates, index * split_words)
        if len(nodes) > 1:
            _compute_column_gains(grower, nodes[index : index + 1], column, bin_count, split.missing_goes_left)
            split.gain = grower.scratch.gains[split.threshold_bin]
        bins = get_histogram(grower, get_node(grower, nodes[index]), column)[MISSING_BIN_OFFSET:]
        if is_categorical:
            bitsets = get_bitsets(grower, candidates, index)
            _finalize_categorical_split(split, bitsets, bins, grower.category_scratch.sorted_codes[:bin_count])
            continue
        first_code = MISSING_CODE if split.missing_goes_left else FIRST_BIN_CODE
        sum_gradients = hessian_and_count = 0
        for code in range(first_code, FIRST_BIN_CODE + split.threshold_bin + 1):
            sum_gradients += bins[2 * code]
            hessian_and_count += bins[2 * code + 1]
        split.left_sum_gradients, split.left_hessian_and_count = sum_gradients, hessian_and_count


@inline
def _finalize_categorical_split(split: SplitInfo, bitsets: Ints, bins: Ints, sorted_codes: Ints) -> None:
    """Set the `bitsets` and left-side sums of `split`, which sends a prefix of `sorted_codes` left."""
    for index in range(len(sorted_codes)):
        code = sorted_codes[index]
        is_left = index <= split.threshold_bin
        words = bitsets[2 * (code >> BITSET_SHIFT) :]
        words[0] |= int(is_left) << (code & BITSET_MASK)
        words[1] |= 1 << (code & BITSET_MASK)
        split.left_sum_gradients += is_left * bins[2 * code]
        split.left_hessian_and_count += is_left * bins[2 * code + 1]
    split.missing_goes_left = bitsets[0] & 1 << MISSING_CODE > 0
    split.has_missing = bitsets[1] & 1 << MISSING_CODE > 0
