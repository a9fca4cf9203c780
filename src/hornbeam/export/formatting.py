"""Text formatting of numbers, split conditions and predictions."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.column_types import ColumnType
from hornbeam.data.columns import MICROSECONDS_PER_DAY, format_date
from hornbeam.data.labels import list_labels
from hornbeam.data.schema import Column
from hornbeam.model.model import Model
from hornbeam.tree.code_sets import list_smallest_codes
from hornbeam.tree.conditions import Bound, Condition

MIN_SIGNIFICANT_DIGITS = 4
MAX_LISTED_CATEGORIES = 6  # per condition, in diagrams and explanations
_LIST_DELIMITERS = frozenset(',{}"')


def escape_unprintable(value: Any) -> str:
    """Return `str(value)` with line breaks and terminal control characters replaced by escape sequences."""
    text = str(value)
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def format_number(value: float, digits: int = MIN_SIGNIFICANT_DIGITS) -> str:
    """Format `value` with `digits` significant digits, keeping every digit of its integer part.

    Magnitudes outside [1e-4, 1e16) use the "g" format instead.
    """
    if not 1e-4 <= abs(value) < 1e16:
        return f"{value:.{digits}g}"
    decimals = digits - 1 - math.floor(math.log10(abs(value)))
    return f"{value:.{decimals}f}".rstrip("0").removesuffix(".") if decimals > 0 else f"{value:.0f}"


def format_at_scale(value: float, scale: float) -> str:
    """Format `value` with enough significant digits to show a difference of `scale`, even when it is far from zero."""
    has_finite_ratio = value and scale and math.isfinite(value / scale)
    digits = 2 + math.ceil(math.log10(abs(value / scale))) if has_finite_ratio else 0
    return format_number(value, digits if MIN_SIGNIFICANT_DIGITS < digits < 15 else MIN_SIGNIFICANT_DIGITS)


def format_predictions(values: NDArray[np.float64], reference_values: NDArray[np.float64]) -> str:
    """Format one prediction per target, with enough digits to distinguish `values` from `reference_values`.

    The reference is typically the prediction of the root node.
    """
    pairs = zip(values.tolist(), reference_values.tolist(), strict=True)
    return ", ".join([format_at_scale(value, value - reference) for value, reference in pairs])


def compute_dispersion(criterion: str, impurity: float) -> float | None:
    """Convert a node's `impurity` to a dispersion in the unit of the target.

    Return the standard deviation for "squared_error", the mean absolute deviation for "absolute_error", and None for
    any other `criterion`.
    """
    impurity = max(0.0, impurity)
    return {"squared_error": math.sqrt(impurity), "absolute_error": impurity}.get(criterion)


def format_threshold(bound: Bound, column: Column) -> str:
    """Format the threshold of `bound`, rounded only as far as every training row still takes the same branch."""
    threshold = bound.threshold
    if math.isinf(threshold):
        return str(threshold)
    if column.column_type == ColumnType.DATE:
        # Round down to the coarsest resolution that is safe: a day, a minute or a second, in microseconds.
        lower_margin = max(bound.threshold_margin, 0.0)
        steps = (
            step
            for step in (MICROSECONDS_PER_DAY, 60e6, 1e6)
            if step == column.resolution or threshold % step <= lower_margin
        )
        return format_date(threshold - threshold % next(steps, 1))
    return str(math.floor(threshold)) if column.resolution else _format_shortest_threshold(bound)


@lru_cache(256)  # called for both branches of a split, and for every rule below it
def _format_shortest_threshold(bound: Bound) -> str:
    """Return a decimal with few digits that lies within the margin around the threshold of `bound`.

    No training value falls within that margin. A negative margin applies only above the threshold.
    """
    threshold, margin = bound.threshold + 0.0, bound.threshold_margin
    lower_margin, upper_margin = max(margin, 0.0), abs(margin)
    # The midpoint of two short decimals is itself short, apart from rounding error in its last bits.
    short_text = format_number(threshold, 8)
    if abs(float(short_text) - threshold) <= min(lower_margin, abs(threshold) * 1e-15):
        return short_text
    center = threshold + (upper_margin - lower_margin) / 2
    for digits in range(MIN_SIGNIFICANT_DIGITS, 18):
        text = format_number(center, digits)
        if -lower_margin <= float(text) - threshold <= upper_margin:
            return text
    return repr(threshold)


def format_missing_test(condition: Condition) -> str:
    """Return "missing" or "not missing" if `condition` tests only for a missing value, and "" otherwise."""
    if condition.codes:
        return ""
    if condition.codes is not None:
        return "not missing" if condition.is_negated else "missing"
    upper_threshold = condition.upper_bound.threshold if condition.upper_bound else math.inf
    if condition.lower_bound:
        return "missing" if condition.lower_bound.threshold >= upper_threshold else ""
    return "not missing" if upper_threshold == math.inf else ""


def get_finite_upper_bound(condition: Condition) -> Bound | None:
    """Return the upper bound of `condition`, or None if it has none or it is +inf.

    A bound at +inf only separates missing values from the others.
    """
    return condition.upper_bound if condition.upper_bound and condition.upper_bound.threshold < math.inf else None


def format_condition(
    condition: Condition, column: Column, name: str, max_categories: int | None, *, always_show_missing: bool = False
) -> str:
    """Format `condition` on `column`, which is displayed as `name`, listing at most `max_categories` categories.

    "or missing" is appended if missing values satisfy the condition and the node had any in training. With
    `always_show_missing`, it is appended even if the node had none.
    """
    if missing_test := format_missing_test(condition):
        return f"{name} is {missing_test}"
    lower_bound = condition.lower_bound
    upper_bound = get_finite_upper_bound(condition)
    if condition.codes:
        text = f"{name} {_format_membership(condition, column, max_categories)}"
    elif column.column_type == ColumnType.BOOLEAN:
        text = f"{name} is {str(lower_bound is not None).lower()}"
    elif upper_bound:
        text = f"{name} <= {format_threshold(upper_bound, column)}"
        if lower_bound:
            text = f"{format_threshold(lower_bound, column)} < {text}"
    else:
        assert lower_bound is not None
        text = f"{name} > {format_threshold(lower_bound, column)}"
    should_show_missing = condition.includes_missing and (always_show_missing or condition.node_has_missing)
    return f"{text} or missing" if should_show_missing else text


def _format_membership(condition: Condition, column: Column, max_categories: int | None) -> str:
    """Format the operator and the categories of a categorical `condition`, such as "= a" or "not in {a, b}"."""
    codes = condition.codes or frozenset()
    labels = [_quote_category(column.categories[code]) for code in list_smallest_codes(codes, max_categories)]
    if len(codes) == 1:
        return f"{'!=' if condition.is_negated else '='} {labels[0]}"
    if len(labels) < len(codes):
        labels.append(f"and {len(codes) - len(labels):,} more")
    return f"{'not in' if condition.is_negated else 'in'} {{{', '.join(labels)}}}"


def _quote_category(category: str) -> str:
    """Return the printable `category`, quoted if it has surrounding whitespace or contains a list delimiter."""
    is_unambiguous = category == category.strip() and _LIST_DELIMITERS.isdisjoint(category)
    return escape_unprintable(category if is_unambiguous else '"' + category.replace('"', '""') + '"')


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Format `count` followed by `noun` or its `plural` (default: `noun` + "s"), such as "1,200 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_votes(votes: NDArray[np.int64], classes: NDArray) -> str:
    """Format the nonzero `votes` for `classes` in descending order, such as "7 trees say a, 1 says b"."""
    top_index, *other_indices = (index for index in np.argsort(-votes, kind="stable") if votes[index])
    count_texts = [format_count(votes[top_index], "tree"), *(f"{votes[index]:,}" for index in other_indices)]
    return ", ".join(
        f"{count_text} say{'s' if votes[index] == 1 else ''} {escape_unprintable(classes[index])}"
        for count_text, index in zip(count_texts, [top_index, *other_indices], strict=True)
    )


def format_cell(column: Column, value: float, scale: float | None = None) -> str:
    """Format an encoded `value` of `column` as it appeared in the input.

    A number is rounded only if `scale`, the size of a difference that must remain visible, is not None.
    """
    if np.isnan(value):
        return "missing"
    if column.column_type == ColumnType.CATEGORY:
        if value < len(column.categories):
            return escape_unprintable(column.categories[int(value)])
        return "a category that no split lists" if column.omitted_category_count else "an unseen category"
    if column.column_type == ColumnType.BOOLEAN and value in (0, 1):
        return str(bool(value)).lower()
    if column.column_type == ColumnType.DATE and np.isfinite(value):
        return format_date(value)
    if scale is not None:
        return format_at_scale(value, scale)
    # A float32 that was converted to float64 would print with spurious digits.
    is_float32 = abs(value) < 1e7 and float(np.float32(value)) == value
    return str(np.float32(value) if is_float32 else float(value)).removesuffix(".0")


def get_output_names(model: Model) -> list[str]:
    """Return a printable name for each output of `model`: its class labels or its target names."""
    if model.target_schema.is_classification:
        return [escape_unprintable(label) for label in list_labels(model.target_schema.classes)]
    output_count = model.output_count
    default_names = ["prediction"] if output_count == 1 else [f"target {index}" for index in range(output_count)]
    return [escape_unprintable(name) for name in model.target_schema.names or default_names]
