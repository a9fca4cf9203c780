"""Gradient boosting estimators."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import UndefinedMetricWarning

from hornbeam.boosting.gradient_boosting import train_gradient_boosting
from hornbeam.boosting.merge import get_booster_tree_range, get_boosting_history, truncate_boosters
from hornbeam.boosting.state import TRAINING, VALIDATION
from hornbeam.estimators.base import Regressor, publish_estimator
from hornbeam.estimators.base_ensemble import LazyEstimators, get_warm_start_model
from hornbeam.estimators.boosting_parameters import BoostingParameters
from hornbeam.estimators.callbacks import IterativeEstimator
from hornbeam.estimators.parameters import (
    CALLABLE,
    CLASS_WEIGHT_CONSTRAINTS,
    NONE,
    UNSTORED_VALUE,
    accept_integers,
    accept_strings,
)
from hornbeam.estimators.staged import StagedClassifier, StagedEstimator
from hornbeam.exceptions import InputError
from hornbeam.inference.traversal import accumulate_leaf_values
from hornbeam.model.model import Model
from hornbeam.objectives.losses import REGRESSION_LOSSES
from hornbeam.runtime.monitor import IterationMonitor
from hornbeam.runtime.progress import show_progress_bar
from hornbeam.runtime.threads import resolve_thread_count

DEFAULT_ALPHA = 0.9
_SHARED_CONSTRAINTS = {
    "n_estimators": (accept_integers(1), NONE),
    "min_samples_leaf": (accept_integers(1), NONE),
    "splitter": (accept_strings("best", "random"), NONE),
    "max_bins": (accept_integers(2, 255),),
    "class_weight": CLASS_WEIGHT_CONSTRAINTS,
}


@dataclass(kw_only=True, repr=False, eq=False)
class BaseGradientBoosting(IterativeEstimator, BoostingParameters, StagedEstimator):
    """Base class of the histogram-based gradient boosting estimators."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        **params: Any,
    ) -> Self:
        """Fit the gradient boosting model to the training set (`X`, `y`).

        Early stopping uses (`X_val`, `y_val`) if they are passed. Otherwise each booster holds out a fold of the
        training rows, according to `early_stopping`, `validation_fraction` and `cv`. If the rows are ordered by a date
        column, it holds out a late period instead, and is then refitted on all rows.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Training rows. Columns may be numeric, boolean, date or categorical, and may have missing values.
        y : array-like of shape (n_samples,)
            Class labels or regression target. Missing values are not allowed.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative row weights. Rows with weight 0 are ignored. If None, all rows have equal weight.
        groups : array-like of shape (n_samples,), default=None
            Group of each row, such as its customer. The rows of a group are held out together.
        X_val : {array-like, sparse matrix, dataframe} of shape (n_val_samples, n_features), default=None
            Validation rows for early stopping. Must be passed together with `y_val`.
        y_val : array-like of shape (n_val_samples,), default=None
            Target of the validation rows.
        sample_weight_val : array-like of shape (n_val_samples,), default=None
            Weights of the validation rows.
        **params : dict
            Metadata that is routed to the callbacks, if metadata routing is enabled.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        builder = self._get_dataset_builder()
        dataset = builder.build_dataset(X, y, sample_weight, groups)
        validation = None
        if X_val is not None and y_val is not None:
            validation = builder.encode_like(dataset, X_val, y_val, sample_weight_val, suffix="_val")
        elif X_val is not None or y_val is not None or sample_weight_val is not None:
            raise InputError("X_val and y_val must be passed together.")
        previous_model = get_warm_start_model(self, dataset)
        config = self._resolve_parameters(
            dataset,
            len(dataset.get_weighted_rows()),
            has_validation=validation is not None,
            has_groups=groups is not None,
            cv=self._resolve_cv(X, y, groups),
            previous_model=previous_model,
        )

        def train(monitor: IterationMonitor | None) -> Model:
            thread_count = resolve_thread_count(self.n_jobs)
            # Early iterations often predict one class only, for which a metric such as precision is undefined.
            warning_filter = warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning)
            with (
                show_progress_bar("Fitting", is_enabled=bool(self.verbose)),
                warning_filter if config.scoring else nullcontext(),
            ):
                return train_gradient_boosting(dataset, validation, config, previous_model, thread_count, monitor)

        metadata = {
            "sample_weight": sample_weight,
            "groups": groups,
            "X_val": X_val,
            "y_val": y_val,
            "sample_weight_val": sample_weight_val,
        }
        max_iterations = max(booster_config.n_estimators for booster_config in config.booster_configs)
        return self._run_training(train, max_iterations, X, y, metadata, params)

    def truncate(self, iteration_count: int) -> Self:
        """Return a new estimator with only the first iterations of each booster.

        Parameters
        ----------
        iteration_count : int
            Number of iterations to keep, from 1 to `best_iteration_`.

        Returns
        -------
        estimator : object
            A fitted estimator that predicts as `staged_predict` does after that iteration. This one is not modified.
        """
        if not (constraint := accept_integers(1, self.best_iteration_)).accepts(iteration_count):
            raise InputError(f"iteration_count must be {constraint.description}, not {iteration_count!r}.")
        return copy.copy(self)._set_model(truncate_boosters(self.model_, int(iteration_count)))

    def get_resolved_params(self) -> list[dict[str, Any]]:
        """Return the values that the parameters took in `fit`, including those chosen from the data.

        Returns
        -------
        parameters : list of dict
            One dict per booster, keyed by parameter name. `n_estimators` is the limit; see `member_rounds_`.
        """
        if (parameters := get_boosting_history(self.model_).resolved_parameters) is None:
            raise InputError("get_resolved_params requires a refit: release 0.1 did not store these values.")
        return [dict(booster_parameters) for booster_parameters in parameters]

    def _iter_staged_raw_scores(self, X: Any) -> Iterator[tuple[NDArray[np.float64], Any]]:
        """Yield the raw scores after each iteration, adding that iteration's trees from every booster in place."""
        model = self.model_
        assert model.aggregation is not None
        table = model.encode_table(X)
        output_count = len(model.aggregation.base_score)
        raw_scores = model.aggregation.initialize_raw_scores(table.row_count)
        if has_large_origin := model.predictor.has_large_origin:
            raw_scores[:] = 0
        boosters = range(len(get_boosting_history(model).iteration_counts))
        for first_tree in range(0, self.n_estimators_ * output_count, output_count):
            for booster in boosters:
                if trees := get_booster_tree_range(model, booster)[first_tree : first_tree + output_count]:
                    accumulate_leaf_values(
                        model.tree_buffers, table, raw_scores, resolve_thread_count(self.n_jobs), trees
                    )
            yield raw_scores + model.aggregation.base_score if has_large_origin else raw_scores, model.aggregation

    @property
    def n_estimators_(self) -> int:
        """int : Number of boosting iterations retained, as the maximum over the boosters."""
        return max(self.member_rounds_)

    @property
    def n_iter_(self) -> int:
        """int : Alias of `n_estimators_`."""
        return self.n_estimators_

    @property
    def best_iteration_(self) -> int:
        """int : Number of iterations that early stopping kept. Alias of `n_estimators_`."""
        return self.n_estimators_

    @property
    def member_rounds_(self) -> list[int]:
        """list of int : Number of boosting iterations retained by each booster."""
        return list(get_boosting_history(self.model_).iteration_counts)

    @property
    def estimators_(self) -> Sequence[Any]:
        """sequence of DecisionTreeRegressor : Each fitted tree, as a regressor that predicts its raw score update.

        Trees are ordered by booster, then by iteration. With more than two classes, an iteration has one tree per
        class.
        """
        return LazyEstimators(self.model_)

    @property
    def train_loss_(self) -> NDArray[np.float64]:
        """ndarray of shape (n_iterations + 1,) : Training loss, averaged over the boosters.

        The first entry is the loss before the first iteration. Iterations that early stopping discarded are included.
        """
        return _average_curves([curve[:, TRAINING] for curve in get_boosting_history(self.model_).loss_curves])

    @property
    def validation_loss_(self) -> NDArray[np.float64]:
        """ndarray of shape (n_iterations + 1,) : Validation loss, averaged over the boosters.

        The entries correspond to those of `train_loss_`. Empty without early stopping.
        """
        return _average_curves([curve[:, VALIDATION] for curve in get_boosting_history(self.model_).loss_curves])

    @property
    def validation_score_(self) -> NDArray[np.float64]:
        """ndarray of shape (n_iterations + 1,) : The metric of `scoring`, averaged over the boosters.

        Greater is better, so "loss" gives the negative of `validation_loss_`, whose entries these correspond to.
        """
        curves = get_boosting_history(self.model_).score_curves
        return _average_curves(curves) if curves else -self.validation_loss_


