"""Metrics, evaluations and scorers, compared with scikit-learn's."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from sklearn import metrics
from support import BOOSTING_ESTIMATORS, make_ensemble, make_numeric_table, make_target

import hornbeam
from hornbeam.metrics.classification import compute_brier_losses, compute_brier_losses_from_norms
from hornbeam.metrics.evaluation import evaluate_encoded
from hornbeam.metrics.registry import METRICS, PredictionType
from hornbeam.metrics.regression import compute_mse, compute_r2
from hornbeam.metrics.scorers import build_scorer, encode_targets
from hornbeam.model.model import TargetSchema

ROW_COUNT = 200
REFERENCE_METRICS = {
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "brier": lambda y_true, probabilities, **options: metrics.brier_score_loss(
        y_true, probabilities, labels=range(probabilities.shape[1]), scale_by_half=True, **options
    ),
    "log_loss": lambda y_true, probabilities, **options: metrics.log_loss(
        y_true, probabilities, labels=range(probabilities.shape[1]), **options
    ),
    "roc_auc": lambda y_true, probabilities, **options: metrics.roc_auc_score(
        np.eye(probabilities.shape[1])[y_true], probabilities, **options
    ),
    "average_precision": lambda y_true, probabilities, **options: metrics.average_precision_score(
        np.eye(probabilities.shape[1])[y_true], probabilities, **options
    ),
    "precision": partial(metrics.precision_score, average="macro", zero_division=0),
    "recall": partial(metrics.recall_score, average="macro", zero_division=0),
    "f1": partial(metrics.f1_score, average="macro", zero_division=0),
    "rmse": lambda *arrays, **options: np.sqrt(metrics.mean_squared_error(*arrays, **options)),
    "mae": metrics.mean_absolute_error,
    "r2": partial(metrics.r2_score, multioutput="variance_weighted"),
}


@pytest.fixture(params=["unweighted", "weighted"])
def weights(request):
    return np.random.default_rng(1).integers(4, size=ROW_COUNT) * 0.7 if request.param == "weighted" else None


def make_classification(class_count):
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.arange(1, class_count + 1), ROW_COUNT)
    return rng.multinomial(1, probabilities).argmax(axis=1), probabilities


def make_regression(target_count):
    rng = np.random.default_rng(0)
    y_true = rng.standard_normal((ROW_COUNT, target_count)) * np.arange(1, target_count + 1)
    return y_true, y_true + rng.standard_normal(y_true.shape)


def make_predictions(prediction_type, output_count):
    if prediction_type == PredictionType.VALUES:
        return make_regression(output_count)
    y_true, probabilities = make_classification(output_count + 1)
    return y_true, probabilities.argmax(axis=1) if prediction_type == PredictionType.CLASSES else probabilities


@pytest.mark.parametrize("output_count", [1, 3])
@pytest.mark.parametrize("name", METRICS)
def test_registered_metric_equals_scikit_learn(name, output_count, weights):
    y_true, predictions = make_predictions(METRICS[name].prediction_type, output_count)
    expected = REFERENCE_METRICS[name](y_true, predictions, sample_weight=weights)
    assert METRICS[name].compute(y_true, predictions, weights) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("name", METRICS)
def test_registered_metric_ranks_exact_predictions_first(name):
    metric = METRICS[name]
    y_true, predictions = make_predictions(metric.prediction_type, 3)
    exact_predictions = np.eye(4)[y_true] if metric.prediction_type == PredictionType.PROBABILITIES else y_true
    assert (metric.compute(y_true, exact_predictions) > metric.compute(y_true, predictions)) == metric.greater_is_better


@pytest.mark.parametrize("target_count", [1, 3])
def test_mse_and_averaged_r2_equal_scikit_learn(target_count, weights):
    y_true, y_pred = make_regression(target_count)
    expected_mse = metrics.mean_squared_error(y_true, y_pred, sample_weight=weights)
    assert compute_mse(y_true, y_pred, weights) == pytest.approx(expected_mse, rel=1e-12)
    expected_r2 = metrics.r2_score(y_true, y_pred, sample_weight=weights)
    assert compute_r2(y_true, y_pred, weights, pool_targets=False) == expected_r2
    assert build_scorer("r2", TargetSchema.from_classes((), None), y_true, weights)(y_pred) == pytest.approx(
        expected_r2, rel=1e-12
    )


@pytest.mark.parametrize("y_pred", [[1.0, 1.0], [1.0, 2.0], [0.0, 2.0]])
def test_r2_of_constant_targets_is_nan_only_if_pooled(y_pred):
    y_true = np.ones((4, 2))
    y_pred = np.tile(y_pred, (4, 1))
    assert compute_r2(y_true, y_pred, pool_targets=False) == metrics.r2_score(y_true, y_pred)
    assert np.isnan(compute_r2(y_true, y_pred, pool_targets=True))


@pytest.mark.parametrize("pool_targets", [False, True])
def test_r2_of_one_row_is_nan(pool_targets):
    assert np.isnan(compute_r2(np.ones((1, 1)), np.ones((1, 1)), pool_targets=pool_targets))


def test_brier_losses_equal_scikit_learn_per_row():
    y_true, probabilities = (array[:10] for array in make_classification(3))
    expected = [REFERENCE_METRICS["brier"](y_true[[row]], probabilities[[row]]) for row in range(10)]
    np.testing.assert_allclose(compute_brier_losses(y_true, probabilities), expected, rtol=1e-12)
    losses = compute_brier_losses_from_norms(probabilities[np.arange(10), y_true], np.square(probabilities).sum(axis=1))
    np.testing.assert_allclose(losses, expected, rtol=1e-12)


def test_evaluation_counts_an_unseen_class_as_an_error():
    y_true, probabilities = make_classification(2)
    y_true[:10] = 2
    evaluation = evaluate_encoded(
        TargetSchema.from_classes((), np.array(["a", "b"])), probabilities, y_true, ["a", "b", "unseen"]
    )
    padded_probabilities = np.column_stack([probabilities, np.zeros(ROW_COUNT)])
    baseline_probabilities = np.tile(np.bincount(y_true) / ROW_COUNT, (ROW_COUNT, 1))
    assert evaluation.baseline_prediction == "b"
    for scores, values in [(evaluation.model, padded_probabilities), (evaluation.baseline, baseline_probabilities)]:
        assert scores == pytest.approx(compute_reference_metrics(y_true, values, None, is_binary=True), rel=1e-12)


def compute_reference_metrics(y_true, probabilities, weights, *, is_binary):
    """Return scikit-learn's classification metrics, with the ranking metrics over the classes that occur."""
    y_pred = probabilities.argmax(axis=1)
    expected = {
        name: REFERENCE_METRICS[name](y_true, values, sample_weight=weights)
        for names, values in [(["accuracy", "balanced_accuracy"], y_pred), (["brier", "log_loss"], probabilities)]
        for name in names
    }
    for name in ["precision", "recall", "f1"]:
        expected[name] = REFERENCE_METRICS[name](
            y_true, y_pred, labels=[1] if is_binary else None, sample_weight=weights
        )
    classes = [1] if is_binary else np.unique(y_true)
    for name, compute in [("roc_auc", metrics.roc_auc_score), ("average_precision", metrics.average_precision_score)]:
        expected[name] = np.mean(
            [compute(y_true == index, probabilities[:, index], sample_weight=weights) for index in classes]
        )
    return expected


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize(
    ("class_count", "classes_in_y"), [(2, [0, 1]), (4, [0, 1, 2, 3]), (4, [0, 1]), (4, [1, 3]), (3, [0, 1, 2, 3, 4])]
)
def test_evaluation_with_ties_and_extreme_probabilities_equals_scikit_learn(class_count, classes_in_y, weights):
    rng = np.random.default_rng(0)
    probabilities = rng.multinomial(3, np.ones(class_count) / class_count, ROW_COUNT) / 3
    y_true = rng.choice(classes_in_y, ROW_COUNT)
    names = list("abcde")[: max(class_count, y_true.max() + 1)]
    target_schema = TargetSchema.from_classes((), np.array(names[:class_count]))
    evaluation = evaluate_encoded(target_schema, probabilities, y_true, names, weights)
    assert evaluation.positive_class == ("b" if class_count == 2 else None)
    class_weights = np.bincount(y_true, weights, len(names))
    for scores, values in [
        (dict(evaluation), np.pad(probabilities, [(0, 0), (0, len(names) - class_count)])),
        (evaluation.baseline, np.tile(class_weights / class_weights.sum(), (ROW_COUNT, 1))),
    ]:
        expected = compute_reference_metrics(y_true, values, weights, is_binary=class_count == 2)
        assert scores == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("class_count", "label", "omitted_names"),
    [(2, 0, {"roc_auc", "average_precision"}), (2, 1, {"roc_auc"}), (3, 2, {"roc_auc"}), (1, 0, {"roc_auc"})],
)
def test_evaluation_of_one_class_omits_undefined_metrics(class_count, label, omitted_names):
    _, probabilities = make_classification(class_count)
    names = list("abc")[:class_count]
    target_schema = TargetSchema.from_classes((), np.array(names))
    evaluation = evaluate_encoded(target_schema, probabilities, np.full(ROW_COUNT, label), names)
    for scores in (evaluation.model, evaluation.baseline):
        assert set(scores) == set(METRICS) - {"rmse", "mae", "r2"} - omitted_names
        assert np.isfinite(list(scores.values())).all()


