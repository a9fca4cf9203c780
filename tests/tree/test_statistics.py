"""Results that kernels compute from packed trees, compared with those of the unpacked trees."""

import numpy as np
import pytest
from scipy.sparse import hstack
from support import make_mixed_table, make_target

import hornbeam as hb

X, SIGNAL = make_mixed_table(1500)


def compute_reference_importances(nodes):
    """Return the normalized impurity decrease per column of the `tree_` attribute `nodes`."""
    weighted_impurity = nodes.impurity * nodes.weighted_n_node_samples
    is_split = nodes.children_left >= 0
    gains = weighted_impurity - weighted_impurity[nodes.children_left] - weighted_impurity[nodes.children_right]
    return np.bincount(nodes.feature[is_split], gains[is_split], X.shape[1]) / gains[is_split].sum()


@pytest.mark.parametrize("estimator_class", [hb.RandomForestClassifier, hb.ExtraTreesRegressor])
def test_forest_paths_and_importances_match_its_trees(estimator_class):
    forest = estimator_class(5, random_state=0)
    forest.fit(X, make_target(forest, SIGNAL))
    assert len(forest.model_.derived_features)
    trees = list(forest.estimators_)
    paths, node_offsets = forest.decision_path(X)
    assert (paths != hstack([tree.decision_path(X) for tree in trees])).nnz == 0
    assert np.diff(node_offsets).tolist() == [tree.tree_.node_count for tree in trees]
    expected = np.mean([compute_reference_importances(tree.tree_) for tree in trees], axis=0)
    np.testing.assert_allclose(forest.feature_importances_, expected, atol=1e-9)
