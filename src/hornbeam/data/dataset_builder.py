"""Validation and encoding of the arguments of `fit` as a `Dataset`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data import targets
from hornbeam.data.adapters import RawTable, to_raw_table
from hornbeam.data.alignment import require_aligned_indexes
from hornbeam.data.column_parameters import resolve_categorical_features
from hornbeam.data.dataset import Dataset
from hornbeam.data.fingerprint import compute_fingerprint
from hornbeam.data.groups import encode_groups
from hornbeam.data.schema import add_column_ranges, infer_schema
from hornbeam.data.target_schema import TargetSchema
from hornbeam.data.task import Task
from hornbeam.exceptions import InputError, suppress_unseen_category_warning


@dataclass(frozen=True, kw_only=True)
class DatasetBuilder:
    """The parameters of an estimator that determine how its training data is read."""

    estimator_name: str  # for error messages
    task: Task
    is_single_output: bool
    categorical_features: Any
    class_weight: Any

    def build_dataset(self, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> Dataset:
        """Infer the schemas and encode the data. Rows with weight 0 do not affect the schemas."""
        require_aligned_indexes(X, y=y, sample_weight=sample_weight, groups=groups)
        table, weights, has_weight = _read_rows(X, sample_weight, "X")
        schema, encoded = infer_schema(
            table, resolve_categorical_features(self.categorical_features, table), has_weight
        )
        rows = np.arange(table.row_count) if has_weight is None else np.flatnonzero(has_weight)
        schema = replace(schema, fingerprint=compute_fingerprint(encoded, rows))
        columns, names = targets.read_target(y, table.row_count)
        target: NDArray
        if self.task is Task.CLASSIFICATION:
            classes, target = targets.encode_labels(y, columns, has_weight)
            target_schema = TargetSchema(self.task, names, classes)
        else:
            if self.is_single_output:
                targets.require_single_output(y, columns, self.estimator_name)
            target, target_schema = (
                targets.encode_regression_target(columns, has_weight),
                TargetSchema(self.task, names),
            )
            schema = add_column_ranges(schema, encoded, has_weight)
        groups = encode_groups(groups, table.row_count, has_weight)
        return self.apply_class_weight(
            Dataset(schema, target_schema, encoded, target, weights, uses_category_order=True, groups=groups)
        )

    def apply_class_weight(self, dataset: Dataset) -> Dataset:
        """Return `dataset` with its weights multiplied by `class_weight`."""
        classes = dataset.target_schema.classes
        if dataset.target_schema.is_regression:
            return dataset
        return _multiply_weights(
            dataset, targets.compute_class_weights(self.class_weight, classes, dataset.target, dataset.weights)
        )

    def encode_like(
        self, reference: Dataset, X: Any, y: Any, sample_weight: Any, groups: Any = None, *, suffix: str = ""
    ) -> Dataset:
        """Encode the data with the schemas and class weights of `reference`.

        `suffix` is appended to the argument names in error messages, as in "X_val".
        """
        require_aligned_indexes(X, suffix, y=y, sample_weight=sample_weight, groups=groups)
        table, weights, has_weight = _read_rows(X, sample_weight, f"X{suffix}")
        with suppress_unseen_category_warning():
            encoded = reference.schema.encode_table(table, self.estimator_name)
        columns, _ = targets.read_target(y, table.row_count)
        classes = reference.target_schema.classes
        target: NDArray
        if reference.target_schema.is_classification:
            target = targets.remap_labels(classes, *targets.encode_labels(y, columns, has_weight), f"y{suffix}")
        elif len(columns) == reference.output_count:
            target = targets.encode_regression_target(columns, has_weight)
        else:
            raise InputError(
                f"y{suffix} has {len(columns)} columns; expected {reference.output_count}, as in the training target."
            )
        dataset = Dataset(reference.schema, reference.target_schema, encoded, target, weights, uses_category_order=True)
        dataset = replace(dataset, groups=encode_groups(groups, table.row_count, has_weight))
        dataset = dataset.replace_unseen_with_missing(reference.schema.ordered_columns)  # they have no rank
        return _multiply_weights(dataset, reference.class_weights)


def _read_rows(
    X: Any, sample_weight: Any, name: str
) -> tuple[RawTable, NDArray[np.float64] | None, NDArray[np.bool_] | None]:
    """Return the table, the weights, and the mask of the rows with a positive weight, or None if all have one."""
    table = to_raw_table(X)
    if table.row_count == 0:
        raise InputError(f"{name} has no rows; expected at least 1.")
    weights = targets.validate_sample_weight(sample_weight, table.row_count)
    return table, weights, None if weights is None or weights.all() else weights > 0


def _multiply_weights(dataset: Dataset, class_weights: NDArray[np.float64] | None) -> Dataset:
    if class_weights is None:
        return dataset
    weights = targets.apply_class_weights(class_weights, dataset.target, dataset.weights)
    return replace(dataset, weights=weights, class_weights=class_weights)
