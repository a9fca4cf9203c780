"""The histogram grower, against scikit-learn's and against brute force."""

import itertools
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from support import (
    GRADIENT_BOOSTING_ESTIMATORS,
    make_mixed_table,
    make_numeric_table,
    make_single_booster,
    make_target,
    predict_values,
)

from hornbeam import GradientBoostingClassifier, GradientBoostingRegressor
from hornbeam.boosting import booster
from hornbeam.growers.histogram import default_bin, workspace

GROW_POLICIES = ["leafwise", "depthwise", "symmetric"]


def make_rounded_table(row_count=2000, missing_fraction=0.1):
    """Return a table with missing values, rounded so that each distinct value gets a separate bin."""
    X, signal = make_numeric_table(row_count)
    return np.where(np.random.default_rng(1).random(X.shape) < missing_fraction, np.nan, X.round(1)), signal


def fit_single_tree(X, y, **parameters):
    parameters = {"learning_rate": 1, "min_samples_leaf": 1} | parameters
    return make_single_booster(GradientBoostingRegressor, 1, **parameters).fit(X, y)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"l2_regularization": 5.0, "learning_rate": 0.3, "min_samples_leaf": 50},
        {"grow_policy": "depthwise", "max_depth": 4, "max_leaf_nodes": 16},
    ],
    ids=["default", "l2", "depthwise"],
)
@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma", "log_loss"])
def test_predictions_match_scikit_learn(loss, parameters, is_weighted):
    X, signal = make_rounded_table()
    rng = np.random.default_rng(0)
    estimator_class = GRADIENT_BOOSTING_ESTIMATORS[loss != "log_loss"]
    y = signal + rng.standard_normal(len(X)) > 0 if loss == "log_loss" else np.exp(signal / 3)
    weights = rng.choice([0.5, 1, 2], len(X)) if is_weighted else None
    if loss == "poisson":  # Hornbeam's L2 penalty is in units of the mean target
        y /= np.average(y, weights=weights)
    model = make_single_booster(estimator_class, 8, loss=loss, **parameters).fit(X, y, weights)
    reference = getattr(ensemble, "Hist" + estimator_class.__name__)(loss=loss, max_iter=8)
    reference.set_params(**{name: value for name, value in parameters.items() if name != "grow_policy"}).fit(
        X, y, weights
    )
    np.testing.assert_allclose(predict_values(model, X), predict_values(reference, X), atol=1e-6)


def test_monotonic_score_matches_scikit_learn():
    """The trees differ, because scikit-learn only approximates the gain of a bounded step."""
    X, y = make_numeric_table(2000)
    X_test, y_test = make_numeric_table(4000, seed=1)
    constraints = [0, 0, 1, 1, 0, -1]
    model = make_single_booster(GradientBoostingRegressor, 50, monotonic_cst=constraints).fit(X, y)
    reference = ensemble.HistGradientBoostingRegressor(max_iter=50, monotonic_cst=constraints).fit(X, y)
    assert model.score(X_test, y_test) == pytest.approx(reference.score(X_test, y_test), abs=0.015)


def test_multiclass_newton_steps_are_damped():
    X, signal = make_rounded_table()
    y = make_target(GradientBoostingClassifier(), signal, 4)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = make_single_booster(GradientBoostingClassifier, 4, learning_rate=0.2).fit(X, y, weights)
    reference = ensemble.HistGradientBoostingClassifier(max_iter=4, learning_rate=0.2 * 3 / 4).fit(X, y, weights)
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-6)


def compute_residual_error(groups, y):
    return np.square(y - pd.Series(y).groupby(groups).transform("mean")).sum()


@pytest.mark.parametrize("seed", range(4))
def test_stump_selects_optimal_category_subset(seed):
    rng = np.random.default_rng(seed)
    codes = rng.permutation(np.arange(700) % 7)  # equal counts, because smoothing shrinks a rare category
    y = rng.standard_normal(7)[codes] + rng.standard_normal(700)
    X = pd.DataFrame({"level": codes.astype(str)}).mask(codes[:, None] == 0)
    min_error = min(compute_residual_error(subset >> codes & 1, y) for subset in range(1, 64))
    assert np.square(fit_single_tree(X, y, max_depth=1).predict(X) - y).sum() == pytest.approx(min_error)


