"""Validation and encoding of the target, the sample weights and the class weights."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.adapters import (
    RawTable,
    convert_series,
    is_sparse,
    materialize,
    to_lossless_array,
    to_raw_table,
)
from hornbeam.data.column_types import ColumnType
from hornbeam.data.columns import (
    NumericColumn,
    RawColumn,
    convert_array_to_column,
    is_missing,
    to_factorized_column,
    to_numeric_column,
)
from hornbeam.data.labels import find_class_indices, list_labels, sort_distinct_labels, to_class_array
from hornbeam.exceptions import InputError, warn_caller

MAX_TARGET_MAGNITUDE = 1e150  # its square must not overflow float64
MIN_LARGEST_WEIGHT = 1e-300  # the reciprocal of a total weight must not overflow float64
MAX_CLASSES = 10_000  # each tree node, and each row in boosting, stores one value per class


def read_target(y: Any, row_count: int) -> tuple[list[RawColumn], tuple[str, ...]]:
    """Return the columns of `y` and their names (empty if unnamed), after checking that it has `row_count` rows."""
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    if is_sparse(y):
        raise InputError("The target y must be dense, not a sparse matrix.")
    table = wrap_target(y)
    if table.row_count != row_count:
        raise InputError(f"X has {row_count:,} rows, but y has {table.row_count:,}.")
    return list(map(table.read_column, range(table.column_count))), tuple(table.names or ())


def wrap_target(y: Any) -> RawTable:
    """Wrap `y`, which has one or two dimensions, as a table."""
    y = materialize(y)
    if (column := convert_series(y)) is not None:
        name = getattr(y, "name", None)
        return RawTable(len(y), 1, lambda _: column, [name] if name and isinstance(name, str) else None)
    if not (hasattr(y, "columns") or hasattr(y, "__arrow_c_stream__")):
        try:
            y = to_lossless_array(y)
        except ValueError:
            raise InputError("The rows of the target y must all have the same length.") from None
        if y.ndim == 1 and not y.dtype.names:
            return RawTable(len(y), 1, lambda _: convert_array_to_column(y))
    shape = y.shape if isinstance(y, np.ndarray) and not y.dtype.names else None
    if (shape is None or len(shape) == 2) and (table := to_raw_table(y)).column_count:
        return table
    raise InputError(f"The target y has shape {np.shape(y)}; expected (n_samples,) or (n_samples, n_outputs).")


def _reject_missing(missing_count: int) -> None:
    if missing_count:
        raise InputError(f"The target y is missing (NaN) in {missing_count:,} of the rows. Remove those rows.")


def require_single_output(y: Any, columns: list[RawColumn], estimator_name: str) -> None:
    """Raise `InputError` if `y` has several columns, and warn if it is a column vector."""
    if len(columns) > 1:
        raise InputError(f"{estimator_name} supports only one target column, but y has {len(columns)}.")
    if len(getattr(y, "shape", ())) == 2:
        from sklearn.exceptions import DataConversionWarning  # scoring a saved model does not import scikit-learn

        message = "A column-vector y was passed when a 1d array was expected. Its only column is used as the target."
        warn_caller(DataConversionWarning(message))


def encode_labels(
    y: Any, columns: list[RawColumn], has_weight: NDArray[np.bool_] | None
) -> tuple[NDArray, NDArray[np.int32]]:
    """Return the sorted classes and the class index of each row.

    Only rows in the mask `has_weight` (all rows if None) define classes. Other rows with an unknown or missing label
    get index 0.
    """
    require_single_output(y, columns, "A classifier")
    labels = to_factorized_column(columns[0])
    counts = np.bincount(
        (labels.codes if has_weight is None else labels.codes[has_weight]) + 1, minlength=len(labels.unique_values) + 1
    )
    if (class_count := np.count_nonzero(counts[1:])) > MAX_CLASSES:
        raise InputError(
            f"The target y has {class_count:,} distinct values, and the limit is {MAX_CLASSES:,} classes. For "
            "a numeric target, use a regressor such as DecisionTreeRegressor; otherwise merge the rare "
            "classes."
        )
    values = list(labels.unique_values)
    is_missing_label = np.array([True, *map(is_missing, values)])
    _reject_missing(int(counts[is_missing_label].sum()))
    present_labels = list(compress(values, counts[1:].tolist()))
    if any(isinstance(label, float | np.floating) and not label.is_integer() for label in present_labels):
        raise InputError(
            "Unknown label type: continuous. The target y contains non-integer or infinite values; use a "
            "regressor, such as DecisionTreeRegressor."
        )
    classes = _build_class_array(sort_distinct_labels(present_labels), y, columns[0])
    indices = find_class_indices(classes, (None if is_missing(value) else value for value in values))
    return classes, np.append(np.maximum(indices, 0), np.int32(0)).take(labels.codes)


def remap_labels(classes: NDArray, source_classes: NDArray, codes: NDArray[np.int32], name: str) -> NDArray[np.int32]:
    """Convert `codes` from indices into `source_classes` to indices into `classes`. `name` is used in errors."""
    if (indices := find_class_indices(classes, source_classes)).min() < 0:
        unknown_label = list_labels(source_classes)[indices.argmin()]
        raise InputError(f"{name} contains the class {unknown_label!r}, which is not in the training data.")
    return indices[codes]


def _build_class_array(classes: list[Any], y: Any, column: RawColumn) -> NDArray:
    """Return `classes` as an array with the dtype of the target, so that predictions have that dtype too."""
    if isinstance(column, NumericColumn) and column.column_type == ColumnType.NUMBER:
        if column.factorize_source is None:
            return np.array(classes, column.values.dtype)
        if column.is_integer:  # with missing values or of 128 bits
            classes = list(map(int, classes))
    has_string_dtype = isinstance(y, list) or (isinstance(y, np.ndarray) and y.dtype.kind == "U")
    return to_class_array(classes, allows_string_dtype=has_string_dtype)


def encode_regression_target(columns: list[RawColumn], has_weight: NDArray[np.bool_] | None) -> NDArray[np.float64]:
    """Return the target as a float64 array of shape (row_count, output_count), with 0 in rows that have no weight."""
    try:
        values = np.stack(
            [to_numeric_column(column, ColumnType.NUMBER).values for column in columns], axis=1, dtype=np.float64
        )
    except InputError as error:
        hint = "" if isinstance(columns[0], NumericColumn) else " Use a classifier."
        raise InputError(f"The target y of a regressor must be numeric: {error}.{hint}") from None
    if has_weight is not None:
        values[~has_weight] = 0
    max_magnitude = max(values.max(), -values.min())
    if np.isnan(max_magnitude):
        _reject_missing(int(np.isnan(values).any(axis=1).sum()))
    if max_magnitude > MAX_TARGET_MAGNITUDE or 0 < max_magnitude < 1 / MAX_TARGET_MAGNITUDE:
        raise InputError(
            f"The target y has a maximum absolute value of {max_magnitude:g}; expected 0 or a value in [1e-150, 1e150]."
        )
    return values


def validate_sample_weight(sample_weight: Any, row_count: int) -> NDArray[np.float64] | None:
    """Return `sample_weight` as a float64 array of shape (row_count,), or None. A scalar is broadcast."""
    if sample_weight is None:
        return None
    weights = _to_float_array(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = np.full(row_count, weights)
    if weights.shape != (row_count,):
        raise InputError(f"sample_weight has shape {weights.shape}; expected ({row_count},), one weight per row.")
    return _validate_weights(weights, "sample_weight")


def compute_class_weights(
    class_weight: Any, classes: NDArray, labels: NDArray, weights: NDArray | None
) -> NDArray | None:
    """Return one weight per class from `class_weight` (a mapping or "balanced"), or None if it is None.

    `labels` are the rows' class indices and `weights` their sample weights; only "balanced" uses them.
    """
    if class_weight is None:
        return None
    if not isinstance(class_weight, Mapping):
        totals = np.bincount(labels, weights, len(classes))
        return totals.sum() / (len(classes) * totals)
    return resolve_class_weight_mapping(class_weight, classes)


def resolve_class_weight_mapping(class_weight: Mapping, classes: NDArray) -> NDArray[np.float64]:
    """Return the weight in `class_weight` of each of `classes`, or 1 if it has none."""
    indices = find_class_indices(classes, class_weight).tolist()
    weight_by_index = dict(zip(indices, class_weight.values(), strict=True))
    # A cross-validation fold may lack a class, so an unknown key is an error only if some class has no weight.
    if -1 in indices and len(weight_by_index) <= len(classes):
        raise InputError(
            f"class_weight has the key {list(class_weight)[indices.index(-1)]!r}, which is not among the classes "
            f"{list_labels(classes)[:20]}."
        )
    return _to_float_array([weight_by_index.get(index, 1.0) for index in range(len(classes))], "class_weight")


def apply_class_weights(class_weights: NDArray, labels: NDArray, weights: NDArray | None) -> NDArray[np.float64]:
    """Return each row's sample weight multiplied by the weight of its class."""
    return _validate_weights(class_weights[labels] * (1.0 if weights is None else weights), "class_weight")


