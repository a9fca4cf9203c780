"""The report's curves and tables of thresholds, compared with scikit-learn's."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

import hornbeam
from hornbeam.reporting.evaluation_data import EvaluationData
from hornbeam.reporting.privacy import MIN_GROUP_SIZE
from hornbeam.reporting.threshold_analysis import MAX_CLASSES, MAX_TABLE_ROWS, build_threshold_analysis


def make_data(row_count, concentrations, decimals=None):
    """Return evaluation data with calibrated probabilities, which are rounded to `decimals` to create ties."""
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(concentrations, row_count)
    y = rng.multinomial(1, probabilities).argmax(axis=1)
    classes = np.arange(len(concentrations))
    model = hornbeam.DecisionTreeClassifier(max_depth=1).fit(classes[:, None], classes)
    probabilities = probabilities if decimals is None else probabilities.round(decimals)
    return EvaluationData.from_estimator(model, np.zeros((row_count, 1)), y, None, probabilities)


def read_points(line):
    left, top = np.array([point.split(",") for point in line.points.split()], float).T / 100
    return left, 1 - top


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("concentrations", [[1, 1], [1, 1, 1]])
def test_curves_and_tables_equal_scikit_learn(concentrations, is_weighted):
    weights = np.random.default_rng(1).exponential(size=2000) if is_weighted else None
    data = replace(make_data(2000, concentrations, decimals=1), weights=weights)
    analysis = build_threshold_analysis(data)
    assert [table.label for table in analysis.tables] == (["1"] if len(concentrations) == 2 else ["0", "1", "2"])
    for index, table in enumerate(analysis.tables):
        y_true, scores = data.y_true == int(table.label), data.predictions[:, int(table.label)]
        roc, precision_recall, gain = (read_points(chart.lines[index]) for chart in analysis.charts[:3])
        roc_auc = metrics.roc_auc_score(y_true, scores, sample_weight=weights)
        average_precision = metrics.average_precision_score(y_true, scores, sample_weight=weights)
        rate = np.average(y_true, weights=weights)
        areas = [metrics.auc(*points) for points in (roc, precision_recall, gain)]
        assert areas == pytest.approx([roc_auc, average_precision, rate / 2 + (1 - rate) * roc_auc], abs=0.005)
        for threshold, *cells in table.rows:
            y_pred = scores >= float(threshold)
            expected = [
                np.average(y_pred, weights=weights),
                *metrics.precision_recall_fscore_support(y_true, y_pred, average="binary", sample_weight=weights)[:3],
                np.average(y_pred, weights=data.get_weights() * ~y_true),
            ]
            assert [float(cell.strip("<>%")) / 100 for cell in cells] == pytest.approx(expected, abs=0.001)


def test_calibration_curve_equals_scikit_learn():
    data = make_data(2000, [1, 1], decimals=1)  # so that the quantiles coincide with the edges of the bins
    scores = np.minimum(data.predictions[:, 1] + 1e-9, 1)  # scikit-learn's bins exclude their lower edge
    observed, predicted = calibration_curve(data.y_true, scores, n_bins=10, strategy="uniform")
    points = read_points(build_threshold_analysis(data).charts[3].lines[0])
    np.testing.assert_allclose(points, [predicted, observed], atol=0.001)


@pytest.mark.parametrize("row_count", [14, 60, 200])
def test_no_point_or_table_row_isolates_a_small_group(row_count):
    analysis = build_threshold_analysis(make_data(row_count, [1, 1]))
    fractions, _ = read_points(analysis.charts[2].lines[0])
    assert np.diff(np.round(fractions * row_count)).min() >= MIN_GROUP_SIZE
    counts = [round(float(row[1].rstrip("%")) / 100 * row_count) for row in analysis.tables[0].rows]
    assert (-np.diff(counts) >= MIN_GROUP_SIZE).all()


def test_size_is_bounded_for_many_rows_and_classes():
    analysis = build_threshold_analysis(make_data(30_000, np.full(40, 0.1)))
    assert "5 of 40" in analysis.note
    assert {len(analysis.tables), *(len(chart.lines) for chart in analysis.charts)} == {MAX_CLASSES}
    assert max(len(line.points.split()) for chart in analysis.charts for line in chart.lines) <= 400
    assert max(len(table.rows) for table in analysis.tables) <= MAX_TABLE_ROWS


def test_rare_class_gets_low_thresholds_and_a_small_calibration_range():
    analysis = build_threshold_analysis(make_data(20_000, [200, 0.5]))
    assert analysis.tables[0].rows[0][0] == "0.001"
    assert analysis.tables[0].rows[-1] == ["0.5", "0.0%", "–", "0.0%", "0.0%", "0.0%"]
    assert analysis.charts[3].x_ticks[-1] == "1%"


def test_calibration_curve_resolves_the_high_probabilities_of_a_rare_class():
    predicted, observed = read_points(build_threshold_analysis(make_data(10_000, [0.5, 0.02])).charts[3].lines[0])
    assert np.count_nonzero(predicted > 0.3) >= 3
    np.testing.assert_allclose(observed, predicted, atol=0.12)


def test_too_few_positive_rows_give_no_analysis():
    assert build_threshold_analysis(make_data(100, [200, 1])) is None
