"""Out-of-bag predictions, scores and permutation importance."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import accuracy_score, mean_absolute_error, r2_score
from support import BAGGING_ESTIMATORS, make_ensemble, make_mixed_table, make_numeric_table, make_target, predict_values

from hornbeam import (
    BaggingClassifier,
    BaggingRegressor,
    ExtraTreesRegressor,
    InputError,
    RandomForestClassifier,
    RandomForestRegressor,
)

X, SIGNAL = make_numeric_table(403)
CASES = {
    **{estimator_class.__name__: (estimator_class, {"bootstrap": True}) for estimator_class in BAGGING_ESTIMATORS},
    "hard voting": (RandomForestClassifier, {"voting": "hard", "max_depth": 3}),
    "without replacement": (ExtraTreesRegressor, {"max_samples": 0.7}),
    "column subset": (BaggingRegressor, {"max_features": 3}),
    "external classifier": (BaggingClassifier, {"estimator": LogisticRegression(), "max_features": 3}),
    "external regressor": (BaggingRegressor, {"estimator": LinearRegression()}),
}


def compute_reference_predictions(model, X, first_estimator=0):
    """Average, per row, the predictions of the estimators from `first_estimator` on that did not sample it."""
    values = []
    samples = model.estimators_samples_
    columns = getattr(model, "estimators_features_", [slice(None)] * len(model))
    for index in range(first_estimator, len(model)):
        predictions = predict_values(model[index], X[:, columns[index]])
        if getattr(model, "voting", "") == "hard":
            predictions = np.eye(predictions.shape[1])[predictions.argmax(axis=1)]
        predictions[samples[index]] = np.nan
        values.append(predictions)
    return np.ma.masked_invalid(values).mean(axis=0).filled(np.nan)


@pytest.mark.parametrize(("n_estimators", "is_weighted"), [(3, False), (12, True)])
@pytest.mark.parametrize("case", CASES)
def test_oob_predictions_match_brute_force(case, n_estimators, is_weighted):
    estimator_class, parameters = CASES[case]
    y = make_target(estimator_class(), SIGNAL)
    weights = np.arange(len(X)) % 3 if is_weighted else None
    model = make_ensemble(estimator_class, n_estimators, oob_score=True, **parameters).fit(X, y, weights)
    expected = compute_reference_predictions(model, X)
    if is_weighted:
        expected[weights == 0] = np.nan
    is_scored = ~np.isnan(expected.reshape(len(X), -1)[:, 0])
    assert 0.5 < is_scored.mean() < 0.9
    if is_classifier(model):
        np.testing.assert_allclose(model.oob_decision_function_, expected, atol=1e-12)
        assert model.oob_score_ == accuracy_score(y[is_scored], model.oob_decision_function_[is_scored].argmax(axis=1))
    else:
        np.testing.assert_allclose(model.oob_prediction_, expected, atol=1e-12)
        assert model.oob_score_ == pytest.approx(r2_score(y[is_scored], expected[is_scored]))


@pytest.mark.parametrize("estimator", [None, LinearRegression()])
def test_oob_predictions_match_brute_force_after_warm_start(estimator):
    model = make_ensemble(BaggingRegressor, 3, estimator=estimator, warm_start=True).fit(X, SIGNAL)
    model.set_params(n_estimators=6, max_samples=100, oob_score=True).fit(X, SIGNAL)
    np.testing.assert_allclose(model.oob_prediction_, compute_reference_predictions(model, X))
    # The rows are reordered, so the sample indices of the previous estimators no longer apply.
    model.set_params(n_estimators=9).fit(X[::-1], SIGNAL[::-1])
    np.testing.assert_allclose(model.oob_prediction_, compute_reference_predictions(model, X[::-1], first_estimator=6))


def test_oob_score_accepts_custom_metric_and_two_targets():
    y = np.c_[SIGNAL, X[:, 0]]
    model = make_ensemble(RandomForestRegressor, 30, oob_score=mean_absolute_error).fit(X, y)
    assert model.oob_score_ == pytest.approx(mean_absolute_error(y, compute_reference_predictions(model, X)))
    assert not hasattr(model.set_params(oob_score=False).fit(X, y), "oob_score_")


def test_rows_never_out_of_bag_cause_warning():
    with pytest.warns(UserWarning, match="out-of-bag score is NaN"):
        assert np.isnan(RandomForestRegressor(3, oob_score=True).fit([[0]], [1]).oob_score_)
    y = np.where(np.arange(len(X)) < 8, "rare", "common")
    with pytest.warns(UserWarning, match="8 of the 8 rows of class 'rare'"):
        make_ensemble(RandomForestClassifier, class_weight="balanced", oob_score=True).fit(X, y)


def test_oob_score_is_unbiased_with_high_cardinality_column():
    table, y = make_mixed_table(6000)
    table["shop"] = table["shop"].fillna("s0")
    model = make_ensemble(RandomForestRegressor, 40, oob_score=True).fit(table[:3000], y[:3000])
    is_known = table["shop"][3000:].isin(table["shop"][:3000]).to_numpy()
    assert model.oob_score_ == pytest.approx(model.score(table[3000:][is_known], y[3000:][is_known]), abs=0.03)


@pytest.mark.parametrize("estimator_class", BAGGING_ESTIMATORS)
def test_permutation_importance_equals_loss_increase(estimator_class):
    """If one column determines the target, permuting it increases the loss by twice the target's variance."""
    rng = np.random.default_rng(1)
    shop, noise = rng.integers(100, size=(2, 2000))
    table = pd.DataFrame({"noise": rng.random(2000), "shop": shop.astype(str), "other": noise.astype(str)})
    model = make_ensemble(estimator_class, 15, bootstrap=True, max_features=1.0).fit(table, shop % 2)
    result = model.oob_permutation_importance(table, shop % 2, n_repeats=4)
    assert result.importances.shape == (3, 4)
    np.testing.assert_allclose(result.importances_mean, [0, 0.5, 0], atol=0.03)
    assert result.importances_std[1] > 0


def test_permutation_importance_requires_training_data():
    model = make_ensemble(RandomForestRegressor, 3).fit(X, SIGNAL)
    for arguments in ((X[:99], SIGNAL[:99]), (X[::-1], SIGNAL), (X, -SIGNAL), (X, SIGNAL, np.arange(len(X)))):
        with pytest.raises(InputError, match="same X, y and sample_weight"):
            model.oob_permutation_importance(*arguments)
    with pytest.raises(InputError, match="bootstrap=True"):
        ExtraTreesRegressor(2).fit(X, SIGNAL).oob_permutation_importance(X, SIGNAL)