@pytest.mark.parametrize("seed", range(3))
def test_symmetric_tree_selects_optimal_split_per_level(seed):
    X, y = make_numeric_table(600, 4, seed)
    X = np.where(np.random.default_rng(seed).random(X.shape) < 0.1, np.nan, X.round())
    leaves = np.zeros(600, int)
    candidates = itertools.product(X.T, np.arange(-4.5, 5), (False, True))
    sides = [np.where(np.isnan(x), missing_side, x > threshold) for x, threshold, missing_side in candidates]
    for depth in (1, 2, 3):
        leaves = min((2 * leaves + side for side in sides), key=lambda groups: compute_residual_error(groups, y))
        expected = pd.Series(y).groupby(leaves).transform("mean")
        model = fit_single_tree(X, y, grow_policy="symmetric", max_depth=depth)
        np.testing.assert_allclose(model.predict(X), expected, atol=1e-6)


@pytest.mark.parametrize("grow_policy", GROW_POLICIES)
def test_size_limits_are_exact(grow_policy):
    X, y = make_mixed_table(1000)
    X = X.drop(columns="shop")
    weights = np.random.default_rng(0).lognormal(0, 3, 1000)
    model = make_single_booster(
        GradientBoostingRegressor, grow_policy=grow_policy, min_samples_leaf=17, max_leaf_nodes=200
    )
    trees = model.fit(X, y, weights).estimators_
    assert min(np.unique(tree.apply(X), return_counts=True)[1].min() for tree in trees) == 17
    model.set_params(max_leaf_nodes=11).fit(X, y)
    assert {tree.get_n_leaves() for tree in model.estimators_} == {11}
    model.set_params(max_depth=2).fit(X, y)
    assert {tree.get_depth() for tree in model.estimators_} == {2}
    model.set_params(max_bins=4).fit(X[["size"]], y)
    assert len(np.unique(model.predict(X.dropna()))) == 4


@pytest.mark.parametrize("grow_policy", GROW_POLICIES)
@pytest.mark.parametrize("estimator_class", GRADIENT_BOOSTING_ESTIMATORS)
def test_constrained_predictions_are_monotonic(estimator_class, grow_policy):
    X, signal = make_mixed_table()
    model = estimator_class(
        n_estimators=30, grow_policy=grow_policy, monotonic_cst={"size": 1, "count": -1}, random_state=0
    )
    model.fit(X, make_target(model, signal, 2))
    for name, sign, values in (("size", 1, np.linspace(-3, 3, 9)), ("count", -1, range(8))):
        curves = np.array(
            [predict_values(model, X.assign(**{name: value})).reshape(600, -1)[:, -1] for value in values]
        )
        assert (sign * np.diff(curves, axis=0)).min() >= -1e-12
        assert name == "count" or (curves[-1] - curves[0]).mean() > 0.1


def test_column_sampling_is_uniform():
    X, y = make_numeric_table()
    model = make_single_booster(GradientBoostingRegressor, 300, max_features=1, max_depth=1, learning_rate=0.01)
    model.fit(X, y)
    root_column_counts = np.bincount([tree.tree_.feature[0] for tree in model.estimators_], minlength=6)
    assert np.abs(root_column_counts - 50).max() < 25


THREADING_CASES = [
    (GradientBoostingClassifier, {"subsample": 0.5, "sampling": "goss"}),
    (GradientBoostingClassifier, {"grow_policy": "symmetric", "max_depth": 4, "max_features": 0.5}),
    (GradientBoostingRegressor, {"loss": "huber", "grow_policy": "depthwise", "subsample": 0.7}),
    (GradientBoostingRegressor, {"loss": "quantile", "splitter": "random", "monotonic_cst": {"size": 1}}),
    (GradientBoostingRegressor, {"loss": lambda y, scores: (scores - y, 1.0)}),
]


