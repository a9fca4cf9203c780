"""ID3, C4.5 and C5.0 classifiers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.column_types import ColumnType
from hornbeam.data.dataset import Dataset
from hornbeam.data.labels import find_class_indices, list_labels
from hornbeam.data.sparse import MAX_DENSIFIED_CELLS
from hornbeam.estimators.base import Classifier, publish_estimator
from hornbeam.estimators.base_ensemble import LazyEstimators
from hornbeam.estimators.parameters import CLASS_WEIGHT_CONSTRAINTS, accept_integers, accept_strings
from hornbeam.estimators.single_tree import BaseSingleTree
from hornbeam.exceptions import InputError
from hornbeam.model.metadata import TrainingMetadata
from hornbeam.model.model import Model
from hornbeam.runtime.threads import resolve_thread_count
from hornbeam.training.cart import resolve_row_limit
from hornbeam.training.quinlan.c50 import train_c50
from hornbeam.training.quinlan.trees import (
    QuinlanParameters,
    build_c45_config,
    build_id3_config,
    compute_case_weights,
    find_intervals,
    grow_stump,
    train_quinlan_tree,
)
from hornbeam.tree.packed import pack_tree
from hornbeam.tree.structure import Tree

DEFAULT_CONFIDENCE = 0.25


@dataclass(kw_only=True, repr=False, eq=False)
class BaseQuinlanClassifier(Classifier, BaseSingleTree):
    """Base class of the classifiers that grow multiway trees with Quinlan's algorithms."""

    max_depth: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a decision tree to the training set (`X`, `y`).

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Training rows. Columns may be numeric, boolean, date or categorical, and may have missing values.
        y : array-like of shape (n_samples,)
            Class labels. Missing values are not allowed.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative row weights. Rows with weight 0 are ignored. If None, all rows have equal weight.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        dataset = self._build_dataset(X, y, sample_weight)
        case_weights = compute_case_weights(dataset.weights, dataset.row_count)
        tree = train_quinlan_tree(dataset, self._resolve_parameters(dataset), case_weights)
        return self._set_trained_model(Model.from_dataset(dataset, pack_tree(tree), TrainingMetadata()))

    def _build_dataset(self, X: Any, y: Any, sample_weight: Any) -> Dataset:
        """Also reject a sparse matrix that is too large to densify, since the multiway grower needs dense input."""
        dataset = super()._build_dataset(X, y, sample_weight)
        if dataset.table.is_sparse:
            raise InputError(
                f"{type(self).__name__} converts sparse input to dense, but X has more than "
                f"{MAX_DENSIFIED_CELLS:,} cells. Use DecisionTreeClassifier, an ensemble, or X.toarray()."
            )
        return dataset

    def _resolve_parameters(self, dataset: Dataset) -> QuinlanParameters:
        """Resolve the estimator's parameters for `dataset`."""
        raise NotImplementedError

    def _get_column_order(self, column_count: int) -> NDArray[np.int64]:
        """Return the order in which columns are searched, which breaks ties. It is shuffled if there is a seed."""
        seed = self._resolve_seed(is_random=False)
        return (
            np.arange(column_count)
            if seed is None
            else np.random.RandomState(seed % (1 << 32)).permutation(column_count)
        )

    def _fit_stumps(
        self, dataset: Dataset, fractions: NDArray[np.float64]
    ) -> list[tuple[Tree, float | None, float | None]]:
        """Return each column's best split, gain and gain ratio for the rows that reach a node with `fractions`."""
        config = self._resolve_parameters(dataset)
        return [grow_stump(dataset, config, column, fractions) for column in range(len(config.column_order))]


@publish_estimator
@dataclass(kw_only=True, repr=False, eq=False)
class ID3Classifier(BaseQuinlanClassifier):
    """ID3 decision tree classifier.

    A split has one branch per category, or per bin of a numeric feature. The tree is not pruned.
    """

    criterion: str = "entropy"
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    max_leaf_nodes: int | None = None
    max_bins: int = 5

    _constraint_overrides: ClassVar = {
        "criterion": (accept_strings("entropy", "gini", "log_loss"),),
        "max_bins": (accept_integers(2, 255),),
    }

    def _resolve_parameters(self, dataset: Dataset) -> QuinlanParameters:
        row_count = len(dataset.get_weighted_rows())
        min_samples_split, min_samples_leaf = (
            resolve_row_limit(limit, row_count) for limit in (self.min_samples_split, self.min_samples_leaf)
        )
        return QuinlanParameters(
            build_id3_config(self.criterion, self.max_depth, min_samples_split, min_samples_leaf, self.max_leaf_nodes),
            find_intervals(dataset, np.flatnonzero(dataset.category_counts == 0), self.max_bins),
            self._get_column_order(len(dataset.category_counts)),
            max_leaves=self.max_leaf_nodes,
        )


