"""Scoring functions for predictions, selected by scikit-learn's scorer names."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.column_types import ColumnType
from hornbeam.data.columns import FactorizedColumn, RawColumn, is_missing, to_factorized_column, to_numeric_column
from hornbeam.data.labels import list_labels
from hornbeam.data.target_schema import TargetSchema
from hornbeam.data.targets import read_target, validate_sample_weight, wrap_target
from hornbeam.exceptions import ExternalModelError, InputError
from hornbeam.inference.links import Link
from hornbeam.metrics.classification import compute_accuracy, encode_class_labels
from hornbeam.metrics.regression import compute_r2, compute_r2_from_errors, compute_squared_errors
from hornbeam.model.model import get_model

Scorer = Callable[[NDArray[np.float64]], float]  # takes class probabilities, or one column per target


def get_target_schema(estimator: Any) -> TargetSchema:
    """Return the target schema of a fitted `estimator`, even if it is an ensemble of another library's estimators."""
    try:
        return get_model(estimator).target_schema
    except ExternalModelError:
        return TargetSchema.from_classes((), getattr(estimator, "classes_", None))


def encode_targets(target_schema: TargetSchema, y: Any, row_count: int, output_count: int) -> NDArray:
    """Validate `y`, and return it as class indices or as floats with shape (row_count, output_count).

    A class that the model does not have gets index -1. Missing targets raise InputError.
    """
    if y is None:
        raise InputError("Scoring requires the target y; got None.")
    table = wrap_target(y)
    columns = [table.read_column(index) for index in range(table.column_count)]
    y_row_count = table.row_count
    expected_column_count = output_count if target_schema.is_regression else 1
    if (y_row_count, len(columns)) != (row_count, expected_column_count):
        raise InputError(
            f"y has shape ({y_row_count}, {len(columns)}); expected ({row_count}, {expected_column_count})."
        )
    if target_schema.is_classification:
        return _encode_classes(target_schema.classes, columns[0])
    values = [to_numeric_column(target_column, ColumnType.NUMBER).values for target_column in columns]
    y_true = np.stack(values, axis=1, dtype=np.float64)
    _reject_missing(np.isnan(y_true).any(axis=1))
    return y_true


def _encode_classes(classes: NDArray, column: RawColumn) -> NDArray:
    """Return the index in `classes` of each label of `column`, or -1 if it is not in `classes`."""
    labels = to_factorized_column(column)
    _reject_missing(_find_missing_labels(labels))
    indices, _ = encode_class_labels(classes, labels.unique_values, labels.codes)
    if (is_unseen := indices >= len(classes)).all():
        raise InputError(f"y contains none of the model's classes, which are {list_labels(classes)[:20]}.")
    return np.where(is_unseen, -1, indices)


def _find_missing_labels(labels: FactorizedColumn) -> NDArray[np.bool_]:
    return np.array([*map(is_missing, labels.unique_values), True])[labels.codes]


def score_labels(classes: NDArray, y: Any, predictions: Any, sample_weight: Any) -> float:
    """Return the accuracy of the labels `predictions` against `y`. A label that is not in `classes` counts as wrong."""
    columns, _ = read_target(y, len(predictions))
    if len(columns) > 1 or not len(predictions):
        raise InputError(f"y has shape ({len(predictions)}, {len(columns)}); expected one column and at least 1 row.")
    weights = validate_sample_weight(sample_weight, len(predictions))
    labels, predicted = map(to_factorized_column, (columns[0], wrap_target(predictions).read_column(0)))
    is_scored = True if weights is None else weights > 0
    _reject_missing(_find_missing_labels(labels) & is_scored)
    # One call numbers the labels of both that are not classes, such as those of a subclass that overrides `predict`.
    codes = np.stack([labels.codes, predicted.codes + len(labels.unique_values)])
    (y_true, y_pred), _ = encode_class_labels(classes, [*labels.unique_values, *predicted.unique_values], codes)
    is_text = {isinstance(label, str) for label in (labels.unique_values[labels.codes[0]], classes[0])}
    if y_true.min() >= len(classes) and len(is_text) > 1:
        raise InputError(f"y contains none of the model's classes, which are {list_labels(classes)[:20]}.")
    return compute_accuracy(y_true, y_pred, weights)


def _reject_missing(mask: NDArray[np.bool_]) -> None:
    if mask.any():
        raise InputError(f"The target y is missing (NaN) in {mask.sum():,} of the rows. Remove those rows.")


def get_default_scoring(target_schema: TargetSchema) -> str:
    return "r2" if target_schema.is_regression else "accuracy"


