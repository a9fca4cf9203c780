"""Permutation importance."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.metrics import get_scorer
from support import make_ensemble, make_mixed_table, make_numeric_table

import hornbeam


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc", "r2", "neg_mean_absolute_error"])
def test_importances_equal_the_score_decrease_on_a_permuted_table(scoring):
    X, y = make_mixed_table(200)
    is_classification = scoring in ("accuracy", "roc_auc")
    if is_classification:
        y = np.where(y > 2, "yes", "no")
    weights = np.linspace(1, 2, 200)
    estimator_class = hornbeam.RandomForestClassifier if is_classification else hornbeam.RandomForestRegressor
    model = make_ensemble(estimator_class).fit(X, y)
    scorer = get_scorer(scoring)
    permutation = np.random.default_rng(3).permutation(200)
    tables = [X, *(X.assign(**{name: X[name].array[permutation]}) for name in X)]
    baseline, *scores = (scorer(model, table, y, sample_weight=weights) for table in tables)
    for scoring_argument in (scoring, scorer):
        result = hornbeam.permutation_importance(
            model, X[X.columns[::-1]], y, scoring=scoring_argument, n_repeats=1, random_state=3, sample_weight=weights
        )
        np.testing.assert_allclose(result.importances_mean, baseline - np.array(scores), atol=1e-12)


@pytest.mark.parametrize("convert_table", [np.array, sparse.csr_matrix, np.ndarray.tolist])
def test_importances_support_external_base_estimators(convert_table):
    X, _ = make_numeric_table(100, 4)
    model = hornbeam.BaggingRegressor(estimator=Ridge(), n_estimators=2, random_state=0).fit(X, X[:, 2])
    result = hornbeam.permutation_importance(model, convert_table(X), X[:, 2], n_repeats=2, max_samples=0.8)
    assert (result.importances_mean > 0.1).tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    "options", [{"n_repeats": 0}, {"scoring": "best"}, {"scoring": "roc_auc"}, {"max_samples": 1.5}, {"y": [1.0]}]
)
def test_invalid_arguments_are_rejected(options):
    X, y = make_numeric_table(50)
    with pytest.raises(hornbeam.InputError):
        hornbeam.permutation_importance(hornbeam.DecisionTreeRegressor().fit(X, y), **{"X": X, "y": y} | options)
