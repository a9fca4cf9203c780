"""Evaluation of a model and of a constant baseline with every registered metric that applies."""

import html
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hornbeam.data.adapters import to_raw_table
from hornbeam.data.columns import to_factorized_column
from hornbeam.data.target_schema import TargetSchema
from hornbeam.export.formatting import escape_unprintable, format_count, format_number
from hornbeam.export.text_table import format_table
from hornbeam.metrics.classification import encode_class_labels
from hornbeam.metrics.registry import METRICS, PredictionType


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Mapping[str, float]):
    """A mapping from metric names to a model's scores, with those of a baseline that predicts a constant."""

    row_count: int
    model: dict[str, float]
    baseline: dict[str, float]
    baseline_prediction: str  # the most frequent class, or "the mean"
    positive_class: str | None = None  # the class that the per-class metrics describe; None for macro averages

    def __getitem__(self, name: str) -> float:
        return self.model[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.model)

    def __len__(self) -> int:
        return len(self.model)

    def __repr__(self) -> str:
        return f"Score on {format_count(self.row_count, 'row')}\n{self.format_text()}"

    def _repr_html_(self) -> str:
        header, *rows = self._format_cells()
        lines = [f"<table><caption>Score on {format_count(self.row_count, 'row')}</caption>"]
        for tag, cells in [("th", header), *(("td", row) for row in rows)]:
            lines.append("<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>")
        note = self.describe_per_class_metrics()
        return "\n".join([*lines, "</table>" + (note and f"<p>{html.escape(note)}</p>")])

    def format_text(self) -> str:
        """Return the scores as an aligned text table, followed by the class that they describe."""
        return f"{format_table(self._format_cells(), '<><')}\n{self.describe_per_class_metrics()}".rstrip()

    def describe_per_class_metrics(self) -> str:
        """Return a sentence on the class or classes that the per-class metrics describe; empty in regression."""
        titles = [METRICS[name].title for name in self if METRICS[name].is_per_class]
        if not titles:
            return ""
        subject = f"{titles[0][0].upper()}{', '.join(titles[:-1])[1:]} and {titles[-1]}"
        if self.positive_class is None:
            return f"{subject} are macro averages over the classes."
        return f"{subject} are for the class “{escape_unprintable(self.positive_class)}”."

    def _format_cells(self) -> list[list[str]]:
        header = ["", "model", f"baseline: always {escape_unprintable(self.baseline_prediction)}"]
        return [
            header,
            *([METRICS[name].title, format_score(self[name]), format_score(self.baseline[name])] for name in self),
        ]


def format_score(value: float) -> str:
    """Format `value` with four decimals, or with six significant digits if it is very small or large."""
    return f"{value:.4f}" if 1e-3 <= abs(value) < 1000 or value == 0 else format_number(value, 6)


def evaluate_predictions(
    target_schema: TargetSchema,
    predictions: NDArray[np.float64],
    y_true: pl.DataFrame,
    weights: NDArray[np.float64] | None = None,
) -> Evaluation:
    """Evaluate `predictions`, which are probabilities or target values, against the unencoded `y_true`."""
    if target_schema.is_regression:
        return evaluate_encoded(target_schema, predictions, y_true.cast(pl.Float64).to_numpy(), [], weights)
    labels = to_factorized_column(to_raw_table(y_true).read_column(0))
    class_indices, class_names = encode_class_labels(target_schema.classes, labels.unique_values, labels.codes)
    return evaluate_encoded(target_schema, predictions, class_indices, class_names, weights)


def evaluate_encoded(
    target_schema: TargetSchema,
    predictions: NDArray[np.float64],
    y_true: NDArray,
    class_names: list[str],
    weights: NDArray[np.float64] | None = None,
) -> Evaluation:
    """Evaluate `predictions` against `y_true`, which holds indices into `class_names` or one column per target.

    The per-class metrics of a model with two classes describe the second. ROC AUC and average precision are omitted
    if they are undefined on `y_true`. The baseline is fitted on `y_true`.
    """
    model_metrics = compute_model_metrics(target_schema, predictions, y_true, len(class_names), weights)
    if target_schema.is_regression:
        means = np.average(y_true, axis=0, weights=weights)
        baseline_metrics = _compute_metrics(y_true, {PredictionType.VALUES: means}, weights)
        return Evaluation(len(y_true), model_metrics, baseline_metrics, "the mean")
    positive_class = get_positive_class(target_schema)
    class_weights = np.bincount(y_true, weights, len(class_names))
    majority_class = class_weights.argmax()
    # The baseline treats all rows of a class alike, so one weighted row per class gives the same metrics.
    classes = np.flatnonzero(np.bincount(y_true))
    class_frequencies = class_weights / class_weights.sum()
    baseline_predictions = {
        PredictionType.CLASSES: np.full(len(classes), majority_class),
        PredictionType.PROBABILITIES: np.broadcast_to(class_frequencies, (len(classes), len(class_names))),
    }
    baseline_metrics = _compute_metrics(classes, baseline_predictions, class_weights[classes], positive_class)
    positive_name = None if positive_class is None else class_names[positive_class]
    return Evaluation(len(y_true), model_metrics, baseline_metrics, class_names[majority_class], positive_name)


def compute_model_metrics(
    target_schema: TargetSchema,
    predictions: NDArray[np.float64],
    y_true: NDArray,
    class_count: int,
    weights: NDArray[np.float64] | None = None,
) -> dict[str, float]:
    """Return the metrics of `predictions` by name. `class_count` includes the classes that only `y_true` has."""
    if target_schema.is_regression:
        return _compute_metrics(y_true, {PredictionType.VALUES: predictions}, weights)
    predictions_by_type = {
        PredictionType.CLASSES: target_schema.select_class_indices(predictions),
        PredictionType.PROBABILITIES: pad_probabilities(predictions, class_count),
    }
    return _compute_metrics(y_true, predictions_by_type, weights, get_positive_class(target_schema))


def get_positive_class(target_schema: TargetSchema) -> int | None:
    """Return the index of the class that a binary classifier's per-class metrics describe, and otherwise None."""
    return 1 if len(target_schema.classes) == 2 else None


def pad_probabilities(probabilities: NDArray[np.float64], class_count: int) -> NDArray[np.float64]:
    """Return `probabilities` with a column of zeros for each class, up to `class_count`, that the model lacks."""
    unseen_class_count = class_count - probabilities.shape[1]
    return np.pad(probabilities, [(0, 0), (0, unseen_class_count)]) if unseen_class_count else probabilities


def _compute_metrics(
    y_true: NDArray,
    predictions: dict[PredictionType, NDArray],
    weights: NDArray | None,
    positive_class: int | None = None,
) -> dict[str, float]:
    """Return, by name, every registered metric whose prediction type is in `predictions`."""
    values = {}
    for name, metric in METRICS.items():
        if metric.prediction_type in predictions:
            options = {"positive_class": positive_class} if metric.is_per_class else {}
            value = metric.compute(y_true, predictions[metric.prediction_type], weights, **options)
            if not (metric.is_per_class and math.isnan(value)):
                values[name] = value
    return values
