"""The report's chart of the score as a function of model complexity."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from hornbeam.estimators.staged import StagedEstimator
from hornbeam.explain.curves import iterate_truncated_trees, select_sizes, take_first_trees
from hornbeam.reporting.charts import Chart, NumberFormatter, build_line_chart, format_percent, format_quantity
from hornbeam.reporting.evaluation_data import EvaluationData, HoldoutStatus

_LOSS_TITLE = "Error (lower is better)"


def build_complexity_chart(full_data: EvaluationData, sample: EvaluationData) -> Chart | None:
    """Return a chart of the loss or score by number of leaves, iterations or trees, or None if there is no such curve.

    Use the cross-validation or validation losses recorded during training if there are any. Otherwise score truncated
    versions of the model on `sample`.
    """
    metadata = full_data.model.training_metadata
    if curve := metadata.pruning_curve:
        leaf_counts, losses = curve.leaf_counts[::-1], curve.losses[::-1]
        series = [("held-out rows, in cross-validation", losses)]
        return _build_curve_chart(_LOSS_TITLE, leaf_counts, series, "leaves", losses.argmin())
    if metadata.boosting and len(losses := full_data.estimator.validation_loss_):
        series = [("held-out rows", losses), ("training rows", full_data.estimator.train_loss_)]
        return _build_curve_chart(_LOSS_TITLE, np.arange(len(losses)), series, "rounds", losses.argmin())
    if sample.model.is_rule_set:
        return None  # a rule set is unordered, so it cannot be truncated
    return _build_score_chart(sample)


def _build_score_chart(data: EvaluationData) -> Chart | None:
    """Return a chart of the accuracy or R² on `data` of truncated versions of its model."""
    unit, stages = _predict_by_size(data)
    sizes, scores = np.reshape([(size, data.compute_score(predictions)) for size, predictions in stages], (-1, 2)).T
    # Here every tree predicts every row, so out-of-bag rows count as training rows.
    if data.holdout_status.is_held_out and data.holdout_status != HoldoutStatus.OUT_OF_BAG:
        label = "held-out rows"
        best_index = scores.argmax() if len(scores) else None
    else:
        label = "rows that the model may have seen, where larger looks better than it is"
        best_index = None
    metric_title, format_score = ("Accuracy", format_percent) if data.labels else ("R²", format_quantity)
    title = f"{metric_title} (higher is better)"
    return _build_curve_chart(title, sizes, [(label, scores)], unit, best_index, format_score)


def _predict_by_size(data: EvaluationData) -> tuple[str, Iterator[tuple[int, NDArray]]]:
    """Return the unit of model size, and a lazy sequence of `(size, predictions)` for `data` in increasing size."""
    model = data.model
    if model.aggregation is None:
        trees = iterate_truncated_trees(model)
        return "leaves", ((tree.trees.leaf_count, tree.predict_encoded(data.table, 1)) for tree in trees)
    if isinstance(data.estimator, StagedEstimator):
        return "rounds", enumerate(data.estimator._iter_staged_values(data.X), 1)
    tree_counts = select_sizes(len(model.trees))
    return "trees", ((count, take_first_trees(model, count).predict_encoded(data.table, 1)) for count in tree_counts)


def _build_curve_chart(
    title: str,
    sizes: NDArray,
    series: list[tuple[str, NDArray]],
    unit: str,
    best_index: np.intp | None,
    format_y: NumberFormatter = format_quantity,
) -> Chart | None:
    """Return a line chart with a marker at `sizes[best_index]`, or None with under two points or a non-finite value."""
    if len(sizes) < 2 or not all(np.isfinite(values).all() for _, values in series):
        return None
    marker = None if best_index is None else (sizes[best_index], f"best number of {unit}: {sizes[best_index]:,.0f}")
    formatters = "{:,.0f}".format, format_y
    return build_line_chart(title, sizes, series, unit, formatters, marker=marker, is_logarithmic=unit == "leaves")
