"""Bagging of Hornbeam's CART trees or of any other scikit-learn estimator."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import has_fit_parameter

from hornbeam.data.column_parameters import resolve_max_features
from hornbeam.data.dataset import Dataset
from hornbeam.estimators.base import publish_estimator
from hornbeam.estimators.base_bagging import BaggedClassifier, BaggedEnsemble, BaggedRegressor
from hornbeam.estimators.cart import is_native_tree
from hornbeam.estimators.external import (
    ExternalEnsemble,
    clone_with_encoded_class_weight,
    clone_with_seed,
    fit_on_sample,
    predict_estimator_values,
    select_subset,
    to_external_input,
)
from hornbeam.estimators.meta_estimator import MetaEstimator
from hornbeam.estimators.parameters import CLASS_WEIGHT_CONSTRAINTS, FLOAT_FRACTION, accept_integers
from hornbeam.exceptions import InputError
from hornbeam.model.metadata import ColumnSampling, TrainingMetadata
from hornbeam.model.model import Model
from hornbeam.runtime.monitor import IterationMonitor
from hornbeam.runtime.progress import get_progress_callback, use_progress_callback
from hornbeam.runtime.random import derive_seed
from hornbeam.runtime.threads import ThreadPool, resolve_thread_count
from hornbeam.training.bagging import add_out_of_bag_result, plan_sampling
from hornbeam.training.batches import fit_in_batches
from hornbeam.training.sampling import Sampler, draw_columns, iterate_in_bag_masks


@dataclass(kw_only=True, repr=False, eq=False)
class BaseBagging(BaggedEnsemble, MetaEstimator):
    """Base class of the bagging estimators."""

    n_estimators: int = field(default=10, kw_only=False)
    max_features: float = 1.0
    bootstrap_features: bool = False

    _constraint_overrides: ClassVar = {
        "max_features": (accept_integers(1), FLOAT_FRACTION),
        "class_weight": CLASS_WEIGHT_CONSTRAINTS,
    }

    def _get_column_sampling(self, column_count: int) -> ColumnSampling:
        return ColumnSampling(resolve_max_features(self.max_features, column_count), bool(self.bootstrap_features))

    def _fit_estimators(self, X: Any, dataset: Dataset, previous_model: Any, monitor: IterationMonitor | None) -> Any:
        """Fit CART trees with the forest grower, or clones of an external estimator in a thread pool."""
        base_estimator = self._get_base_estimator()
        is_tree = is_native_tree(base_estimator)
        if previous_model is not None and isinstance(previous_model, Model) != is_tree:
            raise InputError("With warm_start=True, estimator must be of the same type as in the first fit.")
        if is_tree:
            return super()._fit_estimators(X, dataset, previous_model, monitor)
        self._reject_max_bins(f"with a {type(base_estimator).__name__} as estimator, which receives X unchanged")
        return self._fit_external_estimators(to_external_input(X), dataset, previous_model, monitor)

    def _fit_external_estimators(
        self, X: Any, dataset: Dataset, previous_model: ExternalEnsemble | None, monitor: IterationMonitor | None
    ) -> ExternalEnsemble:
        parameters = self._resolve_bagging_parameters(dataset, previous_model)
        sampling = plan_sampling(dataset, parameters, self._get_sampling() if previous_model else None)
        columns = [draw_columns(sampling, index, dataset.column_count) for index in range(self.n_estimators)]
        estimators = list(previous_model.estimators if previous_model else ())
        thread_pool = ThreadPool(resolve_thread_count(self.n_jobs))
        sampler = Sampler(sampling.stages[-1].rows)
        fit_estimator = _build_external_trainer(self._get_base_estimator(), X, dataset, sampler, columns)

        def build_model(count: int, *, is_final: bool = False) -> ExternalEnsemble:
            metadata = TrainingMetadata(row_count=dataset.row_count, sampling=sampling.truncate(count))
            aggregation, name = parameters.build_aggregation(dataset, count), type(self).__name__
            model = ExternalEnsemble(
                dataset.schema, dataset.target_schema, estimators[:count], columns[:count], aggregation, name, metadata
            )
            if self.oob_score:
                values = _predict_external_out_of_bag(model, X, dataset)
                metadata = add_out_of_bag_result(metadata, dataset, values, self.oob_score, is_final=is_final)
            return replace(model, training_metadata=metadata)

        estimator_count = fit_in_batches(
            range(len(estimators), self.n_estimators),
            lambda indices: estimators.extend(thread_pool.map(fit_estimator, indices)),
            build_model,
            monitor,
            thread_pool.thread_count,
        )
        return build_model(estimator_count, is_final=True)

    @property
    def estimators_features_(self) -> list[NDArray[np.intp]]:
        """list of ndarray : Indices of the features sampled for each base estimator."""
        sampling = self._get_sampling()
        estimator_count = sampling.stages[-1].estimator_indices.stop
        return [draw_columns(sampling, index, self.n_features_in_) for index in range(estimator_count)]

    def _get_estimator_columns(self) -> list[NDArray[np.intp]]:
        return self.estimators_features_


def _build_external_trainer(
    base_estimator: Any, X: Any, dataset: Dataset, sampler: Sampler, columns: list[NDArray[np.intp]]
) -> Callable[[int], Any]:
    """Return a function that fits a clone of `base_estimator` on the rows and `columns` of one estimator index."""
    weights = sampler.adjust_weights(dataset.weights)
    if weights is not None and not has_fit_parameter(base_estimator, "sample_weight"):
        raise InputError(
            f"{type(base_estimator).__name__}.fit does not accept sample_weight, so weighted rows require "
            "bootstrap=True."
        )
    base_estimator = clone_with_encoded_class_weight(base_estimator, dataset.target_schema.classes)
    target = dataset.target[:, 0] if dataset.target.shape[1:] == (1,) else dataset.target
    report_progress = get_progress_callback()

    def fit_estimator(index: int) -> Any:
        rows = sampler.draw_repeated_rows(index)
        fit_parameters = {} if weights is None else {"sample_weight": weights[rows]}
        estimator = clone_with_seed(base_estimator, derive_seed(sampler.sampling.seed, index))
        X_subset = select_subset(X, rows, columns[index])
        with use_progress_callback(lambda *_: None):  # a base estimator's progress reports would make the bar jump
            estimator = fit_on_sample(estimator, X_subset, target[rows], dataset.class_count, **fit_parameters)
        report_progress((index + 1) / len(columns))
        return estimator

    return fit_estimator


def _predict_external_out_of_bag(model: ExternalEnsemble, X: Any, dataset: Dataset) -> NDArray[np.float64]:
    """Average, for each training row, the predictions of the base estimators for which it is out-of-bag.

    Estimators that an earlier warm-start stage fitted on different data are skipped. Rows without any prediction are
    NaN.
    """
    as_vote = model.aggregation.uses_hard_voting
    totals = np.zeros((len(dataset.target), model.output_count))
    estimator_counts = np.zeros((len(dataset.target), 1))
    assert model.training_metadata.sampling is not None
    weighted_rows = dataset.get_weighted_rows()
    for index, is_in_bag in iterate_in_bag_masks(model.training_metadata.sampling):
        if len(rows := weighted_rows[~is_in_bag[weighted_rows]]):
            X_subset = select_subset(X, rows, model.columns[index])
            totals[rows] += predict_estimator_values(
                model.estimators[index], X_subset, dataset.class_count, as_vote=as_vote
            )
            estimator_counts[rows] += 1
    return totals / np.where(estimator_counts, estimator_counts, np.nan)


@publish_estimator
@dataclass(kw_only=True, repr=False, eq=False)
class BaggingClassifier(BaseBagging, BaggedClassifier):
    """Bagging classifier.

    Fits each base estimator on a random sample of the rows and features, and combines them by soft or hard voting. The
    base estimator is a Hornbeam decision tree by default, and can be any scikit-learn classifier.
    """

    n_estimators: int = field(default=10, kw_only=False)


@publish_estimator
@dataclass(kw_only=True, repr=False, eq=False)
class BaggingRegressor(BaseBagging, BaggedRegressor):
    """Bagging regressor.

    Fits each base estimator on a random sample of the rows and features, and averages their predictions. The base
    estimator is a Hornbeam decision tree by default, and can be any scikit-learn regressor.
    """

    n_estimators: int = field(default=10, kw_only=False)
