"""Explanations of one row by `explain_row`."""

import numpy as np
import pytest
from support import (
    BAGGING_ESTIMATORS,
    BOOSTING_ESTIMATORS,
    make_ensemble,
    make_mixed_table,
    make_numeric_table,
    make_target,
)

import hornbeam


def test_named_tuple_with_renamed_fields_is_matched_by_position():
    X, y = make_mixed_table(100)
    X = X.rename(columns={"size": "my size"})
    model = hornbeam.DecisionTreeRegressor(max_depth=3).fit(X, y)
    assert str(hornbeam.explain_row(model, next(X.itertuples(index=False)))) == str(hornbeam.explain_row(model, X[:1]))
    assert str(hornbeam.explain_row(model, next(X.itertuples()))) == str(hornbeam.explain_row(model, X[:1]))
    with pytest.raises(hornbeam.InputError, match="my size"):
        hornbeam.explain_row(model, next(X.iloc[:, ::-1].itertuples(index=False)))


@pytest.mark.parametrize("estimator_class", BAGGING_ESTIMATORS + BOOSTING_ESTIMATORS)
def test_ensemble_explanation_has_prediction_votes_and_sorted_contributions(estimator_class):
    X, signal = make_mixed_table(200)
    model = make_ensemble(estimator_class)
    model.fit(X, make_target(model, signal))
    explanation = hornbeam.explain_row(model, X.iloc[3])
    assert explanation.prediction == model.predict(X.iloc[[3]])[0]
    magnitudes = [abs(contribution.amount) for contribution in explanation.contributions]
    assert magnitudes and magnitudes == sorted(magnitudes, reverse=True)
    if hasattr(model, "count_votes"):
        assert list(explanation.votes.values()) == model.count_votes(X.iloc[[3]])[0].tolist()


def test_contributions_refer_to_the_predicted_class():
    X, _ = make_numeric_table(200)
    model = make_ensemble(hornbeam.GradientBoostingClassifier).fit(X, X[:, 0] > 0)
    for row in (X[:, 0].argmin(), X[:, 0].argmax()):
        largest = hornbeam.explain_row(model, X[row]).contributions[0]
        assert (largest.column, largest.output) == ("x0", str(X[row, 0] > 0)) and largest.amount > 0


@pytest.mark.parametrize("estimator_class", [hornbeam.DecisionTreeClassifier, hornbeam.ID3Classifier])
def test_path_length_equals_the_leaf_depth(estimator_class):
    X, signal = make_mixed_table(200)
    model = estimator_class(max_depth=4).fit(X, signal > 2)
    depths = np.ravel(model.decision_path(X).sum(axis=1)) - 1
    assert [len(hornbeam.explain_row(model, X.iloc[row]).path) for row in range(30)] == depths[:30].tolist()


def test_fractional_instances_and_rule_sets_are_explained():
    X, signal = make_mixed_table(200)
    missing_row = dict.fromkeys(X)
    assert "spread over" in str(hornbeam.explain_row(hornbeam.C45Classifier().fit(X, signal > 2), missing_row))
    assert hornbeam.explain_row(hornbeam.C50Classifier(trials=3).fit(X, signal > 2), missing_row).votes
    rule_set = hornbeam.C50Classifier(rules=True).fit(X, signal > 2)
    assert "default decides" in str(hornbeam.explain_row(rule_set, missing_row))
    assert hornbeam.explain_row(rule_set, X.iloc[signal.argmax()]).path


def test_value_outside_the_training_range_is_reported():
    x = np.arange(10.0)[:, None]
    model = hornbeam.DecisionTreeRegressor().fit(x, x[:, 0])
    assert "x0 is 25, outside the training range of 0 to 9" in str(hornbeam.explain_row(model, [25]))
    assert hornbeam.explain_row(model, [9]).outside_range == []
    with pytest.raises(hornbeam.InputError, match="one row"):
        hornbeam.explain_row(model, x)


@pytest.mark.parametrize("max_contributions", [0, 2.5])
def test_invalid_max_contributions_is_rejected(max_contributions):
    X, y = make_numeric_table(50)
    with pytest.raises(hornbeam.InputError, match="max_contributions"):
        hornbeam.explain_row(hornbeam.DecisionTreeRegressor().fit(X, y), X[0], max_contributions=max_contributions)
