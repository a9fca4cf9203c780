"""The report's ROC, precision-recall, gain and calibration charts, and its tables of thresholds.

Each describes one class against all others. A point or a table row differs from the next by a group of rows, never by
a single row.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hornbeam.metrics.evaluation import get_positive_class
from hornbeam.metrics.ranking import SortedScores, compute_average_precision, compute_roc_auc, sort_scores_by_outcome
from hornbeam.reporting.charts import Chart, Curve, build_fraction_chart, format_percent, format_ratio
from hornbeam.reporting.evaluation_data import EvaluationData
from hornbeam.reporting.privacy import MIN_GROUP_SIZE

MAX_CLASSES = 5
CURVE_QUANTILE_COUNT = 100
CALIBRATION_EDGES = np.arange(1, 10) / 10
CALIBRATION_QUANTILE_COUNT = 5
# A smaller calibration group is mostly noise. It needs this fraction of all rows, or that of the class's row count.
MIN_GROUP_FRACTION, MIN_GROUP_CLASS_FRACTION = 1 / 30, 1 / 4
LIFT_FRACTION = 0.1
MIN_TABLE_ROWS, MAX_TABLE_ROWS = 6, 13
DEFAULT_THRESHOLD = 0.5
# In order of preference. The later ones fill the table if the probabilities are extreme.
ROUND_THRESHOLDS = np.array([0.1, 0.9, 0.3, 0.7, 0.2, 0.8, 0.4, 0.6, 0.05, 0.95, 0.02, 0.01, 0.99, 0.005, 0.002, 0.001])
FINE_THRESHOLDS = np.append(np.arange(5, 100, 5), np.arange(1, 100)) / 100  # for probabilities in a narrow range


@dataclass(frozen=True)
class ThresholdTable:
    """The outcome of predicting one class for the rows whose probability of it reaches each threshold."""

    label: str
    rows: list[list[str]]  # threshold, fraction predicted positive, precision, recall, F1, false positive rate


@dataclass(frozen=True)
class ThresholdAnalysis:
    """The content of the report's sections on ranking, calibration and thresholds."""

    note: str  # the classes that are shown
    charts: list[Chart]
    tables: list[ThresholdTable]


