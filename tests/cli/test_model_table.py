from pathlib import Path

import numpy as np
import pytest

import hornbeam


def test_columns_are_matched_by_name(run_cli, sales, fit_result):
    reordered = sales.iloc[:, ::-1].drop(columns="sold").rename(columns=str.upper).assign(due="03/04/2026")
    reordered.to_csv("other.csv", index=False)
    assert run_cli("predict model.hbm other.csv --proba") == run_cli("predict model.hbm sales.csv --proba")


def test_column_types_come_from_model(run_cli):
    Path("train.csv").write_text("code,y\n" + "1.10,a\n1.1,b\nnone yet,b\n" * 5)
    Path("new.csv").write_text("code\n1.10\n1.1\n")
    run_cli("fit train.csv --target y -o model.hbm")
    assert run_cli("predict model.hbm new.csv").stdout == "prediction\na\nb\n"


@pytest.mark.parametrize(
    ("missing_marker", "options", "branch"),
    [("NA", "", "code is missing → b"), ("", "", "code = NA → b"), ("NA", "--kind code=category", "code = NA → b")],
)
def test_na_category_is_missing_only_if_numeric_column_has_na(run_cli, missing_marker, options, branch):
    Path("train.csv").write_text("code,size,y\n" + f"DE,1,a\nDE,{missing_marker},a\nNA,1,b\n" * 5)
    Path("new.csv").write_text("code,size\nNA,1\nDE,1\n")
    assert branch in run_cli(f"fit train.csv --target y -o model.hbm {options}").stdout
    result = run_cli("predict model.hbm new.csv")
    assert (result.stdout, result.stderr) == ("prediction\nb\na\n", "")


def test_model_without_column_names_reads_by_position(run_cli):
    X = np.arange(20.0).reshape(10, 2)
    hornbeam.save(hornbeam.DecisionTreeClassifier().fit(X, (X[:, 0] > 8).astype(int)), "model.hbm")
    Path("new.csv").write_text("a,b\n1,2\n15,16\n")
    Path("known.csv").write_text("y,a,b\n0,1,2\n1,15,16\n")
    assert run_cli("predict model.hbm new.csv").stdout == "prediction\n0\n1\n"
    assert run_cli("evaluate model.hbm known.csv --target y --json").parse_json()["model"]["accuracy"] == 1


def test_question_mark_is_parsed_as_in_training(run_cli, write_csv):
    write_csv("t.csv", "mark,y", [("?", "ask"), ("!", "shout"), ("", "none")] * 10)
    run_cli("fit t.csv --target y --kind mark=category -o m.hbm")
    assert run_cli("evaluate m.hbm t.csv --json").parse_json()["model"]["accuracy"] == 1
    assert "? is read as missing" in run_cli("fit t.csv --target y -o m.hbm").stderr
    assert not run_cli("predict m.hbm t.csv").stderr


def test_serial_dates_are_parsed_for_date_column(run_cli, write_csv):
    write_csv("t.csv", "day,y", [(f"2026-01-{day:02}", day > 10) for day in range(1, 21)])
    write_csv("serial.csv", "day,y", [(46022 + day, day > 10) for day in range(1, 21)])
    write_csv("mixed.csv", "day", [["46032.25"], ["2026-01-11"], ["46032.75"]])
    run_cli("fit t.csv --target y -o m.hbm")
    assert run_cli("evaluate m.hbm serial.csv --json").parse_json()["model"]["accuracy"] == 1
    assert "serial dates" in run_cli("predict m.hbm mixed.csv").stderr
    assert "=date" in run_cli("fit serial.csv --target y").stderr
