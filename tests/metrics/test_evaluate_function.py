"""`hornbeam.evaluate`, compared with scikit-learn's metrics."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from rich.cells import cell_len
from sklearn import metrics
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from support import make_numeric_table

import hornbeam

X, SIGNAL = make_numeric_table(300)
LABELS = np.where(np.quantile(SIGNAL, 0.7) < SIGNAL, "합격", "<b>불합격")
WEIGHTS = np.random.default_rng(0).integers(3, size=len(X)) * 0.5


@pytest.fixture(scope="module")
def classifier():
    return hornbeam.DecisionTreeClassifier(max_depth=2).fit(X, LABELS)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    "model",
    [
        hornbeam.DecisionTreeClassifier(max_depth=2),
        hornbeam.BaggingClassifier(LogisticRegression(), n_estimators=2, random_state=0),
    ],
)
def test_binary_metrics_equal_scikit_learn(model, weights):
    result = hornbeam.evaluate(model.fit(X, LABELS), X, LABELS, weights)
    y_true, y_pred, scores = LABELS == "합격", model.predict(X) == "합격", model.predict_proba(X)[:, 1]
    assert isinstance(result, Mapping)
    assert result.positive_class == "합격"
    assert dict(result) == pytest.approx(
        {
            name: compute(y_true, values, sample_weight=weights)
            for name, compute, values in [
                ("accuracy", metrics.accuracy_score, y_pred),
                ("balanced_accuracy", metrics.balanced_accuracy_score, y_pred),
                ("brier", metrics.brier_score_loss, scores),
                ("log_loss", metrics.log_loss, scores),
                ("roc_auc", metrics.roc_auc_score, scores),
                ("average_precision", metrics.average_precision_score, scores),
                ("precision", metrics.precision_score, y_pred),
                ("recall", metrics.recall_score, y_pred),
                ("f1", metrics.f1_score, y_pred),
            ]
        }
    )
    assert result.baseline["average_precision"] == pytest.approx(np.average(y_true, weights=weights))
    assert {type(value) for value in [*result.values(), *result.baseline.values()]} == {float}


@pytest.mark.parametrize(
    "model",
    [hornbeam.DecisionTreeRegressor(max_depth=2), hornbeam.BaggingRegressor(Ridge(), n_estimators=2, random_state=0)],
)
def test_multi_output_metrics_are_pooled(model):
    y = pd.DataFrame({"a": SIGNAL, "b": 3 * X[:, 0]})
    y_pred = model.fit(X, y).predict(X)
    assert dict(hornbeam.evaluate(model, X, y, WEIGHTS)) == pytest.approx(
        {
            "rmse": metrics.mean_squared_error(y, y_pred, sample_weight=WEIGHTS) ** 0.5,
            "mae": metrics.mean_absolute_error(y, y_pred, sample_weight=WEIGHTS),
            "r2": metrics.r2_score(y, y_pred, sample_weight=WEIGHTS, multioutput="variance_weighted"),
        }
    )
    assert hornbeam.evaluate(model, X, y[["b", "a"]]) == hornbeam.evaluate(model, X, y)


@pytest.mark.parametrize(
    ("convert_table", "convert_target"),
    [
        (np.ndarray.tolist, list),
        (scipy.sparse.coo_array, pd.Categorical),
        (pd.DataFrame, pd.Series),
        (np.array, pl.Series),
    ],
)
def test_result_is_independent_of_the_containers(classifier, convert_table, convert_target):
    expected = hornbeam.evaluate(classifier, X, LABELS)
    assert hornbeam.evaluate(classifier, convert_table(X), convert_target(LABELS.tolist())) == expected


def test_integer_labels_match_boolean_classes():
    model = hornbeam.DecisionTreeClassifier(max_depth=2).fit(X, SIGNAL > 0)
    assert hornbeam.evaluate(model, X, (SIGNAL > 0).astype(int)) == hornbeam.evaluate(model, X, SIGNAL > 0)


def test_rows_of_weight_zero_are_excluded(classifier):
    has_weight = WEIGHTS > 0
    result = hornbeam.evaluate(classifier, X, np.where(has_weight, LABELS, None), has_weight * 1e-200)
    assert dict(result) == pytest.approx(dict(hornbeam.evaluate(classifier, X[has_weight], LABELS[has_weight])))


def test_text_is_aligned_and_html_is_escaped(classifier):
    result = hornbeam.evaluate(classifier, X, LABELS)
    _, header, *rows, note = str(result).splitlines()
    assert repr(result) == str(result)
    assert header.endswith("baseline: always <b>불합격")
    assert {cell_len(row.rsplit(" ", 1)[0]) for row in rows} == {header.index("baseline") - 1}
    assert rows[4].split() == ["ROC", "AUC", f"{result['roc_auc']:.4f}", "0.5000"]
    assert "“합격”" in note
    assert "&lt;b&gt;불합격" in result._repr_html_()
    assert "<b>" not in result._repr_html_()


def test_invalid_arguments_are_rejected(classifier):
    for arguments, message in [
        ((classifier, X[:0], LABELS[:0]), "X has 0 rows"),
        ((classifier, X, LABELS[:9]), "y has 9"),
        ((classifier, X, None), "target y; got None"),
        ((classifier, X, ["other"] * len(X)), "none of the model's classes"),
        ((classifier, X, LABELS, WEIGHTS[:9]), "sample_weight has shape"),
        ((classifier, X, LABELS, -WEIGHTS), "sample_weight must be"),
        ((Ridge(), X, SIGNAL), "Hornbeam estimator"),
    ]:
        with pytest.raises(hornbeam.InputError, match=message):
            hornbeam.evaluate(*arguments)
    with pytest.raises(NotFittedError):
        hornbeam.evaluate(hornbeam.DecisionTreeClassifier(), X, LABELS)
