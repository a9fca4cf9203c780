"""The booster on categorical columns whose true effect is known, on both sides of the limit of one-byte columns."""

import itertools

import numpy as np
import pandas as pd
import pytest

import hornbeam
from benchmarks.true_functions import make_problem
from hornbeam import GradientBoostingClassifier, GradientBoostingRegressor
from hornbeam.growers.histogram import workspace
from hornbeam.preprocessing import category_binning

pytestmark = pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")

# The distance from the truth, where ignoring every column gives 1. Each bound is far below that of ignoring `k`.
MAX_ERRORS = {
    "main effect": 0.25,
    "small effect": 0.035,
    "interaction": 0.3,
    "many classes": 0.25,
    "spread": 0.5,
    "outlier": 0.1,
    "counts": 0.35,
}


def fit_booster(problem, **parameters):
    parameters = {"n_members": 2, "n_estimators": 200, "random_state": 0, **parameters}
    if problem.loss == "log_loss":
        return GradientBoostingClassifier(**parameters).fit(problem.X, problem.y)
    if problem.quantile:
        parameters["quantile"] = problem.quantile
    return GradientBoostingRegressor(loss=problem.loss, **parameters).fit(problem.X, problem.y)


def measure_error(model, problem):
    return problem.compute_error((model.predict_proba if problem.loss == "log_loss" else model.predict)(problem.X))


@pytest.mark.parametrize("category_count", [5, 30, 62, 63, 300])
@pytest.mark.parametrize("effect", MAX_ERRORS)
def test_effect_is_recovered(effect, category_count):
    training, test = make_problem(effect, category_count, max(3000, 25 * category_count))
    assert measure_error(fit_booster(training), test) < MAX_ERRORS[effect]


@pytest.mark.parametrize(
    ("category_count", "grow_policy"),
    [*itertools.product([30, 200], ["leafwise", "depthwise", "symmetric"]), (3000, "symmetric")],
)
def test_interaction_is_recovered_by_each_grow_policy(category_count, grow_policy):
    training, test = make_problem("interaction", category_count, max(3000, 16 * category_count))
    assert measure_error(fit_booster(training, n_members=1, grow_policy=grow_policy), test) < 0.4


@pytest.mark.parametrize("category_count", [30, 70])
def test_interaction_is_recovered_nearly_as_well_as_by_cell_means(category_count):
    training, test = make_problem("interaction", category_count, 4000)
    cell_mean_error = 0.3 * np.sqrt(2 * category_count / 4000)
    assert measure_error(fit_booster(training, n_members=4, n_estimators=None), test) < 1.5 * cell_mean_error


@pytest.mark.parametrize("grow_policy", ["leafwise", "symmetric"])
def test_noise_is_not_split_while_a_strong_effect_remains(grow_policy):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2000, 4))
    y = 10.0 * (X[:, 0] > 0) + rng.standard_normal(len(X))
    model = GradientBoostingRegressor(n_members=1, grow_policy=grow_policy, max_features=1.0, random_state=0).fit(X, y)
    assert [tree.get_n_leaves() for tree in model.estimators_[:10]] == [2] * 10


def test_interaction_is_recovered_in_balanced_design():
    codes, promotion = np.divmod(np.random.default_rng(0).permutation(8000) % 200, 2)
    X = pd.DataFrame({"k": codes.astype(str), "promotion": promotion})
    y = np.where(codes % 2 == promotion, 1.0, -1.0)
    assert GradientBoostingRegressor(n_members=2, random_state=0).fit(X, y).score(X, y) > 0.95


def test_long_tail_is_learned_from_target_statistics():
    training, test = make_problem("main effect", 3000, 9000)  # 3 rows per category
    error_without_column = np.sqrt(1 / test.truth.var())
    assert measure_error(fit_booster(training), test) < 0.8 * error_without_column


@pytest.mark.parametrize("category_count", [8, 9, 20, 55, 70, 300, 3000, 100_000])
def test_noise_column_does_not_displace_signal(category_count):
    training, test = make_problem("no effect", category_count, 3000)
    model = fit_booster(training)
    assert measure_error(model, test) < 0.27
    assert model.feature_importances_[-1] < 0.1


def make_table_with_rare_and_missing_categories():
    training, _ = make_problem("main effect", 600, 6000, has_long_tail=True)
    X = training.X.assign(narrow=(np.arange(6000) % 20).astype(str))
    X.loc[::9, "k"] = np.nan
    return X, training.y + 3 * X["k"].isna().to_numpy() + np.arange(6000) % 20 % 3


@pytest.mark.parametrize("grow_policy", ["leafwise", "symmetric"])
@pytest.mark.parametrize("rows_per_bin", [0, 10**9], ids=["data-parallel", "feature-parallel"])
def test_wide_splits_do_not_depend_on_thread_count(grow_policy, rows_per_bin, monkeypatch):
    monkeypatch.setattr(workspace, "MIN_WORK_PER_THREAD", 1)
    monkeypatch.setattr(workspace, "DATA_PARALLEL_ROWS_PER_BIN", rows_per_bin)
    X, y = make_table_with_rare_and_missing_categories()
    parameters = {"n_estimators": 6, "n_members": 1, "grow_policy": grow_policy, "random_state": 0}
    serial, parallel = (GradientBoostingRegressor(**parameters, n_jobs=count).fit(X, y) for count in (1, 3))
    assert len(serial.model_.trees.category_lists)
    np.testing.assert_array_equal(serial.model_.trees.category_lists, parallel.model_.trees.category_lists)
    np.testing.assert_array_equal(serial.predict(X), parallel.predict(X))


@pytest.mark.parametrize("bin_limit", [20, 4095])
def test_saved_category_lists_route_rows_as_training_did(bin_limit, tmp_path, monkeypatch):
    monkeypatch.setattr(category_binning, "MAX_BIN_LIMIT", bin_limit)
    X, y = make_table_with_rare_and_missing_categories()
    X_val = X[:1000].astype({"k": object})
    X_val.loc[::5, "k"] = "새 매장"
    model = GradientBoostingRegressor(n_members=1, n_estimators=10, random_state=0).fit(
        X, y, X_val=X_val, y_val=y[:1000]
    )
    hornbeam.save(model, tmp_path / "model.hbm")
    loaded = hornbeam.load(tmp_path / "model.hbm")
    assert len(loaded.model_.trees.category_lists)
    assert np.square(loaded.predict(X_val) - y[:1000]).mean() / 2 == pytest.approx(model.validation_loss_.min())


def test_split_of_only_missing_values_in_wide_column_is_saved(tmp_path):
    X = pd.DataFrame({"k": (np.arange(4000) % 100).astype(str)}).mask(np.arange(4000)[:, None] % 7 == 0)
    y = X["k"].isna().to_numpy(float)
    model = GradientBoostingRegressor(n_estimators=1, learning_rate=1, early_stopping=False, max_leaf_nodes=2)
    hornbeam.save(model.fit(X, y), tmp_path / "model.hbm")
    np.testing.assert_allclose(hornbeam.load(tmp_path / "model.hbm").predict(X), y, atol=1e-5)
