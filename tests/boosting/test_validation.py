"""Early stopping under copies, groups, time order, user-defined splits and metrics."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import metrics
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit, cross_validate

import hornbeam
from hornbeam import GradientBoostingClassifier, GradientBoostingRegressor, InputError

pytestmark = pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")


def make_noisy_classes(row_count, seed=0, class_count=2):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, 5))
    return X, (X[:, :class_count] + rng.gumbel(size=(row_count, class_count))).argmax(axis=1)


def make_series(row_count=1500):
    """Return daily rows whose target is `x` plus a random walk, which only the date can memorize."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=row_count), "x": rng.standard_normal(row_count)})
    return X, X["x"].to_numpy() + rng.normal(0, 0.1, row_count).cumsum() + rng.normal(0, 0.3, row_count)


@pytest.mark.parametrize("has_identifier", [False, True])
def test_copies_do_not_mislead_early_stopping(has_identifier):
    X, y = make_noisy_classes(4500)
    X = pd.DataFrame(X).assign(**{"id": np.arange(4500).astype(str)} if has_identifier else {}).rename(columns=str)
    losses = [
        metrics.log_loss(y[500:], model.predict_proba(X[500:]))
        for rows in (np.arange(500), np.tile(np.arange(500), 3))
        for model in [GradientBoostingClassifier(n_members=4, random_state=0).fit(X.iloc[rows], y[rows])]
    ]
    assert losses[1] < losses[0] + 0.015


def test_oversampling_does_not_leak_through_the_count_of_an_identifier():
    rng = np.random.default_rng(0)
    y = np.arange(1000) < 100
    X = pd.DataFrame({"id": np.arange(1000).astype(str), "x": rng.standard_normal(1000) + 2 * y})
    rows = np.repeat(np.arange(1000), 1 + 8 * y)
    model = GradientBoostingClassifier(n_members=4, random_state=0).fit(X.iloc[rows], y[rows])
    assert model.feature_importances_[0] < 0.05


def test_table_of_few_distinct_rows_is_learned():
    X = np.random.default_rng(0).integers(2, size=(600, 3))
    y = X[:, 0] ^ X[:, 1]
    assert (
        metrics.log_loss(y, GradientBoostingClassifier(n_members=2, random_state=0).fit(X, y).predict_proba(X)) < 0.05
    )


@pytest.mark.parametrize("cv", [None, 3, GroupKFold(4)])
def test_groups_give_the_loss_of_new_groups(cv):
    rng = np.random.default_rng(0)
    groups = np.arange(1200) // 20
    X = rng.standard_normal((60, 3))[groups] + rng.normal(0, 0.01, (1200, 3))
    y = rng.standard_normal(60)[groups]  # the features identify a group, but say nothing about a new one
    model = GradientBoostingRegressor(cv=cv, random_state=0).fit(X, y, groups=groups)
    assert len(model.member_rounds_) == 8
    assert model.validation_loss_.min() > 0.8 * model.validation_loss_[0]


def test_groups_are_routed_only_to_a_booster_that_uses_them():
    X, y = make_noisy_classes(300)
    groups = np.arange(300) // 10
    model = GradientBoostingClassifier(n_members=1, random_state=0)
    with sklearn.config_context(enable_metadata_routing=True):
        arguments = {
            "cv": GroupKFold(2),
            "params": {"groups": groups},
            "return_estimator": True,
            "return_indices": True,
        }
        result = cross_validate(model, X, y, **arguments)
        cross_validate(GradientBoostingClassifier(early_stopping=False), X, y, error_score="raise", **arguments)
    rows = result["indices"]["train"][0]
    expected = model.fit(X[rows], y[rows], groups=groups[rows])
    np.testing.assert_array_equal(result["estimator"][0].predict_proba(X), expected.predict_proba(X))


def test_ordered_rows_are_validated_on_the_future_and_the_latest_are_learned():
    X, y = make_series()
    ordered, overridden = (GradientBoostingRegressor(cv=cv, random_state=0).fit(X, y) for cv in (None, 8))
    assert len(ordered.member_rounds_) == 8
    assert ordered.validation_loss_.min() > 2 * overridden.validation_loss_.min()
    y[-100:] += 20
    predictions = GradientBoostingRegressor(random_state=0).fit(X, y).predict(X)
    assert (predictions - X["x"])[-100:].mean() > (predictions - X["x"])[-300:-100].mean() + 12


def test_trend_is_learned_by_every_member():
    X, noise = make_series(200)
    predictions = GradientBoostingRegressor(random_state=0).fit(X, np.arange(200) + noise).predict(X)
    assert np.abs(predictions - np.arange(200)).max() < 10


def test_noise_of_the_last_days_does_not_shift_the_future():
    X, y = make_series()
    y[-8:] += 20
    X.loc[::50, "date"] = None
    model = GradientBoostingRegressor(n_members=4, random_state=0).fit(X, y)
    probe = X.assign(x=0.0).dropna()
    assert np.ptp(model.predict(probe[-45:])) == 0
    assert len(np.unique(model.predict(probe))) <= 32


