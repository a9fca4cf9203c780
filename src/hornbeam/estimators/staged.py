"""Staged prediction, shared by AdaBoost and gradient boosting."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.adapters import to_raw_table
from hornbeam.data.alignment import require_aligned_indexes
from hornbeam.data.indexing import to_reusable
from hornbeam.data.targets import validate_sample_weight
from hornbeam.estimators.base import Classifier, Estimator
from hornbeam.metrics.scorers import compute_default_score, encode_targets


class StagedEstimator(Estimator):
    """Base class of boosting estimators, which can predict after each iteration."""

    def _iter_staged_raw_scores(self, X: Any) -> Iterator[tuple[NDArray[np.float64], Any]]:
        """Yield, after each iteration, the raw scores and the aggregation that converts them to predictions.

        The array may be reused between iterations, so callers must copy it before modifying or keeping it.
        """
        raise NotImplementedError

    def _iter_staged_values(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Yield the probabilities or regression values, with shape (row_count, output_count), after each iteration."""
        return (
            aggregation.apply_inverse_link(raw_scores.copy())
            for raw_scores, aggregation in self._iter_staged_raw_scores(X)
        )

    def staged_predict(self, X: Any) -> Iterator[NDArray]:
        """Predict the class or regression target of each row of `X` after each boosting iteration.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Input rows. Named columns are matched to the training columns by name, others by position.

        Returns
        -------
        predictions : iterator of ndarray of shape (n_samples,)
            The result of `predict` after each retained iteration.
        """
        return map(self._fitted_model.target_schema.decode_predictions, self._iter_staged_values(X))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """Compute the score on (`X`, `y`) after each boosting iteration.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Input rows. Named columns are matched to the training columns by name, others by position.
        y : array-like of shape (n_samples,)
            True class labels or target values.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights. If None, all rows have equal weight.

        Returns
        -------
        scores : iterator of float
            Accuracy (classification) or R² (regression) after each retained iteration.
        """
        model = self._fitted_model
        require_aligned_indexes(X, y=y, sample_weight=sample_weight)
        X = to_reusable(X)
        y_true = encode_targets(model.target_schema, y, to_raw_table(X).row_count, model.output_count)
        weights = validate_sample_weight(sample_weight, len(y_true))
        return (
            compute_default_score(model.target_schema, y_true, values, weights)
            for values in self._iter_staged_values(X)
        )


class StagedClassifier(Classifier, StagedEstimator):
    """Base class of the boosting classifiers."""

    def staged_predict_proba(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Predict the class probabilities of each row of `X` after each boosting iteration.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Input rows. Named columns are matched to the training columns by name, others by position.

        Returns
        -------
        probabilities : iterator of ndarray of shape (n_samples, n_classes)
            The result of `predict_proba` after each retained iteration.
        """
        return self._iter_staged_values(X)

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Compute the decision function of each row of `X`.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Input rows. Named columns are matched to the training columns by name, others by position.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes) or (n_samples,)
            Scores that increase with the class probabilities, with columns in the order of `classes_`. For binary
            classification, one score per row, where positive values favor `classes_[1]`.
        """
        model = self._fitted_model
        assert model.aggregation is not None
        return model.aggregation.compute_decision_scores(model.predict_raw_scores(X, self.n_jobs))

    def staged_decision_function(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Compute the decision function of each row of `X` after each boosting iteration.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Input rows. Named columns are matched to the training columns by name, others by position.

        Returns
        -------
        scores : iterator of ndarray of shape (n_samples, n_classes) or (n_samples,)
            The result of `decision_function` after each retained iteration.
        """
        return (
            aggregation.compute_decision_scores(raw_scores.copy())
            for raw_scores, aggregation in self._iter_staged_raw_scores(X)
        )
