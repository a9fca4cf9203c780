"""Random forests, extra trees and bagging, compared with their base estimators."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from support import (
    BAGGING_ESTIMATORS,
    bin_into_classes,
    make_ensemble,
    make_mixed_table,
    make_numeric_table,
    make_target,
    predict_values,
)

from hornbeam import (
    BaggingClassifier,
    BaggingRegressor,
    DecisionTreeClassifier,
    ExtraTreesClassifier,
    InputError,
    RandomForestClassifier,
    RandomForestRegressor,
    export_text,
    load,
    save,
)
from hornbeam.runtime.progress import use_progress_callback

TABLE, SIGNAL = make_mixed_table()
X_TEST = make_mixed_table(300, seed=1)[0]
CLASSIFIERS, REGRESSORS = BAGGING_ESTIMATORS[::2], BAGGING_ESTIMATORS[1::2]
PARAMETER_SETS = {
    "default": {},
    "exact": {"max_bins": None},
    "limited": {"min_samples_leaf": 5, "max_leaf_nodes": 20, "max_samples": 0.5},
    "pruned": {"ccp_alpha": 0.005},
}

pytestmark = pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")


@pytest.mark.parametrize("parameter_set", PARAMETER_SETS)
@pytest.mark.parametrize("estimator_class", BAGGING_ESTIMATORS)
def test_ensemble_equals_mean_of_trees(estimator_class, parameter_set):
    model = make_ensemble(estimator_class, 5, **PARAMETER_SETS[parameter_set]).fit(
        TABLE, make_target(estimator_class(), SIGNAL)
    )
    trees = list(model)
    assert len({export_text(tree) for tree in trees}) == len(model) == 5
    expected = np.mean([predict_values(tree, X_TEST) for tree in trees], axis=0)
    np.testing.assert_allclose(predict_values(model, X_TEST), expected, atol=1e-12)
    np.testing.assert_array_equal(model.apply(X_TEST).T, [tree.apply(X_TEST) for tree in trees])
    np.testing.assert_allclose(model.feature_importances_, np.mean([tree.feature_importances_ for tree in trees], 0))


def test_multi_output_predictions_and_decision_paths_match_trees():
    model = make_ensemble(RandomForestRegressor, 3).fit(TABLE, np.c_[SIGNAL, SIGNAL**2])
    np.testing.assert_allclose(model.predict(X_TEST), np.mean([tree.predict(X_TEST) for tree in model], axis=0))
    paths, node_offsets = model.decision_path(X_TEST)
    assert np.diff(node_offsets).tolist() == [tree.tree_.node_count for tree in model]
    assert np.take_along_axis(paths.toarray(), model.apply(X_TEST) + node_offsets[:-1], axis=1).all()


@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
def test_votes_match_tree_predictions(estimator_class):
    y = np.array(["cold", "flu", "well"])[bin_into_classes(SIGNAL, 3)]
    soft, hard = (
        make_ensemble(estimator_class, max_depth=4, voting=voting).fit(TABLE, y) for voting in ("soft", "hard")
    )
    votes = sum(tree.predict(X_TEST)[:, None] == soft.classes_ for tree in soft.estimators_)
    np.testing.assert_array_equal(soft.count_votes(X_TEST), votes)
    np.testing.assert_array_equal(hard.predict_proba(X_TEST), votes / 8)
    np.testing.assert_array_equal(hard.predict(X_TEST), soft.classes_[votes.argmax(axis=1)])
    assert (soft.predict_proba(X_TEST) != votes / 8).any()
    row = np.flatnonzero((votes[:, 0] > votes[:, 1]) & (votes[:, 1] > 1) & (votes[:, 2] == 0))[0]
    descriptions = soft.describe_votes(X_TEST.iloc[row].to_dict())
    assert descriptions == [f"{votes[row, 0]} trees say cold, {votes[row, 1]} say flu"]


CRITERIA = [(RandomForestClassifier, "gini"), (BaggingClassifier, "entropy"), (BaggingRegressor, "squared_error")]
CRITERIA += [(RandomForestRegressor, "poisson"), (RandomForestRegressor, "absolute_error")]


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("bootstrap", [False, True])
@pytest.mark.parametrize(("estimator_class", "criterion"), CRITERIA)
def test_base_estimator_equals_tree_fitted_on_its_sample(estimator_class, criterion, bootstrap, is_weighted):
    X, signal = make_mixed_table(2000)
    X, y = X.drop(columns="shop"), make_target(estimator_class(), np.exp(signal / 3))
    weights = np.random.default_rng(0).integers(4, size=len(y)) if is_weighted else None
    # The trees are shallow, because columns tie in small nodes and the seed breaks the tie.
    model = make_ensemble(estimator_class, 2, criterion=criterion, max_depth=3, max_features=1.0, max_bins=None)
    model.set_params(bootstrap=bootstrap).fit(X, y, weights)
    for base_estimator, rows in zip(model.estimators_, model.estimators_samples_, strict=True):
        tree = clone(base_estimator).fit(
            X.iloc[rows], y[rows], weights[rows] if is_weighted and not bootstrap else None
        )
        np.testing.assert_allclose(
            predict_values(base_estimator, X.iloc[rows]), predict_values(tree, X.iloc[rows]), atol=1e-12
        )
        np.testing.assert_allclose(predict_values(base_estimator, X_TEST), predict_values(tree, X_TEST), atol=1e-12)
        for name in ("impurity", "weighted_n_node_samples"):
            np.testing.assert_allclose(
                *(np.sort(getattr(fitted.tree_, name)) for fitted in (base_estimator, tree)), atol=1e-12
            )


@pytest.mark.parametrize("estimator_class", REGRESSORS)
def test_unpruned_tree_interpolates_exactly_its_in_bag_rows(estimator_class):
    X, y = make_numeric_table()
    model = make_ensemble(estimator_class, 3, bootstrap=True, max_bins=None).fit(X, y)
    for tree, rows in zip(model.estimators_, model.estimators_samples_, strict=True):
        np.testing.assert_array_equal(np.flatnonzero(np.abs(tree.predict(X) - y) < 1e-12), np.unique(rows))


@pytest.mark.parametrize(
    ("bootstrap", "max_samples", "sample_size"), [(True, None, 40), (True, 1.5, 60), (True, 7, 7), (False, 0.25, 10)]
)
def test_rows_are_sampled_uniformly(bootstrap, max_samples, sample_size):
    model = make_ensemble(RandomForestRegressor, 500, bootstrap=bootstrap, max_samples=max_samples, max_depth=1)
    samples = np.array(model.fit(*make_numeric_table(40)).estimators_samples_)
    assert samples.shape == (500, sample_size)
    assert (np.diff(samples) > 0).all() != bootstrap
    expected = 500 * sample_size / 40
    assert np.abs(np.bincount(samples.ravel()) - expected).max() < 4 * np.sqrt(expected)


def test_rows_are_sampled_in_proportion_to_weights():
    weights = np.arange(40) % 4
    model = make_ensemble(RandomForestRegressor, 300, max_depth=1).fit(*make_numeric_table(40), weights)
    sampled_weights = weights[np.concatenate(model.estimators_samples_)]
    np.testing.assert_allclose(np.bincount(sampled_weights) / len(sampled_weights), np.arange(4) / 6, rtol=0.08)


@pytest.mark.parametrize("bootstrap_features", [False, True])
def test_bagging_fits_trees_on_column_subsets(bootstrap_features):
    model = make_ensemble(BaggingRegressor, max_features=4, bootstrap_features=bootstrap_features, monotonic_cst={0: 1})
    model.set_params(categorical_features=["count"]).fit(TABLE, SIGNAL)
    base_estimators = list(zip(model.estimators_, model.estimators_features_, strict=True))
    assert len({tuple(columns) for _, columns in base_estimators}) > 3
    assert (min(len(columns) for _, columns in base_estimators) < 4) == bootstrap_features
    expected = np.mean([tree.predict(X_TEST.iloc[:, columns]) for tree, columns in base_estimators], axis=0)
    np.testing.assert_allclose(model.predict(X_TEST), expected)
    for tree, columns in base_estimators:
        refitted = clone(tree).fit(TABLE.iloc[:, columns], SIGNAL)
        assert refitted.model_.schema == tree.model_.schema
        assert refitted.monotonic_cst == (columns == 0).tolist()


@pytest.mark.parametrize("estimator_class", BAGGING_ESTIMATORS)
def test_warm_start_equals_single_fit(estimator_class, tmp_path):
    y = make_target(estimator_class(), SIGNAL)
    parameters = {"bootstrap": True, "oob_score": True}
    single_fit = make_ensemble(estimator_class, 9, **parameters).fit(TABLE, y)
    save(make_ensemble(estimator_class, 2, warm_start=True, **parameters).fit(TABLE, y), tmp_path / "model.hbm")
    model = load(tmp_path / "model.hbm")
    for n_estimators in (5, 5, 9):
        model.set_params(n_estimators=n_estimators).fit(TABLE, y)
    np.testing.assert_array_equal(predict_values(model, X_TEST), predict_values(single_fit, X_TEST))
    np.testing.assert_equal(model.estimators_samples_, single_fit.estimators_samples_)
    assert model.oob_score_ == single_fit.oob_score_


@pytest.mark.parametrize("change", ["rows", "target", "max_samples"])
@pytest.mark.parametrize("estimator_class", REGRESSORS)
def test_warm_start_preserves_previous_trees(estimator_class, change, tmp_path):
    model = make_ensemble(estimator_class, 3, warm_start=True, bootstrap=True, oob_score=True).fit(TABLE, SIGNAL)
    predictions = [tree.predict(X_TEST) for tree in model]
    samples = model.estimators_samples_
    rows = np.arange(900 if change == "rows" else 600) % 600
    model.set_params(n_estimators=6, max_samples=100 if change == "max_samples" else None)
    model.fit(TABLE.iloc[rows], SIGNAL[rows] * (-50 if change == "target" else 1))
    save(model, tmp_path / "model.hbm", include_row_data=True)
    model = load(tmp_path / "model.hbm")
    np.testing.assert_array_equal([tree.predict(X_TEST) for tree in model[:3]], predictions)
    np.testing.assert_equal(model.estimators_samples_[:3], samples)
    np.testing.assert_allclose(model.predict(X_TEST), np.mean([tree.predict(X_TEST) for tree in model], axis=0))


@pytest.mark.parametrize(
    ("parameters", "column_count", "class_count", "message"),
    [
        ({"n_estimators": 2}, 6, 3, "at least the 3"),
        ({"max_features": 2}, 6, 3, "max_features and bootstrap_features"),
        ({}, 5, 3, "same columns"),
        ({}, 6, 2, "same classes"),
    ],
)
def test_incompatible_warm_start_is_rejected(parameters, column_count, class_count, message):
    model = make_ensemble(BaggingClassifier, 3, warm_start=True).fit(TABLE, bin_into_classes(SIGNAL, 3))
    with pytest.raises(InputError, match=message):
        model.set_params(**{"n_estimators": 5} | parameters).fit(
            TABLE.iloc[:, :column_count], bin_into_classes(SIGNAL, class_count)
        )
    assert len(model) == 3


@pytest.mark.parametrize("estimator_class", BAGGING_ESTIMATORS)
def test_monotonic_constraints_hold(estimator_class):
    model = make_ensemble(estimator_class, monotonic_cst={"size": 1, "count": -1}).fit(
        TABLE, make_target(estimator_class(), SIGNAL, 2)
    )
    for name, sign, values in (("size", 1, np.linspace(-3, 3, 15)), ("count", -1, range(8))):
        curves = np.array([predict_values(model, X_TEST.assign(**{name: value})) for value in values])
        increments = sign * np.diff(curves[..., 1] if is_classifier(model) else curves, axis=0)
        assert increments.min() >= -1e-12
        assert name == "count" or increments.sum(axis=0).mean() > 0.3


@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
def test_predicted_class_rate_increases_with_class_weight(estimator_class):
    X, signal = make_numeric_table(2000)
    y = signal > np.quantile(signal, 0.8)
    positive_rates = [
        make_ensemble(estimator_class, 20, class_weight={True: weight}).fit(X[:1000], y[:1000]).predict(X[1000:]).mean()
        for weight in (0.1, 1, 10, 1000)
    ]
    assert np.diff(positive_rates).min() > 0.03


@pytest.mark.parametrize("estimator_class", [RandomForestClassifier, ExtraTreesClassifier])
def test_balanced_subsample_balances_classes_per_tree(estimator_class):
    model = make_ensemble(estimator_class, bootstrap=True, class_weight="balanced_subsample").fit(TABLE, SIGNAL > 3.5)
    np.testing.assert_allclose([tree.tree_.value[0, 0] for tree in model], 0.5)


def test_class_weight_on_base_tree_equals_class_weight_on_ensemble():
    y = SIGNAL > 3
    weights = {True: 5}
    weighted_ensemble = make_ensemble(BaggingClassifier, class_weight=weights).fit(TABLE, y)
    weighted_base_tree = make_ensemble(BaggingClassifier, estimator=DecisionTreeClassifier(class_weight=weights)).fit(
        TABLE, y
    )
    np.testing.assert_array_equal(weighted_base_tree.predict_proba(X_TEST), weighted_ensemble.predict_proba(X_TEST))
    with pytest.raises(InputError, match="class_weight is set on both"):
        weighted_base_tree.set_params(class_weight="balanced").fit(TABLE, y)


@pytest.mark.parametrize(
    ("estimator_class", "parameters", "message"),
    [
        (RandomForestClassifier, {"n_estimators": 0}, "n_estimators must be"),
        (RandomForestClassifier, {"max_bins": 256}, "max_bins must be"),
        (RandomForestClassifier, {"voting": "loud"}, "voting must be"),
        (RandomForestRegressor, {"ccp_alpha": "cv"}, "ccp_alpha must be"),
        (ExtraTreesClassifier, {"oob_score": True}, "oob_score requires bootstrap"),
        (ExtraTreesClassifier, {"max_samples": 3}, "expected at most 2"),
        (BaggingRegressor, {"estimator": DecisionTreeClassifier()}, "cannot be a DecisionTreeClassifier"),
        (BaggingClassifier, {"estimator": DecisionTreeClassifier(max_depth=0)}, "max_depth must be"),
    ],
)
def test_invalid_parameters_are_rejected(estimator_class, parameters, message):
    with pytest.raises(InputError, match=message):
        estimator_class(**parameters).fit(pd.DataFrame({"a": [0, 1]}), [0, 1])


def test_progress_is_reported(capsys):
    fractions = []
    with use_progress_callback(fractions.append):
        make_ensemble(RandomForestRegressor, 400, n_jobs=1).fit(TABLE, SIGNAL)
    assert fractions == sorted(fractions)
    assert fractions[0] < fractions[-1] == 1
    assert "Fitting" not in capsys.readouterr().err
    make_ensemble(RandomForestRegressor, verbose=1).fit(TABLE, SIGNAL)
    assert "100%" in capsys.readouterr().err
