"""The public `evaluate` function, which scores a fitted estimator on raw rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data import targets
from hornbeam.data.adapters import to_raw_table
from hornbeam.data.alignment import require_aligned_indexes
from hornbeam.data.indexing import to_reusable
from hornbeam.data.labels import list_labels
from hornbeam.data.target_schema import TargetSchema
from hornbeam.exceptions import ExternalModelError, InputError
from hornbeam.metrics.classification import encode_class_labels
from hornbeam.metrics.evaluation import Evaluation, evaluate_encoded
from hornbeam.model.model import get_model


def evaluate(model: Any, X: Any, y: Any, sample_weight: Any = None) -> Evaluation:
    """Compute every metric that applies to a fitted model, beside those of a constant baseline.

    A classifier gets `accuracy`, `balanced_accuracy`, `brier`, `log_loss`, `roc_auc`, `average_precision`, `precision`,
    `recall` and `f1`. With two classes, the last five describe `classes_[1]`; with more, they are macro averages of
    each class against the rest. `roc_auc` and `average_precision` are omitted if `y` leaves them undefined. A regressor
    gets `rmse`, `mae` and `r2`, with the errors of several targets pooled.

    Parameters
    ----------
    model : estimator
        A fitted Hornbeam estimator.
    X : table-like of shape (n_samples, n_features)
        The evaluation rows, in any format that `predict` accepts.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The true targets of `X`. A class that was not seen in training has a predicted probability of 0.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative row weights. Rows with weight 0 are excluded.

    Returns
    -------
    Evaluation
        A mapping from metric names to floats, which prints as a table. Its `baseline` has the same keys, for a model
        that always predicts the class frequencies or the mean of `y`. Its `positive_class` is the name of `classes_[1]`
        for a binary classifier, and otherwise None.
    """
    try:
        fitted_model: Any = get_model(model)
    except ExternalModelError:
        fitted_model = model._fitted_model  # an ensemble of another library's estimators predicts like a `Model`
    target_schema = fitted_model.target_schema
    require_aligned_indexes(X, y=y, sample_weight=sample_weight)
    X = to_reusable(X)
    row_count = to_raw_table(X).row_count
    if row_count == 0:
        raise InputError("X has 0 rows; an evaluation requires at least 1.")
    weights = targets.validate_sample_weight(sample_weight, row_count)
    has_weight = None if weights is None else weights > 0
    predictions = fitted_model.predict_values(X, getattr(model, "n_jobs", None))
    y_true, class_names = encode_true_targets(target_schema, y, predictions.shape, has_weight)
    if weights is not None:
        predictions, y_true, weights = predictions[has_weight], y_true[has_weight], weights[has_weight]
        weights /= weights.max()  # products of weights and errors must not overflow or underflow
    return evaluate_encoded(target_schema, predictions, y_true, class_names, weights)


def encode_true_targets(
    target_schema: TargetSchema, y: Any, output_shape: tuple[int, ...], has_weight: NDArray[np.bool_] | None = None
) -> tuple[NDArray, list[str]]:
    """Validate `y` against predictions of `output_shape`, and return `y_true` and `class_names` for `evaluate_encoded`.

    Rows outside the mask `has_weight` may have missing targets.
    """
    row_count, output_count = output_shape
    if y is None:
        raise InputError("An evaluation requires the target y; got None.")
    columns, names = targets.read_target(y, row_count)
    if target_schema.is_regression:
        if len(columns) != output_count:
            raise InputError(f"y has {len(columns)} columns; expected {output_count}, one per model output.")
        if len(set(names)) == output_count and set(names) == set(target_schema.names):
            columns = [columns[names.index(name)] for name in target_schema.names]
        return targets.encode_regression_target(columns, has_weight), []
    y_classes, codes = targets.encode_labels(y, columns, has_weight)
    y_true, class_names = encode_class_labels(target_schema.classes, list_labels(y_classes), codes)
    if y_true.min() >= output_count:
        example_classes = ", ".join(map(repr, list_labels(target_schema.classes[:5])))
        raise InputError(f"y contains none of the model's classes, such as {example_classes}.")
    return y_true, class_names
