"""Cost-complexity pruning, and the selection of `ccp_alpha` by cross-validation."""

import pickle

import numpy as np
import polars as pl
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit, cross_validate
from sklearn.pipeline import make_pipeline
from support import assert_same_tree, bin_into_classes, make_mixed_table, make_numeric_table

import hornbeam
from hornbeam import DecisionTreeClassifier, DecisionTreeRegressor, InputError


def make_grouped_table():
    """Return rows whose features identify their group, and whose labels are noise per group."""
    generator = np.random.default_rng(0)
    groups = np.repeat(np.arange(100), 6)
    X = generator.normal(size=(100, 3))[groups] + generator.normal(scale=1e-3, size=(600, 3))
    return X, generator.integers(2, size=100)[groups], groups


def test_pruning_path_impurities_match_refitting():
    X, y = make_mixed_table(150)
    path = DecisionTreeRegressor().cost_complexity_pruning_path(X, y)
    for alpha, impurity in zip(path.ccp_alphas, path.impurities, strict=True):
        model = DecisionTreeRegressor(ccp_alpha=alpha).fit(X, y)
        assert np.mean((model.predict(X) - y) ** 2) == pytest.approx(impurity, abs=1e-12)
    assert model.get_n_leaves() == 1


@pytest.mark.parametrize(
    ("criterion", "cv"),
    [("squared_error", KFold(5)), ("absolute_error", KFold(5)), ("squared_error", TimeSeriesSplit(3))],
)
def test_cv_results_match_refitting_per_alpha(criterion, cv):
    X, y = make_numeric_table(120)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = DecisionTreeRegressor(criterion=criterion, ccp_alpha="cv", max_depth=4, cv=cv).fit(X, y, weights)
    curve = model.cv_results_
    for alpha, leaf_count, loss in list(zip(curve.alphas, curve.leaves, curve.losses, strict=True))[:-1]:
        pruned = DecisionTreeRegressor(criterion=criterion, ccp_alpha=alpha, max_depth=4)
        errors, validation_weights = np.zeros((2, len(y)))
        for training_rows, validation_rows in cv.split(X):
            pruned.fit(X[training_rows], y[training_rows], weights[training_rows])
            errors[validation_rows] = np.abs(pruned.predict(X[validation_rows]) - y[validation_rows])
            validation_weights[validation_rows] = weights[validation_rows]
        row_losses = errors ** (2 if criterion == "squared_error" else 1)
        assert np.average(row_losses, weights=validation_weights) == pytest.approx(loss)
        assert pruned.fit(X, y, weights).get_n_leaves() == leaf_count
    assert_same_tree(model, pruned.set_params(ccp_alpha=model.ccp_alpha_).fit(X, y, weights))


@pytest.mark.parametrize("alpha", [0.0, 0.05])
def test_index_pairs_with_a_fixed_alpha_give_only_the_curve(alpha):
    X, y = make_numeric_table(120)
    pairs = list(KFold(3).split(X))
    model, selecting = (DecisionTreeRegressor(ccp_alpha=value, cv=pairs).fit(X, y) for value in (alpha, "cv"))
    assert_same_tree(model, DecisionTreeRegressor(ccp_alpha=alpha).fit(X, y))
    np.testing.assert_array_equal(model.cv_results_.losses, selecting.cv_results_.losses)


def test_cv_pruning_improves_on_unpruned_tree():
    X, signal = make_numeric_table(6000)
    y = bin_into_classes(signal, 2)
    unpruned, pruned = (DecisionTreeClassifier(ccp_alpha=alpha).fit(X[:3000], y[:3000]) for alpha in (0, "cv"))
    assert pruned.score(X[3000:], y[3000:]) > unpruned.score(X[3000:], y[3000:])
    assert pruned.get_n_leaves() < unpruned.get_n_leaves() / 4


def test_cv_pruning_reduces_noise_to_one_leaf():
    X, _ = make_numeric_table(2000)
    y = np.random.default_rng(9).standard_normal(2000)
    assert DecisionTreeRegressor(ccp_alpha="cv").fit(X, y).get_n_leaves() == 1


@pytest.mark.parametrize("row_count", [1, 2, 3])
def test_cv_pruning_accepts_fewer_rows_than_folds(row_count):
    model = DecisionTreeClassifier(ccp_alpha="cv").fit(np.arange(row_count)[:, None], np.arange(row_count))
    assert model.predict_proba([[0]]).sum() == pytest.approx(1)
    assert model.get_n_leaves() == row_count  # no class can be held out


