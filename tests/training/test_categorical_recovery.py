"""Trees and their ensembles recover known functions of a categorical column, and ignore a column of noise."""

import numpy as np
import pandas as pd
import pytest

import hornbeam as hb

pytestmark = pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")

LEVEL_COUNTS = [5, 30, 60, 70, 300, 3000]
FOREST_PARAMETERS = {"n_estimators": 20, "random_state": 0, "n_jobs": 1}


def make_table(row_count, level_count, seed):
    """Return a table with a text column, a flag and a number, and the level of each row."""
    generator = np.random.default_rng(seed)
    levels = generator.integers(level_count, size=row_count)
    flags, numbers = generator.integers(2, size=row_count), generator.uniform(-1, 1, row_count)
    return pd.DataFrame({"k": np.char.add("level", levels.astype(str)), "flag": flags, "x": numbers}), levels


def flip_labels(labels, fraction):
    return labels ^ (np.random.default_rng(2).random(len(labels)) < fraction)


@pytest.mark.parametrize("level_count", [*LEVEL_COUNTS, 10**9])
@pytest.mark.parametrize("row_count", [600, 3000])
@pytest.mark.parametrize("estimator", [hb.DecisionTreeClassifier(ccp_alpha="cv"), hb.ID3Classifier()], ids=repr)
def test_tree_prefers_a_useful_column_to_noise(estimator, row_count, level_count):
    X, X_test = (make_table(row_count, level_count, seed)[0][["k", "flag"]] for seed in range(2))
    assert estimator.fit(X, flip_labels(X["flag"], 0.2)).score(X_test, X_test["flag"]) > 0.97


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error"])
@pytest.mark.parametrize("max_features", [1, None])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_identifier_never_displaces_a_useful_column(criterion, max_features, is_weighted):
    X, X_test = (make_table(500, 10**9, seed)[0][["k", "x"]] for seed in range(2))
    weights = np.random.default_rng(0).exponential(size=len(X)) if is_weighted else None
    tree = hb.DecisionTreeRegressor(criterion=criterion, max_features=max_features, random_state=0)
    assert tree.fit(X, X["x"], sample_weight=weights).score(X_test, X_test["x"]) > 0.99


@pytest.mark.parametrize("estimator", [hb.DecisionTreeClassifier(), hb.ID3Classifier()], ids=repr)
def test_unpruned_tree_fits_its_only_column(estimator):
    X, levels = make_table(200, 10**9, 0)
    assert estimator.fit(X[["k"]], levels % 3).score(X[["k"]], levels % 3) == 1


def test_min_impurity_decrease_applies_to_the_undiscounted_gain():
    X, levels = make_table(200, 10**9, 0)
    assert hb.DecisionTreeClassifier(min_impurity_decrease=0.4).fit(X[["k"]], levels % 2).get_n_leaves() == 2


@pytest.mark.parametrize("level_count", LEVEL_COUNTS)
@pytest.mark.parametrize("class_count", [2, 20])
@pytest.mark.parametrize("forest_class", [hb.RandomForestClassifier, hb.ExtraTreesClassifier])
def test_forest_recovers_the_class_of_each_level(forest_class, class_count, level_count):
    X, levels = make_table(max(2000, 12 * level_count), level_count, 0)
    X_test, test_levels = make_table(1000, level_count, 1)
    forest = forest_class(**FOREST_PARAMETERS).fit(X[["k"]], levels % class_count)
    assert forest.score(X_test[["k"]], test_levels % class_count) > 0.97


@pytest.mark.parametrize("level_count", [6, 30, 60, 70, 300, 1000])
@pytest.mark.parametrize("ensemble_class", [hb.RandomForestRegressor, hb.ExtraTreesRegressor, hb.BaggingRegressor])
def test_ensemble_recovers_an_interaction(ensemble_class, level_count):
    (X, levels), (X_test, test_levels) = (make_table(8000, level_count, seed) for seed in range(2))
    y = np.where(levels % 2 == X["flag"], 1, -1) + np.random.default_rng(2).normal(0, 0.3, len(X))
    ensemble = ensemble_class(**FOREST_PARAMETERS).fit(X, y)
    assert ensemble.score(X_test, np.where(test_levels % 2 == X_test["flag"], 1, -1)) > 0.9


@pytest.mark.parametrize("level_count", [60, 70, 300])
def test_adaboost_recovers_an_interaction(level_count):
    (X, levels), (X_test, test_levels) = (make_table(8000, level_count, seed) for seed in range(2))
    booster = hb.AdaBoostClassifier(hb.DecisionTreeClassifier(max_depth=3), n_estimators=10, random_state=0)
    assert booster.fit(X, levels % 2 == X["flag"]).score(X_test, test_levels % 2 == X_test["flag"]) > 0.97


@pytest.mark.parametrize("partner", ["number", "text"])
def test_forest_recovers_an_interaction_with_any_column_type(partner):
    (X, levels), (X_test, test_levels) = (make_table(6000, 500, seed) for seed in range(2))
    y, expected = (levels % 2 == (X["x"] > 0), test_levels % 2 == (X_test["x"] > 0))
    if partner == "text":
        X, X_test = (table.assign(x=np.where(table["x"] > 0, "north", "south")) for table in (X, X_test))
    assert hb.RandomForestClassifier(**FOREST_PARAMETERS).fit(X, y).score(X_test, expected) > 0.97


