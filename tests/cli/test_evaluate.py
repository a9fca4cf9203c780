import pandas as pd
import pytest
from sklearn import metrics

import hornbeam


def test_classification_metrics_match_sklearn(run_cli, sales, fit_result):
    model, summary = hornbeam.load("model.hbm"), run_cli("evaluate model.hbm sales.csv --json").parse_json()
    y, predicted, probabilities = sales["sold"], model.predict(sales), model.predict_proba(sales)[:, 1]
    assert summary["model"] == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted),
            "brier": metrics.brier_score_loss(y == "yes", probabilities),
            "log_loss": metrics.log_loss(y, probabilities),
            "roc_auc": metrics.roc_auc_score(y, probabilities),
            "average_precision": metrics.average_precision_score(y, probabilities, pos_label="yes"),
            "precision": metrics.precision_score(y, predicted, pos_label="yes"),
            "recall": metrics.recall_score(y, predicted, pos_label="yes"),
            "f1": metrics.f1_score(y, predicted, pos_label="yes"),
        }
    )
    assert summary["baseline"]["accuracy"] == pytest.approx(y.value_counts(normalize=True).max())
    assert f"{summary['model']['accuracy']:.4f}" in run_cli("evaluate model.hbm sales.csv").stdout


def test_regression_metrics_match_sklearn(run_cli, sales):
    run_cli("fit sales.csv --target price -o model.hbm")
    sales.rename(columns={"price": "paid"}).to_csv("renamed.csv", index=False)
    y_true, y_pred = sales["price"], hornbeam.load("model.hbm").predict(sales)
    assert run_cli("evaluate model.hbm renamed.csv --target paid --json").parse_json()["model"] == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(y_true, y_pred),
            "mae": metrics.mean_absolute_error(y_true, y_pred),
            "r2": metrics.r2_score(y_true, y_pred),
        }
    )


@pytest.mark.parametrize("labels", [("0", "3"), ("0.5", "1"), ("01", "1"), ("true", "false"), ("1.0", "2.0")])
def test_labels_match_classes_as_formatted_in_training_file(run_cli, labels):
    pd.DataFrame({"x": [0, 1] * 10, "y": labels * 10}).to_csv("train.csv", index=False)
    run_cli("fit train.csv --target y --task classification -o model.hbm")
    result = run_cli("evaluate model.hbm train.csv --json")
    assert (result.parse_json()["model"]["accuracy"], result.stderr) == (1, "")


def test_unknown_labels_cause_warning(run_cli, sales, fit_result):
    sales.assign(sold=sales["sold"] + ".").to_csv("dotted.csv", index=False)
    result = run_cli("evaluate model.hbm dotted.csv --json")
    assert result.parse_json()["model"]["accuracy"] == 0
    assert "no class 'no.', 'yes.'" in result.stderr


def test_baseline_is_fitted_on_evaluation_rows(run_cli, sales, fit_result):
    minority_class = sales["sold"].value_counts().idxmin()
    sales[sales["sold"] == minority_class].to_csv("rare.csv", index=False)
    output = run_cli("evaluate model.hbm rare.csv").stdout
    assert f"baseline: always {minority_class}" not in fit_result.stdout
    assert f"baseline: always {minority_class}" in output
    assert "guesses from these rows" in output


@pytest.mark.parametrize("training_options", ["", "--weight w"])
def test_weighted_metrics_match_sklearn(run_cli, sales, training_options):
    frame = sales.assign(w=[0, 1, 2.5] * 100)
    frame.to_csv("weighted.csv", index=False)
    run_cli(f"fit weighted.csv --target price -o model.hbm {training_options}")
    summary = run_cli("evaluate model.hbm weighted.csv --weight W --json").parse_json()
    y_pred = hornbeam.load("model.hbm").predict(frame)
    assert summary["model"]["r2"] == pytest.approx(metrics.r2_score(frame.price, y_pred, sample_weight=frame.w))
    assert summary["rows"] == 200
