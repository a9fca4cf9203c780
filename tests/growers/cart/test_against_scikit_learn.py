"""Without tied gains, the tree equals scikit-learn's. Non-uniform weights and multi-row leaves prevent ties."""

import numpy as np
import pytest
from sklearn import tree as sklearn_tree
from support import bin_into_classes, make_numeric_table

import hornbeam

GROWTH_LIMITS = [
    {"min_samples_leaf": 9},
    {"max_depth": 3, "min_samples_leaf": 12},
    {"min_samples_split": 0.2, "min_samples_leaf": 0.02},
    {"max_leaf_nodes": 11, "min_samples_leaf": 6},
    {"min_impurity_decrease": 0.006, "min_samples_leaf": 8},
    {"min_weight_fraction_leaf": 0.04},
    {"ccp_alpha": 0.007, "min_samples_leaf": 8},
]
TASKS = [
    ("gini", 2),
    ("gini", 5),
    ("entropy", 2),
    ("entropy", 5),
    ("squared_error", 1),
    ("squared_error", 3),
    ("poisson", 1),
    ("poisson", 2),
]


def make_training_data(criterion, output_count, rounded=False):
    X, signal = make_numeric_table(700)
    # Sums of these weights are exact. With inexact sums, rounding makes scikit-learn split pure nodes.
    weights = np.random.default_rng(1).integers(512, 2048, len(X)) / 1024
    if rounded:  # columns with at most 255 distinct values use the BYTES layout and the SIMD scan
        X = np.round(X * 16) / 16
    if criterion in ("gini", "entropy"):
        return "DecisionTreeClassifier", X, bin_into_classes(signal, output_count), weights
    y = np.column_stack([signal, X[:, 4] + signal / 2, X[:, 5] ** 2][:output_count]).squeeze()
    return "DecisionTreeRegressor", X, np.exp(y / 2) if criterion == "poisson" else y, weights


def assert_same_model(class_name, X, y, weights, **parameters):
    model = getattr(hornbeam, class_name)(**parameters).fit(X, y, weights)
    reference = getattr(sklearn_tree, class_name)(**parameters, random_state=0).fit(X, y, weights)
    method = "predict_proba" if "Classifier" in class_name else "predict"
    X_test = make_numeric_table(500, seed=5)[0]
    np.testing.assert_allclose(getattr(model, method)(X_test), getattr(reference, method)(X_test), atol=1e-9)
    np.testing.assert_allclose(model.feature_importances_, reference.feature_importances_, atol=1e-9)
    assert (model.get_depth(), model.get_n_leaves()) == (reference.get_depth(), reference.get_n_leaves())
    for attribute in ("impurity", "n_node_samples", "weighted_n_node_samples"):
        path_sums = [tree.decision_path(X_test) @ getattr(tree.tree_, attribute) for tree in (model, reference)]
        np.testing.assert_allclose(*path_sums, atol=1e-8)
    return model


@pytest.mark.parametrize("limits", GROWTH_LIMITS, ids=lambda limits: next(iter(limits)))
@pytest.mark.parametrize(("criterion", "output_count"), TASKS)
@pytest.mark.parametrize("rounded", [False, True])
def test_tree_matches_scikit_learn(criterion, output_count, limits, rounded):
    assert_same_model(*make_training_data(criterion, output_count, rounded), criterion=criterion, **limits)


@pytest.mark.parametrize("output_count", [1, 2])
def test_absolute_error_matches_scikit_learn(output_count):
    assert_same_model(
        *make_training_data("absolute_error", output_count), criterion="absolute_error", min_samples_leaf=15
    )


@pytest.mark.parametrize(
    ("criterion", "output_count"), [("gini", 2), ("entropy", 2), ("squared_error", 1), ("poisson", 1)]
)
def test_monotonic_constraints_match_scikit_learn(criterion, output_count):
    constraints = [0, 0, -1, 1, 1, 0]
    assert_same_model(
        *make_training_data(criterion, output_count),
        criterion=criterion,
        monotonic_cst=constraints,
        min_samples_leaf=12,
    )


@pytest.mark.parametrize("class_weight", ["balanced", {0: 5, 2: 0.5}])
def test_class_weights_match_scikit_learn(class_weight):
    class_name, X, y, weights = make_training_data("gini", 5)
    model = hornbeam.DecisionTreeClassifier(class_weight=class_weight, max_depth=3).fit(X, np.minimum(y, 2))
    reference = sklearn_tree.DecisionTreeClassifier(class_weight=class_weight, max_depth=3).fit(X, np.minimum(y, 2))
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(X))
    assert_same_model(class_name, X, y, weights, class_weight={0: 5, 2: 0.5}, max_depth=3)


def test_missing_value_branches_match_scikit_learn():
    class_name, X, y, weights = make_training_data("squared_error", 1)
    X[np.random.default_rng(2).random(X.shape) < 0.15] = np.nan
    model = hornbeam.DecisionTreeRegressor(min_samples_leaf=10).fit(X, y, weights)
    reference = getattr(sklearn_tree, class_name)(min_samples_leaf=10).fit(X, y, weights)
    np.testing.assert_allclose(model.predict(X), reference.predict(X))


@pytest.mark.parametrize(("criterion", "output_count"), [("gini", 5), ("entropy", 2), ("squared_error", 1)])
def test_pruning_path_matches_scikit_learn(criterion, output_count):
    class_name, X, y, weights = make_training_data(criterion, output_count)
    model, reference = (
        getattr(library, class_name)(criterion=criterion, min_samples_leaf=8).cost_complexity_pruning_path(
            X, y, weights
        )
        for library in (hornbeam, sklearn_tree)
    )
    np.testing.assert_allclose(model.ccp_alphas, reference.ccp_alphas, atol=1e-12)
    np.testing.assert_allclose(model.impurities, reference.impurities, atol=1e-12)


@pytest.mark.parametrize("parameters", [{"splitter": "random"}, {"max_features": 2}], ids=str)
def test_randomized_trees_match_scikit_learn_in_error_and_leaf_count(parameters):
    X, y = make_numeric_table(1500)

    def compute_mean_metrics(library):
        trees = [library.DecisionTreeRegressor(**parameters, random_state=seed, max_depth=7) for seed in range(40)]
        predictions = np.mean([tree.fit(X[:1000], y[:1000]).predict(X[1000:]) for tree in trees], axis=0)
        return np.mean((predictions - y[1000:]) ** 2), np.mean([tree.get_n_leaves() for tree in trees])

    np.testing.assert_allclose(compute_mean_metrics(hornbeam), compute_mean_metrics(sklearn_tree), rtol=0.1)
