"""Conformance of the estimators to the scikit-learn API."""

import dataclasses
import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn import tree as sklearn_tree
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import (
    BAGGING_ESTIMATORS,
    BOOSTING_ESTIMATORS,
    GRADIENT_BOOSTING_ESTIMATORS,
    QUINLAN_ESTIMATORS,
    bin_into_classes,
    get_shared_path,
    make_mixed_table,
    make_target,
)

import hornbeam
from hornbeam import DecisionTreeClassifier, DecisionTreeRegressor
from hornbeam.estimators.parameters import PARAMETERS

ALL_ESTIMATORS = [getattr(hornbeam, name) for name in hornbeam.__all__ if name.endswith(("Classifier", "Regressor"))]


def get_expected_failed_checks(estimator):
    """Return the checks that may fail for `estimator`: only those that also fail for its scikit-learn counterpart."""
    if not (getattr(estimator, "bootstrap", False) or isinstance(estimator, tuple(GRADIENT_BOOSTING_ESTIMATORS))):
        return {}
    names = [f"check_sample_weight_equivalence_on_{layout}_data" for layout in ("dense", "sparse")]
    return dict.fromkeys(names, "sample and leaf sizes are row counts, so repeating rows changes the model")


@parametrize_with_checks(
    [
        DecisionTreeClassifier(),
        DecisionTreeRegressor(),
        *(estimator_class(n_estimators=5) for estimator_class in BAGGING_ESTIMATORS),
        hornbeam.AdaBoostClassifier(n_estimators=5),
        hornbeam.AdaBoostRegressor(n_estimators=20),
        *(estimator_class() for estimator_class in GRADIENT_BOOSTING_ESTIMATORS + QUINLAN_ESTIMATORS),
    ],
    expected_failed_checks=get_expected_failed_checks,
)
def test_scikit_learn_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator_class", ALL_ESTIMATORS)
def test_parameters_are_declared_as_dataclass_fields(estimator_class):
    """An override without an annotation, or a class without the decorator, fails silently."""
    defaults = {field.name: field.default for field in dataclasses.fields(estimator_class)}
    assert (
        estimator_class().get_params(deep=False)
        == defaults
        == {name: getattr(estimator_class, name) for name in defaults}
    )
    annotated = {name for base in estimator_class.__mro__ for name in inspect.get_annotations(base)}
    assert annotated & set(PARAMETERS) == set(defaults)


@pytest.mark.parametrize(
    "estimator_class",
    [
        estimator_class
        for estimator_class in ALL_ESTIMATORS
        if estimator_class not in GRADIENT_BOOSTING_ESTIMATORS + QUINLAN_ESTIMATORS
    ],
)
def test_defaults_match_scikit_learn(estimator_class):
    sklearn_module = ensemble if estimator_class in BAGGING_ESTIMATORS + BOOSTING_ESTIMATORS else sklearn_tree
    expected = getattr(sklearn_module, estimator_class.__name__)().get_params()
    assert {name: estimator_class().get_params()[name] for name in expected} == expected


@pytest.mark.parametrize("estimator_class", ALL_ESTIMATORS)
def test_html_repr_contains_class_name(estimator_class):
    X, signal = make_mixed_table(50)
    for model in (estimator_class(), estimator_class().fit(X, make_target(estimator_class(), signal))):
        assert estimator_class.__name__ in model._repr_html_()


def test_grid_search_and_feature_selection_accept_mixed_table():
    X, signal = make_mixed_table()
    X, y = X.drop(columns="shop"), bin_into_classes(signal, 2)
    selector = SelectFromModel(DecisionTreeClassifier(max_depth=3), max_features=2, threshold=0).set_output(
        transform="pandas"
    )
    search = GridSearchCV(
        make_pipeline(selector, DecisionTreeClassifier()), {"decisiontreeclassifier__max_depth": [3, 30]}
    )
    search.fit(X, y)
    assert search.best_params_ == {"decisiontreeclassifier__max_depth": 3}
    assert "size" in search.best_estimator_[0].get_feature_names_out()


def test_pickle_preserves_and_clone_resets_fitted_state():
    X, y = make_mixed_table()
    model = DecisionTreeRegressor(ccp_alpha="cv").fit(X, y)
    expected = model.predict(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected)
    with pytest.raises(NotFittedError):
        clone(model).predict(X)


def test_tree_arrays_are_read_only():
    model = DecisionTreeRegressor().fit([[0], [1]], [0, 1])
    for name in ("threshold", "value", "impurity", "children_left"):
        with pytest.raises(ValueError, match="read-only"):
            getattr(model.tree_, name)[0] = 5


def test_accuracy_matches_scikit_learn_on_one_hot_adult():
    table = pd.read_csv(get_shared_path("tables/adult.data.gz"), header=None, skipinitialspace=True)
    X, y = pd.get_dummies(table.iloc[:, :-1]), table.iloc[:, -1]
    X_train, X_test, y_train, y_test = train_test_split(X.rename(columns=str), y, random_state=1117)
    hornbeam_score, sklearn_score = (
        library.DecisionTreeClassifier(random_state=1117).fit(X_train, y_train).score(X_test, y_test)
        for library in (hornbeam, sklearn_tree)
    )
    assert hornbeam_score == pytest.approx(sklearn_score, abs=0.01)
