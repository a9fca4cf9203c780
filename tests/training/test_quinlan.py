"""ID3, C4.5 and C5.0 through their estimators, and `explain_split`."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy
from sklearn.base import clone
from support import bin_into_classes, make_mixed_table, make_numeric_table

import hornbeam
from hornbeam import C45Classifier, C50Classifier, DecisionTreeRegressor, ID3Classifier, InputError, explain_split
from hornbeam.training.quinlan.row_sets import RowSets
from hornbeam.tree.conditions import iterate_leaf_paths

pytestmark = pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")
GOLF = pd.read_csv(Path(__file__).parents[2] / "examples" / "golf_ko.csv")
X, SIGNAL = make_mixed_table(1500)
X_TEST, TEST_SIGNAL = make_mixed_table(3000, seed=1)
Y, Y_TEST = (np.digitize(signal, [1.6, 2.8]) for signal in (SIGNAL, TEST_SIGNAL))
TREES = [ID3Classifier(), ID3Classifier(criterion="gini", max_leaf_nodes=20), C45Classifier(), C50Classifier()]
ENSEMBLES = [C50Classifier(trials=3), C50Classifier(rules=True), C50Classifier(trials=2, rules=True, winnow=True)]


def test_id3_matches_textbook_entropies_on_golf():
    features, labels = GOLF.iloc[:, :-1], GOLF.iloc[:, -1]
    model = ID3Classifier().fit(features, labels)
    table = explain_split(model, features, labels)
    assert [round(candidate.impurity_after, 4) for candidate in table] == [0.6935, 0.9111, 0.7885, 0.8922]
    assert [candidate.column for candidate in table if candidate.is_chosen] == ["날씨"]
    assert model.get_n_leaves() == 5
    assert "0.6935" in str(table) and "0.6935" in table._repr_html_()


def test_split_table_escapes_html():
    features, labels = GOLF.iloc[:, :-1].add_prefix("<b>"), GOLF.iloc[:, -1]
    assert "<b>" not in explain_split(ID3Classifier().fit(features, labels), features, labels)._repr_html_()


@pytest.mark.parametrize("model", [*TREES, hornbeam.DecisionTreeClassifier(max_depth=4)], ids=repr)
def test_explain_split_matches_fitted_tree(model):
    table = X.drop(columns="shop")
    model = clone(model)
    if "prune" in model.get_params():
        model.set_params(prune=False)
    tree = model.fit(table, Y).model_.tree
    for node_id, node in itertools.islice(enumerate(tree.visible_nodes), 12):
        if tree.column[node] >= 0:
            candidates = explain_split(model, table, Y, node_id)
            (chosen,) = (candidate for candidate in candidates if candidate.is_chosen)
            assert chosen.impurity_before == pytest.approx(tree.impurity[node])
            assert sum(sum(branch.counts.values()) for branch in chosen.branches) == pytest.approx(tree.weight[node])
            assert tree.uses_fractional_instances or chosen.gain == pytest.approx(
                max(candidate.gain for candidate in candidates)
            )


def test_explain_split_supports_regression_and_validates_node():
    table, y = make_numeric_table()
    model = DecisionTreeRegressor(max_depth=1).fit(table, y)
    (chosen,) = (candidate for candidate in explain_split(model, table, y) if candidate.is_chosen)
    assert chosen.impurity_before == pytest.approx(y.var())
    with pytest.raises(InputError, match=r"node must be an integer in \[0, 2\]"):
        explain_split(model, table, y, 3)


def test_id3_gain_matches_scipy_entropy():
    table = X[["색", "flag", "count"]]
    for candidate in explain_split(ID3Classifier(max_bins=8).fit(table, Y), table, Y):
        counts = pd.crosstab(table[candidate.column].astype(str).fillna("missing"), Y)
        impurity_after = np.average(entropy(counts, base=2, axis=1), weights=counts.sum(axis=1))
        assert candidate.gain == pytest.approx(entropy(np.bincount(Y), base=2) - impurity_after)


def test_id3_exports_intervals_and_respects_leaf_limits():
    model = ID3Classifier(max_depth=1, max_bins=3).fit(pd.DataFrame({"x": np.arange(90)}), np.arange(90) // 30)
    assert "29 < x <= 59 → 1" in hornbeam.export_text(model)
    model = ID3Classifier(max_leaf_nodes=15, min_samples_leaf=9).fit(X, Y)
    assert 5 < model.get_n_leaves() <= 15
    assert np.unique(model.apply(X), return_counts=True)[1].min() >= 9


@pytest.mark.parametrize("model", TREES[:2], ids=repr)
def test_leaf_path_conditions_match_apply(model):
    fitted = model.fit(X, Y).model_
    encoded = fitted.encode_table(X_TEST)
    leaves = model.apply(X_TEST)
    rows = np.arange(len(X_TEST), dtype=np.int32)
    for leaf, conditions in itertools.islice(iterate_leaf_paths(fitted.tree), 0, None, 7):
        is_satisfied = np.all(
            [condition.evaluate(encoded.read_column(condition.column, rows)) for condition in conditions], axis=0
        )
        np.testing.assert_array_equal(is_satisfied, leaves == fitted.tree.get_node_ids(leaf))
    paths = model.decision_path(X_TEST)
    assert paths[:, 0].sum() == len(X_TEST) and paths[rows, leaves].all()
    assert paths.sum(axis=1).max() <= model.get_depth() + 1


def test_c45_treats_unseen_categories_as_missing():
    model = C45Classifier().fit(X, Y)
    unseen, missing = (
        model.predict_proba(X_TEST.assign(색=pd.array([value] * 3000, "str"))) for value in ("보라", None)
    )
    np.testing.assert_array_equal(unseen, missing)
    np.testing.assert_allclose(model.predict_proba(dict.fromkeys(X))[0], np.bincount(Y) / len(Y))


@pytest.mark.parametrize("model", [C45Classifier(), C50Classifier(), C50Classifier(trials=4)], ids=repr)
def test_id_column_is_not_selected(model):
    assert model.fit(X.assign(id=[f"r{row}" for row in range(len(X))]), Y).feature_importances_[-1] == 0


def test_boosting_stops_at_zero_or_chance_error():
    classes = np.arange(90) % 3
    assert C50Classifier(trials=5).fit(classes[:, None], classes).n_trials_ == 1
    assert C50Classifier(trials=5).fit(np.zeros((90, 1)), classes).n_trials_ == 1
    assert C50Classifier(trials=5).fit(X, Y).n_trials_ == 5


def test_boosting_does_not_overfit_rare_label_noise():
    rng = np.random.default_rng(0)
    table, test_table = (pd.DataFrame(rng.integers(200, size=(2000, 5)).astype(str)) for _ in range(2))
    assert C50Classifier(trials=10).fit(table, rng.random(2000) < 0.05).predict(test_table).mean() < 0.005


@pytest.mark.parametrize("model", TREES + ENSEMBLES, ids=repr)
def test_model_round_trips_through_file_and_pickle(model, tmp_path):
    hornbeam.save(model.fit(X, Y), tmp_path / "model.hbm")
    for restored in (hornbeam.load(tmp_path / "model.hbm"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(restored.predict_proba(X_TEST), model.predict_proba(X_TEST))
        assert hornbeam.export_text(restored) == hornbeam.export_text(model)
    np.testing.assert_allclose(model.predict_proba(X_TEST).sum(axis=1), 1)
    assert model.score(X_TEST, Y_TEST) > 0.38


@pytest.mark.parametrize("model", TREES + ENSEMBLES[:2], ids=repr)
def test_model_is_invariant_to_weight_scale(model):
    weights = np.random.default_rng(0).integers(3, size=len(X)) * np.linspace(1, 2, len(X))
    unscaled, scaled = (model.fit(X, Y, weights * scale).predict_proba(X_TEST) for scale in (1, 2.0**-30))
    np.testing.assert_allclose(unscaled, scaled, atol=1e-9)


def test_c50_groups_similar_categories():
    codes = np.arange(900) % 9
    table = pd.DataFrame({"c": np.array(list("abcdefghi"))[codes]})
    assert "c in {b, e, h} → 1" in hornbeam.export_text(C50Classifier().fit(table, codes % 3))
    assert C50Classifier(group_categories=False).fit(table, codes % 3).get_n_leaves() == 9


def test_c50_trials_rules_winnow_and_costs_take_effect(tmp_path):
    table, signal = make_numeric_table(3000, 12)
    test_table, test_signal = make_numeric_table(3000, 12, seed=1)
    y, y_test = bin_into_classes(signal, 2), bin_into_classes(test_signal, 2)
    tree = C50Classifier().fit(table, y)
    rule_set = C50Classifier(rules=True).fit(table, y)
    assert C50Classifier(trials=10).fit(table, y).score(test_table, y_test) > tree.score(test_table, y_test) + 0.015
    assert rule_set.n_rules_ < tree.get_n_leaves()
    assert rule_set.score(test_table, y_test) > tree.score(test_table, y_test) - 0.015
    winnowed = C50Classifier(winnow=True).fit(table, y).winnowed_
    assert len(winnowed) >= 7
    assert not {"x0", "x1", "x2"}.intersection(winnowed)

    costs = np.array([[0, 1], [10, 0]])
    hornbeam.save(C50Classifier(costs={(1, 0): 10}).fit(table, y), tmp_path / "model.hbm")
    cost_predictions = hornbeam.load(tmp_path / "model.hbm").predict(test_table)
    assert costs[y_test, cost_predictions].sum() < 0.7 * costs[y_test, tree.predict(test_table)].sum()
    np.testing.assert_array_equal(C50Classifier(costs=costs).fit(table, y).predict(test_table), cost_predictions)
    with pytest.raises(InputError, match="costs must"):
        C50Classifier(costs={(1, 7): 10}).fit(table, y)


@pytest.mark.parametrize("estimator_class", [ID3Classifier, C45Classifier, C50Classifier])
def test_continuous_target_error_suggests_regressor(estimator_class):
    with pytest.raises(InputError, match="DecisionTreeRegressor"):
        estimator_class().fit(X, SIGNAL)


@pytest.mark.filterwarnings("error")
def test_subnormal_weight_does_not_overflow():
    weights = np.append(1e-320, np.ones(19))
    X, y = np.arange(20.0)[:, None], np.arange(20) >= 10
    assert C45Classifier().fit(X, y, sample_weight=weights).score(X, y) == 1


@pytest.mark.parametrize("is_weighted", [False, True])
def test_rule_bitsets_match_direct_evaluation(is_weighted):
    rng = np.random.default_rng(0)
    weights = rng.integers(3, size=len(X)) * (rng.random(len(X)) if is_weighted else 1.0)
    weights = weights if is_weighted else weights.clip(max=1)
    estimator, y = C50Classifier(), bin_into_classes(SIGNAL, 3)
    dataset = estimator._get_dataset_builder().build_dataset(X, y, None, None)
    tree = estimator.fit(X, y).model_.tree
    row_sets, rows = RowSets(tree, dataset, weights), np.arange(len(X), dtype=np.int32)
    for _, path in iterate_leaf_paths(tree):
        conditions = [
            part for merged in path for part in merged.to_simple_conditions(dataset.category_counts[merged.column])
        ]
        masks = [condition.evaluate(dataset.table.read_column(condition.column, rows)) for condition in conditions]
        expected = np.bincount(dataset.target, weights * np.all(masks, axis=0))
        covered_rows = row_sets.select_rows(conditions)
        np.testing.assert_array_equal(row_sets.sum_class_weights(covered_rows), expected)
        assert row_sets.sum_weights(covered_rows) == pytest.approx(expected.sum())
