"""SHAP values, compared with brute-force Shapley values, the estimator's predict and the `shap` package."""

import gc
import itertools
import math
import tracemalloc
import weakref

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from support import make_mixed_table, make_numeric_table, make_target

import hornbeam as hb
from hornbeam.tree.conditions import compute_branch_fractions, get_branches

pytestmark = pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")
X, SIGNAL = make_mixed_table(400)
X_TEST = make_mixed_table(70, seed=1)[0]
ESTIMATORS = [
    hb.DecisionTreeClassifier(max_depth=5),
    hb.DecisionTreeRegressor(max_leaf_nodes=20),
    hb.ID3Classifier(max_leaf_nodes=40),
    hb.C45Classifier(min_samples_leaf=8),
    hb.C50Classifier(trials=2, min_samples_leaf=12),
    hb.RandomForestClassifier(2, max_depth=5, random_state=0),
    hb.ExtraTreesRegressor(2, max_depth=5, random_state=0),
    hb.GradientBoostingRegressor(n_estimators=2, n_members=2, max_leaf_nodes=9, random_state=0),
    hb.GradientBoostingClassifier(n_estimators=1, early_stopping=False, max_leaf_nodes=9),
]


def compute_conditional_expectation(model, tree, node, column_values, known_columns):
    """Return the expected value of the subtree at `node` for each row, given only its `known_columns`."""
    column = tree.column[node]
    if column < 0:
        return tree.value[node] * np.ones((len(column_values[0]), 1))
    total = 0
    for child, condition in get_branches(tree, node):
        fraction = tree.weight[child] / tree.weight[node]
        if column in known_columns:
            unseen_code = model.schema.category_counts[column]
            fraction = compute_branch_fractions(tree, node, child, condition, column_values[column], unseen_code)[
                :, None
            ]
        total = total + fraction * compute_conditional_expectation(model, tree, child, column_values, known_columns)
    return total


def compute_shapley_values(model, table):
    """Return the Shapley values of the rows of `table`, by enumerating all subsets of the columns."""
    row_count, column_count = table.shape
    aggregation = model.aggregation
    encoded = model.encode_table(table)
    rows = np.arange(row_count, dtype=np.int32)
    column_values = [encoded.read_column(column, rows) for column in range(column_count)]
    output_count = model.trees.output_count if aggregation is None else len(aggregation.base_score)
    values = np.zeros((row_count, column_count, output_count))
    for tree_index in range(len(model.trees)):
        tree = model.unpack_tree(tree_index)
        tree_weight = 1 if aggregation is None else aggregation.tree_weights[tree_index] * aggregation.score_scale
        first_output = 0 if aggregation is None else aggregation.output_offsets[tree_index]
        tree_values = values[:, :, first_output : first_output + model.trees.output_count]
        for subset_size in range(column_count + 1):
            for subset in itertools.combinations(range(column_count), subset_size):
                subset_value = tree_weight * compute_conditional_expectation(model, tree, 0, column_values, subset)
                for column in range(column_count):
                    is_member = column in subset
                    subset_count = math.comb(column_count - 1, subset_size - is_member)
                    tree_values[:, column] += subset_value * (1 if is_member else -1) / column_count / subset_count
    return values


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_shap_values_match_brute_force(estimator):
    estimator = clone(estimator).fit(X, make_target(estimator, SIGNAL))
    result = hb.shap_values(estimator, X_TEST)
    np.testing.assert_allclose(
        result.values, compute_shapley_values(estimator.model_, X_TEST).reshape(result.values.shape), atol=1e-10
    )


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    "estimator",
    [
        *ESTIMATORS,
        hb.AdaBoostClassifier(n_estimators=9),
        hb.C50Classifier(rules=True),
        hb.RandomForestClassifier(5, voting="hard"),
        hb.BaggingRegressor(max_features=0.5),
    ],
    ids=repr,
)
def test_shap_values_sum_to_model_output(estimator, class_count):
    estimator = clone(estimator).fit(X, make_target(estimator, SIGNAL, class_count))
    result = hb.shap_values(estimator, X_TEST)
    total = result.base_values + result.values.sum(axis=1)
    if result.unit == "votes":
        total /= total.sum(axis=1, keepdims=True)
    predict = next(
        getattr(estimator, name)
        for name in ("decision_function", "predict_proba", "predict")
        if hasattr(estimator, name)
    )
    np.testing.assert_allclose(total, predict(X_TEST), atol=1e-7)


