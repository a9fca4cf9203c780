"""Estimator base classes. A fitted estimator holds a `Model` and derives its fitted attributes from it."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from hornbeam.data.alignment import require_aligned_indexes
from hornbeam.data.dataset import Dataset
from hornbeam.data.dataset_builder import DatasetBuilder
from hornbeam.data.schema import are_positional_names
from hornbeam.data.task import Task
from hornbeam.estimators.docstrings import document_estimator
from hornbeam.estimators.external import ExternalEnsemble
from hornbeam.estimators.parameters import Constraint, check_integer_limits, validate_parameters
from hornbeam.estimators.pickling import deserialize_fitted_model, serialize_fitted_model
from hornbeam.exceptions import ExternalModelError
from hornbeam.metrics.scorers import score_labels
from hornbeam.model.model import Model
from hornbeam.model.ordered_splits import convert_to_stored_splits


@dataclass(kw_only=True, repr=False, eq=False)
class Estimator(BaseEstimator):
    """Base class of all Hornbeam estimators. The dataclass fields are the constructor parameters."""

    categorical_features: Any = None
    random_state: Any = None
    n_jobs: int | None = None

    # Constraints that replace those in `PARAMETERS` for this class, by parameter name.
    _constraint_overrides: ClassVar[dict[str, tuple[Constraint, ...]]] = {}
    _is_single_output: ClassVar[bool] = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_model" in state:
            state["model_"] = serialize_fitted_model(state.pop("_model"))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if "model_" in state:
            state["_model"] = deserialize_fitted_model(state.pop("model_"))
        super().__setstate__(state)

    @property
    def model_(self) -> Model:
        """Model : The fitted model, which holds everything that a model file stores.

        Not available for an ensemble whose base estimator is not a Hornbeam CART tree.
        """
        if isinstance(self._fitted_model, ExternalEnsemble):
            estimator_class = type(self._fitted_model.estimators[0])
            raise ExternalModelError(
                f"The base estimator of this {type(self).__name__} is "
                f"{estimator_class.__module__}.{estimator_class.__name__}. "
                "Ensembles of this type support prediction and pickling, but saving, exporting, "
                "explanations, leaf indices and quantiles require Hornbeam's DecisionTreeClassifier or "
                "DecisionTreeRegressor as the base estimator, with fit and predict not overridden."
            )
        return self._fitted_model

    @property
    def _fitted_model(self) -> Model | ExternalEnsemble:
        """The fitted model or external ensemble. Raises `NotFittedError` before `fit`."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._model

    @property
    def n_features_in_(self) -> int:
        """int : Number of features seen during `fit`."""
        return len(self._fitted_model.schema.columns)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """ndarray of shape (n_features_in_,) : Names of the features seen during `fit`.

        Defined only when `X` had column names.
        """
        schema = self._fitted_model.schema
        if not schema.has_column_names or are_positional_names(schema.names):
            raise AttributeError("feature_names_in_ is not defined: X had no column names during fit.")
        return np.array(schema.names, object)

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """ndarray of shape (n_features_in_,) : Impurity-based feature importances.

        Each value is the feature's fraction of the total impurity decrease (the split gain in gradient boosting). The
        values sum to 1, or are all 0 if the model has no splits.
        """
        return self._fitted_model.compute_feature_importances()

    def predict(self, X: Any) -> NDArray:
        """Predict the class or regression target of each row of `X`.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Input rows. Named columns are matched to the training columns by name, others by position.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            Predicted class labels or target values. Two-dimensional only for multi-output regression.
        """
        return self._fitted_model.predict(X, self.n_jobs)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """Render a fitted single tree as SVG in a notebook."""
        if self.__sklearn_is_fitted__() and self._fitted_model.aggregation is None:
            from hornbeam.plotting.svg import export_svg

            return {"text/plain": repr(self), "image/svg+xml": export_svg(self)}
        return super()._repr_mimebundle_(**options)

    def _get_parameters(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _serialize_parameters(self) -> dict[str, Any]:
        """Return the parameters as data that a model file can store."""
        return {name: _serialize_value(value) for name, value in self._get_parameters().items()}

    def _get_categorical_features(self) -> Any:
        return self.categorical_features

    def _get_class_weight(self) -> Any:
        return getattr(self, "class_weight", None)

    def _validate_parameters(self) -> None:
        validate_parameters(self._get_parameters(), self._constraint_overrides)

    def _get_dataset_builder(self) -> DatasetBuilder:
        """Validate the parameters, and return the builder that encodes this estimator's data."""
        check_integer_limits(self._get_parameters())
        self._validate_parameters()
        return DatasetBuilder(
            estimator_name=type(self).__name__,
            task=Task.CLASSIFICATION if isinstance(self, Classifier) else Task.REGRESSION,
            is_single_output=self._is_single_output,
            categorical_features=self._get_categorical_features(),
            class_weight=self._get_class_weight(),
        )

    def _build_dataset(self, X: Any, y: Any, sample_weight: Any) -> Dataset:
        return self._get_dataset_builder().build_dataset(X, y, sample_weight)

    def _serialize_tree_parameters(self) -> dict[str, Any] | None:
        """Return the parameters with which each tree of an ensemble becomes an estimator of its own."""
        return None

    def _complete_model(self, model: Model) -> Model:
        """Return `model`, the result of a training function, with this estimator's name and parameters."""
        model = convert_to_stored_splits(model)
        metadata = replace(model.training_metadata, tree_parameters=self._serialize_tree_parameters())
        parameters = self._serialize_parameters()
        return replace(model, estimator_name=type(self).__name__, parameters=parameters, training_metadata=metadata)

    def _set_trained_model(self, model: Model) -> Self:
        return self._set_model(self._complete_model(model))

    def _set_model(self, model: Model | ExternalEnsemble) -> Self:
        self._model = model
        return self

    def _resolve_seed(self, is_random: bool) -> int | None:
        """Return the integer seed for a fit, derived from `random_state`.

        Return None if `random_state` is None and the fit uses no randomness (`is_random` is false), so that the same
        data gives the same model.
        """
        if isinstance(self.random_state, np.random.RandomState) or (self.random_state is None and is_random):
            return int((self.random_state or np.random).randint(1 << 31))
        return None if self.random_state is None else int(self.random_state) % (1 << 63)


def publish_estimator[Class: type](estimator_class: Class) -> Class:
    """Complete the docstring of a public estimator class, and name it `hornbeam.<class>` in pickles."""
    estimator_class.__module__ = "hornbeam"
    return document_estimator(estimator_class)


def _serialize_value(value: Any) -> Any:
    """Serialize a parameter value: a nested estimator becomes a dict, and a callable becomes True."""
    if isinstance(value, Estimator):
        return {"estimator": type(value).__name__, "parameters": value._serialize_parameters()}
    return True if callable(value) else value


class Classifier(ClassifierMixin):
    """Mixin with the fitted attributes and prediction methods of all classifiers."""

    _fitted_model: Model | ExternalEnsemble
    n_jobs: int | None

    @property
    def classes_(self) -> NDArray:
        """ndarray of shape (n_classes,) : Class labels, sorted."""
        return self._fitted_model.target_schema.classes

    @property
    def n_classes_(self) -> int:
        """int : Number of classes."""
        return len(self.classes_)

    @property
    def n_outputs_(self) -> int:
        """int : Number of target columns, which is always 1 for a classifier."""
        return 1

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Predict the class probabilities of each row of `X`.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Input rows. Named columns are matched to the training columns by name, others by position.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            Class probabilities, with columns in the order of `classes_`.
        """
        return self._fitted_model.predict_values(X, self.n_jobs)

    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """Predict the class log-probabilities of each row of `X`.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Input rows. Named columns are matched to the training columns by name, others by position.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            Natural logarithm of `predict_proba`; `-inf` where the probability is 0.
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of `predict(X)` against `y`.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Input rows. Named columns are matched to the training columns by name, others by position.
        y : array-like of shape (n_samples,)
            True class labels, of any type that `fit` accepts.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights. If None, all rows have equal weight.

        Returns
        -------
        score : float
            The weighted accuracy.
        """
        require_aligned_indexes(X, y=y, sample_weight=sample_weight)
        predictions = self.predict(X)
        return score_labels(self.classes_, y, predictions, sample_weight)


class Regressor(RegressorMixin):
    """Mixin with the tags and fitted attributes of all regressors."""

    _fitted_model: Model | ExternalEnsemble
    _is_single_output: ClassVar[bool]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = not self._is_single_output
        return tags

    @property
    def n_outputs_(self) -> int:
        """int : Number of target columns seen during `fit`."""
        return self._fitted_model.output_count

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the R² of `predict(X)` against `y`.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Input rows. Named columns are matched to the training columns by name, others by position.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            True target values.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights. If None, all rows have equal weight.

        Returns
        -------
        score : float
            The weighted R².
        """
        require_aligned_indexes(X, y=y, sample_weight=sample_weight)
        y = np.ma.filled(y.astype(float), np.nan) if isinstance(y, np.ma.MaskedArray) else y
        return super().score(X, y, sample_weight)
