"""Ensembles of external estimators, that is, of anything other than Hornbeam's CART trees.

The base estimators receive the user's table without encoding.
"""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.utils import _safe_indexing

from hornbeam.data.adapters import is_sparse, to_raw_table
from hornbeam.data.indexing import to_indexable
from hornbeam.data.labels import find_class_indices
from hornbeam.data.schema import Schema
from hornbeam.data.target_schema import TargetSchema
from hornbeam.inference.aggregation import Aggregation
from hornbeam.model.metadata import TrainingMetadata
from hornbeam.runtime.threads import ThreadPool, resolve_thread_count


def to_external_input(X: Any) -> Any:
    """Convert `X` to a row-indexable table that external estimators accept.

    Dict records become a pandas DataFrame if pandas is already imported, because a base estimator may select columns by
    name and expect a DataFrame.
    """
    records = [X] if isinstance(X, Mapping) else X
    if "pandas" in sys.modules and isinstance(records, list | tuple) and records and isinstance(records[0], Mapping):
        return sys.modules["pandas"].DataFrame(list(records))
    return to_indexable(X)


def select_subset(X: Any, rows: NDArray[np.integer] | None, columns: NDArray[np.integer] | None) -> Any:
    """Return the `rows` and `columns` of `X`, by index. None selects all."""
    X = X if rows is None else _safe_indexing(X, rows)
    has_all_columns = columns is None or np.array_equal(columns, np.arange(X.shape[1]))
    return X if has_all_columns else _safe_indexing(X, columns, axis=1)


def clone_with_seed(estimator: Any, seed: int) -> Any:
    """Clone `estimator` and set every `random_state` parameter, including nested ones, from `seed`."""
    cloned = clone(estimator)
    names = [name for name in cloned.get_params() if name.rpartition("__")[2] == "random_state"]
    return cloned.set_params(**dict.fromkeys(names, seed % (1 << 31)))


def clone_with_encoded_class_weight(estimator: Any, classes: NDArray) -> Any:
    """Clone `estimator` with its `class_weight` dicts keyed by class index, since it is fitted on encoded labels."""
    parameters = {}
    for name, weights in estimator.get_params().items():
        if name.endswith("class_weight") and isinstance(weights, Mapping):
            indices = find_class_indices(classes, weights).tolist()
            if -1 not in indices:
                parameters[name] = dict(zip(indices, weights.values(), strict=True))
    return clone(estimator).set_params(**parameters)


def fit_on_sample(estimator: Any, X: Any, target: NDArray, class_count: int, **fit_parameters: Any) -> Any:
    """Fit `estimator`, or return a constant classifier if it rejects a sample that has only one class."""
    try:
        estimator.fit(X, target, **fit_parameters)
    except ValueError:
        # A sample can miss a rare class. Many estimators reject single-class data, although the prediction is trivial.
        if class_count < 2 or (target != target[0]).any():
            raise
        return DummyClassifier().fit(X, target)
    return estimator


def predict_estimator_values(estimator: Any, X: Any, class_count: int, *, as_vote: bool) -> NDArray[np.float64]:
    """Return the predictions of `estimator`, which was fitted on class indices, with shape (row_count, output_count).

    A classifier gives probabilities, or one-hot votes if `as_vote` is true or it has no `predict_proba`. `class_count`
    is 0 for regression.
    """
    if not class_count:
        return np.asarray(estimator.predict(X), np.float64).reshape(X.shape[0], -1)
    values = np.zeros((X.shape[0], class_count))
    if as_vote or not hasattr(estimator, "predict_proba"):
        values[np.arange(len(values)), np.asarray(estimator.predict(X), np.intp)] = 1.0
    else:
        values[:, estimator.classes_] = estimator.predict_proba(X)
    return values


@dataclass(frozen=True, eq=False)
class ExternalEnsemble:
    """A fitted ensemble of external estimators, with the same prediction interface as `Model`."""

    schema: Schema
    target_schema: TargetSchema
    estimators: list[Any]
    columns: list[NDArray[np.intp]]  # column indices of each base estimator
    aggregation: Aggregation
    estimator_name: str
    training_metadata: TrainingMetadata

    @property
    def output_count(self) -> int:
        return len(self.aggregation.base_score)

    def align_columns(self, X: Any) -> Any:
        """Return the training columns of `X`, in training order."""
        X = to_external_input(X)
        # Opening a sparse matrix would densify it, and only its column count is needed here.
        column_indices = self.schema.find_column_indices(
            to_raw_table(X[:0] if is_sparse(X) else X), self.estimator_name
        )
        return select_subset(X, None, np.array(column_indices))

    def iterate_estimator_outputs(self, X: Any, n_jobs: int | None = None) -> Iterator[NDArray[np.float64]]:
        """Yield the predictions of each base estimator, with shape (row_count, output_count).

        Results are yielded in estimator order, so their sum does not depend on the thread count. At most one result per
        thread is held in memory.
        """
        X = self.align_columns(X)
        class_count = len(self.target_schema.classes)
        pool = ThreadPool(resolve_thread_count(n_jobs))
        indices = range(len(self.estimators))

        def predict_estimator(index: int) -> NDArray[np.float64]:
            if X.shape[0] == 0:
                return np.empty((0, self.output_count))
            X_subset = select_subset(X, None, self.columns[index])
            return predict_estimator_values(
                self.estimators[index], X_subset, class_count, as_vote=self.aggregation.uses_hard_voting
            )

        for start in indices[:: pool.thread_count]:
            yield from pool.map(predict_estimator, indices[start : start + pool.thread_count])

    def predict_values(self, X: Any, n_jobs: int | None = None) -> NDArray[np.float64]:
        """Return the class probabilities or regression values, with shape (row_count, output_count)."""
        return self.aggregation.apply_inverse_link(self.predict_raw_scores(X, n_jobs))

    def predict_raw_scores(self, X: Any, n_jobs: int | None = None) -> NDArray[np.float64]:
        """Return the aggregated raw scores, before the inverse link."""
        return self.aggregation.compute_raw_scores(self.iterate_estimator_outputs(X, n_jobs))

    def predict(self, X: Any, n_jobs: int | None = None) -> NDArray:
        """Return the predicted class labels or target values."""
        return self.target_schema.decode_predictions(self.predict_values(X, n_jobs))

    def compute_feature_importances(self) -> NDArray[np.float64]:
        """Return the weighted sum of the base estimators' `feature_importances_`, normalized to sum to 1."""
        total = np.zeros(len(self.schema.columns))
        for estimator, columns, weight in zip(
            self.estimators, self.columns, self.aggregation.tree_weights, strict=True
        ):
            if not isinstance(estimator, DummyClassifier):
                total[columns] += weight * estimator.feature_importances_
        return total / (total.sum() or 1.0)
