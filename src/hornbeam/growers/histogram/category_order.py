"""Order a node's categories for the threshold scan, and estimate how much of the resulting gain is due to chance.

Sorting by the gradient-to-Hessian ratio gives the optimal subset, but on pure noise its gain grows in proportion to the
number of categories. A one-way analysis of variance of the gradients therefore gives the order a *reliability*: the
fraction of the between-category sum of squares that exceeds chance. Gains are multiplied by it when columns compete.

An order with no reliability is replaced by a random one, which gains by chance no more than a numeric column. Without
it, no tree would find a column that acts only in an interaction; see `compute_probe_bonus`.
"""

from hornbeam.data.bin_edges import MISSING_CODE
from hornbeam.growers.category_significance import MAX_UNTESTED_CATEGORIES, compute_chance_bound
from hornbeam.growers.histogram.state import (
    FIRST_BIN_CODE,
    FIRST_BIN_OFFSET,
    MISSING_BIN_OFFSET,
    SQUARES_OFFSET,
    CategoryScratch,
    CategorySums,
    GrowerState,
    Node,
    get_histogram,
    get_node,
    get_row_count,
    get_square_unit,
    is_wide_column,
)
from hornbeam.runtime.jit import Ints, helper, inline
from hornbeam.runtime.jit.intrinsics import copy_buffer, round_to_float32
from hornbeam.runtime.jit.simd import LANES, broadcast, ints_to_floats, load, shuffle, store
from hornbeam.runtime.jit.simd_math import maximum, reduce_sum
from hornbeam.runtime.random import sample_uniform
from hornbeam.runtime.sorting import POSITION_MASK, argsort_values

MIN_COMMON_RELIABILITY = 0.5  # below it, a symmetric level also tries the order of its largest node
# A smaller node does not search a wide column, whose scan would cost far more than its rows.
MIN_ROWS_PER_WIDE_BIN = 0.1
MAX_PROBE_BONUS = 20.0  # in units of dispersion: about twice the best gain of several numeric columns of noise
BOUND_TOLERANCE = 1e-6
EVEN_WORDS, ODD_WORDS = 0x02468ACE, 0x13579BDF  # shuffle patterns for two vectors


@helper
def sort_categories(grower: GrowerState, nodes: Ints, column: int, min_score: float) -> tuple[int, float]:
    """Write the codes that occur in `nodes`, MISSING_CODE included, to `sorted_codes` in the order to scan.

    Return their count and the reliability of their order, which is 0 if it is random. The count is 0 if the column
    offers no split, and can be 0 if no split has a score above `min_score`.
    """
    scratch = grower.category_scratch
    code_count = FIRST_BIN_CODE + grower.binned.bin_counts[column]
    is_wide = is_wide_column(grower.binned, column)
    largest_index = row_count = max_row_count = 0
    for index in range(len(nodes)):
        node_row_count = get_row_count(grower, get_node(grower, nodes[index]).hessian_and_count)
        row_count += node_row_count
        if node_row_count > max_row_count:
            largest_index, max_row_count = index, node_row_count
    if is_wide and row_count < MIN_ROWS_PER_WIDE_BIN * code_count * len(nodes):
        return 0, 0.0

    sums = scratch.level_sums
    _sum_categories(grower, nodes, column, sums)
    reliability = _estimate_reliability(sums, code_count)
    if reliability < MIN_COMMON_RELIABILITY and len(nodes) > 1:  # opposite effects in two nodes cancel in their sum
        _sum_categories(grower, nodes[largest_index : largest_index + 1], column, scratch.node_sums)
        node_reliability = _estimate_reliability(scratch.node_sums, code_count) * max_row_count / row_count
        if node_reliability > reliability:
            sums, reliability = scratch.node_sums, node_reliability
    is_random = reliability == 0
    if not (is_random and is_root(grower, nodes)):
        if is_random and is_wide:  # its count encoding is a random order, and needs no category list
            return 0, 0.0
        if len(nodes) == 1 and (reliability or 1.0) * _compute_gain_bound(sums, code_count) < min_score:
            return 0, 0.0
    seed = get_node(grower, nodes[0]).seed + (column << 32)
    return _write_sorted_codes(scratch, sums, code_count, is_random, seed), reliability


@inline
def is_root(grower: GrowerState, nodes: Ints) -> bool:
    return get_node(grower, nodes[0]).depth == 0


@inline
def compute_probe_bonus(grower: GrowerState, column: int, seed: int) -> float:
    """Return a random bonus for the score of a *probe*: a split of the root that may reveal an interaction.

    Neither column of a pure interaction gains at the root, where noise would win and scatter each category's rows. A
    probe either halves the categories of a column with a random order, or splits a column of few values. The nodes
    below it then have full evidence for the other column. A split that exceeds chance outweighs the bonus.
    """
    root = get_node(grower, 0)
    square_sum = _get_centered_squares(grower, root, get_histogram(grower, root, column))
    return MAX_PROBE_BONUS * sample_uniform(seed + 1, column) * max(square_sum, 0.0) / root.hessian_and_count


@inline
def _get_centered_squares(grower: GrowerState, node: Node, histogram: Ints) -> float:
    """Return the sum of the squared deviations of the gradients of `node` from their mean."""
    row_count = get_row_count(grower, node.hessian_and_count)
    return histogram[SQUARES_OFFSET] * get_square_unit(grower) - float(node.sum_gradients) ** 2 / row_count


