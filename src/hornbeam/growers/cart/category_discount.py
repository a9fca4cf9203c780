"""The factor by which a categorical column's gain is multiplied when it competes with other columns."""

from hornbeam.growers.cart.buckets import get_row_code
from hornbeam.growers.cart.scan import RELATIVE_TOLERANCE
from hornbeam.growers.cart.state import CartGrower
from hornbeam.growers.category_significance import (
    MAX_UNTESTED_CATEGORIES,
    compute_class_moments,
    compute_reliability,
    compute_untested_fraction,
)
from hornbeam.runtime.jit import helper, inline
from hornbeam.runtime.sorting import POSITION_MASK
from hornbeam.tree.criteria import ABSOLUTE_DIVERGENCE
from hornbeam.tree.node_layout import MASK_CATEGORY_COUNT

FALLBACK_DISCOUNT = 1e-6  # lets an unreliable column split a node only if no other column has a gain
MIN_ROWS_PER_CATEGORY = 4  # below this mean, a split on an unreliable column memorizes rows
ROWS_PER_CHANCE_GAIN, MAX_CHANCE_GAINS = 8, 4.0


@inline
def has_target_encoding(grower: CartGrower, column: int) -> bool:
    """Return whether the tree also searches a target encoding of the categorical `column`."""
    return len(grower.config.source_columns) > 0 and grower.columns.category_counts[column] > MASK_CATEGORY_COUNT


@inline
def _count_distinct_rows(grower: CartGrower) -> int:
    """Return the number of rows in the node, counting a row with its copies once."""
    node, copy_counts = grower.node, grower.config.copy_counts
    if len(copy_counts) == 0:
        return node.row_count
    total = 0.0
    for position in range(node.start, node.start + node.row_count):
        total += 1 / copy_counts[grower.rows.indices[position]]
    return int(total + 0.5)


@inline
def _sum_between_squares(grower: CartGrower, bucket_count: int) -> float:
    """Return the sum over the non-empty buckets of their squared deviations, divided by their weight."""
    node, buckets = grower.node, grower.buckets
    centering = 1.0 if node.is_multiclass else 0.0
    total = 0.0
    for index in range(bucket_count):
        sums = buckets.statistics[(node.output_count + 1) * (buckets.keys[index] & POSITION_MASK) :]
        squares = 0.0
        for output in range(node.output_count):
            deviation = sums[output + 1] - centering * node.means[output] * sums[0]
            squares += deviation * deviation
        total += squares / sums[0]
    return total


@inline
def _sum_row_squares(grower: CartGrower, column: int, fraction_squares: float) -> tuple[float, float]:
    """Return two sums of the rows' squared deviations: divided by their bucket's weight, and by their own.

    The first includes the products of a row with its copies, since those are no evidence either.
    """
    node, rows, copy_counts = grower.node, grower.rows, grower.config.copy_counts
    row_indices, stride = rows.indices[node.start :], rows.statistics_stride
    statistics, bucket_sums = rows.statistics[stride * node.start :], grower.buckets.statistics
    row_squares = total_squares = 0.0
    for position in range(node.row_count):
        row_statistics = statistics[stride * position :]
        if node.is_multiclass:
            squares = row_statistics[0] ** 2 * (1 - 2 * node.means[int(row_statistics[1])] + fraction_squares)
        else:
            squares = 0.0
            for output in range(node.output_count):
                squares += row_statistics[1 + output] ** 2
        code = get_row_code(grower.columns, column, row_indices[position])
        copy_count = copy_counts[row_indices[position]] if len(copy_counts) else 1.0
        row_squares += copy_count * squares / bucket_sums[(node.output_count + 1) * code]
        total_squares += squares / row_statistics[0]
    return row_squares, total_squares


@inline
def _estimate_reliability(
    grower: CartGrower, column: int, bucket_count: int, row_count: int, between_squares: float
) -> float:
    """Return the reliability of `column`. Under absolute error the deviations are ranks, which outliers cannot skew."""
    node = grower.node
    fraction_squares, output_degrees = 0.0, 1.0
    if node.is_multiclass:
        fraction_squares, output_degrees = compute_class_moments(node.means[: node.output_count], 1.0)
    row_squares, total_squares = _sum_row_squares(grower, column, fraction_squares)
    return compute_reliability(
        between_squares,
        row_squares,
        total_squares,
        output_degrees,
        row_count,
        bucket_count,
        grower.columns.category_counts[column],
    )


@inline
def _compute_min_discount(grower: CartGrower, column: int, bucket_count: int, row_count: int) -> float:
    """Return the discount that `column` keeps even if it fails the node's test."""
    config = grower.config
    # A column that acts only in an interaction has no gain until a split on it exposes the effect. The more rows it has
    # per category, the less such a split overfits, so it keeps up to a few times the chance gain of an untested column.
    spare_rows = row_count / bucket_count - MIN_ROWS_PER_CATEGORY
    chance_gains = min(spare_rows / ROWS_PER_CHANCE_GAIN, MAX_CHANCE_GAINS)
    if not (has_target_encoding(grower, column) or config.skips_unreliable_columns):
        chance_gains = max(chance_gains, FALLBACK_DISCOUNT)
    table_discount = config.min_discounts[column] if column < len(config.min_discounts) else 0.0
    untested_fraction = compute_untested_fraction(grower.columns.category_counts[column])
    return min(max(chance_gains * untested_fraction, table_discount), 1.0)


@inline
def _can_exceed_min_gain(grower: CartGrower, squares: float) -> bool:
    """Return whether a split that explains at most the sum of squares `squares` can replace the best split."""
    node = grower.node
    if grower.config.divergence_type == ABSOLUTE_DIVERGENCE:  # squared ranks do not bound its gain
        return True
    max_gain_scale = 0.0
    for output in range(node.output_count):
        max_gain_scale = max(max_gain_scale, node.gain_scales[output])
    return squares * max_gain_scale * (1 + RELATIVE_TOLERANCE) >= grower.splitter.min_gain


@helper
def compute_gain_discount(grower: CartGrower, column: int, bucket_count: int) -> float:
    """Return the factor in [0, 1] for the gain of the categorical `column`, whose buckets are built.

    0 excludes the column, because it is unreliable or because no subset of it can replace the best split.
    """
    config, category_count = grower.config, grower.columns.category_counts[column]
    is_encoded = has_target_encoding(grower, column)
    if category_count <= MAX_UNTESTED_CATEGORIES or (config.uses_random_splits and not is_encoded):
        return 1.0  # a random subset is not fitted to the target
    row_count = _count_distinct_rows(grower)
    discount = _compute_min_discount(grower, column, bucket_count, row_count)
    if discount == 1 or bucket_count >= row_count:
        return discount
    between_squares = _sum_between_squares(grower, bucket_count)
    can_skip = grower.splitter.has_varying_column  # otherwise the discount decides whether more columns are sampled
    if can_skip and not _can_exceed_min_gain(grower, between_squares):
        return 0.0
    reliability = _estimate_reliability(grower, column, bucket_count, row_count, between_squares)
    if is_encoded:  # the encoding represents weak evidence better, because it is shrunk and cross-fitted
        reliability = (reliability - config.min_subset_reliability) / (1 - config.min_subset_reliability)
    discount = min(max(reliability, discount), 1.0)
    return 0.0 if can_skip and not _can_exceed_min_gain(grower, discount * between_squares) else discount
