"""The rows that `fit` scores on: copies, groups, the time order, a validation file and weights."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import hornbeam
from hornbeam.cli.splits import plan_folds
from hornbeam.cli.training_table import TrainingTable
from hornbeam.data.task import Task
from hornbeam.estimators.parameters import ALL_MODELS, UNSTORED_VALUE

SMALL_MODEL_OPTIONS = {
    **dict.fromkeys(ALL_MODELS, ""),
    "tree": "--ccp-alpha 0",
    **dict.fromkeys(["forest", "extra-trees", "bagging"], "--n-estimators 30"),
    "adaboost": "--n-estimators 10 --max-depth 8",
}


FAST_MODEL_OPTIONS = {"tree": "--model tree", "forest": "--model forest", "boost": "--model boost --n-estimators 60"}


def make_noisy_table(row_count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)).round(4), columns=["a", "b", "c"])
    return frame.assign(y=np.where(frame.a + rng.logistic(size=row_count) > 0, "yes", "no"))


def fit_and_get_held_out(run_cli, options):
    return run_cli(f"fit {options} -o model.hbm --json").parse_json()["held_out"]


@pytest.mark.parametrize("model_type", ALL_MODELS)
def test_score_with_copies_is_close_to_score_on_new_rows(run_cli, model_type):
    pd.concat([make_noisy_table(500, 0)] * 3).sample(frac=1, random_state=0).to_csv("copies.csv", index=False)
    held_out = fit_and_get_held_out(
        run_cli, f"copies.csv --target y --model {model_type} {SMALL_MODEL_OPTIONS[model_type]}"
    )
    new_rows = make_noisy_table(2000, 1)
    expected = hornbeam.load("model.hbm").score(new_rows, new_rows.y)
    assert held_out["model"]["accuracy"] == pytest.approx(expected, abs=0.12)  # 2.5 standard errors of 100 rows


@pytest.mark.parametrize("model_type", ["tree", "forest", "boost"])
@pytest.mark.parametrize(("path", "options"), [("trend.csv", ""), ("shuffled.csv", "--time 날짜")])
def test_score_is_on_latest_rows_and_model_is_trained_on_all(run_cli, trend, model_type, path, options):
    held_out = fit_and_get_held_out(run_cli, f"{path} --target y --model {model_type} {options}")
    assert held_out["time"] == {
        "column": "날짜",
        "start": str(trend.날짜[160].date()),
        "end": str(trend.날짜[199].date()),
    }
    assert (held_out["method"], held_out["rows"]) == ("split", 40)
    assert held_out["model"]["r2"] < 0  # trees do not extrapolate
    assert held_out["baseline"]["mae"] == pytest.approx(trend.y[160:].mean() - trend.y[:160].mean())
    assert hornbeam.load("model.hbm").predict(trend[-5:]).mean() > 170


@pytest.mark.parametrize("model_type", ["tree", "boost"])
def test_time_option_gives_same_model_as_detected_order(run_cli, trend, model_type):
    run_cli(f"fit shuffled.csv --target y {FAST_MODEL_OPTIONS[model_type]} --time 날짜 -o explicit.hbm")
    run_cli(f"fit trend.csv --target y {FAST_MODEL_OPTIONS[model_type]} -o detected.hbm")
    np.testing.assert_allclose(*(hornbeam.load(path).predict(trend) for path in ("explicit.hbm", "detected.hbm")))


@pytest.mark.parametrize("model_type", ["tree", "boost"])
def test_dropped_time_column_sets_internal_splits(run_cli, trend, model_type):
    run_cli(f"fit shuffled.csv --target y {FAST_MODEL_OPTIONS[model_type]} --time 날짜 --drop 날짜 -o model.hbm")
    assert hornbeam.load("model.hbm").cv == UNSTORED_VALUE


def test_time_order_is_printed_and_cv_disables_it(run_cli, trend):
    output = run_cli("fit trend.csv --target y").stdout
    assert "Score on the latest 40 rows" in output and "날짜 2026-06-10 to 2026-07-19" in output
    held_out = fit_and_get_held_out(run_cli, "trend.csv --target y --cv 4")
    assert ("time" in held_out, held_out["rows"], hornbeam.load("model.hbm").cv) == (False, 50, 4)
    assert held_out["model"]["r2"] > 0.9
    assert fit_and_get_held_out(run_cli, "shuffled.csv --target y --model forest")["method"] == "out_of_bag"


def test_dropped_numeric_time_column_orders_rows(run_cli, trend):
    trend.assign(날짜=range(200)).sample(frac=1, random_state=0).to_csv("steps.csv", index=False)
    held_out = fit_and_get_held_out(run_cli, "steps.csv --target y --time 날짜 --drop 날짜")
    assert held_out["time"] == {"column": "날짜", "start": 160, "end": 199}
    assert len(run_cli("predict model.hbm steps.csv").parse_csv()) == 200
    assert hornbeam.load("model.hbm").feature_names_in_.tolist() == ["x"]


@pytest.mark.parametrize("model_type", ["tree", "forest", "boost"])
def test_groups_stay_on_one_side(run_cli, patients, model_type):
    options = f"patients.csv --target y {FAST_MODEL_OPTIONS[model_type]}"
    assert fit_and_get_held_out(run_cli, f"{options} --drop 환자")["model"]["accuracy"] > 0.85
    held_out = fit_and_get_held_out(run_cli, f"{options} --group 환자")
    assert (held_out["method"], held_out["group"], held_out["rows"]) == ("split", "환자", 180)
    assert held_out["model"]["accuracy"] < 0.75

    model, features = hornbeam.load("model.hbm"), patients[["a", "b"]]
    features.to_csv("new.csv", index=False)
    predictions = [run_cli(f"predict model.hbm {path} --proba").parse_csv() for path in ("new.csv", "patients.csv")]
    model.fit(features, patients.y, **({} if model_type == "forest" else {"groups": patients.환자}))
    for frame in predictions:
        np.testing.assert_allclose(frame.proba_yes, model.predict_proba(features)[:, 1])


@pytest.mark.parametrize("model_type", ["tree", "boost"])
def test_validation_file_and_weights_match_library(run_cli, model_type):
    rng = np.random.default_rng(0)
    training, validation = (make_noisy_table(200, seed).assign(w=rng.integers(4, size=200)) for seed in (0, 1))
    training.to_csv("train.csv", index=False)
    validation.to_csv("valid.csv", index=False)
    options = f"train.csv --target y --model {model_type} --validation valid.csv --weight w --metric roc_auc"
    held_out = fit_and_get_held_out(run_cli, options)
    assert (held_out["method"], held_out["used_for_early_stopping"]) == ("file", model_type == "boost")
    assert ("also used for early stopping" in run_cli(f"fit {options}").stdout) == (model_type == "boost")

    model, names = hornbeam.load("model.hbm"), ["a", "b", "c"]
    probabilities = model.predict_proba(validation)[:, 1]
    expected = metrics.roc_auc_score(validation.y, probabilities, sample_weight=validation.w)
    assert next(iter(held_out["model"].items())) == ("roc_auc", pytest.approx(expected))
    frequency = np.full(200, np.average(training.y == "yes", weights=training.w))
    expected = metrics.log_loss(validation.y, frequency, sample_weight=validation.w)
    assert held_out["baseline"]["log_loss"] == pytest.approx(expected)
    arguments = {"X_val": validation[names], "y_val": validation.y, "sample_weight_val": validation.w}
    model.fit(training[names], training.y, training.w, **(arguments if model_type == "boost" else {}))
    np.testing.assert_allclose(model.predict_proba(validation)[:, 1], probabilities)


@pytest.mark.parametrize("model_type", ["tree", "boost"])
def test_validation_file_is_read_with_training_column_types(run_cli, write_csv, model_type):
    write_csv("train.csv", "code,y", [("7", 1), ("8", 0), ("A", 0)] * 20)
    write_csv("valid.csv", "Y,code", [(1, 7), (0, 8), (0, 8), (2, 8)])
    result = run_cli(f"fit train.csv --target y --validation valid.csv --model {model_type} --json")
    assert result.parse_json()["held_out"]["model"]["accuracy"] == 0.75
    assert "no class '2'" in result.stderr


@pytest.mark.parametrize(
    ("target", "metric", "scoring"),
    [
        ("y", "brier", "neg_brier_score"),
        ("y", "f1", "f1"),
        ("level", "f1", "f1_macro"),
        ("level", "roc_auc", "roc_auc_ovr"),
        ("level", "average_precision", "average_precision"),
        ("a", "mae", "neg_mean_absolute_error"),
    ],
)
def test_booster_stops_on_metric_unless_early_stopping_is_off(run_cli, target, metric, scoring):
    make_noisy_table(150, 0).assign(level=["low", "mid", "high"] * 50).to_csv("t.csv", index=False)
    options = f"t.csv --target {target} --model boost --n-estimators 3 --n-members 1 --metric {metric}"
    assert next(iter(fit_and_get_held_out(run_cli, options)["model"])) == metric
    assert hornbeam.load("model.hbm").scoring == scoring
    fit_and_get_held_out(run_cli, f"{options} --no-early-stopping")
    assert hornbeam.load("model.hbm").scoring == "loss"


@pytest.mark.parametrize("groups", [np.arange(200) % 10, np.arange(200) // 7], ids=["concurrent", "consecutive"])
def test_validation_rows_are_later_and_of_other_groups(run_cli, trend, groups):
    trend.assign(shop=groups).sample(frac=1, random_state=0).to_csv("shops.csv", index=False)
    frame = hornbeam.read_table("shops.csv")
    times, shops = frame["날짜"], frame["shop"]
    splits = plan_folds(TrainingTable(frame[["x"]], frame[["y"]], Task.REGRESSION, None, shops, times), None, 5)
    assert len(splits) == 5
    for split in splits:
        assert times[split.training_rows].max() < times[split.validation_rows].min()
        assert set(shops[split.training_rows]).isdisjoint(shops[split.validation_rows])
        assert len(split.training_rows) >= 80
    for model_type in ("tree", "boost"):
        held_out = fit_and_get_held_out(
            run_cli, f"shops.csv --target y --group shop --time 날짜 {FAST_MODEL_OPTIONS[model_type]}"
        )
        assert held_out["time"]["start"] >= str(trend.날짜[160].date())


def test_booster_stops_on_metric_of_printed_positive_class(run_cli):
    for path, seed in {"train.csv": 0, "valid.csv": 1}.items():
        frame = make_noisy_table(150, seed)
        frame.assign(y=1 + (frame.y == "yes")).to_csv(path, index=False)
    options = "train.csv --target y --model boost --n-estimators 10 --n-members 1 --validation valid.csv --metric f1"
    held_out = fit_and_get_held_out(run_cli, options)
    model = hornbeam.load("model.hbm")
    assert held_out["positive_class"] == "2"
    assert held_out["model"]["f1"] == pytest.approx(model.validation_score_[model.best_iteration_])


def test_report_has_weighted_scores_of_validation_file(run_cli):
    for path, seed in {"train.csv": 0, "valid.csv": 1}.items():
        make_noisy_table(150, seed).assign(w=[1, 2, 9] * 50).to_csv(path, index=False)
    held_out = fit_and_get_held_out(run_cli, "train.csv --target y --validation valid.csv --weight w --report r.html")
    assert f"{held_out['model']['accuracy']:.1%}" in Path("r.html").read_text("utf-8")


ERROR_BY_OPTIONS = {
    "--metric rmse": "--metric must be one of accuracy, .* in classification, not 'rmse'",
    "--metric auc": "--metric must be one of .*roc_auc",
    "--group absent": "--group: There is no column 'absent'",
    "--time absent": "--time: There is no column 'absent'",
    "--weight absent": "--weight: There is no column 'absent'",
    "--group y": "'y' cannot be passed to both --target and --group",
    "--group step --weight STEP": "'step' cannot be passed to both --weight and --group",
    "--group step --time step": "'step' cannot be passed to both --group and --time",
    "--group zero": "--group 'zero' has 1 distinct value",
    "--group sparse": "--group 'sparse' is missing in 30 rows",
    "--group shop --cv 4": "--cv 4 would leave a fold empty",
    "--time zero": "--time 'zero' has 1 distinct value",
    "--time shop": "--time 'shop' must contain dates or numbers",
    "--weight shop": "--weight 'shop' must contain numbers",
    "--weight a": "--weight 'a' has the value -",
    "--weight sparse": "--weight 'sparse' is missing in 30 rows",
    "--weight zero": "--weight 'zero' is 0 in every row",
    "--time step --cv 3": "--time and --cv",
    "--time step --validation valid.csv": "--time and --validation",
    "--validation t.csv": "also a training file",
    "--validation absent.csv": "absent.csv",
    "--validation valid.csv": "valid.csv lacks the column 'step'",
}


@pytest.mark.parametrize(
    ("command", "options", "pattern"),
    [
        *((command, *item) for command in ("fit", "compare") for item in ERROR_BY_OPTIONS.items()),
        ("fit", "--validation valid.csv -o valid.csv", "also an input"),
        ("fit", "--validation valid.csv --report valid.csv", "also an input"),
        ("fit", "--model boost --cv 3 --validation-fraction 0.2", "--validation-fraction cannot be combined with --cv"),
        ("compare", "--folds 3 --validation valid.csv", "--folds cannot be combined with --validation"),
        ("compare", "--folds 3 --cv 4", "--folds cannot be combined with --cv"),
        ("compare", "--folds 4 --group shop", "--folds cannot be 4"),
    ],
)
def test_invalid_option_prints_one_line(run_cli, command, options, pattern):
    frame = make_noisy_table(60, 0)
    frame.to_csv("valid.csv", index=False)
    rows = np.arange(60)
    frame.assign(step=rows, zero=0, sparse=[1, None] * 30, shop=list("pqr") * 20).to_csv("t.csv", index=False)
    result = run_cli(f"{command} t.csv --target y {options}", status=2)
    (line,) = result.stderr.splitlines()
    assert re.search(pattern, line) and not result.stdout