@inline
def _write_sorted_codes(
    scratch: CategoryScratch, sums: CategorySums, code_count: int, is_random: bool, seed: int
) -> int:
    """Sort the codes that occur by G / (H + smoothing) in `sums`, or at random, and return their count."""
    seen_codes, ratios, level_hessians = scratch.seen_codes, scratch.ratios, scratch.level_sums.hessians
    seen_count = 0
    for code in range(code_count):
        seen_codes[seen_count] = code
        seen_count += level_hessians[code] > 0
    if seen_count <= 2:  # there is only one partition
        copy_buffer(seen_codes[:seen_count], scratch.sorted_codes)
        return seen_count
    for index in range(seen_count):
        code = seen_codes[index]
        ratio = sums.gradients[code] / (sums.hessians[code] + sums.smoothing)
        ratios[index] = round_to_float32(sample_uniform(seed, code) if is_random else ratio)  # float32 sorts faster
    argsort_values(scratch.sorter, ratios[:seen_count], scratch.sort_keys, scratch.sort_scratch)
    for index in range(seen_count):
        scratch.sorted_codes[index] = seen_codes[scratch.sort_keys[index] & POSITION_MASK]
    return seen_count


@helper
def _sum_categories(grower: GrowerState, nodes: Ints, column: int, sums: CategorySums) -> None:
    """Sum the bins of `column` over `nodes`, with gradients centered on each node's mean. Pad them with zeros."""
    bin_count = grower.binned.bin_counts[column]
    gradients, hessians = sums.gradients, sums.hessians
    zeros = broadcast(0.0)
    row_hessian_sum = square_sum = hessian_sum = missing_gradient = missing_hessian = 0.0
    store(gradients, FIRST_BIN_CODE + bin_count, zeros)
    store(hessians, FIRST_BIN_CODE + bin_count, zeros)
    for index in range(len(nodes)):
        node = get_node(grower, nodes[index])
        histogram = get_histogram(grower, node, column)
        mean = node.sum_gradients / node.hessian_and_count
        row_hessian_sum += node.hessian_and_count / get_row_count(grower, node.hessian_and_count)
        hessian_sum += node.hessian_and_count
        square_sum += _get_centered_squares(grower, node, histogram)
        missing_gradient += histogram[MISSING_BIN_OFFSET] - mean * histogram[MISSING_BIN_OFFSET + 1]
        missing_hessian += histogram[MISSING_BIN_OFFSET + 1]
        for start in range(0, bin_count, LANES):
            low, high = (
                load(histogram, FIRST_BIN_OFFSET + 2 * start),
                load(histogram, FIRST_BIN_OFFSET + 2 * start + LANES),
            )
            hessian = ints_to_floats(shuffle(low, high, ODD_WORDS))
            gradient = ints_to_floats(shuffle(low, high, EVEN_WORDS)) - mean * hessian
            if index:
                gradient += load(gradients, FIRST_BIN_CODE + start)
                hessian += load(hessians, FIRST_BIN_CODE + start)
            store(gradients, FIRST_BIN_CODE + start, gradient)
            store(hessians, FIRST_BIN_CODE + start, hessian)
    gradients[MISSING_CODE], hessians[MISSING_CODE] = missing_gradient, missing_hessian
    # The mean Hessian per row converts `category_smoothing` from rows to Hessian units.
    sums.smoothing = row_hessian_sum * grower.config.category_smoothing / len(nodes) + grower.scaled_l2
    sums.dispersion = max(square_sum, 0.0) / hessian_sum


@inline
def _compute_gain_bound(sums: CategorySums, code_count: int) -> float:
    """Return the gain of giving each category a leaf, which no binary split of one node exceeds."""
    total = broadcast(0.0)
    for start in range(0, code_count, LANES):
        gradient = load(sums.gradients, start)
        total += gradient * gradient / maximum(load(sums.hessians, start), 1.0)
    return reduce_sum(total) * (1 + BOUND_TOLERANCE)


@helper
def _estimate_reliability(sums: CategorySums, code_count: int) -> float:
    """Return the fraction of the between-category sum of squares that exceeds chance, in [0, 1].

    Smoothing weights each category's term by H / (H + smoothing). Under the null hypothesis, the sum is then close to
    a scaled chi-squared variable with Satterthwaite's degrees of freedom.
    """
    if code_count <= MAX_UNTESTED_CATEGORIES:
        return 1.0
    lane_squares = lane_weights = lane_squared_weights = broadcast(0.0)
    for start in range(0, code_count, LANES):
        gradient, hessian = load(sums.gradients, start), load(sums.hessians, start)
        inverse = 1.0 / (hessian + sums.smoothing)
        weight = hessian * inverse
        lane_squares += gradient * gradient * inverse
        lane_weights += weight
        lane_squared_weights += weight * weight
    between_squares, weight_sum = reduce_sum(lane_squares), reduce_sum(lane_weights)
    scale = reduce_sum(lane_squared_weights) / weight_sum
    degrees_of_freedom = max(weight_sum / scale - 1, 0.0)
    excess_bound = compute_chance_bound(degrees_of_freedom) - compute_chance_bound(MAX_UNTESTED_CATEGORIES - 1.0)
    if excess_bound <= 0:
        return 1.0
    chance_squares = excess_bound * scale * sums.dispersion
    return 1 - chance_squares / between_squares if between_squares > chance_squares else 0.0
