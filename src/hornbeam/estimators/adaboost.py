"""AdaBoost estimators."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from hornbeam.data.dataset import Dataset
from hornbeam.estimators.base import Regressor, publish_estimator
from hornbeam.estimators.callbacks import IterativeEstimator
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
from hornbeam.estimators.parameters import POSITIVE_NUMBER, accept_strings
from hornbeam.estimators.staged import StagedClassifier, StagedEstimator
from hornbeam.exceptions import InputError
from hornbeam.inference.aggregation import Aggregation, AggregationMethod
from hornbeam.model.metadata import TrainingMetadata
from hornbeam.model.model import Model
from hornbeam.runtime.monitor import IterationMonitor
from hornbeam.runtime.progress import show_progress_bar
from hornbeam.runtime.random import derive_seed
from hornbeam.runtime.threads import resolve_thread_count
from hornbeam.training.adaboost import (
    LOSSES,
    AdaBoostParameters,
    WeakLearner,
    train_adaboost,
    train_adaboost_trees,
)


@dataclass(kw_only=True, repr=False, eq=False)
class BaseAdaBoost(IterativeEstimator, StagedEstimator, MetaEstimator):
    """Base class of the AdaBoost estimators."""

    n_estimators: int = 50
    learning_rate: float = 1.0
    verbose: int = 0

    _default_max_depth: ClassVar[int | None] = 1
    _constraint_overrides: ClassVar = {"learning_rate": (POSITIVE_NUMBER,), "loss": (accept_strings(*LOSSES),)}

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit a boosted ensemble to the training set (`X`, `y`).

        Boosting ends before `n_estimators` iterations if a base estimator makes no error or is no better than chance.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Training rows. Columns may be numeric, boolean, date or categorical, and may have missing values.
        y : array-like of shape (n_samples,)
            Class labels or regression target. Missing values are not allowed.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative row weights. Rows with weight 0 are ignored. If None, all rows have equal weight.
        **params : dict
            Metadata for the callbacks of `set_callbacks`, such as `X_val`. Requires scikit-learn's metadata routing.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        train = partial(self._train_model, X, self._build_dataset(X, y, sample_weight))
        with show_progress_bar("Fitting", is_enabled=bool(self.verbose)):
            return self._run_training(train, self.n_estimators, X, y, {"sample_weight": sample_weight}, params)

    def _train_model(self, X: Any, dataset: Dataset, monitor: IterationMonitor | None) -> Model | ExternalEnsemble:
        base_estimator = self._get_base_estimator()
        tree_parameters = base_estimator._resolve_parameters(dataset) if is_native_tree(base_estimator) else None
        is_random = not tree_parameters or not dataset.class_count or tree_parameters.is_random(dataset.column_count)
        parameters = AdaBoostParameters(
            n_estimators=self.n_estimators,
            learning_rate=self.learning_rate,
            loss=getattr(self, "loss", ""),
            seed=self._resolve_seed(is_random),
        )
        if tree_parameters:
            thread_count = resolve_thread_count(self.n_jobs)
            return train_adaboost_trees(dataset, parameters, tree_parameters, thread_count, monitor)

        def assemble_model(estimators: list, aggregation: Aggregation, metadata: TrainingMetadata) -> ExternalEnsemble:
            columns = [np.arange(dataset.column_count)] * len(estimators)
            return ExternalEnsemble(
                dataset.schema, dataset.target_schema, estimators, columns, aggregation, type(self).__name__, metadata
            )

        learner = _build_external_learner(base_estimator, X, dataset, parameters.seed or 0)
        return train_adaboost(dataset, learner, parameters, assemble_model, monitor)

    def truncate(self, iteration_count: int) -> Self:
        """Return a new fitted estimator of the first `iteration_count` iterations. This one is not modified.

        Parameters
        ----------
        iteration_count : int
            Number of iterations to keep, from 1 to the number of fitted base estimators.

        Returns
        -------
        estimator : object
            The model that a fit with `n_estimators=iteration_count` and the same seed gives.
        """
        model, errors = self._fitted_model, self.estimator_errors_
        is_integer = isinstance(iteration_count, numbers.Integral) and not isinstance(iteration_count, bool)
        if not (is_integer and 1 <= iteration_count <= len(errors)):
            raise InputError(f"iteration_count must be an integer in [1, {len(errors)}], not {iteration_count!r}.")
        count = int(iteration_count)
        if isinstance(model, Model):
            parameters = model.parameters | {"n_estimators": count}
            model = replace(model, trees=model.trees.slice_trees(0, count), parameters=parameters)
        else:
            model = replace(model, estimators=model.estimators[:count], columns=model.columns[:count])
        assert model.aggregation is not None
        metadata = replace(model.training_metadata, estimator_errors=errors[:count])
        model = replace(model, aggregation=model.aggregation.truncate(count), training_metadata=metadata)
        return clone(self).set_params(n_estimators=count)._set_model(model)

    def _iter_staged_raw_scores(self, X: Any) -> Iterator[tuple[NDArray[np.float64], Any]]:
        """Yield the raw scores and the aggregation of the first k base estimators, for k = 1, 2, ...

        For the weighted median, the raw scores are the base estimators' predictions, one column each.
        """
        model = self._fitted_model
        assert model.aggregation is not None
        aggregation, raw_scores = model.aggregation, None
        for iteration_count, values in enumerate(model.iterate_estimator_outputs(X, self.n_jobs), 1):
            if aggregation.method is AggregationMethod.MEDIAN:
                raw_scores = values if raw_scores is None else np.hstack([raw_scores, values])
            else:
                raw_scores = aggregation.tree_weights[iteration_count - 1] * values + (
                    0.0 if raw_scores is None else raw_scores
                )
            yield raw_scores, aggregation.truncate(iteration_count)

    @property
    def estimator_weights_(self) -> NDArray[np.float64]:
        """ndarray of shape (n_iterations,) : Weight of each retained base estimator in the ensemble."""
        assert self._fitted_model.aggregation is not None
        return self._fitted_model.aggregation.tree_weights.copy()

    @property
    def estimator_errors_(self) -> NDArray[np.float64]:
        """ndarray of shape (n_iterations,) : Weighted training error of each retained base estimator."""
        return np.array(self._fitted_model.training_metadata.estimator_errors)


def _build_external_learner(base_estimator: Any, X: Any, dataset: Dataset, seed: int) -> WeakLearner:
    """Return a function that fits a clone of an external `base_estimator` for one boosting iteration.

    The function returns the fitted clone and its predictions for all rows of `X`. A classifier receives the boosting
    weights as `sample_weight`; for a regressor they are resampling counts, and rows are repeated accordingly.
    """
    base_estimator = clone_with_encoded_class_weight(base_estimator, dataset.target_schema.classes)
    X = to_external_input(X)
    target = dataset.target.ravel()
    class_count = dataset.class_count
    if class_count and not has_fit_parameter(base_estimator, "sample_weight"):
        raise InputError(
            f"{type(base_estimator).__name__}.fit does not accept sample_weight, which AdaBoostClassifier requires."
        )

    def fit_iteration(iteration: int, rows: NDArray[np.int32], weights: NDArray[np.float64]) -> tuple[Any, NDArray]:
        fit_parameters = {"sample_weight": weights[rows] / len(rows)} if class_count else {}
        rows = rows if class_count else np.repeat(rows, weights[rows].astype(np.intp))
        estimator = clone_with_seed(base_estimator, derive_seed(seed, iteration))
        estimator = fit_on_sample(estimator, select_subset(X, rows, None), target[rows], class_count, **fit_parameters)
        values = predict_estimator_values(estimator, X, class_count, as_vote=True)
        return estimator, values.argmax(axis=1) if class_count else values[:, 0]

    return fit_iteration


@publish_estimator
@dataclass(kw_only=True, repr=False, eq=False)
class AdaBoostClassifier(StagedClassifier, BaseAdaBoost):
    """AdaBoost classifier using the SAMME algorithm.

    Each iteration increases the weights of the rows that the previous base estimator misclassified. The default base
    estimator is a decision stump; any other must accept `sample_weight`.
    """


@publish_estimator
@dataclass(kw_only=True, repr=False, eq=False)
class AdaBoostRegressor(Regressor, BaseAdaBoost):
    """AdaBoost regressor using the AdaBoost.R2 algorithm.

    Each iteration resamples the rows, favoring those with the largest errors. The prediction is the weighted median of
    the base estimators' predictions. The default base estimator is a decision tree of depth 3.
    """

    loss: str = "linear"

    _default_max_depth: ClassVar[int | None] = 3
    _is_single_output: ClassVar[bool] = True