@dataclass(frozen=True)
class ClassRanking:
    """The rows ordered by their probability of one class."""

    data: EvaluationData
    class_index: int
    rows: SortedScores  # unweighted, since disclosure control counts rows
    positives: SortedScores
    negatives: SortedScores

    @classmethod
    def from_data(cls, data: EvaluationData, class_index: int) -> ClassRanking:
        rows = SortedScores.from_rows(data.predictions[:, class_index], np.ones(len(data), bool), None)
        outcomes = sort_scores_by_outcome(data.y_true, data.predictions, data.weights, class_index)
        return cls(data, class_index, rows, *outcomes)

    @property
    def label(self) -> str:
        return self.data.labels[self.class_index]

    @property
    def positive_rate(self) -> float:
        return self.positives.total_weight / (self.positives.total_weight + self.negatives.total_weight)

    def compute_rates(self, thresholds: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """Return the fraction predicted positive, the precision, the recall and the false positive rate.

        The precision is NaN at a threshold that no row reaches.
        """
        true_positives = self.positives.sum_weights_above(thresholds)
        false_positives = self.negatives.sum_weights_above(thresholds)
        predicted_weights = true_positives + false_positives
        with np.errstate(invalid="ignore"):
            return (
                predicted_weights / (self.positives.total_weight + self.negatives.total_weight),
                true_positives / predicted_weights,
                true_positives / self.positives.total_weight,
                false_positives / self.negatives.total_weight,
            )

    def select_group_thresholds(self, candidates: NDArray, min_group_size: int) -> NDArray[np.float64]:
        """Return descending thresholds among `candidates` that divide all rows into groups of `min_group_size` or more.

        The last one is the lowest probability.
        """
        candidates = np.unique(candidates)[::-1]
        thresholds = []
        previous_count = 0
        for threshold, count in zip(candidates, self.rows.sum_weights_above(candidates), strict=True):
            if min(count - previous_count, len(self.data) - count) >= min_group_size:
                thresholds.append(threshold)
                previous_count = count
        return np.array([*thresholds, self.rows.values[0]])


def build_threshold_analysis(data: EvaluationData) -> ThresholdAnalysis | None:
    """Return the charts and tables of a classifier, or None if no class has enough rows both inside and outside it."""
    class_counts = np.bincount(data.y_true, minlength=len(data.labels))[: data.model.output_count]
    classes = np.flatnonzero(np.minimum(class_counts, len(data) - class_counts) >= MIN_GROUP_SIZE)
    if (positive_class := get_positive_class(data.model.target_schema)) is not None:
        classes = classes[classes == positive_class]
        note = f"The positive class is “{data.labels[positive_class]}”."
    else:
        classes = np.sort(classes[np.argsort(-class_counts[classes], kind="stable")[:MAX_CLASSES]])
        note = "Each class in turn is the positive class, against all others."
        if len(classes) < len(class_counts):
            note += f" Only the most frequent are shown: {len(classes)} of {len(class_counts):,}."
    if not len(classes):
        return None
    rankings = [ClassRanking.from_data(data, index) for index in classes.tolist()]
    return ThresholdAnalysis(note, _build_charts(rankings), list(map(_build_threshold_table, rankings)))


def _build_charts(rankings: list[ClassRanking]) -> list[Chart]:
    roc_curves, precision_curves, gain_curves = zip(*map(_build_ranking_curves, rankings), strict=True)
    diagonal = Curve("random order", np.array([0, 1]), np.array([0, 1]))
    # The precision of a random order is the class's rate, so several classes have no common reference line.
    random_precision = Curve("random order", diagonal.x, np.full(2, rankings[0].positive_rate))
    return [
        build_fraction_chart("ROC curve", roc_curves, diagonal, ("false positive rate", "recall")),
        build_fraction_chart(
            "Precision-recall curve",
            precision_curves,
            random_precision if len(rankings) == 1 else None,
            ("recall", "precision"),
        ),
        build_fraction_chart(
            "Lift (cumulative gain)", gain_curves, diagonal, ("rows selected, most probable first", "recall")
        ),
        _build_calibration_chart(rankings),
    ]


def _build_ranking_curves(ranking: ClassRanking) -> tuple[Curve, Curve, Curve]:
    """Return the ROC, precision-recall and cumulative gain curves."""
    # The positive rows' quantiles resolve the start of the curves for a rare class.
    candidates = [_select_quantiles(scores, CURVE_QUANTILE_COUNT) for scores in (ranking.rows, ranking.positives)]
    thresholds = ranking.select_group_thresholds(np.concatenate(candidates), MIN_GROUP_SIZE)
    fractions, precisions, recalls, false_positive_rates = ranking.compute_rates(np.append(np.inf, thresholds))
    data = ranking.data
    roc_auc, average_precision = (
        format_ratio(compute(data.y_true, data.predictions, data.weights, ranking.class_index))
        for compute in (compute_roc_auc, compute_average_precision)
    )
    lift = np.interp(LIFT_FRACTION, fractions, recalls) / LIFT_FRACTION
    # Precision is not linear between thresholds, so its curve has steps, like the sum that is the average precision.
    step_recalls, step_precisions = np.repeat(recalls, 2)[1:-1], np.repeat(precisions[1:], 2)
    return (
        Curve(f"{ranking.label}: AUC {roc_auc}", false_positive_rates, recalls),
        Curve(f"{ranking.label}: average precision {average_precision}", step_recalls, step_precisions),
        Curve(f"{ranking.label}: lift {lift:.1f} in the top {LIFT_FRACTION:.0%}", fractions, recalls),
    )


def _select_quantiles(scores: SortedScores, group_count: int) -> NDArray[np.float64]:
    """Return the lowest score of each of `group_count` groups of equally many rows."""
    return scores.values[np.arange(group_count) * len(scores.values) // group_count]


def _build_calibration_chart(rankings: list[ClassRanking]) -> Chart:
    curves = list(map(_build_calibration_curve, rankings))
    max_value = max(max(curve.x.max(), curve.y.max()) for curve in curves)
    limit = next((limit for limit in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5) if max_value <= limit), 1.0)
    diagonal = Curve("perfect calibration", np.array([0, limit]), np.array([0, limit]))
    axis_titles = "mean predicted probability", "observed rate"
    return build_fraction_chart("Calibration", curves, diagonal, axis_titles, limit=limit, has_markers=True)


def _build_calibration_curve(ranking: ClassRanking) -> Curve:
    """Return the observed rate against the mean probability, in groups of rows with similar probabilities."""
    data = ranking.data
    # The quantiles resolve low probabilities, which most rows of a rare class's curve have.
    candidates = np.append(CALIBRATION_EDGES, _select_quantiles(ranking.rows, CALIBRATION_QUANTILE_COUNT))
    min_group_size = min(len(data) * MIN_GROUP_FRACTION, len(ranking.positives.values) * MIN_GROUP_CLASS_FRACTION)
    thresholds = ranking.select_group_thresholds(candidates, max(MIN_GROUP_SIZE, int(min_group_size)))
    probabilities = data.predictions[:, ranking.class_index]
    groups = np.searchsorted(thresholds[::-1], probabilities, "right") - 1
    weights = data.get_weights()
    mean_probabilities, observed_rates = (
        np.bincount(groups, weights * values) / np.bincount(groups, weights)
        for values in (probabilities, data.y_true == ranking.class_index)
    )
    return Curve(ranking.label, mean_probabilities, observed_rates)


def _build_threshold_table(ranking: ClassRanking) -> ThresholdTable:
    thresholds = _select_table_thresholds(ranking.rows)
    rows = []
    for threshold, *rates in zip(thresholds, *ranking.compute_rates(thresholds), strict=True):
        fraction, precision, recall, false_positive_rate = rates
        f1 = 2 * precision * recall / (precision + recall) if recall else 0.0
        precision_text = "–" if math.isnan(precision) else format_percent(precision)
        other_texts = map(format_percent, (recall, f1, false_positive_rate))
        rows.append([f"{threshold:g}", format_percent(fraction), precision_text, *other_texts])
    return ThresholdTable(ranking.label, rows)


def _select_table_thresholds(rows: SortedScores) -> NDArray[np.float64]:
    """Return `DEFAULT_THRESHOLD`, and round thresholds that differ from each other by `MIN_GROUP_SIZE` rows or more."""
    thresholds = [DEFAULT_THRESHOLD]
    counts = [0.0, rows.total_weight, *rows.sum_weights_above(np.array(thresholds))]
    for candidates, max_size in [(ROUND_THRESHOLDS, MAX_TABLE_ROWS), (FINE_THRESHOLDS, MIN_TABLE_ROWS)]:
        for threshold, count in zip(candidates, rows.sum_weights_above(candidates), strict=True):
            if len(thresholds) < max_size and np.abs(counts - count).min() >= MIN_GROUP_SIZE:
                thresholds.append(threshold)
                counts.append(count)
    return np.sort(thresholds)
