"""Base class shared by the CART, ID3, C4.5 and C5.0 estimators."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from hornbeam.estimators.base import Estimator
from hornbeam.model.model import Model


class BaseSingleTree(Estimator):
    """Base class with the inspection methods of single-tree estimators."""

    @property
    def _single_tree_model(self) -> Model:
        """The fitted model. Raises `InputError` if it is a boosted C5.0 model or a rule set."""
        self.model_.require_single_tree()
        return self.model_

    def get_depth(self) -> int:
        """Return the depth of the tree.

        Returns
        -------
        depth : int
            Maximum number of splits on a path from the root to a leaf.
        """
        return int(self.model_.tree.depth.max())

    def get_n_leaves(self) -> int:
        """Return the number of leaves of the tree.

        Returns
        -------
        n_leaves : int
            Number of leaves.
        """
        return self.model_.tree.leaf_count

    def apply(self, X: Any) -> NDArray[np.int64]:
        """Return the index of the leaf that each row of `X` reaches.

        Where C4.5 or C5.0 would distribute a row over several branches, the branch with the largest training weight is
        followed.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Input rows. Named columns are matched to the training columns by name, others by position.

        Returns
        -------
        leaf_indices : ndarray of shape (n_samples,)
            Node index of each row's leaf.
        """
        return self._single_tree_model.find_leaf_ids(X, self.n_jobs)[:, 0]

    def decision_path(self, X: Any) -> csr_matrix:
        """Return the nodes that each row of `X` passes through.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            Input rows. Named columns are matched to the training columns by name, others by position.

        Returns
        -------
        indicator : sparse matrix of shape (n_samples, n_nodes)
            CSR matrix whose entry (i, j) is 1 if row i passes through node j.
        """
        return self._single_tree_model.find_decision_paths(X, self.n_jobs)
