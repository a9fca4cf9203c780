"""Classification metrics.

`y_true` and `y_pred` hold class indices, `probabilities` has shape (row_count, class_count), and `weights` has one
value per row. Precision, recall and F1 are those of `positive_class` or, if that is None, the unweighted mean over the
classes that occur in `y_true` or `y_pred`. As in scikit-learn, a ratio with a denominator of 0 is 0.

The Brier score is half the squared distance between the probabilities and the one-hot target, so it lies in [0, 1].
Its three functions expand that square differently, and so differ in the last bit. They are not interchangeable: model
files, selected columns and printed scores each depend on one of them.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.columns import is_missing, to_category_name
from hornbeam.data.labels import find_class_indices, list_labels

BLOCK_SIZE = 1 << 16


def encode_class_labels(classes: NDArray, distinct_labels: Iterable[Any], codes: NDArray) -> tuple[NDArray, list[str]]:
    """Return the class index of each row, and the class names. `codes` indexes `distinct_labels`.

    Labels that are not in `classes` are appended after them.
    """
    names = list(map(to_category_name, list_labels(classes)))
    index_by_name = {name: index for index, name in enumerate(names)}
    labels = [None if is_missing(label) else label for label in distinct_labels]
    indices = find_class_indices(classes, labels).astype(np.intp)
    for position in np.flatnonzero(indices < 0):  # a file gives the class 1 as "1"
        name = to_category_name(labels[position])
        indices[position] = index_by_name.setdefault(name, len(names))
        if indices[position] == len(names):
            names.append(name)
    return indices[codes], names


def compute_accuracy(y_true: NDArray, y_pred: NDArray, weights: NDArray | None = None) -> float:
    """Return the weighted fraction of the rows whose class is predicted correctly."""
    return float(np.average(y_pred == y_true, weights=weights))


def compute_balanced_accuracy(y_true: NDArray, y_pred: NDArray, weights: NDArray | None = None) -> float:
    """Return the mean recall of the classes that have a positive weight in `y_true`."""
    is_correct = y_pred == y_true
    class_weights = np.bincount(y_true, weights)
    correct_weights = np.bincount(y_true, is_correct if weights is None else is_correct * weights)
    is_present = class_weights > 0
    return float((correct_weights[is_present] / class_weights[is_present]).mean())


def compute_precision(
    y_true: NDArray, y_pred: NDArray, weights: NDArray | None = None, positive_class: int | None = None
) -> float:
    """Return the fraction of the rows predicted as a class that belong to it."""
    correct_weights, _, predicted_weights = _sum_class_weights(y_true, y_pred, weights, positive_class)
    return _average_ratios(correct_weights, predicted_weights)


def compute_recall(
    y_true: NDArray, y_pred: NDArray, weights: NDArray | None = None, positive_class: int | None = None
) -> float:
    """Return the fraction of the rows of a class that are predicted as it."""
    correct_weights, true_weights, _ = _sum_class_weights(y_true, y_pred, weights, positive_class)
    return _average_ratios(correct_weights, true_weights)


def compute_f1(
    y_true: NDArray, y_pred: NDArray, weights: NDArray | None = None, positive_class: int | None = None
) -> float:
    """Return the harmonic mean of a class's precision and recall."""
    correct_weights, true_weights, predicted_weights = _sum_class_weights(y_true, y_pred, weights, positive_class)
    return _average_ratios(2 * correct_weights, true_weights + predicted_weights)


def _sum_class_weights(
    y_true: NDArray, y_pred: NDArray, weights: NDArray | None, positive_class: int | None
) -> list[NDArray]:
    """Return, per class to average over, the weight of its true positives, of its rows and of its predictions."""
    class_count = 1 + max(y_true.max(), y_pred.max(), positive_class or 0)
    if positive_class is None:
        classes = np.flatnonzero(np.bincount(np.append(y_true, y_pred)))
    else:
        classes = np.array([positive_class])
    correct_weights = (y_pred == y_true) * (1.0 if weights is None else weights)
    return [
        np.bincount(indices, row_weights, class_count)[classes]
        for indices, row_weights in [(y_true, correct_weights), (y_true, weights), (y_pred, weights)]
    ]


def _average_ratios(numerators: NDArray, denominators: NDArray) -> float:
    return float(np.divide(numerators, denominators, out=np.zeros(len(numerators)), where=denominators > 0).mean())


def compute_log_losses(y_true: NDArray, probabilities: NDArray) -> NDArray[np.float64]:
    """Return the negative log-likelihood of each row. Probabilities are clipped as in scikit-learn, so it is finite."""
    epsilon = np.finfo(np.float64).eps
    return -np.log(np.clip(probabilities[np.arange(len(y_true)), y_true], epsilon, 1 - epsilon, dtype=np.float64))


def compute_log_loss(y_true: NDArray, probabilities: NDArray, weights: NDArray | None = None) -> float:
    """Return the weighted mean negative log-likelihood, in nats."""
    return float(np.average(compute_log_losses(y_true, probabilities), weights=weights))


def compute_brier_score(y_true: NDArray, probabilities: NDArray, weights: NDArray | None = None) -> float:
    """Return the weighted mean Brier score."""
    true_class_probabilities = probabilities[np.arange(len(y_true)), y_true]
    # In blocks, so that the squares stay in the cache.
    blocks = np.array_split(probabilities, 1 + probabilities.size // BLOCK_SIZE)
    squared_norms = np.concatenate([np.square(block).sum(axis=1) for block in blocks])
    squared_distances = 1 - 2 * true_class_probabilities + squared_norms
    return float(np.average(squared_distances, weights=weights) / 2)


def compute_brier_losses(y_true: NDArray, probabilities: NDArray) -> NDArray[np.float64]:
    """Return the Brier score of each row."""
    residuals = probabilities.copy(order="C")
    residuals[np.arange(len(y_true)), y_true] -= 1
    return np.square(residuals).sum(axis=1) / 2


def compute_brier_losses_from_norms(true_class_probabilities: NDArray, squared_norms: NDArray) -> NDArray[np.float64]:
    """Return the Brier score of each row in constant time, given the `squared_norms` of the rows' probabilities."""
    return (1 + squared_norms) / 2 - true_class_probabilities
