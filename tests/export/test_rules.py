"""Rule export, checked by parsing the rules and evaluating them on the table."""

import re

import numpy as np
import pandas as pd
import pytest
from support import bin_into_classes, make_mixed_table, make_single_booster

import hornbeam
from hornbeam.export.rules import rules_of


def evaluate_conditions(text, X):
    """Parse the conditions in `text`, and return the mask of the rows of `X` that satisfy all of them."""
    result = np.ones(len(X), bool)
    for condition in filter(None, text.split(" and ")):
        condition = condition.strip("()")
        comparison = condition.removesuffix(" or unseen").removesuffix(" or missing")
        name = next(word for word in comparison.split() if word in X)
        cells = X[name]
        predicate = comparison.split(name + " ", 1)[1]
        if predicate.endswith("missing"):
            mask = cells.isna() == (predicate == "is missing")
            result &= mask.to_numpy()
            continue
        if predicate.startswith("is "):
            mask = cells == (predicate == "is true")
        elif match := re.fullmatch(r"(=|!=|in|not in) \{?(.*?)\}?", predicate):
            mask = cells.isin(match[2].split(", ")) == (match[1] in ("=", "in"))
        else:
            parse_value = pd.Timestamp if name == "day" else float
            operator, threshold = predicate.split(" ", 1)
            mask = cells > parse_value(threshold) if operator == ">" else cells <= parse_value(threshold)
            if " < " in comparison:
                mask &= cells > parse_value(comparison.split(" < ")[0])
        result &= np.where(cells.isna(), "or missing" in condition, mask.fillna(False).to_numpy(bool))
    return result


@pytest.mark.parametrize("estimator_class", [hornbeam.DecisionTreeClassifier, hornbeam.ID3Classifier])
@pytest.mark.parametrize("has_missing", [True, False])
def test_exactly_one_rule_matches_and_gives_prediction(estimator_class, has_missing):
    X, signal = make_mixed_table(300)
    is_training_row = X.notna().all(axis=1).to_numpy() | has_missing
    X = X if estimator_class is hornbeam.DecisionTreeClassifier else X.drop(columns="shop")
    model = estimator_class(max_depth=4).fit(X[is_training_row], bin_into_classes(signal, 3)[is_training_row])
    X = X[X.shop.isin(X.shop[is_training_row]) | X.shop.isna()] if "shop" in X else X
    if not has_missing:  # rounded thresholds are exact only for the training values
        X = X[is_training_row[X.index]].mask(np.random.default_rng(0).random(X[is_training_row[X.index]].shape) < 0.2)
    rules = rules_of(model, spell_missing=None if has_missing else True)
    matches = np.array([evaluate_conditions(rule.conditions, X) for rule in rules])
    assert (matches.sum(axis=0) == 1).all()
    assert [rules[index].prediction for index in matches.argmax(axis=0)] == list(map(str, model.predict(X)))
    assert [rules[index].node for index in matches.argmax(axis=0)] == model.apply(X).tolist()
    assert sum(rule.support for rule in rules) == pytest.approx(1)


def test_rule_statistics_match_training_rows():
    X, y = make_mixed_table(300)
    for rule in rules_of(hornbeam.DecisionTreeRegressor(max_depth=3).fit(X, y)):
        rule_targets = y[evaluate_conditions(rule.conditions, X)]
        assert (rule.rows, rule.spread) == (len(rule_targets), pytest.approx(rule_targets.std()))
        assert float(rule.prediction) == pytest.approx(rule_targets.mean(), rel=1e-3)


def test_boosting_rules_sum_to_prediction():
    X, y = make_mixed_table(200)
    X = X.drop(columns="shop")
    model = make_single_booster(hornbeam.GradientBoostingRegressor, 3, n_members=2).fit(X, y)
    base_score = float(re.match(r"Start from (\S+),", hornbeam.export_rules(model))[1])
    leaf_sums = sum(float(rule.prediction) * evaluate_conditions(rule.conditions, X) for rule in rules_of(model))
    np.testing.assert_allclose(base_score + leaf_sums, model.predict(X), atol=1e-5)
    assert "Not shown: 5 more trees." in hornbeam.export_rules(model, max_trees=1)


def test_c45_and_c50_rules_describe_missing_value_handling():
    X, signal = make_mixed_table(200)
    assert "spread over every branch" in hornbeam.export_rules(hornbeam.C45Classifier().fit(X, signal > 2))
    text = hornbeam.export_rules(hornbeam.C50Classifier(rules=True, trials=2).fit(X, signal > 2))
    assert "Default:" in text and "does not hold" in text
