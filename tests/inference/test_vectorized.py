"""Vectorized prediction, which must be bit-identical to traversal."""

import numpy as np
import pandas as pd
import pytest
from support import (
    BOOSTING_ESTIMATORS,
    make_ensemble,
    make_mixed_table,
    make_numeric_table,
    make_single_booster,
    make_target,
)

from hornbeam import GradientBoostingRegressor, RandomForestClassifier, RandomForestRegressor
from hornbeam.inference import category_tables, vectorized
from hornbeam.inference.traversal import accumulate_leaf_values

pytestmark = pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")


def assert_vectorized_matches_traversal(estimator, X, thread_count=1):
    model = estimator.model_
    table = model.encode_table(X)
    expected = model.aggregation.initialize_raw_scores(len(X))
    accumulate_leaf_values(model.tree_buffers, table, expected, 1, range(len(model.trees)))
    actual = model.aggregation.initialize_raw_scores(len(X))
    ensemble = vectorized.build_vectorized_ensemble(model.tree_buffers)
    vectorized.accumulate_vectorized(ensemble, table, actual, thread_count)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("estimator_class", [*BOOSTING_ESTIMATORS, RandomForestClassifier, RandomForestRegressor])
def test_all_column_types_match_traversal(estimator_class, monkeypatch):
    monkeypatch.setattr(vectorized, "MIN_EVALUATIONS_PER_THREAD", 1)
    X, signal = make_mixed_table(3000)
    estimator = make_ensemble(estimator_class, 6, max_depth=5).fit(X, make_target(estimator_class(), signal))
    X_test = make_mixed_table(1000, seed=1)[0]
    X_test.loc[::7, ["색", "shop"]] = "new"
    X_test.loc[::11, "size"] = np.inf
    X_test.loc[::13, "size"] = -np.inf
    for row_count, thread_count in ((1, 1), (255, 1), (257, 2), (1000, 3)):
        assert_vectorized_matches_traversal(estimator, X_test[:row_count], thread_count)


@pytest.mark.parametrize("category_count", [2, 6, 7, 8, 15, 61, 62, 63, 64, 200])
def test_category_counts_at_plane_boundaries_match_traversal(category_count):
    rng = np.random.default_rng(0)
    codes = rng.integers(category_count + 2, size=3000)
    X = pd.DataFrame({"level": codes.astype(str)}).mask(codes[:, None] == category_count)
    y = rng.standard_normal(category_count + 2)[codes]
    is_seen = codes <= category_count
    assert_vectorized_matches_traversal(
        make_single_booster(GradientBoostingRegressor, 3).fit(X[is_seen], y[is_seen]), X
    )


def test_category_tables_above_size_limit_fall_back_to_traversal(monkeypatch):
    codes = np.arange(3000) % 100
    X = pd.DataFrame({"level": codes.astype(str)})
    estimator = make_single_booster(GradientBoostingRegressor, 20).fit(X, np.sin(codes))
    ensemble = vectorized.build_vectorized_ensemble(estimator.model_.tree_buffers)
    assert ensemble.category_tables.table_counts[0] > 1
    monkeypatch.setattr(category_tables, "MAX_TABLE_BYTES", len(ensemble.category_tables.entries) - 1)
    assert vectorized.build_vectorized_ensemble(estimator.model_.tree_buffers) is None


def test_threshold_values_and_missing_only_split_match_traversal():
    x = np.r_[np.arange(2550) % 255, [np.nan] * 100][:, None]
    y = np.nan_to_num(np.sin(x[:, 0] ** 2), nan=9)
    estimator = make_single_booster(GradientBoostingRegressor, 2, max_leaf_nodes=256, min_samples_leaf=1).fit(x, y)
    assert estimator.estimators_[0].get_n_leaves() > 250
    assert_vectorized_matches_traversal(estimator, np.r_[np.arange(-1, 256, 0.5), np.nan, np.inf, -np.inf][:, None])


@pytest.mark.parametrize("parameters", [{"max_depth": None}, {"max_depth": 7, "max_bins": None}])
def test_too_many_leaves_or_thresholds_fall_back_to_traversal(parameters):
    X, y = make_numeric_table(2000)
    estimator = make_ensemble(RandomForestRegressor, 20, **parameters).fit(X[:, :1], y)
    assert vectorized.build_vectorized_ensemble(estimator.model_.tree_buffers) is None
    np.testing.assert_allclose(
        estimator.predict(X[:, :1]), np.mean([tree.predict(X[:, :1]) for tree in estimator], axis=0)
    )
