"""Base class shared by bagging and AdaBoost, which take an `estimator` parameter."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from sklearn.base import is_classifier, is_regressor
from sklearn.utils import Tags, get_tags

from hornbeam.estimators.base import Classifier
from hornbeam.estimators.base_ensemble import BaseEnsemble
from hornbeam.estimators.cart import DecisionTreeClassifier, DecisionTreeRegressor, is_native_tree
from hornbeam.estimators.external import ExternalEnsemble
from hornbeam.exceptions import InputError


@dataclass(kw_only=True, repr=False, eq=False)
class MetaEstimator(BaseEnsemble):
    """Base class of ensembles that fit clones of a user-supplied base estimator.

    It must be listed last among a subclass's bases, so that `estimator` is the first positional parameter.
    """

    estimator: Any = field(default=None, kw_only=False)

    _default_max_depth: ClassVar[int | None] = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            input_tags = get_tags(self.estimator).input_tags
            tags.input_tags.allow_nan, tags.input_tags.sparse = input_tags.allow_nan, input_tags.sparse
        return tags

    def _complete_model(self, model: Any) -> Any:
        return model if isinstance(model, ExternalEnsemble) else super()._complete_model(model)

    def _get_base_estimator(self) -> Any:
        tree_class = DecisionTreeClassifier if isinstance(self, Classifier) else DecisionTreeRegressor
        return tree_class(max_depth=self._default_max_depth) if self.estimator is None else self.estimator

    def _validate_parameters(self) -> None:
        """Also validate the base estimator's task and parameters, and reject parameters that are set on both."""
        super()._validate_parameters()
        base_estimator = self._get_base_estimator()
        if (is_regressor if isinstance(self, Classifier) else is_classifier)(base_estimator):
            raise InputError(f"estimator cannot be a {type(base_estimator).__name__} in a {type(self).__name__}.")
        if is_native_tree(base_estimator):
            base_estimator._validate_parameters()
            if base_estimator.ccp_alpha == "cv":
                raise InputError(
                    "ccp_alpha of an ensemble's base estimator must be a number, not 'cv': averaging already reduces "
                    "the variance that pruning would."
                )
            if base_estimator.cv is not None:
                raise InputError("cv has no effect on an ensemble's base estimator, which is not validated. Omit it.")
            for name in ("class_weight", "categorical_features"):
                if getattr(self, name, None) is not None and getattr(base_estimator, name) is not None:
                    raise InputError(
                        f"{name} is set on both the {type(self).__name__} and its base estimator. Set it on only one."
                    )
        elif self.categorical_features is not None and not isinstance(self.categorical_features, str):
            raise InputError(
                f"categorical_features has no effect with a {type(base_estimator).__name__} as estimator, which "
                "receives X unchanged. Set it on the base estimator."
            )

    def _get_class_weight(self) -> Any:
        class_weight = super()._get_class_weight()
        base_estimator = self._get_base_estimator()
        return (
            base_estimator._get_class_weight()
            if class_weight is None and is_native_tree(base_estimator)
            else class_weight
        )

    def _get_categorical_features(self) -> Any:
        categorical_features = self.categorical_features
        base_estimator = self._get_base_estimator()
        return (
            base_estimator.categorical_features
            if categorical_features is None and is_native_tree(base_estimator)
            else categorical_features
        )
