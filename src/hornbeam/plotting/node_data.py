"""Routing of rows through a tree: the decision path of one row, and per-split histograms of a table."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.column_types import ColumnType
from hornbeam.data.columns import MICROSECONDS_PER_DAY, format_date
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.data.indexing import row_as_table
from hornbeam.data.schema import Column
from hornbeam.exceptions import InputError
from hornbeam.export.formatting import format_count, format_number
from hornbeam.model.model import Model
from hornbeam.tree.conditions import Condition, compute_branch_fractions, get_branches
from hornbeam.tree.structure import LEAF

MAX_BARS = 24

HistogramData = tuple[NDArray, list[float], tuple[str, ...]]  # bar totals, split positions and end labels


@dataclass(frozen=True)
class Histogram:
    """The distribution of a split's column over the rows that reach the split."""

    heights: list[float]  # fractions of the tallest bar
    split_positions: list[float]  # from 0 at the left edge to 1 at the right edge
    end_labels: tuple[str, ...]  # text below the left and right edges


def _route_rows(
    model: Model, table: EncodedTable, expanded: Container[int] | None
) -> Iterator[tuple[int, NDArray, NDArray]]:
    """Yield each node that a row of `table` reaches, with the rows' values of its column and their fractions.

    Leaves have no values. If `expanded` is not None, nodes outside it are treated as leaves.
    """
    tree = model.tree
    stack = [(0, np.arange(table.row_count, dtype=np.int32), np.ones(table.row_count))]
    while stack:
        node, rows, fractions = stack.pop()
        column = int(tree.column[node])
        if column == LEAF or (expanded is not None and node not in expanded):
            yield node, np.empty(0), fractions
            continue
        values = table.read_column(column, rows)
        yield node, values, fractions
        category_count = model.schema.category_counts[column]
        for child, condition in get_branches(tree, node):
            child_fractions = fractions * compute_branch_fractions(tree, node, child, condition, values, category_count)
            if child_fractions.any():
                stack.append((child, rows[child_fractions > 0], child_fractions[child_fractions > 0]))


def compute_decision_path(model: Model, row: Any) -> dict[int, float]:
    """Return the fraction of `row` at each node that it reaches.

    Fractions below 1 occur in C4.5 and C5.0, which send a missing value down every branch.
    """
    if np.isscalar(row):
        raise InputError(f"highlight must be a row of values, such as X[:1] or a dict; got {row!r}.")
    table = model.encode_table(row_as_table(row))
    if table.row_count != 1:
        raise InputError(f"highlight must have exactly one row; got {format_count(table.row_count, 'row')}.")
    return {node: float(fractions[0]) for node, _, fractions in _route_rows(model, table, None)}


def compute_histograms(model: Model, data: Any, expanded: dict[int, list[int]]) -> dict[int, Histogram]:
    """Return the histogram of `data` at each split in `expanded`, which maps splits to children in drawing order."""
    histograms = {}
    for node, values, fractions in _route_rows(model, model.encode_table(data), expanded):
        is_finite = np.isfinite(values)
        if is_finite.any():
            column = model.schema.columns[model.tree.column[node]]
            condition_by_child = dict(get_branches(model.tree, node))
            conditions = [condition_by_child[child] for child in expanded[node]]
            is_categorical = column.column_type == ColumnType.CATEGORY
            compute_histogram = _compute_categorical_histogram if is_categorical else _compute_numeric_histogram
            heights, split_positions, end_labels = compute_histogram(
                values[is_finite], fractions[is_finite], conditions, column
            )
            histograms[node] = Histogram((heights / heights.max()).tolist(), split_positions, end_labels)
    return histograms


def _compute_numeric_histogram(
    values: NDArray, fractions: NDArray, conditions: list[Condition], column: Column
) -> HistogramData:
    """Return an equal-width histogram of `values`, weighted by `fractions`."""
    thresholds = [
        condition.upper_bound.threshold
        for condition in conditions
        if condition.upper_bound and np.isfinite(condition.upper_bound.threshold)
    ]
    low = float(values.min())
    high = float(values.max())
    step = column.resolution or float(column.column_type == ColumnType.BOOLEAN)
    if step:
        # Use an integer number of steps per bar, to avoid aliasing.
        bar_width = np.ceil(((high - low) / step + 1) / MAX_BARS) * step
        start = low - step / 2
        bar_count = int((high - low) // bar_width) + 1
    else:
        start = low
        bar_width = (high / MAX_BARS - low / MAX_BARS) or 1.0
        bar_count = MAX_BARS
    bar_indices = np.clip(values / bar_width - start / bar_width, 0, bar_count - 1).astype(np.intp)
    split_positions = [
        min(1.0, max(0.0, (threshold / bar_width - start / bar_width) / bar_count)) for threshold in thresholds
    ]
    return np.bincount(bar_indices, fractions, bar_count), split_positions, _format_end_labels(low, high, column)


def _format_end_labels(low: float, high: float, column: Column) -> tuple[str, ...]:
    """Format the minimum and maximum of a histogram of `column`, with enough precision to distinguish them."""
    if column.column_type == ColumnType.BOOLEAN:
        return tuple("yes" if end else "no" for end in (low, high))
    if column.column_type == ColumnType.DATE:
        resolution = MICROSECONDS_PER_DAY if high - low > MICROSECONDS_PER_DAY else 1e6
        return tuple(format_date(end - end % resolution) for end in (low, high))
    digits = next((digits for digits in range(3, 16) if format_number(low, digits) != format_number(high, digits)), 3)
    return format_number(low, digits), format_number(high, digits)


def _compute_categorical_histogram(
    values: NDArray, fractions: NDArray, conditions: list[Condition], column: Column
) -> HistogramData:
    """Return a histogram of the most frequent categories, grouped by the branch that they take."""
    totals = np.bincount(values.astype(np.intp), fractions)
    category_count = int(np.count_nonzero(totals))
    codes = np.argsort(-totals, kind="stable")[: min(MAX_BARS, category_count)]
    groups = [group for condition in conditions if len(group := codes[condition.evaluate(codes.astype(np.float64))])]
    split_positions = np.cumsum([len(group) for group in groups[:-1]]) / len(codes)
    note = format_count(category_count, "category", "categories")
    if category_count > MAX_BARS:
        note = f"top {MAX_BARS} of {category_count:,}"
    return totals[np.concatenate(groups)], split_positions.tolist(), (note, "")
