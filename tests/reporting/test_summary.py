"""The report's summary: its agreement with its own table, and the shift of the target since training."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

import hornbeam
from hornbeam.metrics.registry import METRICS
from hornbeam.reporting import summary as summary_module
from hornbeam.reporting.evaluation_data import EvaluationData, HoldoutStatus
from hornbeam.reporting.summary import build_performance_summary
from hornbeam.reporting.target_shift import describe_target_shift

IS_GREATER_BETTER = {metric.title: metric.greater_is_better for metric in METRICS.values()}


def parse_number(text):
    return float(re.sub("[<>%,]", "", text))


def make_random_evaluation(seed):
    """Return evaluation data whose predictions have a random strength, bias and overconfidence."""
    rng = np.random.default_rng(seed)
    row_count, class_count = rng.choice([12, 100, 600]), rng.choice([0, 2, 2, 4])
    signal = rng.normal(size=(row_count, class_count or 1)) * rng.choice([0.1, 1, 3])
    values = signal * rng.choice([-1, 0, 1, 1, 1, 2, 8]) + rng.normal(size=signal.shape[1]) * rng.choice([0, 0, 2])
    if class_count:
        y = (signal + rng.gumbel(size=signal.shape)).argmax(axis=1)
        y[:class_count] = np.arange(class_count)
        model, values = hornbeam.DecisionTreeClassifier(max_depth=1), softmax(values, axis=1)
    else:
        y, model = signal[:, 0] + rng.standard_t(2, row_count), hornbeam.DecisionTreeRegressor(max_depth=1)
    data = EvaluationData.from_estimator(model.fit(signal, y), signal, y, HoldoutStatus.HELD_OUT, values)
    return replace(data, weights=1e200 * rng.exponential(size=row_count)) if seed % 3 == 0 else data


def test_comparison_agrees_with_the_table(monkeypatch):
    monkeypatch.setattr(summary_module, "MAX_RESAMPLE_COUNT", 20)
    outcomes = set()
    for seed in range(150):
        summary = build_performance_summary(make_random_evaluation(seed))
        worse_titles = set()
        for row in summary.metrics:
            difference = parse_number(row.value) - parse_number(row.baseline)
            if difference < 0 if IS_GREATER_BETTER[row.title] else difference > 0:
                worse_titles.add(row.title)
        match = re.search(r"worse than .*? on (.*?)(, though|\.$)", summary.comparison)
        assert (set(re.split(", | and ", match[1])) if match else set()) == worse_titles
        assert not (worse_titles and "better" in summary.comparison)
        outcomes.add(re.search("mixed|is worse|is clearly better|not clearly better", summary.comparison)[0])
    assert len(outcomes) == 4


def test_intervals_contain_the_estimates_with_many_rare_classes(monkeypatch):
    monkeypatch.setattr(summary_module, "MAX_RESAMPLE_SIZE", 100)
    rng = np.random.default_rng(0)
    X = rng.random((600, 1))
    y = (40 * X[:, 0] + rng.normal(size=600)).astype(int)
    data = EvaluationData.from_estimator(hornbeam.DecisionTreeClassifier(max_depth=5).fit(X, y), X, y, None)
    summary = build_performance_summary(data)
    for row in summary.metrics + summary.trade_off_metrics:
        low, high = map(parse_number, row.interval.split(" to "))
        assert low <= parse_number(row.value) <= high


def make_rows(row_count, positive_rate, seed):
    rng = np.random.default_rng(seed)
    y = rng.permutation(row_count) < positive_rate * row_count
    return rng.normal(size=(row_count, 2)) + y[:, None], y


def describe_shift(model, X, y):
    return describe_target_shift(EvaluationData.from_estimator(model, X, y, None))


@pytest.mark.parametrize(
    "model",
    [
        hornbeam.DecisionTreeClassifier(max_depth=2),
        hornbeam.DecisionTreeClassifier(max_depth=2, class_weight={"yes": 5}),
        hornbeam.RandomForestClassifier(n_estimators=10, random_state=0),
        hornbeam.AdaBoostClassifier(n_estimators=3, random_state=0),
        hornbeam.GradientBoostingClassifier(n_estimators=3, random_state=0),
        hornbeam.C50Classifier(trials=2),
    ],
)
def test_shift_in_class_rates_is_named(model, tmp_path):
    def make_labeled_rows(*arguments):
        X, y = make_rows(*arguments)
        return X, np.where(y, "yes", "no")

    hornbeam.save(model.fit(*make_labeled_rows(1000, 0.1, 0)), tmp_path / "model.hbm")
    model = hornbeam.load(tmp_path / "model.hbm")
    assert describe_shift(model, *make_labeled_rows(500, 0.11, 1)) is None
    match = re.search(
        r"“yes” is 30.0% of these rows, but was (.*)%", describe_shift(model, *make_labeled_rows(500, 0.3, 1))
    )
    assert float(match[1]) == pytest.approx(10, abs=1)


@pytest.mark.parametrize(
    "model", [hornbeam.DecisionTreeClassifier(class_weight="balanced"), hornbeam.C50Classifier(rules=True)]
)
def test_no_shift_is_claimed_if_the_training_rates_are_unknown(model):
    assert describe_shift(model.fit(*make_rows(1000, 0.1, 0)), *make_rows(500, 0.1, 1)) is None


@pytest.mark.parametrize(
    ("model", "statistic"),
    [
        (hornbeam.DecisionTreeRegressor(max_depth=2), "mean"),
        (hornbeam.GradientBoostingRegressor(n_estimators=3, loss="poisson"), "mean"),
        (hornbeam.GradientBoostingRegressor(n_estimators=3, loss="absolute_error"), "median"),
    ],
)
def test_shift_in_a_skewed_target_is_named(model, statistic):
    X, _ = make_rows(3000, 0, 0)
    y = np.exp(X[:, 0])
    model.fit(X[:2000], y[:2000])
    assert describe_shift(model, X[2000:], y[2000:]) is None
    numbers = re.search(
        f"The {statistic} .* it is (.*) in these rows, but was (.*) in", describe_shift(model, X[2000:], y[2000:] + 1)
    )
    expected = [getattr(np, statistic)(values) for values in (y[2000:] + 1, y[:2000])]
    assert list(map(float, numbers.groups())) == pytest.approx(expected, rel=0.02)


def test_weighted_rows_are_compared_with_weighted_training_rates():
    X, y = make_rows(1000, 0.1, 0)
    weights = np.where(y, 9.0, 1.0)
    model = hornbeam.DecisionTreeClassifier(max_depth=2).fit(X, y, weights)
    data = EvaluationData.from_estimator(model, X, y, None)
    assert describe_target_shift(replace(data, weights=weights)) is None