@publish_estimator
@dataclass(kw_only=True, repr=False, eq=False)
class C45Classifier(BaseQuinlanClassifier):
    """C4.5 decision tree classifier (release 8, as implemented by Weka's J48).

    Splits are selected by gain ratio, rows with missing values are distributed over the branches as fractional
    instances, and the tree is simplified by error-based pruning.
    """

    confidence: float | None = DEFAULT_CONFIDENCE
    min_samples_leaf: int = 2
    prune: bool = True
    class_weight: Any = None

    _constraint_overrides: ClassVar = {
        "class_weight": CLASS_WEIGHT_CONSTRAINTS,
        "min_samples_leaf": (accept_integers(1),),
    }

    def _build_dataset(self, X: Any, y: Any, sample_weight: Any) -> Dataset:
        """Also reject an unused `confidence`. `_validate_parameters` cannot, since saved models with one must load."""
        dataset = super()._build_dataset(X, y, sample_weight)
        if not (self.prune or getattr(self, "rules", False)) and self.confidence not in (DEFAULT_CONFIDENCE, None):
            raise InputError(
                f"confidence={self.confidence} applies only to pruning, and has no effect with prune=False."
            )
        return dataset

    def _resolve_parameters(self, dataset: Dataset) -> QuinlanParameters:
        columns = dataset.schema.columns
        group_categories = getattr(self, "group_categories", False)
        boolean_columns = np.flatnonzero([column.column_type == ColumnType.BOOLEAN for column in columns])
        return QuinlanParameters(
            build_c45_config(
                self.confidence or DEFAULT_CONFIDENCE,
                self.min_samples_leaf,
                self.max_depth,
                groups_categories=group_categories,
            ),
            find_intervals(dataset, boolean_columns, 2),
            self._get_column_order(len(columns)),
            is_pruned=bool(self.prune) and self.confidence is not None,
        )


@publish_estimator
@dataclass(kw_only=True, repr=False, eq=False)
class C50Classifier(C45Classifier):
    """C5.0 classifier: C4.5 with category grouping, boosting, rule sets, winnowing and misclassification costs.

    It is implemented from published descriptions, so its results differ from those of Quinlan's program.
    """

    group_categories: bool = True
    trials: int = 1
    rules: bool = False
    winnow: bool = False
    costs: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a decision tree, a boosted ensemble or a rule set to the training set (`X`, `y`).

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Training rows. Columns may be numeric, boolean, date or categorical, and may have missing values.
        y : array-like of shape (n_samples,)
            Class labels. Missing values are not allowed.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative row weights. Rows with weight 0 are ignored. If None, all rows have equal weight.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        dataset = self._build_dataset(X, y, sample_weight)
        dataset = replace(dataset, target_schema=replace(dataset.target_schema, costs=self._build_cost_matrix(dataset)))
        model = train_c50(
            dataset,
            self._resolve_parameters(dataset),
            trial_count=self.trials,
            uses_rules=self.rules,
            uses_winnowing=self.winnow,
            seed=self._resolve_seed(is_random=False) if self.winnow else None,
            thread_count=resolve_thread_count(self.n_jobs),
        )
        return self._set_trained_model(model)

    def _serialize_tree_parameters(self) -> dict[str, Any] | None:
        is_ensemble = self.trials > 1 or self.rules
        return self._serialize_parameters() | {"trials": 1, "rules": False} if is_ensemble else None

    def _resolve_parameters(self, dataset: Dataset) -> QuinlanParameters:
        """Weight each class by its misclassification cost, so that its branches survive pruning (Ting, 2002)."""
        costs = self._build_cost_matrix(dataset)
        class_weights = None if costs is None or not costs.any() else np.maximum(costs.sum(axis=1) / costs.sum(), 1e-6)
        return replace(super()._resolve_parameters(dataset), class_costs=class_weights)

    def _build_cost_matrix(self, dataset: Dataset) -> NDArray[np.float64] | None:
        """Return `costs` as a matrix indexed by (true class, predicted class), or None if it is not set."""
        if self.costs is None:
            return None
        classes = dataset.target_schema.classes
        try:
            if isinstance(self.costs, Mapping):
                costs = 1 - np.eye(len(classes))
                for labels, cost in self.costs.items():
                    true_index, predicted_index = find_class_indices(classes, labels)
                    if min(true_index, predicted_index) < 0:
                        raise KeyError(labels)
                    costs[true_index, predicted_index] = cost
            elif hasattr(self.costs, "loc"):
                costs = np.array(self.costs.loc[classes, classes], np.float64)
            else:
                costs = np.array(self.costs, np.float64)
            if costs.shape != (len(classes),) * 2 or not (np.isfinite(costs) & (costs >= 0)).all():
                raise ValueError
        except ValueError, TypeError, KeyError:
            raise InputError(
                f"costs must contain finite numbers >= 0 for pairs of the classes {list_labels(classes)[:20]}, as a "
                "dict keyed by (true class, predicted class) or as a square matrix with one row per true class."
            ) from None
        return costs

    def _serialize_parameters(self) -> dict[str, Any]:
        """Also convert a DataFrame passed as `costs` to a dict."""
        parameters = super()._serialize_parameters()
        if hasattr(self.costs, "loc"):
            parameters["costs"] = self.costs.stack().to_dict()
        return parameters

    @property
    def winnowed_(self) -> list[str]:
        """list of str : Names of the features that winnowing dropped. Empty unless `winnow=True`."""
        columns = self.model_.training_metadata.winnowed_columns
        return [] if columns is None else [self.model_.schema.names[column] for column in columns]

    @property
    def n_trials_(self) -> int:
        """int : Number of boosting trials retained.

        Boosting ends early at a trial that makes no errors or too many.
        """
        return len(self.model_.trial_sizes)

    @property
    def n_rules_(self) -> int:
        """int : Total number of rules over all trials, excluding default rules. Defined only when `rules=True`."""
        if not self.model_.parameters["rules"]:
            raise AttributeError("n_rules_ requires fitting with rules=True.")
        return len(self.model_.trees) - self.n_trials_

    @property
    def estimators_(self) -> Sequence[Any]:
        """sequence of C50Classifier : The fitted tree of each trial. Defined only when `rules=False`."""
        if self.model_.parameters["rules"]:
            raise AttributeError(
                "estimators_ is not defined for a rule set (rules=True). Use export_rules to print it."
            )
        return LazyEstimators(self.model_)
