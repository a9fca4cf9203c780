import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import get_shared_path

import hornbeam

GOLF_PATH = Path(__file__).parents[2] / "examples" / "golf_ko.csv"


def test_fit_prints_table_summary_model_and_score(sales, fit_result):
    assert "Read 300 rows and 5 columns" in fit_result.stdout
    for name, column_type in {
        "size": "number",
        "count": "number",
        "색": "category",
        "flag": "boolean",
        "day": "date",
    }.items():
        assert re.search(
            rf"^  {name} +{column_type} .* {sales[name].isna().sum()} missing$", fit_result.stdout, re.MULTILINE
        )
    for text in ("classification of sold, with 2 classes", "pruned by cross-validation", "Importances", "60 held-out"):
        assert text in fit_result.stdout
    assert fit_result.stderr == "Saved model.hbm.\n"


def test_saved_tree_matches_library_fit_on_all_rows(fit_result):
    table = hornbeam.read_table("sales.csv")
    expected = hornbeam.DecisionTreeClassifier(ccp_alpha="cv").fit(table.drop("price", "sold"), table["sold"])
    assert hornbeam.export_text(hornbeam.load("model.hbm")) == hornbeam.export_text(expected)


def test_validation_rows_are_excluded_from_training(run_cli):
    rng = np.random.default_rng(0)
    pd.DataFrame({"x": rng.random(1000), "y": rng.choice(["a", "b"], 1000)}).to_csv("noise.csv", index=False)
    held_out = run_cli("fit noise.csv --target y --ccp-alpha 0 --json").parse_json()["held_out"]
    assert held_out["rows"] == 200
    assert held_out["model"]["accuracy"] < 0.6


@pytest.mark.parametrize("is_label_shared", [False, True])
def test_ticket_column_does_not_displace_a_useful_column(run_cli, is_label_shared):
    rng = np.random.default_rng(0)
    tickets = rng.integers(1150, size=600)  # about 78% distinct values
    is_female = rng.random(600) < 0.4
    is_flipped = (rng.random(1150)[tickets] if is_label_shared else rng.random(600)) < 0.2
    columns = {"ticket": [f"T{ticket}" for ticket in tickets], "sex": np.where(is_female, "female", "male")}
    pd.DataFrame({**columns, "survived": np.where(is_female ^ is_flipped, "yes", "no")}).to_csv("t.csv", index=False)
    run_cli("fit t.csv --target survived -o model.hbm")
    new_rows = pd.DataFrame({**columns, "ticket": rng.permutation(columns["ticket"])})
    assert np.mean((hornbeam.load("model.hbm").predict(new_rows) == "yes") == is_female) > 0.98


def test_single_row_table_has_no_validation_score(run_cli):
    Path("one.csv").write_text("x,y\n1,a\n")
    assert "too few rows" in run_cli("fit one.csv --target y").stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp949", "utf-16"])
def test_hangul_table_fits_and_predicts_in_any_encoding(run_cli, encoding):
    Path("골프.csv").write_text(GOLF_PATH.read_text("utf-8"), encoding)
    result = run_cli("fit 골프.csv --target 골프 --ccp-alpha 0 -o 모델.hbm")
    assert "날씨 = 흐림 → 예 (100.0% of 4 rows)" in result.stdout
    predicted = run_cli("predict 모델.hbm 골프.csv --proba").parse_csv()
    assert list(predicted) == ["prediction", "proba_아니오", "proba_예"]
    assert predicted["prediction"].tolist() == pd.read_csv(GOLF_PATH)["골프"].tolist()


def test_tree_pruned_to_root_suggests_ccp_alpha(run_cli):
    Path("flat.csv").write_text("x,y\n" + "1,a\n1,b\n" * 10)
    assert "--ccp-alpha 0" in run_cli("fit flat.csv --target y").stdout


def test_census_file_fits_without_preprocessing(run_cli):
    summary = run_cli("fit --no-header --target column_15 --json", get_shared_path("tables/adult.data.gz")).parse_json()
    assert (summary["rows"], summary["classes"]) == (32_561, ["<=50K", ">50K"])
    assert summary["held_out"]["model"]["accuracy"] > 0.85
    assert summary["held_out"]["baseline"]["accuracy"] == pytest.approx(0.759, abs=0.001)


def test_quinlan_model_prints_rules_and_rejects_numeric_target(run_cli, sales):
    assert "Rule 1: if" in run_cli("fit sales.csv --target sold --drop price --model c50 --rules true").stdout
    assert "regression tree" in run_cli("fit sales.csv --target price --model c45", status=2).stderr


@pytest.mark.parametrize("seed", range(4))
def test_baseline_predicts_majority_class_of_all_rows(run_cli, write_csv, seed):
    write_csv("t.csv", "x,label", [(row, "b" if row < 7 else "a" if row < 13 else "c") for row in range(19)])
    assert (
        run_cli(f"fit t.csv --target label --random-state {seed} --json").parse_json()["held_out"]["baseline_guess"]
        == "b"
    )
