"""The report's feature importance and partial dependence charts."""

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.column_types import ColumnType
from hornbeam.data.columns import MICROSECONDS_PER_DAY
from hornbeam.data.schema import Column
from hornbeam.explain.dependence import partial_dependence
from hornbeam.explain.permutation import permutation_importance
from hornbeam.export.formatting import escape_unprintable, format_cell
from hornbeam.reporting.charts import (
    Chart,
    NumberFormatter,
    build_bar_chart,
    build_line_chart,
    format_percent,
    format_quantity,
    select_formatter,
)
from hornbeam.reporting.evaluation_data import EvaluationData, HoldoutStatus
from hornbeam.reporting.privacy import MIN_GROUP_SIZE, find_frequent_categories

MAX_BARS = 15
MAX_DEPENDENCE_CHARTS = 6
MAX_LINES = 5
MAX_CATEGORIES = 12
PERMUTATION_REPEATS = 3
MAX_PERMUTED_COLUMNS = 200


def build_importance_charts(full_data: EvaluationData, sample: EvaluationData) -> tuple[list[Chart], list[int]]:
    """Return the importance charts, and the indices of the columns that the model uses in descending importance.

    The charts show permutation importance and impurity importance. Permutation importance uses `sample`, or the
    out-of-bag rows of `full_data`. It is omitted if the model uses too many columns or `sample` has too few rows.
    """
    impurity_importances = full_data.model.compute_feature_importances()
    names = [escape_unprintable(name) for name in full_data.model.schema.names]
    used_indices = np.flatnonzero(impurity_importances > 0)

    def build_chart(title: str, values: NDArray, texts: list[str]) -> tuple[Chart, list[int]]:
        order = used_indices[np.lexsort((-impurity_importances[used_indices], -values[used_indices]))].tolist()
        top_indices = order[:MAX_BARS]
        if len(order) > MAX_BARS:
            title += f" (the top {MAX_BARS} of {len(order):,} columns)"
        labels = [names[index] for index in top_indices]
        return build_bar_chart(title, labels, values[top_indices], [texts[index] for index in top_indices]), order

    if not len(used_indices):
        return [], []
    texts = list(map(format_percent, impurity_importances))
    impurity_chart, order = build_chart("Share of what the splits gained in training", impurity_importances, texts)
    if len(used_indices) > MAX_PERMUTED_COLUMNS or len(sample) < 2 * MIN_GROUP_SIZE:
        return [impurity_chart], order
    title, importances = _compute_permutation_importances(full_data, sample)
    uses_fixed_decimals = 0.01 < np.abs(importances).max() < 10
    texts = [f"{round(value, 3) + 0.0:.3f}" if uses_fixed_decimals else format_quantity(value) for value in importances]
    permutation_chart, order = build_chart(title, importances, texts)
    return [permutation_chart, impurity_chart], order


def _compute_permutation_importances(full_data: EvaluationData, sample: EvaluationData) -> tuple[str, NDArray]:
    """Return the title of the permutation importance chart, and the mean importance of each column."""
    if sample.holdout_status == HoldoutStatus.OUT_OF_BAG:
        result = full_data.estimator.oob_permutation_importance(full_data.X, full_data.y, n_repeats=PERMUTATION_REPEATS)
        change = f"Rise in the held-out {'Brier score' if full_data.labels else 'squared error'}"
    else:
        result = permutation_importance(sample.estimator, sample.X, sample.y, n_repeats=PERMUTATION_REPEATS)
        metric_name = "accuracy" if full_data.labels else "R²"
        change = f"Fall in held-out {metric_name}" if sample.holdout_status.is_held_out else f"Fall in {metric_name}"
    return f"{change} when a column is shuffled", np.nan_to_num(result.importances_mean)


def build_dependence_charts(data: EvaluationData, ranked_columns: list[int]) -> list[Chart]:
    """Return the partial dependence charts of the first `MAX_DEPENDENCE_CHARTS` of `ranked_columns`."""
    return [
        chart for index in ranked_columns[:MAX_DEPENDENCE_CHARTS] if (chart := _build_dependence_chart(data, index))
    ]


def _build_dependence_chart(data: EvaluationData, column_index: int) -> Chart | None:
    """Return the partial dependence on one column: a line chart for numbers and dates, and otherwise a bar chart.

    Return None if fewer than two grid points can be shown without describing fewer than `MIN_GROUP_SIZE` rows.
    """
    column = data.model.schema.columns[column_index]
    column_values = data.get_column(column_index)
    is_categorical = column.column_type == ColumnType.CATEGORY
    is_valid = column_values < len(column.categories) if is_categorical else np.isfinite(column_values)
    valid_count = np.count_nonzero(is_valid)
    if valid_count < 2 * MIN_GROUP_SIZE:
        return None
    dependence = partial_dependence(data.estimator, data.X, column_index)
    name = escape_unprintable(column.name)
    counts = np.round(dependence.shares * valid_count)
    is_continuous = column.column_type in (ColumnType.NUMBER, ColumnType.DATE)
    if is_continuous:  # trim the tails, so that the axis limits do not reveal one row's extreme value
        grid_indices = np.flatnonzero(np.minimum(np.cumsum(counts), np.cumsum(counts[::-1])[::-1]) >= MIN_GROUP_SIZE)
    else:
        grid_indices = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
        grid_indices = grid_indices[counts[grid_indices] >= MIN_GROUP_SIZE]
    if is_categorical:
        grid_indices = grid_indices[
            find_frequent_categories(data, column_index)[dependence.grid[grid_indices].astype(np.intp)]
        ]
    if len(grid_indices) < 2:
        return None
    means = dependence.means[grid_indices]
    if len(dependence.outputs) == 2 and data.labels:
        outputs = np.array([1])
    elif data.labels:  # the classes whose probability varies most
        outputs = np.sort(np.argsort(-np.ptp(means, axis=0), kind="stable")[: MAX_LINES if is_continuous else 1])
    else:
        outputs = np.array([0])  # the targets may have different units
    series_labels = [
        f"chance of {dependence.outputs[output]}" if data.labels else f"predicted {data.target_names[output]}"
        for output in outputs
    ]
    format_mean = format_percent if data.labels else select_formatter(means[:, outputs])
    if not is_continuous:
        order = np.argsort(-means[:, outputs[0]], kind="stable")
        values = means[order, outputs[0]]
        labels = [dependence.labels[index] for index in grid_indices[order]]
        return build_bar_chart(f"{name}: {series_labels[0]}", labels, values, list(map(format_mean, values)))

    grid = dependence.grid[grid_indices]
    series = [(label, means[:, output]) for label, output in zip(series_labels, outputs, strict=True)]
    return build_line_chart(name, grid, series, "", (_select_tick_formatter(column, grid), format_mean))


def _select_tick_formatter(column: Column, grid: NDArray) -> NumberFormatter:
    """Return the formatter for the ticks of an axis that spans the encoded values `grid` of `column`."""
    if column.column_type != ColumnType.DATE:
        return select_formatter(grid)
    default_resolution = MICROSECONDS_PER_DAY if np.ptp(grid) > 10 * MICROSECONDS_PER_DAY else 1e6  # a day or a second
    resolution = column.resolution or default_resolution
    return lambda value: format_cell(column, value - value % resolution)