@pytest.mark.parametrize("rows_per_bin", [0, 1, 10**9])
@pytest.mark.parametrize(("estimator_class", "parameters"), THREADING_CASES)
def test_model_is_bit_identical_across_thread_counts(estimator_class, parameters, rows_per_bin, monkeypatch):
    thread_counts = set()

    def record_thread_count(*arguments):
        growers = workspace.create_growers(*arguments)
        thread_counts.add(len(growers))
        return growers

    monkeypatch.setattr(booster, "create_growers", record_thread_count)
    monkeypatch.setattr(workspace, "MIN_WORK_PER_THREAD", 1)
    monkeypatch.setattr(workspace, "DATA_PARALLEL_ROWS_PER_BIN", rows_per_bin)
    X, signal = make_mixed_table(2003)
    y = make_target(estimator_class(), signal)
    weights = np.random.default_rng(0).lognormal(size=2003)
    serial, *parallel_models = (
        estimator_class(n_estimators=6, n_members=1, random_state=0, n_jobs=thread_count, **parameters).fit(
            X, y, weights
        )
        for thread_count in (1, 2, 3)
    )
    assert thread_counts == {1, 2, 3}
    for parallel in parallel_models:
        np.testing.assert_equal(vars(parallel.model_.trees), vars(serial.model_.trees))
        np.testing.assert_equal(asdict(parallel.model_.training_metadata), asdict(serial.model_.training_metadata))


@pytest.mark.parametrize("grow_policy", GROW_POLICIES)
@pytest.mark.parametrize("thread_count", [1, 3])
def test_non_default_index_does_not_change_trees(grow_policy, thread_count, monkeypatch):
    rng = np.random.default_rng(0)
    X, signal = make_mixed_table(3000)
    rare = pd.DataFrame(np.where(rng.random((3000, 60)) < 0.1, rng.normal(size=(3000, 60)).round(1), [0, np.nan] * 30))
    X = pd.concat([X.drop(columns="shop"), pd.get_dummies(X["shop"]), rare.add_prefix("rare")], axis=1)
    y = signal + rare.fillna(1).iloc[:, :9].sum(axis=1)
    weights = rng.choice([0, 1, 2.5], 3000)
    model = make_single_booster(
        GradientBoostingRegressor, 4, grow_policy=grow_policy, n_jobs=thread_count, subsample=0.8
    )
    monkeypatch.setattr(workspace, "MIN_WORK_PER_THREAD", 1)
    binned_matrices = []

    def record_binned_matrix(binned):
        default_bin.build_non_default_index(binned)
        binned_matrices.append(binned)

    monkeypatch.setattr(workspace, "build_non_default_index", record_binned_matrix)
    indexed_trees = model.fit(X, y, weights).model_.trees
    assert 0 < binned_matrices[0].indexed_row_cost < binned_matrices[0].column_count / 4

    def disable_default_bins(binned):
        binned.default_codes = np.full(binned.column_count, default_bin.NO_DEFAULT_CODE, np.int32)

    monkeypatch.setattr(workspace, "build_non_default_index", disable_default_bins)
    dense_trees = model.fit(X, y, weights).model_.trees
    np.testing.assert_array_equal(indexed_trees.nodes, dense_trees.nodes)
    np.testing.assert_array_equal(indexed_trees.value, dense_trees.value)


def test_index_overflow_falls_back_to_dense_histograms():
    """Only the sampled rows are zeros, so the non-default index exceeds its capacity."""
    X, y = make_numeric_table(3000, 40)
    X[:: 3000 // default_bin.SAMPLE_ROWS + 1] = 0
    X = X.round(1)
    model = make_single_booster(GradientBoostingRegressor, 3)
    reference = ensemble.HistGradientBoostingRegressor(max_iter=3).fit(X, y)
    np.testing.assert_allclose(model.fit(X, y).predict(X), reference.predict(X), atol=1e-6)


def test_unseen_category_may_be_most_frequent_code():
    X = pd.DataFrame({"name": list("abcdefgh") * 25})
    y = np.arange(200) % 8
    model = GradientBoostingRegressor(n_estimators=30).fit(X, y, X_val=X.replace(list("abcdefg"), "z"), y_val=y)
    assert model.predict(X[7:8]) > model.predict(X[:1])
