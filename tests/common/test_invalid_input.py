"""Invalid parameters and data raise `InputError` with a message that names the cause."""

import numpy as np
import pandas as pd
import pytest

from hornbeam import DecisionTreeClassifier, DecisionTreeRegressor, InputError

X = pd.DataFrame({"a": [1.0, 2, 3, 4], "b": list("xyxy")})
Y = [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"max_depth": 0}, "max_depth must be an integer >= 1 or None, not 0"),
        ({"max_depth": 2.5}, "max_depth"),
        ({"criterion": "poisson"}, "criterion must be 'gini'"),
        ({"ccp_alpha": "auto"}, "ccp_alpha must be a number >= 0 or 'cv'"),
        ({"min_samples_leaf": 1.5}, "min_samples_leaf"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"categorical_features": ["c"]}, "'c', which is not a column"),
        ({"monotonic_cst": [1]}, "1 entries, but X has 2"),
        ({"monotonic_cst": [2, 0]}, "-1, 0 or 1"),
        ({"monotonic_cst": {"b": 1}}, "categories are unordered"),
        ({"class_weight": {"yes": 2}}, "'yes', which is not among the classes"),
        ({"class_weight": {0: -1}}, "class_weight must be finite"),
        ({"class_weight": {0: "a"}}, "class_weight must be numeric"),
    ],
)
def test_invalid_parameters_are_rejected(parameters, message):
    with pytest.raises(InputError, match=message):
        DecisionTreeClassifier(**parameters).fit(X, Y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[:0], []), "no rows"),
        ((X, Y[:3]), "4 rows, but y has 3"),
        ((X, [0, np.nan, 1, 1]), "missing .* in 1 of the rows"),
        ((X, ["a", None, "b", None]), "missing .* in 2 of the rows"),
        ((X, pd.Series(["a", None, "b", "b"])), "missing .* in 1 of the rows"),
        ((X, [0.5, 1, 1, 1]), "use a regressor"),
        ((X, ["a", 1, 1, 1]), "mixes strings"),
        ((X, np.eye(4)), "one target column"),
        ((X, Y, [1, 1, -1, 1]), "non-negative"),
        ((X, Y, [1, 1, np.nan, 1]), "finite"),
        ((X, Y, [0, 0, 0, 0]), "weight of every row zero"),
        ((X.set_axis(["a", "a"], axis=1), Y), "more than one column named 'a'"),
        ((X.assign(c=[[1], [2], [3], [4]]), Y), "column 'c': .* type list"),
        (([[1, 2], [1], [1], [1]], Y), "same length"),
        (([1, 2, 3, 4], Y), "Reshape your data"),
    ],
)
def test_invalid_fit_arguments_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        DecisionTreeClassifier().fit(*arguments)


@pytest.mark.parametrize(
    ("criterion", "y", "message"),
    [
        ("squared_error", list("abab"), "'a' is not a number. Use a classifier"),
        ("squared_error", [0, np.nan, 1, 1], "missing"),
        ("squared_error", [0, np.inf, 1, 1], "maximum absolute value of inf"),
        ("poisson", [0, -1, 1, 1], "must be non-negative"),
    ],
)
def test_invalid_regression_targets_are_rejected(criterion, y, message):
    with pytest.raises(InputError, match=message):
        DecisionTreeRegressor(criterion=criterion).fit(X, y)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (X[["a"]], "missing a column required by the model: 'b'"),
        ({"b": "x"}, "missing a column required by the model: 'a'"),
        ({"a": "tall", "b": "x"}, "column 'a': 'tall' is not a number"),
        (X.assign(a=pd.Timestamp("2020-01-01")), "found date values; expected number values"),
        ([[1, "x", 3]], "3 features"),
    ],
)
def test_invalid_prediction_tables_are_rejected(table, message):
    with pytest.raises(InputError, match=message):
        DecisionTreeClassifier().fit(X, Y).predict(table)


def test_failed_fit_keeps_previous_model():
    model = DecisionTreeClassifier().fit(X, Y)
    with pytest.raises(InputError):
        model.fit(X[["a"]], [0, np.nan, 1, 1])
    assert model.predict(X).tolist() == Y