@pytest.mark.parametrize(
    ("classes", "y", "expected"),
    [
        (["a", "b"], ["b", "unseen", "a"], [1, -1, 0]),
        ([2, 3], [3.0, 2.0, 4.0], [1, 0, -1]),
        ([2, 3], ["3", "2", "3"], [1, 0, 1]),
        ([False, True], [1, 0, 1], [1, 0, 1]),
        ([0, 1], [True, False, True], [1, 0, 1]),
    ],
)
def test_labels_are_encoded_as_class_indices(classes, y, expected):
    assert encode_targets(TargetSchema.from_classes((), np.array(classes)), y, 3, 2).tolist() == expected


@pytest.mark.parametrize(
    ("classes", "y", "message"),
    [
        (np.array(["a", "b"]), ["a", None, ""], "missing .* in 2 of"),
        (np.array(["a", "b"]), ["c", "d", "c"], "none of the model's classes"),
        (None, [1.0, np.nan, 2.0], "missing .* in 1 of"),
        (None, [1.0, 2.0], r"expected \(3, 1\)"),
    ],
)
def test_invalid_targets_are_rejected(classes, y, message):
    with pytest.raises(hornbeam.InputError, match=message):
        encode_targets(TargetSchema.from_classes((), classes), y, 3, 1)


@pytest.mark.parametrize("estimator_class", BOOSTING_ESTIMATORS)
def test_last_staged_score_equals_score(estimator_class, weights):
    X, signal = make_numeric_table(ROW_COUNT)
    model = make_ensemble(estimator_class)
    y = make_target(model, signal)
    *_, last_score = model.fit(X, y).staged_score(X, y, weights)
    assert last_score == pytest.approx(model.score(X, y, weights), rel=1e-12)


def test_importing_metrics_does_not_import_scikit_learn():
    program = "import sys, hornbeam.metrics.evaluation, hornbeam.metrics.scorers; assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
