"""Every split must have the gain of the best split that an exhaustive search finds."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.special import xlogy

import hornbeam


def get_estimator_class(criterion):
    return hornbeam.DecisionTreeClassifier if criterion in ("gini", "entropy") else hornbeam.DecisionTreeRegressor


def compute_weighted_impurity(criterion, y, weights):
    if criterion in ("gini", "entropy"):
        fractions = np.bincount(y, weights) / weights.sum()
        return weights.sum() * (
            1 - fractions @ fractions if criterion == "gini" else -xlogy(fractions, fractions).sum()
        )
    y = y.reshape(len(y), -1)
    mean = np.average(y, axis=0, weights=weights)
    if criterion == "absolute_error":
        return sum((np.abs(column[:, None] - column) @ weights).min() for column in y.T)
    if criterion == "poisson":
        return weights @ xlogy(y, y / mean).sum(axis=1) if mean.all() else np.inf
    return weights @ np.square(y - mean).sum(axis=1)


def compute_split_impurity(criterion, y, weights, left):
    return sum(compute_weighted_impurity(criterion, y[mask], weights[mask]) for mask in (left, ~left))


def enumerate_splits(column):
    """Return the mask of the left rows of every possible split of `column`."""
    missing = column.isna().to_numpy()
    values = sorted(column.dropna().unique())
    if column.dtype.kind == "f":
        masks = [(column <= value).to_numpy() for value in values]
    else:
        subsets = [subset for size in range(len(values)) for subset in combinations(values, size + 1)]
        masks = [column.isin(subset).to_numpy() for subset in subsets]
    return masks + [mask | missing for mask in masks if missing.any()]


def find_min_impurity(criterion, X, y, weights, min_samples_leaf):
    impurities = [
        compute_split_impurity(criterion, y, weights, left)
        for name in X
        for left in enumerate_splits(X[name])
        if min(left.sum(), (~left).sum()) >= min_samples_leaf
    ]
    return min(impurities, default=np.inf)


def generate_target(criterion, output_count, rng, row_count):
    if criterion in ("gini", "entropy"):
        return rng.integers(output_count, size=row_count)
    if criterion == "poisson":
        return rng.poisson(1.5, (row_count, output_count)).squeeze()
    return rng.normal(size=(row_count, output_count)).round(1).squeeze()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("min_samples_leaf", [1, 7])
@pytest.mark.parametrize(
    ("criterion", "output_count"),
    [(name, output_count) for name in ("gini", "entropy") for output_count in (2, 4)]
    + [(name, output_count) for name in ("squared_error", "absolute_error", "poisson") for output_count in (1, 2)],
)
def test_node_splits_minimize_impurity(criterion, output_count, min_samples_leaf, seed):
    rng = np.random.default_rng(seed)
    row_count = 50
    X = pd.DataFrame(
        {
            "number": rng.integers(9, size=row_count).astype(float),
            "letter": rng.choice(list("abcdef"), row_count),
            "pair": rng.choice(list("xy"), row_count),
        }
    )
    X = X.mask(rng.random(X.shape) < 0.15 * (seed > 0))
    y = generate_target(criterion, output_count, rng, row_count)
    weights = rng.uniform(0.1, 3, row_count) if seed % 2 else np.ones(row_count)
    estimator_class = get_estimator_class(criterion)
    model = estimator_class(criterion=criterion, min_samples_leaf=min_samples_leaf, max_depth=3).fit(X, y, weights)

    tree = model.tree_
    node_masks = model.decision_path(X).toarray().T.astype(bool)
    np.testing.assert_array_equal(node_masks.sum(axis=1), tree.n_node_samples)
    assert tree.node_count > 3
    for node in np.flatnonzero(tree.children_left >= 0):
        in_node = node_masks[node]
        masks = node_masks[[tree.children_left[node], tree.children_right[node]]]
        actual = sum(compute_weighted_impurity(criterion, y[mask], weights[mask]) for mask in masks)
        expected = find_min_impurity(criterion, X[in_node], y[in_node], weights[in_node], min_samples_leaf)
        assert actual == pytest.approx(expected)


@pytest.mark.parametrize("category_count", [40, 700])
@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error", "poisson"])
def test_high_cardinality_categories_split_in_order_of_means(criterion, category_count):
    rng = np.random.default_rng(category_count)
    codes = rng.integers(category_count, size=4000)
    y = (rng.random(4000) < rng.random(category_count)[codes]).astype(int)
    weights = rng.uniform(0.1, 3, 4000)
    estimator_class = get_estimator_class(criterion)
    model = estimator_class(criterion=criterion, max_depth=1, categorical_features=[0]).fit(codes[:, None], y, weights)
    left = model.apply(codes[:, None]) == 1
    means = (np.bincount(codes, y * weights) / np.maximum(np.bincount(codes, weights), 1e-9))[codes]
    expected = find_min_impurity(criterion, pd.DataFrame({"mean": means}), y, weights, 1)
    assert compute_split_impurity(criterion, y, weights, left) == pytest.approx(expected)


@pytest.mark.parametrize("category_count", [30, 300])
def test_high_cardinality_categories_group_by_class_in_multiclass_node(category_count):
    rng = np.random.default_rng(0)
    codes = rng.integers(category_count, size=6000)
    y = rng.integers(5, size=category_count)[codes]
    model = hornbeam.DecisionTreeClassifier(categorical_features=[0]).fit(codes[:, None], y)
    assert (model.get_n_leaves(), model.score(codes[:, None], y)) == (5, 1.0)


def test_absolute_error_category_order_is_robust_to_outliers():
    codes = np.arange(3000) % 30
    y = (codes % 2) + np.where(np.arange(3000) < 10, 1e6, 0)
    model = hornbeam.DecisionTreeRegressor(criterion="absolute_error", max_depth=1, categorical_features=[0])
    np.testing.assert_array_equal(model.fit(codes[:, None], y).predict(codes[:, None]), codes % 2)
