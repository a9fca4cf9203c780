"""Random forest and extra-trees estimators."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from hornbeam.estimators.base import Classifier, publish_estimator
from hornbeam.estimators.base_bagging import BaggedClassifier, BaggedEnsemble, BaggedRegressor
from hornbeam.estimators.cart import (
    CLASSIFICATION_CRITERIA,
    REGRESSION_CRITERIA,
    BaseDecisionTree,
    CartParameters,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
)
from hornbeam.estimators.parameters import accept_numbers
from hornbeam.tree.node_layout import NODE_SECTION


@dataclass(kw_only=True, repr=False, eq=False)
class BaseForest(BaggedEnsemble, CartParameters):
    """Base class of the random forest and extra-trees estimators."""

    _splitter: ClassVar[str] = "best"

    def _get_base_estimator(self) -> BaseDecisionTree:
        tree_class = DecisionTreeClassifier if isinstance(self, Classifier) else DecisionTreeRegressor
        return tree_class(
            splitter=self._splitter, **{field.name: getattr(self, field.name) for field in fields(CartParameters)}
        )

    def decision_path(self, X: Any) -> tuple[csr_matrix, NDArray[np.int64]]:
        """Return the nodes that each row of `X` passes through in each tree.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Input rows. Named columns are matched to the training columns by name, others by position.

        Returns
        -------
        indicator : sparse matrix of shape (n_samples, n_nodes)
            CSR matrix whose entry (i, j) is 1 if row i passes through node j. The nodes of all trees are concatenated.
        n_nodes_ptr : ndarray of shape (n_estimators + 1,)
            Columns `n_nodes_ptr[k]:n_nodes_ptr[k + 1]` of `indicator` belong to tree k.
        """
        return self.model_.find_decision_paths(X, self.n_jobs), self.model_.trees.offsets[:, NODE_SECTION].copy()


@publish_estimator
@dataclass(kw_only=True, repr=False, eq=False)
class RandomForestClassifier(BaggedClassifier, BaseForest):
    """Random forest classifier.

    Fits CART trees on bootstrap samples, considering a random subset of the features at each split, and combines them
    by soft or hard voting.
    """

    criterion: str = "gini"
    max_features: Any = "sqrt"

    _constraint_overrides: ClassVar = {"criterion": (CLASSIFICATION_CRITERIA,), "ccp_alpha": (accept_numbers(0),)}


@publish_estimator
@dataclass(kw_only=True, repr=False, eq=False)
class RandomForestRegressor(BaggedRegressor, BaseForest):
    """Random forest regressor, for one or more targets.

    Fits CART trees on bootstrap samples and averages their predictions. A single-output model also predicts quantiles
    and intervals.
    """

    criterion: str = "squared_error"
    max_features: Any = 1.0

    _constraint_overrides: ClassVar = {"criterion": (REGRESSION_CRITERIA,), "ccp_alpha": (accept_numbers(0),)}


@publish_estimator
@dataclass(kw_only=True, repr=False, eq=False)
class ExtraTreesClassifier(RandomForestClassifier):
    """Extremely randomized trees classifier.

    A forest in which each split is the best of one random threshold per candidate feature. By default, every tree is
    fitted on all rows.
    """

    bootstrap: bool = False

    _splitter: ClassVar[str] = "random"


@publish_estimator
@dataclass(kw_only=True, repr=False, eq=False)
class ExtraTreesRegressor(RandomForestRegressor):
    """Extremely randomized trees regressor, for one or more targets.

    A forest in which each split is the best of one random threshold per candidate feature. By default, every tree is
    fitted on all rows.
    """

    bootstrap: bool = False

    _splitter: ClassVar[str] = "random"
