"""CART trees on extreme targets and weights, and on degenerate tables."""

import pickle

import numpy as np
import pytest

from hornbeam import DecisionTreeClassifier, DecisionTreeRegressor

STEP_TARGET = np.arange(40) >= 20


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson"])
@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (1e-9, 1e-9), (1e140, 1e140), (1e-140, 1e-140)])
def test_tree_is_invariant_to_target_offset_and_scale(criterion, offset, scale):
    X = np.arange(40)[:, None]
    y = offset + scale * STEP_TARGET
    model = DecisionTreeRegressor(criterion=criterion, ccp_alpha="cv").fit(X, y)
    assert (model.get_n_leaves(), model.feature_importances_[0]) == (2, 1.0)
    np.testing.assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_weights_spanning_40_orders_of_magnitude_fit_all_rows(criterion):
    rng = np.random.default_rng(0)
    X, y = rng.random((300, 2)), rng.integers(3, size=300)
    model = DecisionTreeClassifier(criterion=criterion).fit(X, y, 10.0 ** rng.uniform(-20, 20, 300))
    assert model.score(X, y) == 1


def test_tree_of_depth_1199_fits_and_pickles():
    X, y = np.arange(1200)[:, None], np.arange(1200) % 2
    model = pickle.loads(pickle.dumps(DecisionTreeClassifier().fit(X, y)))
    assert (model.get_depth(), model.score(X, y), model.decision_path(X).sum(axis=1).max()) == (1199, 1.0, 1200)


def test_zero_gain_split_is_accepted_for_xor():
    X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert DecisionTreeClassifier().fit(X, [0, 1, 1, 0]).predict(X).tolist() == [0, 1, 1, 0]


def test_constant_and_all_missing_columns_predict_mean():
    X = np.array([[np.nan, 1, "a", None]] * 4, object)
    assert DecisionTreeRegressor().fit(X, [1, 2, 3, 6]).predict(X).tolist() == [3] * 4


def test_unique_category_per_row_fits_with_bounded_category_lists():
    ids, y = np.arange(50_000)[:, None], np.random.default_rng(0).random(50_000)
    model = DecisionTreeRegressor(categorical_features=[0]).fit(ids, y)
    np.testing.assert_array_equal(model.predict(ids), y)
    assert len(model.model_.tree.category_codes) < 10 * len(y)
