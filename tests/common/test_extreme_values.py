"""Close values, infinity, NaN and a one-row class, for every estimator.

Gradient boosting never stops early on these separable tables, so most tests set a small `n_estimators`.
"""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from support import (
    ALL_ESTIMATORS,
    BAGGING_ESTIMATORS,
    BOOSTING_ESTIMATORS,
    CART_ESTIMATORS,
    GRADIENT_BOOSTING_ESTIMATORS,
    QUINLAN_ESTIMATORS,
    make_single_booster,
)

import hornbeam as hb

SINGLE_TREES = CART_ESTIMATORS + QUINLAN_ESTIMATORS
CLASSIFIERS = [estimator_class for estimator_class in ALL_ESTIMATORS if is_classifier(estimator_class())]
# These send a fraction of a row with a missing value down every branch.
FRACTIONAL_CLASSIFIERS = [hb.C45Classifier, hb.C50Classifier]
# Non-decreasing functions of the row index, whose consecutive values are close or near the limits of float64.
SCALES = {
    "epoch seconds": lambda indices: 1.7e9 + indices,
    "1e-9 apart at 0": lambda indices: indices * 1e-9,
    "1e-9 apart at 1": lambda indices: 1 + indices * 1e-9,
    "one ulp apart": lambda indices: 1 + indices * 2.0**-52,
    "latitudes": lambda indices: 52.52001 + indices * 3e-5,
    "two latitudes": lambda indices: 52.52001 + (indices >= len(indices) // 2) * 3e-5,
    "subnormal": lambda indices: indices * 1e-310,
    "smallest subnormal": lambda indices: indices * 5e-324,
    "near minimum": lambda indices: -1e308 + indices * 1e304,
    "full range": lambda indices: (indices - len(indices) // 2) * (8e306 * (40 / len(indices))),
}

parametrize_estimators = pytest.mark.parametrize("estimator_class", ALL_ESTIMATORS)
parametrize_classifiers = pytest.mark.parametrize("estimator_class", CLASSIFIERS)


def make_small_estimator(estimator_class):
    """Return a seeded estimator with default parameters, except for a small `n_estimators`."""
    if estimator_class in BAGGING_ESTIMATORS:
        return estimator_class(n_estimators=15, random_state=0)
    if estimator_class in GRADIENT_BOOSTING_ESTIMATORS:
        return estimator_class(n_estimators=30, random_state=0)
    return estimator_class(random_state=0)


def predict_rounded(model, X):
    return np.rint(model.predict(X)).tolist()


def assert_step_is_learned(model, scale, row_count):
    indices = np.arange(row_count)
    X = SCALES[scale](indices)[:, None]
    y = (indices >= row_count // 2).astype(int)
    # With more than `max_bins` distinct values, the step can lie inside a bin.
    if row_count <= 255 or type(model) in SINGLE_TREES:
        min_accuracy = 1
    elif type(model) in BAGGING_ESTIMATORS:
        min_accuracy = 0.995
    else:
        min_accuracy = 0.97
    assert np.mean(predict_rounded(model.fit(X, y), X) == y) >= min_accuracy


@pytest.mark.parametrize("row_count", [40, 4000])
@pytest.mark.parametrize("scale", SCALES)
@parametrize_estimators
def test_close_values_are_separated(estimator_class, scale, row_count):
    assert_step_is_learned(make_small_estimator(estimator_class), scale, row_count)


@pytest.mark.parametrize("row_count", [40, 4000])
@pytest.mark.parametrize("estimator_class", BAGGING_ESTIMATORS + GRADIENT_BOOSTING_ESTIMATORS)
def test_close_values_are_separated_with_default_n_estimators(estimator_class, row_count):
    assert_step_is_learned(estimator_class(random_state=0), "epoch seconds", row_count)


@pytest.mark.parametrize("row_count", [40, 4000])
@pytest.mark.parametrize("scale", [scale for scale in SCALES if scale != "two latitudes"])
@pytest.mark.parametrize("estimator_class", CART_ESTIMATORS)
def test_shuffled_close_values_need_one_split(estimator_class, scale, row_count):
    indices = np.random.default_rng(0).permutation(row_count)
    X = SCALES[scale](indices)[:, None]
    y = indices >= row_count // 3
    model = estimator_class().fit(X, y)
    assert (model.get_n_leaves(), model.score(X, y)) == (2, 1.0)


@pytest.mark.parametrize("sign", [1, -1])
@parametrize_estimators
def test_infinity_is_distinct_from_nan(estimator_class, sign):
    X = sign * np.repeat([0, 1, np.inf, np.nan], 50)[:, None]
    model = make_small_estimator(estimator_class).fit(X, np.repeat([0, 0, 1, 0], 50))
    assert predict_rounded(model, X[::50]) == [0, 0, 1, 0]


@pytest.mark.parametrize("distinct_count", [1, 400])
@parametrize_classifiers
def test_both_infinities_and_nan_are_separable(estimator_class, distinct_count):
    X = np.r_[np.arange(400) % distinct_count, [-np.inf, np.inf, np.nan] * 20][:, None]
    y = np.r_[[0] * 400, [1, 2, 3] * 20]
    models = [make_small_estimator(estimator_class)]
    if estimator_class in GRADIENT_BOOSTING_ESTIMATORS:
        models.append(make_single_booster(estimator_class, 30))
    elif estimator_class is hb.AdaBoostClassifier:  # stumps underfit these four classes, even with finite values
        models[0].set_params(estimator=hb.DecisionTreeClassifier(max_depth=2))
    nan_class = 0 if estimator_class in FRACTIONAL_CLASSIFIERS else 3
    for model in models:
        predictions = model.fit(X, y).predict([[-np.inf], [np.inf], [np.nan], [0], [distinct_count // 2]])
        assert predictions.tolist() == [1, 2, nan_class, 0, 0]


@pytest.mark.parametrize("estimator_class", CART_ESTIMATORS)
def test_infinities_are_extreme_values_and_signed_zeros_are_equal(estimator_class):
    X = np.array([-np.inf, -0.0, 0.0, 1, np.inf, np.nan])[:, None]
    y = [0, 1, 1, 2, 3, 4]
    assert estimator_class().fit(X, y).predict(X).tolist() == y
    assert estimator_class().fit(X[1:4], y[1:4]).predict([[np.inf], [-np.inf]]).tolist() == [2, 1]


@pytest.mark.parametrize("heavier_label", [0, 1])
@pytest.mark.parametrize("sign", [1, -1])
@parametrize_estimators
def test_unseen_nan_follows_child_with_more_rows(estimator_class, sign, heavier_label):
    X = sign * np.repeat([1.0, 2.0], [140, 60])[:, None]
    model = make_small_estimator(estimator_class).fit(X, np.repeat([heavier_label, 1 - heavier_label], [140, 60]))
    assert predict_rounded(model, [[np.nan]]) == [heavier_label]
    if estimator_class in FRACTIONAL_CLASSIFIERS:
        assert model.predict_proba([[np.nan]])[0, heavier_label] == pytest.approx(0.7)


@pytest.mark.filterwarnings("ignore::hornbeam.UnseenCategoryWarning")
@pytest.mark.parametrize(("values", "unseen"), [([1.0, 2.0], np.nan), ([2.0, 1.0], np.nan), ("ab", None), ("ba", "c")])
@pytest.mark.parametrize("heavier_label", [0, 1])
@parametrize_estimators
def test_unseen_value_follows_child_with_more_weight(estimator_class, heavier_label, values, unseen):
    X = pd.DataFrame({"x": np.repeat(list(values), [60, 140])})
    y = np.repeat([heavier_label, 1 - heavier_label], [60, 140])
    model = make_small_estimator(estimator_class).fit(X, y, sample_weight=np.repeat([9.0, 1.0], [60, 140]))
    assert predict_rounded(model, pd.DataFrame({"x": [unseen]}, dtype=X["x"].dtype)) == [heavier_label]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("estimator_class", "row_count", "minority_count", "minority_weight"),
    [
        *((estimator_class, 40, 10, 10) for estimator_class in CART_ESTIMATORS + FRACTIONAL_CLASSIFIERS),
        (hb.ID3Classifier, 40, 4, 30),  # its multiway split divides the majority class into branches of about 8 rows
        *((estimator_class, 40, 8, 30) for estimator_class in BAGGING_ESTIMATORS),
        *((estimator_class, 200, 50, 30) for estimator_class in BOOSTING_ESTIMATORS),
    ],
)
def test_unseen_nan_in_continuous_column_follows_heavier_child(
    estimator_class, row_count, minority_count, minority_weight, sign
):
    X = sign * np.arange(1.0, row_count + 1)[:, None]
    y = (np.arange(row_count) >= minority_count).astype(int)
    if estimator_class in GRADIENT_BOOSTING_ESTIMATORS:
        model = make_single_booster(estimator_class, 50, max_depth=1)
    else:
        model = make_small_estimator(estimator_class)
    assert predict_rounded(model.fit(X, y), [[np.nan]]) == [1]
    assert predict_rounded(model.fit(X, y, np.where(y, 1, minority_weight)), [[np.nan]]) == [0]


@parametrize_classifiers
def test_separable_one_row_class_does_not_affect_other_classes(estimator_class):
    y = np.r_[np.arange(10_049) % 2, 3]
    model = make_small_estimator(estimator_class)
    if estimator_class is hb.DecisionTreeClassifier:
        model.set_params(ccp_alpha="cv")  # the training rows of one fold lack the class
    model.fit(y[:, None], y)
    assert model.classes_.tolist() == [0, 1, 3]
    assert model.predict_proba([[0]]).shape == (1, 3)
    assert model.predict([[0], [1]]).tolist() == [0, 1]
    if estimator_class not in BOOSTING_ESTIMATORS:
        assert model.predict_proba([[0]]).tolist() == [[1, 0, 0]]
    if estimator_class in BAGGING_ESTIMATORS:
        assert all(tree.predict_proba([[0]]).tolist() == [[1, 0, 0]] for tree in model)


@parametrize_classifiers
def test_inseparable_one_row_class_keeps_probabilities_normalized(estimator_class):
    X = np.random.default_rng(0).integers(4, size=(10_050, 2))
    y = np.r_[X[1:, 0] // 2, 3]
    model = estimator_class(random_state=0).fit(np.roll(X, -1, axis=0), y)
    assert model.classes_.tolist() == [0, 1, 3]
    np.testing.assert_allclose(model.predict_proba(X) @ np.ones(3), 1)
    assert model.score(X[1:], y[:-1]) > 0.99
