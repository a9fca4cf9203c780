"""A parameter, a weight or an overridden method either takes effect or is rejected."""

import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge

import hornbeam as hb
from hornbeam.exceptions import InputError

X, Y = make_friedman1(1200, noise=1.0, random_state=0)


class ShiftedTree(hb.DecisionTreeRegressor):
    def fit(self, X, y, sample_weight=None):
        self.is_override_called_ = True
        return super().fit(X, y + 1e-3, sample_weight)


class RenamedTree(hb.DecisionTreeRegressor):
    pass


def test_adaboost_regressor_defaults_to_depth_three():
    model = hb.AdaBoostRegressor(random_state=0).fit(X[:800], Y[:800])
    assert model.estimator_.max_depth == 3
    assert model.score(X[800:], Y[800:]) > 0.72


@pytest.mark.parametrize("ensemble_class", [hb.BaggingRegressor, hb.AdaBoostRegressor])
def test_ensemble_calls_overridden_fit(ensemble_class):
    model = ensemble_class(ShiftedTree(max_depth=4), n_estimators=3, random_state=0).fit(X, Y)
    assert all(tree.is_override_called_ for tree in model.estimators_)
    assert model.score(X, Y) > 0.6
    assert len(ensemble_class(RenamedTree(max_depth=4), n_estimators=3, random_state=0).fit(X, Y).model_.trees) == 3


@pytest.mark.parametrize(
    "estimator",
    [
        hb.RandomForestRegressor(3, monotonic_cst={0: 1}),
        hb.BaggingRegressor(hb.DecisionTreeRegressor(monotonic_cst=np.eye(10, dtype=int)[0]), n_estimators=3),
    ],
)
def test_monotonic_ensemble_rejects_quantiles(estimator):
    with pytest.raises(InputError, match="monotonic_cst"):
        estimator.fit(X, Y).predict_interval(X)


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (hb.GradientBoostingRegressor(alpha=0.5), "alpha"),
        (hb.GradientBoostingRegressor(alpha=0.01), "alpha"),
        (hb.GradientBoostingRegressor(loss="absolute_error", alpha=0.1), "alpha"),
        (hb.GradientBoostingRegressor(loss="quantile", alpha=0.1, quantile=0.2), "alpha"),
        (hb.RandomForestRegressor(criterion="absolute_error", max_bins=8), "max_bins"),
        (hb.BaggingRegressor(Ridge(), max_bins=8), "max_bins"),
        (hb.AdaBoostRegressor(Ridge(), categorical_features=[0]), "categorical_features"),
        (hb.C45Classifier(prune=False, confidence=0.1), "confidence"),
    ],
)
def test_unused_parameter_is_rejected(estimator, name):
    with pytest.raises(InputError, match=name):
        estimator.fit(X, Y.round())


@pytest.mark.parametrize("name", [name for name in hb.__all__ if name.endswith(("Classifier", "Regressor"))])
def test_extreme_weights_are_rejected_or_give_finite_results(name):
    model = getattr(hb, name)(random_state=0)
    if hasattr(model, "n_estimators"):
        model.set_params(n_estimators=3)
    y = Y[:200] > 14 if name.endswith("Classifier") else Y[:200]
    for exponents in ((-320, -320), (-300, 300)):
        with pytest.raises(InputError, match="sample_weight"):
            model.fit(X[:200], y, np.logspace(*exponents, 200))
    for exponents in ((-299, -299), (300, 300), (-150, 150), (-320, 0)):
        model.fit(X[:200], y, np.logspace(*exponents, 200))
        assert np.isfinite(getattr(model, "predict_proba", model.predict)(X)).all()
        assert np.isfinite(model.feature_importances_).all()