def test_shap_values_sum_to_prediction_in_deep_tree():
    rng = np.random.default_rng(0)
    table = (rng.random((600, 200)) < 0.015).astype(float)
    y = rng.standard_normal(600)
    estimator = hb.DecisionTreeRegressor().fit(table, y)
    result = hb.shap_values(estimator, table)
    assert estimator.get_depth() > 60
    np.testing.assert_allclose(result.base_values + result.values.sum(axis=1), estimator.predict(table), atol=1e-9)


def test_shap_package_matches_and_plots_values():
    shap = pytest.importorskip("shap")
    import matplotlib.pyplot as plt

    table, y = make_numeric_table()
    parameters = {"n_estimators": 1, "bootstrap": False, "min_samples_leaf": 10}
    actual = hb.shap_values(hb.DecisionTreeRegressor(min_samples_leaf=10).fit(table, y), table)
    expected = shap.TreeExplainer(RandomForestRegressor(**parameters).fit(table, y))(table)
    np.testing.assert_allclose(actual.values, expected.values, atol=1e-9)

    plt.switch_backend("agg")
    X_ascii = X.drop(columns="색")
    explanation = hb.shap_values(hb.RandomForestClassifier(3).fit(X_ascii, SIGNAL > 2), X_ascii).to_shap()[:, :, 1]
    for plot, plot_input in (
        (shap.plots.beeswarm, explanation),
        (shap.plots.bar, explanation),
        (shap.plots.waterfall, explanation[0]),
    ):
        plot(plot_input, show=False)
        assert plt.gcf().axes[0].has_data()
        plt.close("all")


def test_median_aggregation_is_rejected():
    with pytest.raises(hb.InputError, match="AdaBoostRegressor"):
        hb.shap_values(hb.AdaBoostRegressor(n_estimators=2).fit(X, SIGNAL), X)


def test_shap_values_sum_to_probabilities_when_subtrees_lack_classes():
    table = np.random.default_rng(0).random((300, 4))
    estimator = hb.RandomForestClassifier(3, random_state=0).fit(
        table, (table[:, 0] * 20 + table[:, 1] * 5).astype(int)
    )
    result = hb.shap_values(estimator, table[:70])
    np.testing.assert_allclose(
        result.values.sum(axis=1) + result.base_values, estimator.predict_proba(table[:70]), atol=1e-12
    )


def test_statistics_cache_does_not_retain_model():
    estimator = hb.DecisionTreeRegressor().fit([[0], [1]], [0, 1])
    hb.shap_values(estimator, [[0]])
    model_reference = weakref.ref(estimator.model_)
    del estimator
    gc.collect()
    assert model_reference() is None


def test_deep_tree_matches_exact_quadrature_in_bounded_memory(monkeypatch):
    table = np.eye(500)
    estimator = hb.DecisionTreeRegressor().fit(table, np.random.default_rng(0).standard_normal(500))
    rows = np.vstack([table[:5], np.zeros(500), np.ones(500), np.arange(500) % 2, np.arange(500) % 9 == 0])
    assert estimator.get_depth() > 400
    values = hb.shap_values(estimator, rows).values
    tracemalloc.start()
    try:
        np.testing.assert_array_equal(hb.shap_values(estimator, rows[:1]).values, values[:1])
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    monkeypatch.setattr("hornbeam.explain.shap.QUADRATURE_ERROR_EXPONENT", 10**6)
    np.testing.assert_allclose(values, hb.shap_values(estimator, rows).values, rtol=0, atol=1e-10)