def _average_curves(curves: list[NDArray[np.float64]]) -> NDArray[np.float64]:
    """Return the mean of the boosters' `curves`, each padded with its last value. Those without values are omitted."""
    if not (curves := [curve for curve in curves if not np.isnan(curve).all()]):
        return np.empty(0)
    max_length = max(map(len, curves))
    return np.mean([np.pad(curve, (0, max_length - len(curve)), "edge") for curve in curves], axis=0)


@publish_estimator
@dataclass(kw_only=True, repr=False, eq=False)
class GradientBoostingClassifier(StagedClassifier, BaseGradientBoosting):
    """Histogram-based gradient boosting classifier.

    By default, the model averages several boosters with different settings, each stopped early on its own validation
    fold. Parameters left as None are chosen from the training data.
    """

    loss: Any = "log_loss"
    class_weight: Any = None

    _constraint_overrides: ClassVar = _SHARED_CONSTRAINTS | {
        "loss": (accept_strings("log_loss", UNSTORED_VALUE, listed_count=1), CALLABLE)
    }


@publish_estimator
@dataclass(kw_only=True, repr=False, eq=False)
class GradientBoostingRegressor(Regressor, BaseGradientBoosting):
    """Histogram-based gradient boosting regressor, for a single target.

    By default, the model averages several boosters with different settings, each stopped early on its own validation
    fold. Parameters left as None are chosen from the training data.
    """

    loss: Any = "squared_error"
    alpha: float = DEFAULT_ALPHA
    quantile: float | None = None

    _constraint_overrides: ClassVar = _SHARED_CONSTRAINTS | {
        "loss": (accept_strings(*REGRESSION_LOSSES, UNSTORED_VALUE, listed_count=-1), CALLABLE)
    }
    _is_single_output: ClassVar[bool] = True
    # scikit-learn's estimator checks overwrite `alpha`, as a linear model's penalty, unless this attribute exists.
    alphas: ClassVar[None] = None

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        if self.quantile is not None and self.loss != "quantile":
            raise InputError(f"quantile applies to loss='quantile' only, not to {self.loss!r}.")

    def _get_quantile_level(self) -> float:
        """Also reject an unused `alpha`. `_validate_parameters` cannot, since saved models with one must load."""
        if self.alpha != DEFAULT_ALPHA and self.loss not in ("quantile", "huber"):
            raise InputError(
                f"alpha={self.alpha} applies to loss='quantile' and loss='huber' only, not to {self.loss!r}."
            )
        if self.quantile is not None and self.alpha not in (DEFAULT_ALPHA, self.quantile):
            raise InputError(f"alpha={self.alpha} and quantile={self.quantile} both set the quantile level. Set one.")
        return self.quantile or self.alpha
