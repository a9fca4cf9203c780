"""CART decision tree estimators."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Bunch

from hornbeam.data.column_parameters import resolve_max_features, resolve_monotonic_constraints
from hornbeam.data.dataset import Dataset
from hornbeam.estimators.base import Classifier, Estimator, Regressor, publish_estimator
from hornbeam.estimators.parameters import CLASS_WEIGHT_CONSTRAINTS, accept_strings
from hornbeam.estimators.single_tree import BaseSingleTree
from hornbeam.estimators.tree_view import TreeView, build_tree_view
from hornbeam.estimators.validation import ValidatingEstimator
from hornbeam.exceptions import InputError
from hornbeam.model.model import Model
from hornbeam.runtime.threads import resolve_thread_count
from hornbeam.training.cart import TreeParameters, train_cart_tree
from hornbeam.training.category_evidence import measure_category_evidence
from hornbeam.training.decision_tree import train_column_stumps, train_decision_tree
from hornbeam.training.pruning import CostComplexityPruner
from hornbeam.tree.criteria import get_criterion_names
from hornbeam.tree.structure import Tree

CLASSIFICATION_CRITERIA, REGRESSION_CRITERIA = (
    accept_strings(*get_criterion_names(is_classification=is_classification)) for is_classification in (True, False)
)
# Callers often read `tree_` once per node, so views are cached.
# The cache is outside the estimator so that reading `tree_` does not mutate it.
_tree_views: WeakKeyDictionary[Model, TreeView] = WeakKeyDictionary()


@dataclass(kw_only=True, repr=False, eq=False)
class CartParameters(Estimator):
    """The CART parameters that single trees and forests share."""

    criterion: str
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: Any = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float | str = 0.0
    monotonic_cst: Any = None


@dataclass(kw_only=True, repr=False, eq=False)
class BaseDecisionTree(CartParameters, ValidatingEstimator, BaseSingleTree):
    """Base class of the CART estimators."""

    splitter: str = "best"
    cv: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit a decision tree to the training set (`X`, `y`), and prune it according to `ccp_alpha`.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Training rows. Columns may be numeric, boolean, date or categorical, and may have missing values.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Class labels or regression targets. Only regressors accept several columns. Missing values are not allowed.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative row weights. Rows with weight 0 are ignored. If None, all rows have equal weight.
        groups : array-like of shape (n_samples,), default=None
            Group of each row. The rows of one group stay in one validation fold. Requires `ccp_alpha="cv"`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        dataset = self._get_dataset_builder().build_dataset(X, y, sample_weight, groups)
        self._reject_without_validation("groups", groups)
        cv = self._resolve_cv(X, y, groups)
        parameters = self._resolve_parameters(dataset)
        seed = self._resolve_seed(is_random=parameters.is_random(dataset.column_count))
        return self._set_trained_model(
            train_decision_tree(dataset, parameters, cv, seed, resolve_thread_count(self.n_jobs))
        )

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Compute the pruning path of minimal cost-complexity pruning.

        An unpruned tree is grown on (`X`, `y`). The estimator itself is not modified.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Training rows. Columns may be numeric, boolean, date or categorical, and may have missing values.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Class labels or regression targets. Only regressors accept several columns. Missing values are not allowed.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative row weights. Rows with weight 0 are ignored. If None, all rows have equal weight.

        Returns
        -------
        path : Bunch
            `ccp_alphas` holds the increasing effective alphas at which subtrees are pruned, and `impurities` the total
            leaf impurity of the tree at each alpha.
        """
        dataset = self._build_dataset(X, y, sample_weight)
        parameters = measure_category_evidence(dataset).configure_tree(self._resolve_parameters(dataset))
        seed = self._resolve_seed(is_random=parameters.is_random(dataset.column_count))
        trees = train_cart_tree(
            dataset, parameters, dataset.get_weighted_rows(), seed, resolve_thread_count(self.n_jobs)
        )
        alphas, impurities = CostComplexityPruner.from_tree(trees.unpack_tree(0)).compute_path()
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def _uses_validation_folds(self) -> bool:
        return isinstance(self.ccp_alpha, str)

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        # scikit-learn's estimator checks pass a list of index pairs to every estimator that has a `cv` parameter.
        self._reject_without_validation("cv", None if isinstance(self.cv, list) else self.cv)

    def _reject_without_validation(self, name: str, value: Any) -> None:
        """Raise `InputError` if the argument `name` has a `value` although the fit holds out no rows."""
        if value is not None and not self._uses_validation_folds():
            raise InputError(
                f"{name} has no effect with ccp_alpha={self.ccp_alpha}. Set ccp_alpha='cv', or omit {name}."
            )

    def _resolve_parameters(self, dataset: Dataset, column_count: int | None = None) -> TreeParameters:
        """Resolve the parameters for `dataset`. `column_count` is the number of columns to use; None means all."""
        return TreeParameters(
            criterion=self.criterion,
            splitter=self.splitter,
            max_depth=self.max_depth,
            min_samples_split=self.min_samples_split,
            min_samples_leaf=self.min_samples_leaf,
            min_weight_fraction_leaf=self.min_weight_fraction_leaf,
            max_features=resolve_max_features(self.max_features, column_count or dataset.column_count),
            max_leaf_nodes=self.max_leaf_nodes,
            min_impurity_decrease=self.min_impurity_decrease,
            ccp_alpha=self.ccp_alpha,
            monotonic_constraints=resolve_monotonic_constraints(self.monotonic_cst, dataset),
        )

    def _fit_stumps(self, dataset: Dataset, fractions: NDArray[np.float64]) -> list[tuple[Tree, None, None]]:
        """Return each column's best split of the rows that reach a node, which are those with `fractions` > 0."""
        return [
            (stump, None, None)
            for stump in train_column_stumps(dataset, self._resolve_parameters(dataset), fractions > 0)
        ]

    @property
    def tree_(self) -> TreeView:
        """TreeView : The nodes as read-only arrays, with the attribute names of scikit-learn's `tree_`."""
        if self.model_ not in _tree_views:
            _tree_views[self.model_] = build_tree_view(self.model_)
        return _tree_views[self.model_]

    @property
    def max_features_(self) -> int:
        """int : The value of `max_features` resolved to a number of features."""
        return resolve_max_features(self.model_.parameters["max_features"], self.n_features_in_)

    @property
    def ccp_alpha_(self) -> float:
        """float : The complexity parameter used for pruning; with `ccp_alpha="cv"`, the selected value."""
        return self.model_.training_metadata.ccp_alpha or 0.0

    @property
    def cv_results_(self) -> Bunch:
        """Bunch : The cross-validated pruning curve. Defined only when `ccp_alpha="cv"` or `cv` is set.

        It has three arrays of shape (n_alphas,): the candidate `alphas`, the number of `leaves` at each, and the mean
        validation `losses`.
        """
        if (curve := self.model_.training_metadata.pruning_curve) is None:
            raise AttributeError("cv_results_ requires fitting with ccp_alpha='cv'.")
        return Bunch(alphas=curve.alphas, leaves=curve.leaf_counts, losses=curve.losses)


