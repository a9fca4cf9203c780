"""The report's performance summary: metrics, confidence intervals, baseline comparison and holdout status."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

from hornbeam.export.formatting import format_count
from hornbeam.metrics.evaluation import compute_model_metrics
from hornbeam.metrics.registry import METRICS
from hornbeam.metrics.regression import compute_absolute_errors
from hornbeam.reporting.charts import NumberFormatter, format_percent, format_quantity, format_ratio
from hornbeam.reporting.evaluation_data import EvaluationData, HoldoutStatus
from hornbeam.reporting.target_shift import describe_target_shift

MIN_RESAMPLE_COUNT, MAX_RESAMPLE_COUNT = 40, 200
MAX_RESAMPLED_CLASSES = 4000  # over all resamples, each of which ranks the rows once per class
MAX_RESAMPLE_SIZE = 5000
MIN_BOOTSTRAP_ROWS = 30  # with fewer, a bootstrap interval is too narrow to support a claim
Z_95 = 1.96
# The metrics on which the model is compared with the baseline. The first that applies is the primary metric.
_HEADLINE_DESCRIPTIONS = {
    "accuracy": "The share of rows that it gets right.",
    "balanced_accuracy": "The same, with each class counting equally.",
    "roc_auc": "The chance that a positive row outranks a negative one.",
    "average_precision": "The precision, averaged over all levels of recall.",
    "brier": "The squared error of its probabilities. Lower is better.",
    "log_loss": "A similar error, in which confident mistakes count most.",
    "mae": "The mean absolute error. Lower is better.",
    "rmse": "The same, with large errors counting more.",
    "r2": "The share of the variation that it explains. 1 is perfect.",
}
# These trade off against each other, and a constant prediction can have a recall of 100%.
_TRADE_OFF_DESCRIPTIONS = {
    "precision": "The share of its positive predictions that are right.",
    "recall": "The share of the positive rows that it finds.",
    "f1": "The harmonic mean of precision and recall.",
}
_FORMATTERS: dict[str, NumberFormatter] = {
    **dict.fromkeys(["accuracy", "balanced_accuracy", *_TRADE_OFF_DESCRIPTIONS], format_percent),
    **dict.fromkeys(["roc_auc", "average_precision", "brier"], format_ratio),
}
_HOLDOUT_DESCRIPTIONS = {
    HoldoutStatus.HELD_OUT: ("These rows were held out.", "The model did not learn from them, so this is a fair test."),
    HoldoutStatus.DECLARED_HELD_OUT: (
        "These rows were held out,",
        "according to the author of this report. If so, this is a fair test.",
    ),
    HoldoutStatus.BEFORE_REFIT: (
        "These rows were held out.",
        "The model was tested without having learnt from them, and then fitted again on all rows.",
    ),
    HoldoutStatus.OUT_OF_BAG: (
        "These rows were held out.",
        "Each was predicted only by the trees that did not learn from it (out of bag), so this is a fair test.",
    ),
    HoldoutStatus.UNKNOWN: (
        "It is not known whether these rows were held out.",
        "They are too few, beside the training rows, to tell. If the model learnt from them, the score is too good.",
    ),
    HoldoutStatus.UNVERIFIABLE: (
        "It is not known whether these rows were held out.",
        "The model was saved without its row data, so an overlap with the training rows cannot be detected. If the "
        "model learnt from them, the score is too good.",
    ),
    HoldoutStatus.OVERLAPPING: (
        "These rows overlap the training rows.",
        "Some are the same as rows that the model learnt from, so the score may be too good. "
        "A table with many repeated rows does this even when it is split fairly.",
    ),
    HoldoutStatus.TRAINING: (
        "These rows were not held out.",
        "The model learnt from them, so the score is too good. Test it on other rows before relying on it.",
    ),
}


@dataclass(frozen=True)
class MetricRow:
    """One row of the table of metrics, formatted for display."""

    title: str
    description: str
    value: str
    interval: str  # 95% confidence interval
    baseline: str  # the metric of the constant baseline
    is_worse: bool  # than the baseline, by enough to show in the table
    is_ahead: bool  # of the baseline, by more than chance explains


@dataclass(frozen=True)
class PerformanceSummary:
    """The content of the report's first section."""

    headline: str  # sentence that states the primary metric
    comparison: str  # sentence that compares the model with the baseline
    holdout_description: tuple[str, str]  # (emphasized statement, explanation)
    is_held_out: bool
    baseline_prediction: str
    metrics: list[MetricRow]  # the headline metrics; the first is the primary metric
    trade_off_metrics: list[MetricRow]
    per_class_note: str
    target_shift: str | None


def build_performance_summary(data: EvaluationData) -> PerformanceSummary:
    """Return the metrics of the model on `data`, with their confidence intervals and the baseline's metrics."""
    scores = data.scores
    intervals = _compute_confidence_intervals(data)
    metrics, trade_off_metrics = (
        [_build_metric_row(data, name, text, intervals[name]) for name, text in descriptions.items() if name in scores]
        for descriptions in (_HEADLINE_DESCRIPTIONS, _TRADE_OFF_DESCRIPTIONS)
    )
    primary_value = metrics[0].value
    score_text = f"is right {primary_value} of the time" if data.labels else f"is off by {primary_value} on average"
    rows_text = format_count(len(data), "row" if data.weights is None else "weighted row")
    return PerformanceSummary(
        f"On {rows_text}, the model {score_text}.",
        _compare_with_baseline(data, metrics),
        _HOLDOUT_DESCRIPTIONS[data.holdout_status],
        data.holdout_status.is_held_out,
        scores.baseline_prediction,
        metrics,
        trade_off_metrics,
        scores.describe_per_class_metrics(),
        describe_target_shift(data),
    )


