"""Transformations of the training data and thread count that must not change a tree."""

import numpy as np
import pytest
from sklearn.base import clone
from support import assert_same_tree, bin_into_classes, make_mixed_table

from hornbeam import DecisionTreeClassifier, DecisionTreeRegressor

CASES = {
    "binary": (DecisionTreeClassifier(random_state=3), lambda signal: bin_into_classes(signal, 2)),
    "entropy": (DecisionTreeClassifier(criterion="entropy"), lambda signal: bin_into_classes(signal, 4)),
    "squared_error": (DecisionTreeRegressor(random_state=3, max_features=3), lambda signal: signal),
    "random_splitter": (DecisionTreeRegressor(random_state=3, splitter="random"), lambda signal: signal),
    "absolute_error": (DecisionTreeRegressor(criterion="absolute_error", max_depth=6), lambda signal: signal),
    "poisson": (DecisionTreeRegressor(criterion="poisson"), lambda signal: np.exp(signal / 2).round()),
    "best_first": (DecisionTreeClassifier(max_leaf_nodes=40), lambda signal: bin_into_classes(signal, 3)),
}


@pytest.fixture(params=CASES)
def make_case(request):
    """Return a function of the row count that returns an estimator factory, `X` and `y`."""
    estimator, make_target = CASES[request.param]

    def build_case(row_count=600):
        X, signal = make_mixed_table(row_count)
        return (lambda **parameters: clone(estimator).set_params(**parameters)), X, make_target(signal)

    return build_case


def test_tree_is_invariant_to_thread_count(make_case):
    create_tree, X, y = make_case(20_000)
    assert_same_tree(create_tree(n_jobs=1).fit(X, y), create_tree(n_jobs=5).fit(X, y), exactly=True)


@pytest.mark.parametrize("scale", [1 / 600, 1e-6, 1e12])
def test_tree_is_invariant_to_weight_scale(make_case, scale):
    create_tree, X, y = make_case()
    assert_same_tree(create_tree().fit(X, y), create_tree().fit(X, y, np.full(len(y), scale)), exactly=True)
    weights = np.random.default_rng(0).integers(1, 4, len(y))
    assert_same_tree(create_tree().fit(X, y, weights), create_tree().fit(X, y, weights * scale))


def test_integer_weights_equal_repeated_rows(make_case):
    create_tree, X, y = make_case()
    X = X.drop(columns="shop")  # with over 8 categories, the test against chance counts rows
    counts = np.random.default_rng(0).integers(4, size=len(y))
    rows = np.repeat(np.arange(len(y)), counts)
    assert_same_tree(create_tree().fit(X, y, counts), create_tree().fit(X.iloc[rows], y[rows]))


def test_zero_weight_rows_are_ignored(make_case):
    create_tree, X, y = make_case()
    weights = np.arange(len(y)) % 3
    X_modified = X.copy()
    y_modified = np.where(weights == 0, 99, y)
    X_modified.loc[weights == 0, ["size", "색", "shop"]] = [1e9, "aaa", None]
    assert_same_tree(create_tree().fit(X, y, weights), create_tree().fit(X_modified, y_modified, weights), exactly=True)


def test_tree_is_invariant_to_row_order(make_case):
    create_tree, X, y = make_case()
    order = np.random.default_rng(0).permutation(len(y))
    assert_same_tree(create_tree().fit(X, y), create_tree().fit(X.iloc[order], y[order]))


def test_leaf_row_counts_match_applied_training_rows(make_case):
    create_tree, X, y = make_case(3000)
    model = create_tree().fit(X, y)
    expected = np.where(model.tree_.children_left < 0, model.tree_.n_node_samples, 0)
    np.testing.assert_array_equal(np.bincount(model.apply(X), minlength=len(expected)), expected)


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson"])
@pytest.mark.parametrize("splitter", ["best", "random"])
def test_predictions_are_monotonic_with_missing_values_and_categories(criterion, splitter):
    X, signal = make_mixed_table()
    model = DecisionTreeRegressor(criterion=criterion, splitter=splitter, monotonic_cst={"size": 1, "count": -1})
    model.set_params(random_state=0).fit(X, np.exp(signal / 2))
    for name, sign, values in (("size", 1, np.linspace(-3, 3, 25)), ("count", -1, range(8))):
        differences = np.diff([model.predict(X.assign(**{name: value})) for value in values], axis=0) * sign
        assert differences.min() >= -1e-12
    assert model.feature_importances_[0] > 0
