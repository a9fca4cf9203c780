"""The test of a categorical column against chance, for CART and ID3. The histogram grower shares its bound.

A free choice among many categories has a large gain even if the column is noise. When columns compete, the gain of a
categorical one is therefore multiplied by its *reliability*: the fraction of its between-category sum of squares that
exceeds chance, in a one-way analysis of variance of the node's rows.
"""

import math

from hornbeam.runtime.jit import Floats, inline

MAX_UNTESTED_CATEGORIES = 8  # their chance gain is about that of a numeric column, so they keep the textbook gain
CHANCE_FACTOR, CHANCE_Z_SCORE = 1.1, 2.5
PRIOR_DEGREES = 2  # shrink the within-category variance toward the total variance


@inline
def compute_chance_bound(degrees_of_freedom: float) -> float:
    """Return a value that a chi-squared variable rarely exceeds."""
    return CHANCE_FACTOR * degrees_of_freedom + CHANCE_Z_SCORE * math.sqrt(2 * degrees_of_freedom)


@inline
def compute_untested_fraction(category_count: int) -> float:
    """Return the fraction of a column's degrees of freedom that are exempt from the test."""
    return (MAX_UNTESTED_CATEGORIES - 1) / (category_count - 1)


@inline
def compute_class_moments(class_weights: Floats, total_weight: float) -> tuple[float, float]:
    """Return the sum of the squared class fractions, and Satterthwaite's degrees of freedom of the class indicators."""
    squares = cubes = 0.0
    for index in range(len(class_weights)):
        fraction = class_weights[index] / total_weight
        squares += fraction * fraction
        cubes += fraction * fraction * fraction
    degrees_of_freedom = (1 - squares) ** 2 / max(squares - 2 * cubes + squares * squares, 1e-12)
    return squares, max(degrees_of_freedom, 1.0)


@inline
def compute_reliability(
    between_squares: float,
    row_squares: float,
    total_squares: float,
    output_degrees: float,
    row_count: int,
    present_count: int,
    category_count: int,
) -> float:
    """Return the reliability, in [0, 1], of a column with `present_count` of its `category_count` categories in a node.

    `between_squares` sums each category's squared deviation, and `row_squares` each row's, both divided by the weight
    of the category. They differ only by products of distinct rows, so a single row is no evidence, whatever its weight
    or target. `total_squares` is the node's weighted sum of squares, and `output_degrees` is the target's degrees of
    freedom per category.
    """
    if present_count >= row_count:
        return 0.0
    dispersion = row_squares / present_count * row_count / (row_count - 1)
    degrees = (present_count - 1) * output_degrees
    untested_degrees = degrees * compute_untested_fraction(category_count)
    chance_bound = compute_chance_bound(degrees) - compute_chance_bound(untested_degrees)
    chance_squares = dispersion * chance_bound / output_degrees
    if between_squares <= chance_squares:
        return 0.0
    # The test assumes that all variance is noise. Once it passes, only the variance within the categories is.
    within_squares = max(1 - between_squares / total_squares, 0.0) * (row_count - 1)
    noise_fraction = (within_squares + PRIOR_DEGREES) / (row_count - present_count + PRIOR_DEGREES)
    return 1 - min(noise_fraction, 1.0) * chance_squares / between_squares