def _build_metric_row(data: EvaluationData, name: str, description: str, interval: NDArray) -> MetricRow:
    formatter = _FORMATTERS.get(name, format_quantity)
    value, baseline = data.scores[name], data.scores.baseline[name]
    sign = 1 if METRICS[name].greater_is_better else -1
    is_visibly_different = formatter(value) != formatter(baseline)
    if name in ("accuracy", "mae"):
        is_ahead = _is_primary_metric_ahead(data)
    else:
        is_ahead = len(data) >= MIN_BOOTSTRAP_ROWS and bool((sign * (interval - baseline) > 0).all())
    return MetricRow(
        METRICS[name].title,
        description,
        formatter(value),
        " to ".join(map(formatter, interval)) if len(data) > 1 else "unknown",
        formatter(baseline),
        is_worse=is_visibly_different and sign * (value - baseline) < 0,
        is_ahead=is_visibly_different and is_ahead,
    )


def _compute_confidence_intervals(data: EvaluationData) -> dict[str, NDArray]:
    """Return the 95% confidence interval of each metric: Wilson's for accuracy, the percentile bootstrap's otherwise.

    A resample has at most `MAX_RESAMPLE_SIZE` rows. Smaller resamples vary more, so their deviations are scaled by
    sqrt(resample_size / row_count), as in the m-out-of-n bootstrap.
    """
    resample_size = min(len(data), MAX_RESAMPLE_SIZE)
    replicates = _compute_replicates(data, resample_size)
    intervals = {}
    for name, estimate in data.scores.items():
        values = [replicate[name] for replicate in replicates if np.isfinite(replicate.get(name, np.nan))] or [np.nan]
        low, median, high = np.quantile(values, [0.025, 0.5, 0.975])
        # Resamples lack rare classes, which biases macro averages. Such a bias is not uncertainty of the estimate.
        is_biased = resample_size < len(data) or not low <= estimate <= high
        deviations = np.array([low, high]) - (median if is_biased else estimate)
        interval = estimate + deviations * np.sqrt(resample_size / len(data))
        intervals[name] = interval.clip(-np.inf if name == "r2" else 0, 1 if METRICS[name].greater_is_better else None)
    if data.labels:  # the bootstrap interval would have zero width for 10 correct predictions out of 10
        row_count = round(data.effective_row_count)
        correct_count = round(data.scores["accuracy"] * row_count)
        intervals["accuracy"] = np.array(binomtest(correct_count, row_count).proportion_ci(0.95, "wilson"))
    return intervals


def _compute_replicates(data: EvaluationData, resample_size: int) -> list[dict[str, float]]:
    """Return the model's metrics on bootstrap resamples of `resample_size` rows."""
    class_count = len(data.labels)
    resample_count = np.clip(MAX_RESAMPLED_CLASSES // max(class_count, 1), MIN_RESAMPLE_COUNT, MAX_RESAMPLE_COUNT)
    return [
        compute_model_metrics(
            data.model.target_schema,
            data.predictions[rows],
            data.y_true[rows],
            class_count,
            None if data.weights is None else data.weights[rows],
        )
        for rows in np.random.default_rng(0).integers(len(data), size=(resample_count, resample_size))
    ]


def _is_primary_metric_ahead(data: EvaluationData) -> bool:
    """Return whether the accuracy or the mean absolute error is significantly better than the baseline's.

    It uses a paired z-test on the per-row 0-1 loss or absolute error, which has more power than checking whether two
    confidence intervals overlap.
    """
    if len(data) < 2:
        return False
    if data.labels:
        is_correct = data.model.target_schema.select_class_indices(data.predictions) == data.y_true
        improvements = is_correct.astype(float) - (data.y_true == np.bincount(data.y_true, data.weights).argmax())
    else:
        baseline_errors = compute_absolute_errors(data.y_true, np.average(data.y_true, axis=0, weights=data.weights))
        improvements = (baseline_errors - compute_absolute_errors(data.y_true, data.predictions)).mean(axis=1)
    weights = data.get_weights() / data.get_weights().sum()
    mean = np.average(improvements, weights=weights)
    variance = np.square(weights * (improvements - mean)).sum() * len(data) / (len(data) - 1)
    return bool(mean > Z_95 * np.sqrt(variance))


def _compare_with_baseline(data: EvaluationData, metrics: list[MetricRow]) -> str:
    """Return a comparison with the baseline. The model is called better only if it is worse on none of `metrics`."""
    baseline = "always answering " + (f"“{data.scores.baseline_prediction}”" if data.labels else "with the average")
    worse_titles = _join_titles([metric for metric in metrics if metric.is_worse])
    ahead_titles = _join_titles([metric for metric in metrics if metric.is_ahead])
    if worse_titles and ahead_titles:
        return f"The result is mixed: it is worse than {baseline} on {worse_titles}, though ahead on {ahead_titles}."
    if worse_titles:
        return f"It is worse than {baseline} on {worse_titles}."
    if metrics[0].is_ahead:
        return f"That is {'clearly better' if data.holdout_status.is_held_out else 'better'} than {baseline}."
    return f"That is not clearly better than {baseline}." + (ahead_titles and f" It is ahead on {ahead_titles}.")


def _join_titles(metrics: list[MetricRow]) -> str:
    titles = [metric.title for metric in metrics]
    return " and ".join(filter(None, [", ".join(titles[:-1]), *titles[-1:]]))