@pytest.mark.parametrize("seed", range(3))
def test_copies_do_not_prevent_pruning(seed):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(500, 5))
    y = (X[:, 0] > 0) ^ (generator.random(500) < 0.3)
    rows = generator.permutation(np.tile(np.arange(500), 3))
    assert 2 <= DecisionTreeClassifier(ccp_alpha="cv").fit(X[rows], y[rows]).get_n_leaves() <= 6


def test_split_that_validates_only_on_copies_is_dropped():
    X, y = make_numeric_table(100)
    rows = np.append(np.arange(100), np.arange(0, 100, 2))
    splits = list(KFold(3).split(rows))
    model, expected = (
        DecisionTreeRegressor(ccp_alpha="cv", cv=cv).fit(X[rows], y[rows]) for cv in (splits, splits[:2])
    )
    np.testing.assert_array_equal(model.cv_results_.losses, expected.cv_results_.losses)
    with pytest.raises(InputError, match="Split 0 of cv has no validation rows"):
        model.set_params(cv=splits[2:]).fit(X[rows], y[rows])


def test_time_ordered_rows_are_validated_on_later_periods():
    generator = np.random.default_rng(0)
    X = pl.DataFrame({"day": np.datetime64("2020-01-01") + np.arange(500), "x": generator.normal(size=500)})
    y = np.cumsum(generator.normal(size=500)) + X["x"].to_numpy()
    pairs = [(np.arange(start), np.arange(start, start + 50)) for start in range(250, 500, 50)]
    model, expected, shuffled = (DecisionTreeRegressor(ccp_alpha="cv", cv=cv).fit(X, y) for cv in (None, pairs, 5))
    np.testing.assert_allclose(model.cv_results_.losses, expected.cv_results_.losses)
    assert model.cv_results_.losses.min() > 2 * shuffled.cv_results_.losses.min()
    assert model.tree_.n_node_samples[0] == 500


@pytest.mark.parametrize("cv", [None, 8, GroupKFold(4)])
def test_groups_share_a_fold(cv, tmp_path):
    X, y, groups = make_grouped_table()
    assert DecisionTreeClassifier(ccp_alpha="cv").fit(X, y).cv_results_.losses.min() < 0.1
    model = DecisionTreeClassifier(ccp_alpha="cv", cv=cv).fit(X, y, groups=groups)
    assert model.cv_results_.losses.min() > 0.3
    hornbeam.save(model, tmp_path / "tree.hbm")
    for restored in (hornbeam.load(tmp_path / "tree.hbm"), pickle.loads(pickle.dumps(model))):
        assert_same_tree(restored, model)


def test_groups_are_routed_only_to_a_tree_that_validates():
    X, y, groups = make_grouped_table()
    tree = DecisionTreeClassifier(ccp_alpha="cv")
    expected = sklearn.clone(tree).fit(X, y, groups=groups).cv_results_.losses
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(make_pipeline(tree), {"decisiontreeclassifier__max_depth": [None]}, cv=GroupKFold(2))
        np.testing.assert_array_equal(search.fit(X, y, groups=groups).best_estimator_[0].cv_results_.losses, expected)
        options = {"cv": GroupKFold(2), "params": {"groups": groups}, "return_estimator": True, "error_score": "raise"}
        assert all(fold.cv_results_.losses.min() > 0.2 for fold in cross_validate(tree, X, y, **options)["estimator"])
        assert len(cross_validate(make_pipeline(DecisionTreeClassifier()), X, y, **options)["estimator"]) == 2


@pytest.mark.parametrize(
    ("estimator", "fit_parameters", "message"),
    [
        (DecisionTreeClassifier(cv=3), {}, "cv has no effect with ccp_alpha=0.0"),
        (DecisionTreeClassifier(), {"groups": np.arange(600)}, "groups has no effect with ccp_alpha=0.0"),
        (DecisionTreeClassifier(ccp_alpha="cv"), {"groups": np.arange(5)}, "groups has 5"),
        (DecisionTreeClassifier(ccp_alpha="cv", cv=GroupKFold()), {}, "cv does not give"),
        (hornbeam.BaggingClassifier(DecisionTreeClassifier(cv=[([0], [1])])), {}, "cv has no effect"),
        (hornbeam.AdaBoostClassifier(DecisionTreeClassifier(ccp_alpha="cv", cv=3)), {}, "must be a number"),
    ],
)
def test_invalid_validation_arguments_are_rejected(estimator, fit_parameters, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(*make_grouped_table()[:2], **fit_parameters)