@publish_estimator
@dataclass(kw_only=True, repr=False, eq=False)
class DecisionTreeClassifier(Classifier, BaseDecisionTree):
    """CART decision tree classifier.

    Grows a binary tree with exact splits, and handles categorical features and missing values natively. The parameters
    follow scikit-learn's.
    """

    criterion: str = "gini"
    class_weight: Any = None

    _constraint_overrides: ClassVar = {
        "criterion": (CLASSIFICATION_CRITERIA,),
        "class_weight": CLASS_WEIGHT_CONSTRAINTS,
    }


@publish_estimator
@dataclass(kw_only=True, repr=False, eq=False)
class DecisionTreeRegressor(Regressor, BaseDecisionTree):
    """CART decision tree regressor, for one or more targets.

    Grows a binary tree with exact splits, and handles categorical features and missing values natively. The parameters
    follow scikit-learn's.
    """

    criterion: str = "squared_error"

    _constraint_overrides: ClassVar = {"criterion": (REGRESSION_CRITERIA,)}


def is_native_tree(estimator: Any) -> bool:
    """Return whether an ensemble may grow and evaluate the trees of `estimator` without calling its methods.

    That holds for a CART estimator, unless a subclass overrides how it fits or predicts.
    """
    tree_class = DecisionTreeClassifier if isinstance(estimator, Classifier) else DecisionTreeRegressor
    return isinstance(estimator, tree_class) and all(
        getattr(type(estimator), name, None) is getattr(tree_class, name, None)
        for name in ("fit", "predict", "predict_proba")
    )
