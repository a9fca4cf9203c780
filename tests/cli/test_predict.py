from pathlib import Path

import numpy as np
import polars as pl
import pytest

import hornbeam
from hornbeam import read_table
from hornbeam.cli.commands import predict


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(predict, "BATCH_BYTES", 1000)


def test_predictions_match_library(run_cli, sales, fit_result):
    model, predicted = hornbeam.load("model.hbm"), run_cli("predict model.hbm sales.csv --proba").parse_csv()
    assert list(predicted) == ["prediction", "proba_no", "proba_yes"]
    assert predicted["prediction"].tolist() == model.predict(sales).tolist()
    np.testing.assert_array_equal(predicted.iloc[:, 1:], model.predict_proba(sales))


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet", "out.jsonl", "out.csv.gz"])
def test_output_file_matches_standard_output(run_cli, fit_result, name):
    assert run_cli("predict model.hbm sales.csv -o", name).stdout == ""
    expected = run_cli("predict model.hbm sales.csv").parse_csv()
    assert hornbeam.read_table(name)["prediction"].to_list() == expected["prediction"].tolist()


def test_unseen_category_warns_once(run_cli, sales, fit_result):
    sales.head(7).assign(색="보라").to_csv("new.csv", index=False)
    result = run_cli("predict model.hbm new.csv")
    assert len(result.parse_csv()) == 7
    assert result.stderr.count("\n") == 1
    assert "7 in '색'" in result.stderr


def test_multi_output_model_writes_one_column_per_target(run_cli, sales):
    run_cli("fit sales.csv --target price --target size -o model.hbm")
    predicted = run_cli("predict model.hbm sales.csv").parse_csv()
    assert list(predicted) == ["prediction_price", "prediction_size"]
    np.testing.assert_array_equal(predicted, hornbeam.load("model.hbm").predict(sales))


def test_proba_is_rejected_for_regressor(run_cli, sales):
    run_cli("fit sales.csv --target price -o model.hbm")
    assert "--proba requires a classifier" in run_cli("predict model.hbm sales.csv --proba", status=2).stderr


@pytest.mark.parametrize("extension", ["csv", "tsv.gz", "parquet", "jsonl"])
def test_output_is_independent_of_batch_size(run_cli, sales, fit_result, request, extension):
    ids = [f"{row:03}" for row in range(300)]
    sales.assign(id=ids, 색="보라").to_csv("new.csv", index=False)
    read_table("new.csv").write_parquet("new.parquet")
    expected = run_cli("predict model.hbm new.csv --proba --keep ID")
    request.getfixturevalue("small_batches")
    assert run_cli("predict model.hbm new.csv --proba --keep ID") == expected
    assert run_cli("predict model.hbm new.parquet --proba --keep ID").stdout == expected.stdout
    assert "300 in '색'" in expected.stderr
    run_cli(f"predict model.hbm new.csv --proba --keep id -o out.{extension}")
    assert read_table(f"out.{extension}").equals(
        pl.read_csv(expected.stdout.encode(), schema_overrides={"id": pl.String})
    )
    assert not list(Path().glob(".hornbeam*"))


def test_kept_columns_are_copied_verbatim(run_cli):
    Path("train.csv").write_text("x,y\n" + "1,a\n2,b\n" * 10)
    Path("new.csv").write_text("id,x,prediction\nNA,1.00,p\n=1+1,02,p\n?,1,p\n")
    run_cli("fit train.csv --target y -o model.hbm")
    assert (
        run_cli("predict model.hbm new.csv --keep id --keep x").stdout
        == "id,x,prediction\nNA,1.00,a\n'=1+1,02,b\n?,1,a\n"
    )
    assert "no column 'zzz'" in run_cli("predict model.hbm new.csv --keep zzz", status=2).stderr
    assert "conflicts with an output column" in run_cli("predict model.hbm new.csv --keep prediction", status=2).stderr


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_error_in_later_batch_preserves_existing_output(run_cli, small_batches, name):
    Path("train.csv").write_text("x,y\n" + "1,a\n2,b\n" * 10)
    Path("new.csv").write_text("x\n" + "1\n" * 3000 + "many\n")
    Path(name).write_text("old")
    run_cli("fit train.csv --target y -o model.hbm")
    assert "row 3002" in run_cli("predict model.hbm new.csv -o", name, status=2).stderr
    assert Path(name).read_text() == "old"
    assert not list(Path().glob(".hornbeam*"))
