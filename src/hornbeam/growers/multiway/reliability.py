"""The reliability of a categorical column in ID3. C4.5 uses the gain ratio instead."""

import math

from hornbeam.growers.category_significance import MAX_UNTESTED_CATEGORIES, compute_class_moments, compute_reliability
from hornbeam.growers.multiway.state import MultiwayGrower
from hornbeam.runtime.jit import helper


@helper
def estimate_reliability(grower: MultiwayGrower, column: int, row_count: int, weight: float) -> float:
    """Return the reliability of `column`, for which `evaluate_categorical_split` has just found a valid split."""
    buckets, rows, class_count = grower.buckets, grower.rows, grower.data.class_count
    category_count = grower.data.category_counts[column]
    if category_count <= MAX_UNTESTED_CATEGORIES or grower.data.is_discretized[column]:
        return 1.0
    class_weights = grower.classes.known_weights
    fraction_squares, output_degrees = compute_class_moments(class_weights, weight)
    between_squares = row_squares = 0.0
    for index in range(buckets.present_count):
        code = buckets.present_codes[index]
        for label in range(class_count):
            expected_weight = buckets.weights[code] * class_weights[label] / weight
            deviation = buckets.class_weights[code * class_count + label] - expected_weight
            between_squares += deviation * deviation / buckets.weights[code]
    for index in range(row_count):
        code = int(category_count if math.isnan(rows.values[index]) else rows.values[index])
        squares = 1 - 2 * class_weights[rows.labels[index]] / weight + fraction_squares
        row_squares += rows.weights[index] ** 2 * squares / buckets.weights[code]
    total_squares = weight * (1 - fraction_squares)
    return compute_reliability(
        between_squares, row_squares, total_squares, output_degrees, row_count, buckets.present_count, category_count
    )