def test_rows_outside_a_single_split_affect_only_the_refit():
    X, y = make_noisy_classes(600)
    X = X.round(1)  # the same bins from any subset
    parameters = {"n_members": 1, "grow_policy": "leafwise", "max_features": 1.0, "random_state": 0}
    model = GradientBoostingClassifier(cv=[(np.arange(300), np.arange(300, 450))], **parameters).fit(X, y)
    y_changed = np.append(y[:450], y[:449:-1])  # the rows on neither side affect only the refit
    changed = GradientBoostingClassifier(cv=model.cv, **parameters).fit(X, y_changed)
    np.testing.assert_array_equal(changed.validation_loss_, model.validation_loss_)
    assert not np.array_equal(changed.predict_proba(X), model.predict_proba(X))
    assert model.estimators_[0].tree_.n_node_samples[0] == 600


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", lambda y, scores: (scores - y, 1.0)])
@pytest.mark.parametrize("cv", [None, TimeSeriesSplit(3, gap=20), ShuffleSplit(2, random_state=0), KFold(3)])
def test_splits_give_the_same_model_on_any_thread_count_and_after_warm_start(cv, loss):
    X, y = make_series(600)
    X["store"] = (np.arange(600) * 7 % 70).astype(str)
    parameters = {"cv": cv, "loss": loss, "n_members": 2, "random_state": 0, "n_iter_no_change": 30}
    expected = GradientBoostingRegressor(n_estimators=12, n_jobs=1, **parameters).fit(X, y)
    threaded = GradientBoostingRegressor(n_estimators=12, n_jobs=4, **parameters).fit(X, y)
    np.testing.assert_array_equal(threaded.predict(X), expected.predict(X))
    if loss == "squared_error":
        warm = GradientBoostingRegressor(n_estimators=4, warm_start=True, **parameters).fit(X, y)
        np.testing.assert_allclose(
            warm.set_params(n_estimators=12).fit(X, y).predict(X), expected.predict(X), atol=1e-5
        )


@pytest.mark.parametrize(
    ("scoring", "class_count"),
    [
        *((name, 2) for name in ("roc_auc", "neg_log_loss", "accuracy", "f1", "average_precision", "neg_brier_score")),
        *((name, 3) for name in ("roc_auc_ovr", "neg_log_loss", "f1_macro")),
        *((name, 0) for name in ("r2", "neg_mean_absolute_error")),
        (metrics.make_scorer(metrics.fbeta_score, beta=2), 2),
        (metrics.make_scorer(metrics.hinge_loss, greater_is_better=False, response_method="decision_function"), 2),
    ],
)
def test_validation_scores_equal_those_of_the_scorer(scoring, class_count):
    X, y = make_noisy_classes(700, class_count=max(class_count, 2))
    y = y if class_count else 1000 + 50 * (y + X[:, 0])
    weights = np.random.default_rng(0).integers(1, 4, 300)
    estimator_class = GradientBoostingClassifier if class_count else GradientBoostingRegressor
    model = estimator_class(scoring=scoring, n_members=1, n_iter_no_change=8, n_estimators=40, random_state=0, n_jobs=2)
    model.fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:], sample_weight_val=weights)
    scores, best = model.validation_score_, model.best_iteration_
    assert len(scores) == min(best + 8, 40) + 1 and scores[best] == scores[1:].max()
    for count in {1, best}:
        expected = metrics.get_scorer(scoring)(model.truncate(count), X[400:], y[400:], sample_weight=weights)
        assert scores[count] == pytest.approx(expected, rel=1e-6)


def test_metric_of_a_cooperating_thread_group_equals_that_of_one_thread():
    X, y = make_noisy_classes(20_000)
    first, second = (
        GradientBoostingClassifier(scoring="roc_auc", n_members=1, n_estimators=5, random_state=0, n_jobs=n_jobs).fit(
            X, y
        )
        for n_jobs in (1, 2)
    )
    np.testing.assert_array_equal(first.validation_score_, second.validation_score_)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scoring", ["precision", "roc_auc"])
def test_flat_or_undefined_metric_falls_back_on_the_loss(scoring):
    x = np.arange(300.0)[:, None]
    y = np.where(x[:, 0] < 3, "희귀", "보통")  # five of the eight folds lack the rare class
    model = GradientBoostingClassifier(scoring=scoring, n_iter_no_change=3, n_estimators=20, random_state=0).fit(x, y)
    assert np.median(model.member_rounds_) > 10 and np.isfinite(model.validation_score_).all()


