from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("options", "task"),
    [
        ("--target SOLD", "classification"),
        ("--target flag", "classification"),
        ("--target count", "classification"),
        ("--target price", "regression"),
        ("--target count --task regression", "regression"),
        ("--target count --criterion poisson", "regression"),
        ("--target count --target price", "regression"),
    ],
)
def test_task_is_inferred_or_overridden(run_cli, sales, options, task):
    assert run_cli(f"fit sales.csv --json {options}").parse_json()["task"] == task


def test_kind_and_drop_options_change_columns(run_cli, sales):
    summary = run_cli("fit sales.csv --target sold --drop price --drop day --kind count=category --json").parse_json()
    assert summary["columns"] == {"size": "number", "count": "category", "색": "category", "flag": "boolean"}


def test_rows_with_missing_target_are_dropped_and_counted(run_cli, sales):
    result, missing_count = run_cli("fit sales.csv --target size --json"), sales["size"].isna().sum()
    assert f"Dropped {missing_count} rows" in result.stderr
    assert result.parse_json()["rows"] == 300 - missing_count


def test_identifier_column_is_dropped_unless_type_is_explicit(run_cli, sales):
    sales.assign(**{"order id": [f"A{row}" for row in range(300)]}).to_csv("ids.csv", index=False)
    result = run_cli("fit ids.csv --target sold --json")
    assert "--kind 'order id'=category" in result.stderr
    assert "order id" not in result.parse_json()["columns"]
    assert "order id" in run_cli("fit ids.csv --target sold --json --kind", "order id=category").parse_json()["columns"]


@pytest.mark.parametrize("variant", ["PARIS", "Ｐａｒｉｓ", "Par is"])
def test_near_duplicate_categories_are_reported(run_cli, variant):
    Path("cities.csv").write_text(f"city,y\nParis,a\n{variant},a\nRome,b\n", "utf-8")
    assert repr(variant) in run_cli("fit cities.csv --target y").stderr
    assert repr(variant) not in run_cli("fit cities.csv --target y --kind city=category").stderr


def test_boolean_target_supports_regression(run_cli, write_csv):
    write_csv("t.csv", "x,y", [(row, row >= 10) for row in range(20)])
    run_cli("fit t.csv --target y --task regression -o m.hbm")
    assert run_cli("predict m.hbm t.csv").parse_csv()["prediction"].tolist() == [0.0] * 10 + [1.0] * 10
    assert run_cli("evaluate m.hbm t.csv --json").parse_json()["model"]["rmse"] == 0


def test_class_limit_error_suggests_regression(run_cli, write_csv):
    write_csv("t.csv", "x,y", [(row % 7, row) for row in range(10_001)])
    assert "--task regression" in run_cli("fit t.csv --target y --task classification", status=2).stderr


def test_mistyped_number_is_rejected_unless_overridden(run_cli, write_csv):
    write_csv("t.csv", "x,z,y", [("about 3" if row == 3 else row / 2, row % 3, row > 20) for row in range(40)])
    assert "contains numbers, but also 'about 3'" in run_cli("fit t.csv --target y", status=2).stderr
    run_cli("fit t.csv --target y --kind x=category")
    run_cli("fit t.csv --target y --drop x")
