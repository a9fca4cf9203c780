"""Partial dependence."""

import numpy as np
import pytest
from support import make_ensemble, make_mixed_table, make_numeric_table

import hornbeam
from hornbeam.explain.dependence import partial_dependence


@pytest.mark.parametrize("column", ["size", "count", "색", "shop", "flag", "day"])
def test_partial_dependence_equals_the_mean_prediction(column):
    X, signal = make_mixed_table(200)
    model = make_ensemble(hornbeam.RandomForestClassifier).fit(X, signal > 2)
    dependence = partial_dependence(model, X, column, grid_resolution=5)
    expected = [model.predict_proba(X.assign(**{column: value})).mean(axis=0) for value in dependence.values]
    np.testing.assert_allclose(dependence.means, expected)
    np.testing.assert_allclose(dependence.missing_mean, model.predict_proba(X.assign(**{column: None})).mean(axis=0))


@pytest.mark.parametrize(
    ("name", "value"), [("grid_resolution", 1), ("grid_resolution", 2.5), ("max_rows", 0), ("max_rows", "all")]
)
def test_invalid_counts_are_rejected(name, value):
    X, y = make_numeric_table(50)
    with pytest.raises(hornbeam.InputError, match=name):
        partial_dependence(hornbeam.DecisionTreeRegressor().fit(X, y), X, 0, **{name: value})