def test_truncate_equals_staged_predictions(tmp_path):
    X, y = make_noisy_classes(400, class_count=3)
    X = pd.DataFrame({"x": X[:, 0], "k": (X[:, 1] * 30).astype(int).astype(str)})
    model = GradientBoostingClassifier(n_members=3, scoring="accuracy", random_state=0).fit(X, y)
    stages = list(model.staged_predict_proba(X))
    for count in (1, min(model.member_rounds_), model.best_iteration_):
        hornbeam.save(model.truncate(count), tmp_path / "model.hbm")
        loaded = hornbeam.load(tmp_path / "model.hbm")
        np.testing.assert_allclose(loaded.predict_proba(X), stages[count - 1], rtol=1e-12)
        np.testing.assert_array_equal(loaded.validation_score_, model.validation_score_[: count + 1])
        assert loaded.best_iteration_ == count and loaded.get_resolved_params() == model.get_resolved_params()
    for count in (0, model.best_iteration_ + 1, 1.0):
        with pytest.raises(InputError, match="iteration_count must be an integer in"):
            model.truncate(count)


def test_resolved_parameters_reproduce_a_plain_booster():
    X, y = make_noisy_classes(200)
    model = GradientBoostingClassifier(early_stopping=False, max_depth=np.int64(3)).fit(X, y)
    (parameters,) = model.get_resolved_params()
    assert (parameters["max_depth"], parameters["min_samples_leaf"], parameters["learning_rate"]) == (3, 10, 0.1)
    expected = GradientBoostingClassifier(**parameters).fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(model.predict_proba(X), expected)
    assert len(GradientBoostingClassifier(n_estimators=2).fit(X, y).get_resolved_params()) == 8


@pytest.mark.parametrize("parameters", [{"cv": KFold(2)}, {"scoring": metrics.make_scorer(metrics.accuracy_score)}])
def test_loaded_model_predicts_but_needs_its_splitter_or_scorer_to_fit(parameters, tmp_path):
    X, y = make_noisy_classes(100)
    model = GradientBoostingClassifier(n_estimators=3, **parameters).fit(X, y)
    hornbeam.save(model, tmp_path / "model.hbm")
    loaded = hornbeam.load(tmp_path / "model.hbm")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    with pytest.raises(InputError, match=f"Set {next(iter(parameters))} again"):
        loaded.fit(X, y)


GROUPS = np.arange(300) % 3


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"cv": 1}, {}, "cv must be an integer"),
        ({"cv": "time"}, {}, "cv must be an integer"),
        ({"cv": KFold}, {}, "cv must be an integer"),
        ({"cv": [1, 2]}, {}, "cv does not give"),
        ({"cv": []}, {}, "cv gives no splits"),
        ({"cv": LeaveOneOut()}, {}, "cv gives too many splits"),
        ({"cv": GroupKFold(2)}, {}, "cv does not give .* 'groups'"),
        ({"cv": [([0, 1], [])]}, {}, "Split 0 of cv has no validation rows"),
        ({"cv": [([0, 1], [1, 2])]}, {}, "Split 0 of cv has rows that are both"),
        ({"cv": [([0, 1], [300])]}, {}, "Split 0 of cv has the index 300"),
        ({"cv": [([0.5], [2])]}, {}, "cv does not give"),
        ({"cv": [(range(100), range(100, 200))]}, {"groups": GROUPS}, "cv has rows of one of the groups on both"),
        ({"cv": 4}, {"groups": GROUPS}, "cv=4 would leave a fold empty: there are only 3 groups"),
        ({"cv": 3, "validation_fraction": 0.2}, {}, "either validation_fraction or cv"),
        ({"cv": 3, "early_stopping": False}, {}, "cv applies only to early stopping"),
        ({"early_stopping": False}, {"groups": GROUPS}, "groups is used only for early stopping"),
        ({"cv": 3}, {"X_val": np.zeros((2, 5)), "y_val": [0, 1]}, "either cv or X_val"),
        ({"scoring": "auc"}, {}, "Unknown scoring='auc'"),
        ({"scoring": "r2"}, {}, "scoring='r2' is not a metric for classification"),
        ({"scoring": metrics.roc_auc_score}, {}, "scoring is the metric function roc_auc_score"),
        ({"scoring": "roc_auc", "early_stopping": False}, {}, "scoring applies only to early stopping"),
        ({"scoring": "roc_auc"}, {"X_val": np.zeros((2, 5)), "y_val": [1, 1]}, "scoring='roc_auc' is undefined"),
    ],
)
def test_invalid_validation_settings_are_named(parameters, arguments, message):
    with pytest.raises(InputError, match=message):
        GradientBoostingClassifier(n_estimators=2, **parameters).fit(*make_noisy_classes(300), **arguments)


def test_metric_for_another_task_is_rejected():
    X, y = make_noisy_classes(100, class_count=3)
    with pytest.raises(InputError, match=r"scoring='roc_auc' requires 2 classes, but y has 3\. Use 'roc_auc_ovr'"):
        GradientBoostingClassifier(scoring="roc_auc").fit(X, y)
    with pytest.raises(InputError, match="scoring='accuracy' is not a metric for regression"):
        GradientBoostingRegressor(scoring="accuracy").fit(X, y)
