"""Copies of rows leak neither into out-of-bag estimates, nor into target encodings, nor into tests against chance."""

import numpy as np
import polars as pl
import pytest
from sklearn.neighbors import KNeighborsClassifier

import hornbeam as hb


def make_noisy_table(row_count, seed=0):
    """Return a table on which the best accuracy is 0.7."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(row_count, 4))
    return X, (X[:, 0] > 0) ^ (generator.random(row_count) < 0.3)


X, Y = make_noisy_table(400)
X_TEST, Y_TEST = make_noisy_table(3000, seed=1)
ROWS = {
    "tripled": np.random.default_rng(0).permutation(np.tile(np.arange(400), 3)),
    "tenfold": np.repeat(np.arange(400), 10),
    "oversampled": np.append(np.flatnonzero(~Y), np.repeat(np.flatnonzero(Y)[:40], 50)),
}
ENSEMBLES = [
    hb.RandomForestClassifier(30),
    hb.RandomForestClassifier(30, class_weight="balanced_subsample", max_samples=0.1, min_samples_leaf=3),
    hb.ExtraTreesClassifier(30, max_samples=0.6, class_weight={True: 2}),
    hb.BaggingClassifier(KNeighborsClassifier(1), 15),
]


@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
@pytest.mark.parametrize("ensemble", ENSEMBLES)
def test_out_of_bag_predictions_come_from_estimators_without_any_copy(ensemble, rows):
    model = ensemble.set_params(oob_score=True, random_state=0, n_jobs=1).fit(X[rows], Y[rows])
    totals, counts = np.zeros((len(rows), 2)), np.zeros((len(rows), 1))
    for estimator, sample in zip(model.estimators_, model.estimators_samples_, strict=True):
        is_out_of_bag = ~np.isin(rows, rows[sample])
        totals[is_out_of_bag] += estimator.predict_proba(X[rows[is_out_of_bag]])
        counts[is_out_of_bag] += 1
    assert (counts > 0).mean() > 0.97
    np.testing.assert_allclose(model.oob_decision_function_, totals / np.where(counts, counts, np.nan))
    test_weights = np.where(Y_TEST, Y[rows].mean(), 1 - Y[rows].mean())
    assert model.oob_score_ == pytest.approx(model.score(X_TEST, Y_TEST, test_weights), abs=0.15)


@pytest.mark.parametrize("max_samples", [None, 0.5])
def test_expected_draw_counts_are_proportional_to_weights(max_samples):
    rows = np.append(np.arange(60), np.repeat(np.arange(5), 4))
    weights = np.random.default_rng(0).integers(4, size=len(rows))
    model = hb.RandomForestRegressor(1500, max_depth=1, max_samples=max_samples, random_state=0)
    samples = np.concatenate(model.fit(X[rows, 1:], X[rows, 0], weights).estimators_samples_)
    assert weights[samples].all()
    expected = np.bincount(rows, weights) / weights.sum() * np.count_nonzero(weights) * (max_samples or 1)
    standard_errors = np.sqrt(expected * np.bincount(rows, weights > 0) / 1500)
    assert (np.abs(np.bincount(rows[samples], minlength=60) / 1500 - expected) <= 5 * standard_errors).all()


def test_every_tree_learns_the_mode_of_the_table():
    table = np.vstack([np.zeros((300, 4)), X, X[:20]])
    y = 100.0 * table.any(axis=1) + table[:, 0]
    model = hb.RandomForestRegressor(20, oob_score=True, random_state=0).fit(table, y)
    assert model.predict(table[:1]) == 0
    np.testing.assert_array_equal(model.oob_prediction_[:300], 0)
    np.testing.assert_array_equal(model.oob_prediction_[300:320], model.oob_prediction_[-20:])


def test_samples_survive_saving_and_warm_start(tmp_path):
    data = X[ROWS["tripled"]], Y[ROWS["tripled"]]
    expected = hb.RandomForestClassifier(20, oob_score=True, random_state=0).fit(*data)
    hb.save(hb.RandomForestClassifier(8, random_state=0).fit(*data), tmp_path / "forest.hbm")
    model = hb.load(tmp_path / "forest.hbm").set_params(warm_start=True, n_estimators=20, oob_score=True).fit(*data)
    np.testing.assert_array_equal(model.oob_decision_function_, expected.oob_decision_function_)
    importances = model.oob_permutation_importance(*data).importances_mean
    assert importances[0] > 3 * max(importances[1:].max(), 0)


def test_warm_start_excludes_copies_that_earlier_trees_drew_singly(monkeypatch):
    data = X[ROWS["tripled"]], Y[ROWS["tripled"]]
    with monkeypatch.context() as patch:
        patch.setattr("hornbeam.training.bagging.find_copies", lambda dataset: None)
        model = hb.RandomForestClassifier(30, oob_score=True, warm_start=True, random_state=0).fit(*data)
    assert model.oob_score_ > 0.9
    assert model.set_params(n_estimators=40).fit(*data).oob_score_ < 0.72


@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
@pytest.mark.parametrize(
    "estimator",
    [
        hb.DecisionTreeClassifier(ccp_alpha="cv"),
        hb.RandomForestClassifier(10),
        hb.ExtraTreesClassifier(10),
        hb.AdaBoostClassifier(n_estimators=10),
        hb.AdaBoostRegressor(n_estimators=10),
    ],
)
def test_identifier_of_copied_rows_is_not_split(estimator, rows):
    table = pl.DataFrame(X).with_columns(id=pl.int_range(400).cast(pl.String))
    assert estimator.set_params(random_state=0).fit(table[rows], Y[rows]).feature_importances_[-1] < 0.01


def test_informative_categories_are_still_learnt_from_copied_rows():
    generator = np.random.default_rng(0)
    codes, noise = generator.integers(100, size=1500), generator.normal(size=(2, 1500))
    table, y = (
        pl.DataFrame({"x": noise[0], "code": codes.astype(str)}),
        generator.normal(size=100)[codes] + noise[1] / 2,
    )
    rows = np.tile(np.arange(1000), 3)
    for model in (hb.RandomForestRegressor(20, random_state=0), hb.DecisionTreeRegressor(ccp_alpha="cv")):
        assert model.fit(table[rows], y[rows]).score(table[1000:], y[1000:]) > 0.65


def test_winnowing_drops_noise_columns_of_copied_rows():
    model = hb.C50Classifier(winnow=True).fit(X[ROWS["tenfold"]], Y[ROWS["tenfold"]])
    assert model.model_.training_metadata.winnowed_columns.tolist() == [1, 2, 3]
