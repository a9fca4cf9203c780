"""Quantile regression forests: empirical coverage, and exact results where they are known."""

import numpy as np
import pandas as pd
import pytest
from support import get_shared_path, make_ensemble, make_mixed_table, make_numeric_table

from hornbeam import ExtraTreesRegressor, InputError, RandomForestRegressor

PARAMETERS_BY_CASE = {
    "full trees": {},
    "large leaves": {"min_samples_leaf": 20},
    "pruned": {"ccp_alpha": 0.01, "max_depth": 6},
    "absolute error": {"criterion": "absolute_error", "max_depth": 4},
}


def make_heteroscedastic_data(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((row_count, 5))
    return X, 3 * X[:, 0] + (0.2 + 2 * X[:, 1]) * rng.standard_normal(row_count)


@pytest.mark.parametrize("case", PARAMETERS_BY_CASE)
@pytest.mark.parametrize("estimator_class", [RandomForestRegressor, ExtraTreesRegressor])
def test_quantiles_have_nominal_coverage_on_test_rows(estimator_class, case):
    forest = make_ensemble(estimator_class, 60, **PARAMETERS_BY_CASE[case]).fit(*make_heteroscedastic_data(1500, 0))
    X, y = make_heteroscedastic_data(3000, 1)
    quantiles = [0.05, 0.25, 0.5, 0.75, 0.95]
    predictions = forest.predict_quantiles(X, quantiles)
    np.testing.assert_allclose((y[:, None] <= predictions).mean(axis=0), quantiles, atol=0.04)
    np.testing.assert_array_equal(forest.predict_quantiles(X, 0.5), predictions[:, 2])
    np.testing.assert_allclose(forest.predict_interval(X, 0.5), predictions[:, [1, 3]])


def test_interval_width_increases_with_noise():
    X, _ = make_heteroscedastic_data(1000, 1)
    widths = np.diff(
        make_ensemble(RandomForestRegressor, 60).fit(*make_heteroscedastic_data(1500, 0)).predict_interval(X)
    )
    assert widths[X[:, 1] > 0.8].mean() > 1.5 * widths[X[:, 1] < 0.2].mean()


@pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")
@pytest.mark.parametrize("dataset_name", ["abalone", "ames"])
def test_intervals_have_nominal_coverage_on_real_data(dataset_name):
    table = pd.read_parquet(get_shared_path(f"tables/{dataset_name}.parquet")).sample(2900, random_state=0)
    X, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
    low, high = make_ensemble(RandomForestRegressor, 60).fit(X[:1500], y[:1500]).predict_interval(X[1500:]).T
    assert ((low <= y[1500:]) & (y[1500:] <= high)).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e-100)])
def test_single_leaf_trees_predict_target_quantiles(offset, scale):
    y = np.random.default_rng(0).exponential(size=2000)
    quantiles = [0.1, 0.5, 0.9]
    forest = make_ensemble(RandomForestRegressor, 200, bootstrap=False).fit(np.zeros((2000, 1)), offset + scale * y)
    np.testing.assert_allclose(
        (forest.predict_quantiles([[0]], quantiles)[0] - offset) / scale, np.quantile(y, quantiles), 0.1
    )


def test_full_trees_predict_quantiles_of_tree_predictions():
    X, y = make_numeric_table()
    X_test = make_numeric_table(seed=1)[0]
    forest = make_ensemble(RandomForestRegressor, 19, max_bins=None).fit(X, y)
    expected = np.quantile([tree.predict(X_test) for tree in forest], [0, 0.33, 1], axis=0, method="weibull").T
    np.testing.assert_allclose(forest.predict_quantiles(X_test, [0, 0.33, 1]), expected, atol=1e-9)


def test_invalid_quantiles_coverage_and_multi_output_are_rejected():
    X, y = make_mixed_table(50)
    forest = RandomForestRegressor(2).fit(X, y)
    for invalid_value in (95, -0.1, np.nan, "median", None, [[0.5]]):
        with pytest.raises(InputError, match=r"quantiles must be a number or a 1-D sequence of numbers in \[0, 1\]"):
            forest.predict_quantiles(X, invalid_value)
        with pytest.raises(InputError, match=r"coverage must be a number in \(0, 1\)"):
            forest.predict_interval(X, invalid_value)
    with pytest.raises(InputError, match="one target column"):
        forest.fit(X, np.c_[y, y]).predict_quantiles(X)
