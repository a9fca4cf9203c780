import shlex
from itertools import pairwise

import numpy as np
import pytest
from rich.cells import cell_len
from sklearn import metrics

import hornbeam
from hornbeam.cli.splits import plan_folds
from hornbeam.cli.training_table import TrainingTable
from hornbeam.data.task import Task
from hornbeam.estimators.parameters import ALL_MODELS


def test_all_model_types_use_same_folds(run_cli, sales):
    summary = run_cli("compare sales.csv --target sold --drop price --folds 2 --json").parse_json()
    entries = {entry["model"]: entry for entry in summary["models"]}
    assert entries.keys() == set(ALL_MODELS)
    frame = hornbeam.read_table("sales.csv")
    X, y = frame.drop("sold", "price"), frame["sold"]
    splits = plan_folds(TrainingTable(X, y.to_frame(), Task.CLASSIFICATION), None, 2)
    assert sorted(np.concatenate([split.validation_rows for split in splits])) == list(range(300))
    expected = []
    for split in splits:
        model = hornbeam.C45Classifier().fit(X[split.training_rows], y[split.training_rows])
        probabilities = model.predict_proba(X[split.validation_rows])[:, 1]
        expected.append(metrics.brier_score_loss(y[split.validation_rows] == "yes", probabilities))
    assert (summary["metric"], entries["c45"]["fold_scores"]) == ("brier", pytest.approx(expected))
    scores = [entry["score"] for entry in summary["models"]]
    assert scores == sorted(scores)


def test_regression_omits_classification_only_models(run_cli, sales):
    output = run_cli("compare sales.csv --target price --drop sold --folds 2").stdout
    assert "RMSE" in output and "boost" in output and "c45" not in output
    assert "300 rows" in run_cli("compare sales.csv --target price --folds 301", status=2).stderr


def test_time_ordered_rows_are_validated_on_later_periods(run_cli, trend):
    summary = run_cli("compare trend.csv --target y --folds 2 --metric r2 --json").parse_json()
    dates = trend.날짜.dt.strftime("%F")
    assert [(period["start"], period["end"]) for period in summary["periods"]] == [
        (dates[100], dates[149]),
        (dates[150], dates[199]),
    ]
    scores = [entry["score"] for entry in summary["models"]]
    assert scores == sorted(scores, reverse=True) and scores[0] < 0


@pytest.mark.parametrize("time_count", [2, 3, 7, 200])
def test_periods_follow_their_training_rows_and_do_not_overlap(trend, time_count):
    frame = hornbeam.read_table("shuffled.csv")
    times = frame["날짜"].to_physical() % time_count
    splits = plan_folds(TrainingTable(frame[["x"]], frame[["y"]], Task.REGRESSION, times=times), None, 5)
    assert all(times[split.training_rows].max() < times[split.validation_rows].min() for split in splits)
    assert all(earlier.period.end < later.period.start for earlier, later in pairwise(splits))
    assert splits[-1].period.end == time_count - 1


def test_grouped_comparison_fits_80_columns_and_suggests_command(run_cli, patients):
    patients.assign(**{"표본 가중치": 2}).to_csv("patients.csv", index=False)
    options = [
        "--target",
        "y",
        "--encoding",
        "utf-8",
        "--group",
        "환자",
        "--weight",
        "표본 가중치",
        "--metric",
        "accuracy",
    ]
    *lines, command = run_cli("compare patients.csv --folds 2", *options).stdout.splitlines()
    assert max(map(cell_len, lines)) <= 80
    header_index = next(index for index, line in enumerate(lines) if line.split()[:2] == ["model", "accuracy"])
    best_model_type, accuracy, *_ = lines[header_index + 1].split()
    assert float(accuracy) < 0.75
    arguments = shlex.split(command)
    assert arguments == ["hornbeam", "fit", "patients.csv", *options, "--model", best_model_type, "-o", "model.hbm"]
    run_cli("", *arguments[1:])


def test_validation_file_replaces_folds(run_cli, trend):
    trend[::2].to_csv("train.csv", index=False)
    trend[1::2].to_csv("valid.csv", index=False)
    summary = run_cli("compare train.csv --target y --validation valid.csv --json").parse_json()
    best = summary["models"][0]
    assert (summary["folds"], summary["validation_rows"], best["spread"]) == (1, 100, None)
    held_out = run_cli(summary["command"].removeprefix("hornbeam"), "--json").parse_json()["held_out"]
    assert best["scores"] == pytest.approx(held_out["model"])