@pytest.mark.parametrize(
    ("level_count", "class_count", "max_depth"), [(64, 20, 1), (100, 10, 1), (100, 5, 3), (300, 20, 3)]
)
def test_adaboost_recovers_many_classes(level_count, class_count, max_depth):
    (X, levels), (X_test, test_levels) = (make_table(2000, level_count, seed) for seed in range(2))
    booster = hb.AdaBoostClassifier(hb.DecisionTreeClassifier(max_depth=max_depth), random_state=0)
    assert booster.fit(X, levels % class_count).score(X_test, test_levels % class_count) > 0.9


def test_adaboost_does_not_outvote_a_perfect_tree():
    X, levels = make_table(2000, 50, 0)
    for class_count in range(3, 9):
        booster = hb.AdaBoostClassifier(hb.DecisionTreeClassifier(max_depth=3), random_state=0)
        assert booster.fit(X, levels % class_count).score(X, levels % class_count) == 1


def make_small_effect(row_count, level_count, seed):
    """Return a table, a noisy target and its true value: a large effect of `x` plus a unit effect of `k`."""
    X, levels = make_table(row_count, level_count, seed)
    expected = 30 * X["x"] + np.random.default_rng(9).normal(size=level_count)[levels]
    return X, expected + np.random.default_rng(2).normal(0, 0.2, row_count), expected


@pytest.mark.parametrize(
    ("estimator", "row_count", "level_count", "max_error"),
    [
        *((hb.RandomForestRegressor(**FOREST_PARAMETERS), 5000, count, 0.3) for count in (5, 30, 70, 300)),
        (hb.RandomForestRegressor(**FOREST_PARAMETERS), 5000, 60, 0.5),
        (hb.RandomForestRegressor(**FOREST_PARAMETERS), 10_000, 1000, 0.3),
        (hb.ExtraTreesRegressor(**FOREST_PARAMETERS), 5000, 100, 0.3),
        (hb.DecisionTreeRegressor(ccp_alpha="cv"), 5000, 30, 0.45),
        (hb.DecisionTreeRegressor(ccp_alpha="cv"), 5000, 100, 0.8),
    ],
    ids=repr,
)
def test_small_effect_is_recovered_beside_a_large_one(estimator, row_count, level_count, max_error):
    (X, y, _), (X_test, _, expected) = (make_small_effect(row_count, level_count, seed) for seed in range(2))
    assert np.sqrt(np.mean(np.square(estimator.fit(X, y).predict(X_test) - expected))) < max_error


def test_out_of_bag_predictions_use_the_encoding_of_residuals():
    X, y, expected = make_small_effect(5000, 100, 0)
    forest = hb.RandomForestRegressor(n_estimators=40, oob_score=True, random_state=0, n_jobs=1).fit(X, y)
    assert np.sqrt(np.mean(np.square(forest.oob_prediction_ - expected))) < 0.3


def test_pruning_path_describes_the_fitted_tree():
    X, y, _ = make_small_effect(2000, 30, 0)
    path = hb.DecisionTreeRegressor().cost_complexity_pruning_path(X, y)
    tree = hb.DecisionTreeRegressor(ccp_alpha=path.ccp_alphas[-200]).fit(X, y)
    assert np.mean(np.square(tree.predict(X) - y)) == pytest.approx(path.impurities[-200])


@pytest.mark.parametrize(
    "estimator", [hb.DecisionTreeClassifier(), hb.DecisionTreeClassifier(ccp_alpha="cv"), hb.ID3Classifier()], ids=repr
)
def test_identifier_costs_no_accuracy(estimator):
    X, X_test = (make_table(600, 10**9, seed)[0] for seed in range(2))
    y = flip_labels(X["x"] > 0, 0.05)
    scores = [estimator.fit(X[columns], y).score(X_test[columns], X_test["x"] > 0) for columns in (["x"], ["k", "x"])]
    assert scores[1] == scores[0]


@pytest.mark.parametrize("level_count", [30, 60, 70, 300])
@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error"])
def test_outlier_does_not_hide_the_levels(criterion, level_count):
    (X, levels), (X_test, test_levels) = (make_table(3000, level_count, seed) for seed in range(2))
    y = np.append(99_999, 10.0 * (levels[1:] % 7))
    forest = hb.RandomForestRegressor(criterion=criterion, **FOREST_PARAMETERS).fit(X, y)
    assert np.median(np.abs(forest.predict(X_test) - 10 * (test_levels % 7))) < 1


@pytest.mark.parametrize("level_count", LEVEL_COUNTS)
def test_noise_column_does_not_degrade_a_forest(level_count):
    X, X_test = (make_table(2000, level_count, seed)[0] for seed in range(2))
    y = X["x"] + X["flag"] + np.random.default_rng(2).normal(0, 0.5, len(X))
    forest = hb.RandomForestRegressor(**FOREST_PARAMETERS)
    scores = [
        forest.fit(X[columns], y).score(X_test[columns], X_test["x"] + X_test["flag"])
        for columns in (["flag", "x"], ["k", "flag", "x"])
    ]
    assert scores[1] > scores[0] - 0.01


def test_category_lists_do_not_depend_on_the_thread_count():
    X, levels = make_table(20_000, 2000, 0)
    forests = [hb.RandomForestClassifier(n_estimators=16, random_state=0, n_jobs=n_jobs) for n_jobs in (1, 3)]
    probabilities = [forest.fit(X, levels % 5).predict_proba(X[:500]) for forest in forests]
    assert len(forests[0].model_.trees.category_lists) > 0
    np.testing.assert_array_equal(*probabilities)