def _to_float_array(weights: Any, name: str) -> NDArray[np.float64]:
    if isinstance(weights, np.ma.MaskedArray) and np.ma.is_masked(weights):
        raise InputError(f"{name} has masked values; expected a weight in every row.")
    try:
        return np.asarray(weights, np.float64)
    except TypeError, ValueError:
        raise InputError(f"{name} must be numeric.") from None


def _validate_weights(weights: NDArray[np.float64], name: str) -> NDArray[np.float64]:
    """Return `weights` after checking that they are finite, non-negative and not all zero."""
    if not (weights.min() >= 0 and np.isfinite(weights.sum())):
        raise InputError(f"{name} must be finite and non-negative.")
    if not weights.any():
        raise InputError(f"{name} makes the weight of every row zero; at least one weight must be positive.")
    validate_weight_range(*compute_weight_range(weights), name)
    return weights


def compute_weight_range(weights: NDArray[np.float64]) -> tuple[float, float]:
    """Return the smallest and the largest positive weight."""
    return float(weights.min() or weights[weights > 0].min()), float(weights.max())


def validate_weight_range(min_weight: float, max_weight: float, name: str) -> None:
    """Raise `InputError` unless positive weights in [`min_weight`, `max_weight`] can be normalized in float64."""
    if max_weight < MIN_LARGEST_WEIGHT:
        raise InputError(
            f"{name} gives a largest weight of {max_weight:g}; expected at least {MIN_LARGEST_WEIGHT:g}. Multiply all "
            "weights by a constant."
        )
    if min_weight / max_weight == 0:
        raise InputError(
            f"{name} gives positive weights from {min_weight:g} to {max_weight:g}, whose ratio underflows float64. "
            "Set the negligible weights to 0."
        )
