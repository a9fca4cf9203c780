"""The report's error analysis: a confusion matrix for classification, and binned residuals for regression."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hornbeam.export.formatting import format_count
from hornbeam.reporting.charts import (
    Chart,
    argsort_with_random_ties,
    build_bar_chart,
    build_line_chart,
    format_percent,
    format_quantity,
    select_formatter,
)
from hornbeam.reporting.evaluation_data import EvaluationData
from hornbeam.reporting.privacy import MIN_GROUP_SIZE

MAX_CLASSES = 30
MAX_TARGETS = 4
MAX_GROUPS = 10


@dataclass(frozen=True)
class ConfusionTable:
    """A confusion matrix, prepared for display."""

    labels: list[str]
    counts: list[list[int]]  # indexed by true class, then by predicted class
    opacities: list[list[float]]  # of the cell backgrounds, from 0 to 0.5
    recalls: list[str]  # formatted, per true class


def build_confusion_table(data: EvaluationData) -> ConfusionTable:
    """Return the confusion matrix of the `MAX_CLASSES` most frequent classes in `data`, with the others merged."""
    class_counts = np.bincount(data.y_true, minlength=len(data.labels))
    top_classes = np.sort(np.argsort(-class_counts, kind="stable")[:MAX_CLASSES])
    labels = [data.labels[index] for index in top_classes]
    if len(class_counts) > len(top_classes):
        labels.append("(all others)")
    label_indices = np.full(len(class_counts), len(top_classes))
    label_indices[top_classes] = np.arange(len(top_classes))
    y_pred = data.model.target_schema.select_class_indices(data.predictions)
    size = len(labels)
    cell_indices = label_indices[data.y_true] * size + label_indices[y_pred]
    counts = np.bincount(cell_indices, minlength=size * size).reshape(size, size)
    correct_counts = np.bincount(label_indices[data.y_true], y_pred == data.y_true, size)
    row_totals = counts.sum(axis=1)
    recalls = [
        format_percent(count / total) if total else "–" for count, total in zip(correct_counts, row_totals, strict=True)
    ]
    opacities = (0.5 * counts / np.maximum(row_totals, 1)[:, None]).round(2)
    return ConfusionTable(labels, counts.tolist(), opacities.tolist(), recalls)


def build_residual_charts(data: EvaluationData) -> list[Chart]:
    """Return a residual histogram and a calibration curve for each of the first `MAX_TARGETS` targets.

    There are no charts if `data` is too small for two groups of `MIN_GROUP_SIZE` rows.
    """
    group_count = min(MAX_GROUPS, len(data) // MIN_GROUP_SIZE)
    if group_count < 2:
        return []
    charts = []
    for target_index, name in enumerate(data.target_names[:MAX_TARGETS]):
        y_true, y_pred = data.y_true[:, target_index], data.predictions[:, target_index]
        charts.append(_build_residual_histogram(name, y_true - y_pred))
        if calibration_curve := _build_calibration_curve(name, y_true, y_pred, group_count):
            charts.append(calibration_curve)
    return charts


def _build_residual_histogram(target_name: str, residuals: NDArray) -> Chart:
    # The outer bins are unbounded, so that no bin edge reveals one row's residual.
    residual_scale = float(np.quantile(np.abs(residuals), 0.9)) or 1.0
    edges = float(f"{residual_scale / 3:.1g}") * np.arange(-3, 4)
    counts = np.bincount(np.searchsorted(edges, residuals), minlength=len(edges) + 1)
    edge_texts = [format_quantity(edge) for edge in edges]
    inner_labels = [f"{low} to {high}" for low, high in pairwise(edge_texts)]
    labels = [f"{edge_texts[0]} or less", *inner_labels, f"over {edge_texts[-1]}"]
    count_texts = [format_count(count, "row") for count in counts.tolist()]
    return build_bar_chart(f"Actual minus predicted: {target_name}", labels, counts, count_texts)


def _build_calibration_curve(target_name: str, y_true: NDArray, y_pred: NDArray, group_count: int) -> Chart | None:
    """Compare the means of `y_pred` and `y_true` in equal-sized groups sorted by `y_pred`; None if it is constant."""
    groups = np.array_split(argsort_with_random_ties(y_pred), group_count)
    predicted_means = np.array([y_pred[group].mean() for group in groups])
    if predicted_means[-1] <= predicted_means[0]:
        return None
    series = [("predicted", predicted_means), ("actual", np.array([y_true[group].mean() for group in groups]))]
    title = f"Averages of {group_count} equal groups of rows: {target_name}"
    formatter = select_formatter(predicted_means)
    return build_line_chart(title, predicted_means, series, "prediction", (formatter, formatter))
