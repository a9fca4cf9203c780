"""Base classes shared by random forests, extra trees and bagging."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Bunch

from hornbeam.data.dataset import Dataset
from hornbeam.estimators.base import Classifier, Regressor
from hornbeam.estimators.base_ensemble import BaseEnsemble, get_warm_start_model
from hornbeam.estimators.callbacks import IterativeEstimator
from hornbeam.exceptions import InputError
from hornbeam.export.formatting import format_votes
from hornbeam.model.metadata import ColumnSampling, OutOfBagResult, SamplingHistory
from hornbeam.model.model import Model
from hornbeam.model.ordered_splits import convert_to_training_splits
from hornbeam.model.quantiles import compute_quantiles
from hornbeam.model.redaction import ROW_DATA_HINT
from hornbeam.runtime.monitor import IterationMonitor
from hornbeam.runtime.progress import show_progress_bar
from hornbeam.runtime.threads import resolve_thread_count
from hornbeam.training.bagging import BaggingParameters, compute_checksum, restore_training_data
from hornbeam.training.forest import train_forest
from hornbeam.training.forest_chunks import ForestParameters
from hornbeam.training.out_of_bag import OutOfBagEvaluator
from hornbeam.training.sampling import Sampler

DEFAULT_MAX_BINS = 255


@dataclass(kw_only=True, repr=False, eq=False)
class BaggedEnsemble(IterativeEstimator, BaseEnsemble):
    """Base class of ensembles whose base estimators are fitted independently on random samples of the data."""

    n_estimators: int = field(default=100, kw_only=False)
    bootstrap: bool = True
    max_samples: float | None = None
    max_bins: int | None = DEFAULT_MAX_BINS
    oob_score: Any = False
    warm_start: bool = False
    verbose: int = 0

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the ensemble to the training set (`X`, `y`).

        With `warm_start=True`, a fitted ensemble keeps its base estimators and adds new ones up to `n_estimators`.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Training rows. Columns may be numeric, boolean, date or categorical, and may have missing values.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Class labels or regression targets. Only regressors accept several columns. Missing values are not allowed.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative row weights. Rows with weight 0 are ignored. If None, all rows have equal weight.
            With `bootstrap=True`, the weights set each row's probability of being sampled.
        **params : dict
            Metadata for the callbacks of `set_callbacks`, such as `X_val`. Requires scikit-learn's metadata routing.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        dataset = self._build_dataset(X, y, sample_weight)
        previous_model = get_warm_start_model(self, dataset)
        train = partial(self._fit_estimators, X, dataset, previous_model)
        new_count = self.n_estimators - (len(previous_model.aggregation.tree_weights) if previous_model else 0)
        with show_progress_bar("Fitting", is_enabled=bool(self.verbose)):
            return self._run_training(train, new_count, X, y, {"sample_weight": sample_weight}, params)

    def _fit_estimators(self, X: Any, dataset: Dataset, previous_model: Any, monitor: IterationMonitor | None) -> Any:
        """Fit the base estimators that `previous_model` lacks, and return the complete ensemble."""
        parameters = self._resolve_parameters(dataset, previous_model)
        return train_forest(dataset, parameters, previous_model, resolve_thread_count(self.n_jobs), monitor)

    def _get_column_sampling(self, column_count: int) -> ColumnSampling | None:
        """Return how each base estimator samples the columns, or None if it may use all of them."""
        return None

    def _resolve_bagging_parameters(self, dataset: Dataset, previous_model: Any) -> BaggingParameters:
        return BaggingParameters(
            n_estimators=self.n_estimators,
            bootstrap=bool(self.bootstrap),
            max_samples=self.max_samples,
            oob_score=self.oob_score,
            column_sampling=self._get_column_sampling(dataset.column_count),
            uses_hard_voting=getattr(self, "voting", "") == "hard",
            seed=self._get_sampling().seed if previous_model else self._resolve_seed(is_random=True) or 0,
        )

    def _resolve_parameters(self, dataset: Dataset, previous_model: Model | None = None) -> ForestParameters:
        """Resolve the parameters of an ensemble of CART trees for `dataset`."""
        bagging = self._resolve_bagging_parameters(dataset, previous_model)
        column_count = bagging.column_sampling.sample_count if bagging.column_sampling else None
        tree_parameters = self._get_base_estimator()._resolve_parameters(dataset, column_count)
        if tree_parameters.criterion == "absolute_error":
            self._reject_max_bins("with criterion='absolute_error', which searches every value")
        if dataset.table.is_sparse:
            self._reject_max_bins("on a large sparse matrix, in which every value is searched")
        return ForestParameters(
            tree=tree_parameters,
            bagging=bagging,
            max_bins=self.max_bins,
            balances_samples=getattr(self, "class_weight", None) == "balanced_subsample" and self.bootstrap,
        )

    def _reject_max_bins(self, reason: str) -> None:
        """Raise `InputError` if `max_bins` requests a bin count other than the default. `reason` ends the message."""
        if self.max_bins not in (DEFAULT_MAX_BINS, None):
            raise InputError(f"max_bins={self.max_bins} has no effect {reason}. Leave it unset.")

    def _get_sampling(self) -> SamplingHistory:
        assert self._fitted_model.training_metadata.sampling is not None
        return self._fitted_model.training_metadata.sampling

    def _get_out_of_bag_result(self) -> OutOfBagResult:
        if (result := self._fitted_model.training_metadata.out_of_bag) is None:
            raise AttributeError("Out-of-bag results require fitting with oob_score=True.")
        return result

    def _get_out_of_bag_values(self) -> NDArray[np.float64]:
        if not len(values := self._get_out_of_bag_result().values):
            raise AttributeError(f"The out-of-bag predictions are not available: {ROW_DATA_HINT}.")
        return values

    @property
    def oob_score_(self) -> float:
        """float : Out-of-bag score: accuracy, R², or the result of the callable passed as `oob_score`.

        Computed over the rows that are out-of-bag for at least one base estimator. Defined only when `oob_score` is
        set.
        """
        return self._get_out_of_bag_result().score

    @property
    def estimators_samples_(self) -> list[NDArray[np.intp]]:
        """list of ndarray : Indices of the in-bag rows of each base estimator, repeated as often as they were sampled.

        Not available for a model that was fitted on a cluster from subsamples of the table.
        """
        if self._get_sampling().is_subsampled:
            raise AttributeError(
                "estimators_samples_ is not available: the trees were fitted on a cluster from subsamples that "
                "are not stored."
            )
        samples: list[NDArray[np.intp]] = []
        for stage in self._get_sampling().stages:
            if stage.rows.omits_probabilities or stage.rows.omits_copies:
                raise AttributeError(f"estimators_samples_ is not available: {ROW_DATA_HINT}.")
            samples += map(Sampler(stage.rows).draw_repeated_rows, stage.estimator_indices)
        return samples

    def __len__(self) -> int:
        """Return the number of fitted base estimators."""
        return len(self.estimators_)

    def __bool__(self) -> bool:
        """Return True, so that a truth test does not call `__len__`, which raises before `fit`."""
        return True

    def __getitem__(self, index: int) -> Any:
        """Return the fitted base estimator at `index`."""
        return self.estimators_[index]

    def apply(self, X: Any) -> NDArray[np.int64]:
        """Return the index of the leaf that each row of `X` reaches in each tree.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Input rows. Named columns are matched to the training columns by name, others by position.

        Returns
        -------
        leaf_indices : ndarray of shape (n_samples, n_estimators)
            Node index of each row's leaf within each tree.
        """
        return self.model_.find_leaf_ids(X, self.n_jobs)

    def oob_permutation_importance(self, X: Any, y: Any, sample_weight: Any = None, *, n_repeats: int = 3) -> Bunch:
        """Compute permutation importances from the out-of-bag predictions.

        The importance of a feature is the increase in the out-of-bag Brier score (classification) or squared error
        (regression) when its values are shuffled.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The training rows that were passed to `fit`, in the same order.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The target that was passed to `fit`.
        sample_weight : array-like of shape (n_samples,), default=None
            The row weights that were passed to `fit`.
        n_repeats : int, default=3
            Number of times each feature is shuffled.

        Returns
        -------
        result : Bunch
            `importances` has shape (n_features, n_repeats). `importances_mean` and `importances_std` are its mean and
            standard deviation over the repeats, with shape (n_features,).
        """
        model = self.model_
        dataset = self._build_dataset(X, y, sample_weight)
        if dataset.schema.names == model.schema.names:
            model = restore_training_data(model, dataset)
        if (
            compute_checksum(dataset) != self._get_sampling().stages[-1].dataset_checksum
            or dataset.schema != model.schema
        ):
            raise InputError(
                "oob_permutation_importance requires the same X, y and sample_weight that were passed to fit."
            )
        if not isinstance(n_repeats, int | np.integer) or n_repeats < 1:
            raise InputError(f"n_repeats must be an integer >= 1, not {n_repeats!r}.")
        seed = self._get_sampling().seed
        out_of_bag = OutOfBagEvaluator.from_model(convert_to_training_splits(model), dataset)
        if np.isnan(out_of_bag.tree_counts).all():
            raise InputError("No row is out-of-bag: every tree sampled every row. Fit with bootstrap=True.")
        with show_progress_bar("Shuffling", is_enabled=bool(self.verbose)):
            loss_increases = out_of_bag.compute_permutation_importances(
                dataset, n_repeats, seed, resolve_thread_count(self.n_jobs)
            )
        return Bunch(
            importances=loss_increases,
            importances_mean=loss_increases.mean(axis=1),
            importances_std=loss_increases.std(axis=1),
        )


@dataclass(kw_only=True, repr=False, eq=False)
class BaggedClassifier(Classifier, BaggedEnsemble):
    """Base class of the forest and bagging classifiers."""

    voting: str = "soft"
    class_weight: Any = None

    def _get_class_weight(self) -> Any:
        """Return the class weights for the full table. "balanced_subsample" is applied per bootstrap sample."""
        if self.class_weight == "balanced_subsample":
            return None if self.bootstrap else "balanced"
        return super()._get_class_weight()

    @property
    def oob_decision_function_(self) -> NDArray[np.float64]:
        """ndarray of shape (n_samples, n_classes) : Out-of-bag class probabilities of the training rows.

        NaN for rows that are in-bag for every base estimator. Defined only when `oob_score` is set.
        """
        return self._get_out_of_bag_values()

    def count_votes(self, X: Any) -> NDArray[np.int64]:
        """Count the base estimators that vote for each class, whatever `voting` is set to.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Input rows. Named columns are matched to the training columns by name, others by position.

        Returns
        -------
        vote_counts : ndarray of shape (n_samples, n_classes)
            Number of votes, with columns in the order of `classes_`.
        """
        model = self._fitted_model
        assert model.aggregation is not None
        vote_fractions = replace(model, aggregation=replace(model.aggregation, uses_hard_voting=True)).predict_values(
            X, self.n_jobs
        )
        return np.rint(vote_fractions * len(model.aggregation.tree_weights)).astype(np.int64)

    def describe_votes(self, X: Any) -> list[str]:
        """Describe the votes for each row of `X` in a sentence.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Input rows. Named columns are matched to the training columns by name, others by position.

        Returns
        -------
        descriptions : list of str
            One sentence per row, such as "60 trees say cold, 40 say flu".
        """
        return [format_votes(votes, self.classes_) for votes in self.count_votes(X)]


@dataclass(kw_only=True, repr=False, eq=False)
class BaggedRegressor(Regressor, BaggedEnsemble):
    """Base class of the forest and bagging regressors."""

    @property
    def oob_prediction_(self) -> NDArray[np.float64]:
        """ndarray of shape (n_samples,) or (n_samples, n_outputs) : Out-of-bag predictions for the training rows.

        NaN for rows that are in-bag for every base estimator. Defined only when `oob_score` is set.
        """
        return self._fitted_model.target_schema.decode_predictions(self._get_out_of_bag_values())

    def predict_quantiles(self, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> NDArray[np.float64]:
        """Predict conditional quantiles of the target, as in a quantile regression forest.

        These are quantiles of the target's distribution, not of the estimate of its mean. Each tree contributes one
        training target from the row's leaf, so n trees resolve only levels from 1 / (n + 1) to n / (n + 1). Requires a
        single-output model without `monotonic_cst`.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Input rows. Named columns are matched to the training columns by name, others by position.
        quantiles : float or array-like of shape (n_quantiles,), default=(0.05, 0.5, 0.95)
            Quantile levels, in [0, 1].

        Returns
        -------
        predictions : ndarray of shape (n_samples, n_quantiles) or (n_samples,)
            Predicted quantiles. One-dimensional if `quantiles` is a scalar.
        """
        model, levels = self.model_, np.asarray(quantiles)
        if not len(model.trees.sampled_targets):
            raise InputError("Quantile prediction requires a model fitted on one target column.")
        constraints = (model.training_metadata.tree_parameters or {}).get("monotonic_cst")
        signs = constraints.values() if isinstance(constraints, Mapping) else constraints
        if signs is not None and any(signs):
            raise InputError(
                "Quantiles and intervals are not available with monotonic_cst, which constrains only the leaf values "
                "and not the quantiles of the leaves' targets. Fit without monotonic_cst."
            )
        if levels.ndim > 1 or levels.dtype.kind not in "fiu" or not ((levels >= 0) & (levels <= 1)).all():
            raise InputError(f"quantiles must be a number or a 1-D sequence of numbers in [0, 1], not {quantiles!r}.")
        flat_levels = levels.astype(np.float64).ravel()
        predictions = compute_quantiles(model, model.encode_table(X), flat_levels, resolve_thread_count(self.n_jobs))
        return predictions if levels.ndim else predictions[:, 0]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> NDArray[np.float64]:
        """Predict a central prediction interval for the target of each row of `X`.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Input rows. Named columns are matched to the training columns by name, others by position.
        coverage : float, default=0.9
            Nominal probability that the interval contains the target, in (0, 1). The actual coverage can be lower, so
            check it on a validation set.

        Returns
        -------
        intervals : ndarray of shape (n_samples, 2)
            Lower and upper bounds.
        """
        if not (isinstance(coverage, numbers.Real) and 0 < float(coverage) < 1):
            raise InputError(f"coverage must be a number in (0, 1), not {coverage!r}.")
        return self.predict_quantiles(X, [(1 - coverage) / 2, (1 + coverage) / 2])
