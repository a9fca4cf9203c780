"""The metrics that an evaluation reports, by name."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from hornbeam.metrics.classification import (
    compute_accuracy,
    compute_balanced_accuracy,
    compute_brier_score,
    compute_f1,
    compute_log_loss,
    compute_precision,
    compute_recall,
)
from hornbeam.metrics.ranking import compute_average_precision, compute_roc_auc
from hornbeam.metrics.regression import compute_mae, compute_r2, compute_rmse


class PredictionType(Enum):
    """The form of the predictions that a metric takes."""

    CLASSES = auto()  # class indices, with shape (row_count,)
    PROBABILITIES = auto()  # shape (row_count, class_count)
    VALUES = auto()  # regression predictions, with shape (row_count, target_count)


@dataclass(frozen=True)
class Metric:
    """A metric, with the properties that are needed to compute, rank and display it."""

    title: str
    compute: Callable[..., float]  # takes `(y_true, predictions, weights=None)`
    prediction_type: PredictionType
    greater_is_better: bool
    is_per_class: bool = False  # whether `compute` also takes `positive_class`, without which it is a macro average


def _build_per_class_metric(title: str, compute: Callable[..., float], prediction_type: PredictionType) -> Metric:
    return Metric(title, compute, prediction_type, greater_is_better=True, is_per_class=True)


# The names are keys of the command line's JSON output, in this order.
METRICS = {
    "accuracy": Metric("accuracy", compute_accuracy, PredictionType.CLASSES, greater_is_better=True),
    "balanced_accuracy": Metric(
        "balanced accuracy", compute_balanced_accuracy, PredictionType.CLASSES, greater_is_better=True
    ),
    "brier": Metric("Brier score", compute_brier_score, PredictionType.PROBABILITIES, greater_is_better=False),
    "log_loss": Metric("log loss", compute_log_loss, PredictionType.PROBABILITIES, greater_is_better=False),
    "roc_auc": _build_per_class_metric("ROC AUC", compute_roc_auc, PredictionType.PROBABILITIES),
    "average_precision": _build_per_class_metric(
        "average precision", compute_average_precision, PredictionType.PROBABILITIES
    ),
    "precision": _build_per_class_metric("precision", compute_precision, PredictionType.CLASSES),
    "recall": _build_per_class_metric("recall", compute_recall, PredictionType.CLASSES),
    "f1": _build_per_class_metric("F1", compute_f1, PredictionType.CLASSES),
    "rmse": Metric("RMSE", compute_rmse, PredictionType.VALUES, greater_is_better=False),
    "mae": Metric("MAE", compute_mae, PredictionType.VALUES, greater_is_better=False),
    "r2": Metric("R²", partial(compute_r2, pool_targets=True), PredictionType.VALUES, greater_is_better=True),
}
