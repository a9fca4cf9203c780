"""Exports of models with long category lists, or with categories that their file omits."""

import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from omitted_categories import OMISSION_MODELS, fit_model_with_omitted_categories

import hornbeam as hb
from hornbeam.export.rules import rules_of
from hornbeam.tree.code_sets import create_code_set, intersect_codes, subtract_codes, unite_codes

pytestmark = pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")


def make_table(category_count, row_count):
    rng = np.random.default_rng(0)
    codes = rng.integers(category_count, size=row_count)
    X = pd.DataFrame({"shop": [f"s{code}" for code in codes], "x": rng.standard_normal(row_count)})
    return X, rng.standard_normal(category_count)[codes] + X["x"].to_numpy()


@pytest.mark.parametrize("first_size", [0, 3, 128, 129, 3000])
@pytest.mark.parametrize("second_size", [0, 100, 129, 3000])
def test_code_set_operations_match_builtin_sets(first_size, second_size):
    rng = np.random.default_rng(0)
    arrays = [np.sort(rng.choice(4000, size, replace=False)) for size in (first_size, second_size)]
    for function, operation in [
        (intersect_codes, set.__and__),
        (subtract_codes, set.__sub__),
        (unite_codes, set.__or__),
    ]:
        result = function(*map(create_code_set, arrays))
        expected = sorted(operation(*(set(array.tolist()) for array in arrays)))
        assert sorted(result) == expected
        assert result in {create_code_set(np.array(expected, int))}
        assert [code for code in range(50) if code in result] == [code for code in expected if code < 50]


def test_lazy_category_lists_match_extracted_tree():
    X, y = make_table(600, 3000)
    forest = hb.RandomForestRegressor(2, max_depth=6, random_state=0).fit(X, y)
    assert len(forest.model_.derived_features)
    tree_model = forest.model_.extract_tree_model(1)
    assert hb.export_text(forest, max_categories=None).endswith(hb.export_text(tree_model, max_categories=None))
    conditions = [rule.conditions for rule in rules_of(forest, max_categories=None) if rule.tree == 1]
    assert conditions == [rule.conditions for rule in rules_of(tree_model, max_categories=None)]


def test_output_and_memory_do_not_scale_with_nodes_times_categories():
    X, y = make_table(5000, 10_000)
    forest = hb.RandomForestRegressor(1, min_samples_leaf=5, random_state=0).fit(X, y)
    leaf_count = forest.model_.trees.leaf_count
    assert len(hb.export_rules(forest)) < 250 * leaf_count
    assert len(hb.export_text(forest)) < 500 * leaf_count
    assert len(hb.export_graphviz(forest)) < 2500 * leaf_count
    assert len(hb.export_rules(forest, max_categories=None)) > 500 * leaf_count
    hb.export_svg(forest, max_depth=0)  # imports are not measured
    tracemalloc.start()
    hb.export_svg(forest)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2_000_000


def test_invalid_max_categories_is_rejected():
    with pytest.raises(hb.InputError, match="max_categories must be 'auto'"):
        hb.export_rules(hb.DecisionTreeRegressor().fit([[0], [1]], [0, 1]), max_categories="all")


@pytest.mark.parametrize("name", OMISSION_MODELS)
def test_conditions_account_for_omitted_categories(name, tmp_path):
    _, loaded, X = fit_model_with_omitted_categories(name, tmp_path)
    leaves = loaded.apply(X).reshape(len(X), -1)
    for rule in rules_of(loaded):
        is_match = np.ones(len(X), bool)
        for column, operator, text in re.findall(r"(\w+) (=|!=|in|not in) (\{.*?\}|\w+)", rule.conditions):
            is_match &= X[column].isin(text.strip("{}").split(", ")) == (operator in ("=", "in"))
        is_missing = X["shop"].isna().to_numpy()
        assert is_match[(leaves[:, rule.tree] == rule.node) & ~is_missing].all()
        assert "unseen" not in rule.conditions


def test_complement_is_not_listed_if_categories_are_omitted(tmp_path):
    X = pd.DataFrame({"shop": [f"s{index:02}" for index in range(40)]})
    y = np.repeat([0.0, 10.0, 100.0], [3, 2, 35])
    hb.save(hb.DecisionTreeRegressor().fit(X, y), tmp_path / "model.hbm")
    loaded = hb.load(tmp_path / "model.hbm")
    assert loaded.model_.schema.columns[0].omitted_category_count == 35
    assert "shop not in {s00, s01, s02, s03, s04} → 100" in hb.export_text(loaded)
    assert "any but s00" in hb.export_graphviz(loaded)
    explanation = str(hb.explain_row(loaded, X[-1:]))
    assert "not in {s00" in explanation and "unseen" not in explanation


@pytest.mark.parametrize("name", OMISSION_MODELS)
def test_pictures_and_explanations_accept_omitted_categories(name, tmp_path):
    model, loaded, X = fit_model_with_omitted_categories(name, tmp_path)
    assert hb.export_svg(loaded, data=X, highlight=X[:1]) == hb.export_svg(model, data=X, highlight=X[:1])
    assert hb.export_svg(loaded, highlight=X[:1]) and hb.export_graphviz(loaded) and hb.export_text(loaded)
    assert hb.explain_row(loaded, X[:1]).prediction == model.predict(X[:1])[0]
    hb.plot_tree(loaded, max_depth=1, ax=Figure().subplots())
    for columns in (["shop", "x"], ["unused", "x"]):
        axes = [
            hb.plot_decision_boundary(fitted, X, columns=columns, ax=Figure().subplots()) for fitted in (model, loaded)
        ]
        assert axes[0].get_xlabel() == axes[1].get_xlabel()
    axes = [hb.plot_partial_dependence(fitted, X, "shop", ax=Figure().subplots()) for fitted in (model, loaded)]
    labels = [[label.get_text() for label in ax.get_xticklabels()] for ax in axes]
    assert labels[0] == labels[1]