def compute_default_score(
    target_schema: TargetSchema, y_true: NDArray, values: NDArray[np.float64], weights: NDArray | None = None
) -> float:
    """Return the accuracy or R² of the model outputs `values`, exactly as scikit-learn's `score` method would."""
    if target_schema.is_regression:
        return compute_r2(y_true, values, weights, pool_targets=False)
    return compute_accuracy(y_true, target_schema.select_class_indices(values), weights)


def build_scorer(
    scoring: Any,
    target_schema: TargetSchema,
    y_true: NDArray,
    weights: NDArray[np.float64] | None = None,
    link: Link | None = None,
) -> Scorer:
    """Return a function that scores predictions against `y_true`, by a scikit-learn scorer or its name.

    With a `link`, the function takes raw scores instead of predictions. Accuracy and R² are computed directly, because
    scikit-learn's input validation takes longer than a tree's prediction.
    """

    def to_values(outputs: NDArray[np.float64]) -> NDArray[np.float64]:
        return outputs if link is None else link.apply_inverse(outputs.copy())

    if scoring == "accuracy" and target_schema.is_classification:
        return lambda outputs: compute_default_score(target_schema, y_true, to_values(outputs), weights)
    if scoring == "r2" and target_schema.is_regression:

        def compute_target_errors(values: NDArray[np.float64]) -> NDArray[np.float64]:
            return np.average(compute_squared_errors(y_true, values), axis=0, weights=weights)

        variances = compute_target_errors(np.average(y_true, axis=0, weights=weights))  # once for all calls
        return lambda outputs: compute_r2_from_errors(compute_target_errors(to_values(outputs)), variances)

    scorer = get_scorer(scoring)
    has_class_one = target_schema.classes.dtype.kind in "biuf" and 1 in target_schema.classes
    if isinstance(scoring, str) and target_schema.is_classification and not has_class_one:
        # The named scorers require the positive class to be 1, which the index of the second class is.
        target_schema = replace(target_schema, classes=np.arange(len(target_schema.classes)))
    if target_schema.is_regression:
        decoded_targets = target_schema.decode_predictions(y_true)
    elif (y_true < 0).any():
        raise InputError(f"y contains a class that was not seen in training, which {scoring=} cannot evaluate.")
    else:
        decoded_targets = target_schema.classes[y_true]
    stub = _create_estimator_stub(target_schema, to_values, has_raw_scores=link is not None)
    scorer_arguments = {} if weights is None else {"sample_weight": weights}

    def compute_score(outputs: NDArray[np.float64]) -> float:
        try:
            return float(scorer(stub, outputs, decoded_targets, **scorer_arguments))
        except (ValueError, AttributeError, TypeError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"{scoring=} is incompatible with this model: {reason}") from None

    return compute_score


def get_scorer(scoring: Any) -> Any:
    """Return the scikit-learn scorer that `scoring` is or names."""
    from sklearn import metrics

    try:
        return metrics.get_scorer(scoring)
    except ValueError:
        raise InputError(f"Unknown {scoring=}; expected one of sklearn.metrics.get_scorer_names().") from None


def require_suitable_scorer(scoring: Any, target_schema: TargetSchema) -> None:
    """Raise `InputError` if `scoring` is unknown, a bare metric function, or the name of a scorer for another task."""
    if getattr(scoring, "__module__", "").startswith("sklearn.metrics") and hasattr(scoring, "__name__"):
        raise InputError(f"scoring is the metric function {scoring.__name__}. Wrap it in sklearn.metrics.make_scorer.")
    if not isinstance(scoring, str):
        return
    if get_scorer(scoring)._score_func.__module__.endswith("_regression") != target_schema.is_regression:
        raise InputError(f"{scoring=} is not a metric for {target_schema.task}.")
    class_count = len(target_schema.classes)
    if class_count > 2 and scoring in ("roc_auc", "f1", "precision", "recall", "jaccard"):
        alternative = "roc_auc_ovr" if scoring == "roc_auc" else f"{scoring}_macro"
        raise InputError(f"{scoring=} requires 2 classes, but y has {class_count}. Use {alternative!r}.")


def _create_estimator_stub(target_schema: TargetSchema, to_values: Callable, *, has_raw_scores: bool) -> Any:
    """Return an estimator for a scorer to call, which receives precomputed outputs of the model as X."""
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

    class Stub(BaseEstimator):
        def predict(self, outputs: NDArray) -> NDArray:
            return target_schema.decode_predictions(to_values(outputs))

    class RegressorStub(RegressorMixin, Stub):
        pass

    class ClassifierStub(ClassifierMixin, Stub):
        classes_ = target_schema.classes

        def predict_proba(self, outputs: NDArray) -> NDArray:
            return to_values(outputs)

    class BoosterStub(ClassifierStub):
        def decision_function(self, outputs: NDArray) -> NDArray:
            return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    if target_schema.is_regression:
        return RegressorStub()
    return BoosterStub() if has_raw_scores else ClassifierStub()
