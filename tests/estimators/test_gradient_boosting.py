"""Booster averaging, early stopping, sampling and warm starts. No test depends on the default `BoosterConfig`s."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.metrics import roc_auc_score
from support import (
    BOOSTING_ESTIMATORS,
    GRADIENT_BOOSTING_ESTIMATORS,
    bin_into_classes,
    make_mixed_table,
    make_numeric_table,
    make_single_booster,
    make_target,
    predict_values,
)

from hornbeam import GradientBoostingClassifier, GradientBoostingRegressor, InputError, load, save
from hornbeam.runtime.progress import use_progress_callback

TABLE, SIGNAL = make_mixed_table(2000)
X_TEST, SIGNAL_TEST = make_mixed_table(500, seed=1)
parametrize_estimators = pytest.mark.parametrize("estimator_class", GRADIENT_BOOSTING_ESTIMATORS)

pytestmark = pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")


@pytest.mark.parametrize("policy", ["leafwise", "symmetric"])
def test_node_weight_equals_sum_of_row_weights(policy):
    weights = np.random.default_rng(0).choice([0.25, 1.0, 8.0], len(SIGNAL))
    model = make_single_booster(GradientBoostingRegressor, 3, grow_policy=policy).fit(TABLE, SIGNAL, weights)
    for tree in model.estimators_:
        np.testing.assert_allclose(tree.tree_.weighted_n_node_samples, tree.decision_path(TABLE).T @ weights)


def test_validation_loss_matches_final_tree_predictions():
    """The validation rows contain missing values and categories that no node saw in training."""
    is_complete = TABLE.notna().all(axis=1).to_numpy()
    weights = np.exp(SIGNAL[is_complete])
    model = GradientBoostingRegressor(n_members=1, n_estimators=10, random_state=0)
    model.fit(TABLE[is_complete].drop(columns="shop"), SIGNAL[is_complete], weights, X_val=X_TEST, y_val=SIGNAL_TEST)
    assert min(model.validation_loss_) == pytest.approx(np.mean((model.predict(X_TEST) - SIGNAL_TEST) ** 2) / 2)


@parametrize_estimators
def test_raw_score_equals_mean_of_booster_sums(estimator_class):
    model = estimator_class(n_estimators=3, n_members=2, random_state=0).fit(
        TABLE, make_target(estimator_class(), SIGNAL)
    )
    base_score = model.model_.aggregation.base_score
    leaf_values = np.array([tree.predict(X_TEST) for tree in model.estimators_]).reshape(2 * 3, len(base_score), -1)
    scores = model.decision_function(X_TEST) if is_classifier(model) else model.predict(X_TEST)[:, None]
    np.testing.assert_allclose(scores, base_score + leaf_values.sum(axis=0).T / 2, atol=1e-12)
    assert model.feature_importances_.argmax() == 0
    assert model.feature_importances_.sum() == pytest.approx(1)


@parametrize_estimators
def test_staged_prediction_equals_model_with_fewer_iterations(estimator_class):
    y = make_target(estimator_class(), SIGNAL)
    model, truncated = (
        make_single_booster(estimator_class, iteration_count, subsample=0.5).fit(TABLE, y) for iteration_count in (6, 4)
    )
    for method in ("predict", "predict_proba", "decision_function") if is_classifier(model) else ("predict",):
        stages = list(getattr(model, "staged_" + method)(X_TEST))
        assert len(stages) == model.n_estimators_ == len(model.train_loss_) - 1 == 6
        np.testing.assert_array_equal(stages[3], getattr(truncated, method)(X_TEST))
    assert list(model.staged_score(TABLE, y))[3] == truncated.score(TABLE, y)
    assert len(model.validation_loss_) == 0


@parametrize_estimators
def test_defaults_stop_early_and_are_bit_identical_across_thread_counts(estimator_class):
    X, y = TABLE[:500], make_target(estimator_class(), SIGNAL[:500])
    serial, *parallel_models = (
        estimator_class(random_state=0, n_jobs=thread_count).fit(X, y) for thread_count in (1, 3)
    )
    assert len(serial.validation_loss_) > serial.n_estimators_ + 1 == max(serial.member_rounds_) + 1
    *_, last_stage = serial.staged_predict_proba(X_TEST) if is_classifier(serial) else serial.staged_predict(X_TEST)
    np.testing.assert_allclose(last_stage, predict_values(serial, X_TEST), atol=1e-12)
    for parallel in parallel_models:
        np.testing.assert_array_equal(predict_values(parallel, X_TEST), predict_values(serial, X_TEST))


def test_early_stopping_keeps_best_validation_iteration():
    model = GradientBoostingRegressor(learning_rate=0.3, n_iter_no_change=7, n_members=1, random_state=0)
    validation_loss = model.fit(TABLE, SIGNAL, X_val=X_TEST, y_val=SIGNAL_TEST).validation_loss_
    assert validation_loss.argmin() == model.n_estimators_ == len(validation_loss) - 1 - 7
    assert validation_loss.min() == pytest.approx(np.square(model.predict(X_TEST) - SIGNAL_TEST).mean() / 2)


@parametrize_estimators
def test_validation_rows_do_not_affect_trees(estimator_class):
    y, y_test = (make_target(estimator_class(), signal) for signal in (SIGNAL, SIGNAL_TEST))
    first_model, second_model = (
        estimator_class(n_estimators=1, random_state=0).fit(TABLE, y, X_val=X_TEST[:row_count], y_val=y_val[:row_count])
        for y_val, row_count in ((y_test, 500), (y_test[::-1], 300))
    )
    np.testing.assert_allclose(predict_values(first_model, X_TEST), predict_values(second_model, X_TEST), atol=1e-9)


def test_validation_fraction_sets_training_row_count():
    model = GradientBoostingRegressor(n_estimators=1, validation_fraction=0.25, subsample=1.0, n_members=2)
    assert [tree.tree_.n_node_samples[0] for tree in model.fit(TABLE, SIGNAL).estimators_] == [1500, 1500]


@pytest.mark.parametrize("sampling", ["uniform", "goss"])
def test_trees_train_on_sampled_fraction_of_rows(sampling):
    unsampled, model = (
        make_single_booster(GradientBoostingRegressor, 40, max_leaf_nodes=8, **parameters).fit(TABLE, SIGNAL)
        for parameters in ({}, {"sampling": "goss"} if sampling == "goss" else {"subsample": 0.3})
    )
    row_counts = [tree.tree_.n_node_samples[0] for tree in model.estimators_]
    assert np.mean(row_counts) == pytest.approx(600, rel=0.02)
    assert model.score(X_TEST, SIGNAL_TEST) > unsampled.score(X_TEST, SIGNAL_TEST) - 0.03


def test_goss_keeps_large_gradients_and_upweights_small_ones():
    y = np.where(np.arange(20_000) % 10, -1.0, 9.0)
    model = make_single_booster(GradientBoostingRegressor, 1, subsample=0.3, sampling="goss", learning_rate=1)
    assert model.fit(y[:, None], y).estimators_[0].tree_.n_node_samples[2] == 2000
    assert model.fit(np.zeros((20_000, 1)), y).predict([[0]]) == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize(
    "parameters",
    [{"subsample": 0.6, "max_features": 0.5}, {"early_stopping": True, "n_members": 3}],
    ids=["sampled", "early stopping"],
)
@parametrize_estimators
def test_warm_start_equals_single_fit(estimator_class, parameters, tmp_path):
    y = make_target(estimator_class(), SIGNAL)
    single_fit = make_single_booster(estimator_class, 9, **parameters).fit(TABLE, y)
    assert len(single_fit.model_.derived_features)
    save(make_single_booster(estimator_class, 2, warm_start=True, **parameters).fit(TABLE, y), tmp_path / "model.hbm")
    model = load(tmp_path / "model.hbm").set_params(random_state=None)  # the seed of the first fit is reused
    for iteration_count in (5, 5, 9):
        model.set_params(n_estimators=iteration_count).fit(TABLE, y)
    np.testing.assert_allclose(predict_values(model, X_TEST), predict_values(single_fit, X_TEST), atol=1e-6)
    np.testing.assert_allclose(model.train_loss_, single_fit.train_loss_, rtol=1e-6)
    np.testing.assert_allclose(model.validation_loss_, single_fit.validation_loss_, rtol=1e-6)


def test_warm_start_on_new_target_preserves_previous_trees():
    model = make_single_booster(GradientBoostingRegressor, 3, warm_start=True).fit(TABLE, SIGNAL)
    previous_predictions = model.predict(X_TEST)
    model.set_params(n_estimators=80).fit(TABLE, 100 - 10 * SIGNAL)
    np.testing.assert_array_equal(list(model.staged_predict(X_TEST))[2], previous_predictions)
    assert model.score(X_TEST, 100 - 10 * SIGNAL_TEST) > 0.6


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_estimators": 2}, "at least the 3"),
        ({"loss": "huber"}, "loss must be the same as"),
        ({"n_members": 2}, "must be 1"),
    ],
)
def test_incompatible_warm_start_is_rejected(parameters, message):
    model = make_single_booster(GradientBoostingRegressor, 3, warm_start=True).fit(TABLE, SIGNAL)
    with pytest.raises(InputError, match=message):
        model.set_params(**parameters).fit(TABLE, SIGNAL)
    assert model.n_estimators_ == 3


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"max_bins": None}, {}, "max_bins must be"),
        ({"subsample": 0}, {}, "subsample must be"),
        ({"loss": "poisson"}, {}, "loss must be"),
        ({"sampling": "goss", "subsample": 1}, {}, "requires subsample < 1"),
        ({"early_stopping": False, "n_iter_no_change": 5}, {}, "n_iter_no_change applies only to early stopping"),
        (
            {"early_stopping": False, "validation_fraction": 0.2},
            {},
            "validation_fraction applies only to early stopping",
        ),
        ({"early_stopping": False}, {"X_val": [[0]], "y_val": [0]}, "X_val is used only for early stopping"),
        ({"validation_fraction": 0.2}, {"X_val": [[0]], "y_val": [0]}, "validation_fraction or X_val"),
        ({}, {"X_val": [[0]]}, "passed together"),
        ({}, {"X_val": [[0]], "y_val": [7]}, "y_val"),
        ({}, {"X_val": [[0, 1]], "y_val": [0]}, "2 features"),
    ],
)
def test_invalid_parameters_are_rejected(parameters, arguments, message):
    with pytest.raises(InputError, match=message):
        GradientBoostingClassifier(**parameters).fit([[0], [1]], [0, 1], **arguments)


@pytest.mark.parametrize("estimator_class", BOOSTING_ESTIMATORS)
def test_high_cardinality_columns_alone_are_learned(estimator_class):
    rng = np.random.default_rng(0)
    shop = rng.integers(100, size=3000)
    X = pd.DataFrame({"shop": shop.astype(str), "id": np.arange(3000).astype(str)})
    y = make_target(estimator_class(), shop % 2 + rng.standard_normal(3000) / 5, 2)
    model = estimator_class(random_state=0).fit(X[:2000], y[:2000])
    assert model.score(X[2000:], y[2000:]) > 0.75
    assert model.feature_importances_.tolist() == [1, 0]


def test_target_encoding_does_not_leak_target():
    rng = np.random.default_rng(0)
    shop = rng.integers(1500, size=6000)
    X, y = pd.DataFrame({"shop": shop.astype(str)}), rng.random(6000) < 0.3 + 0.4 * (shop % 2)
    model = make_single_booster(GradientBoostingClassifier, 30, max_depth=3).fit(X[:4000], y[:4000])
    probabilities = model.predict_proba(X[4000:])[:, 1]
    assert roc_auc_score(y[4000:], probabilities) > 0.57
    assert model.train_loss_[-1] > 0.62  # the true probabilities give a log loss of 0.61


@pytest.mark.parametrize("row_count", [1, 2, 3, 39, 40])
@pytest.mark.parametrize("early_stopping", ["auto", True])
def test_tiny_datasets_give_bounded_predictions(row_count, early_stopping):
    X, y = TABLE[:row_count], np.arange(row_count)
    for estimator_class, target in (
        (GradientBoostingRegressor, y),
        *((GradientBoostingClassifier, y % class_count) for class_count in (1, 2, 3)),
    ):
        model = estimator_class(n_estimators=3, early_stopping=early_stopping).fit(X, target)
        assert np.isfinite(predict_values(model, X_TEST)).all()
        assert target.min() <= model.predict(X).min() <= model.predict(X).max() <= target.max()


def test_progress_reports_validation_loss(capsys):
    X, signal = make_numeric_table()
    reports = []
    with use_progress_callback(lambda *report: reports.append(report)):
        model = GradientBoostingClassifier(n_members=1).fit(X, bin_into_classes(signal, 2))
    fractions, messages = zip(*reports, strict=True)
    assert list(fractions) == sorted(fractions)
    assert fractions[0] < fractions[-1] == 1
    assert f"validation loss {model.validation_loss_[-1]:.5g}" in messages
    model.set_params(verbose=1).fit(X, bin_into_classes(signal, 2))
    assert "validation loss" in capsys.readouterr().err
