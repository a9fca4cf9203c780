from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hornbeam.exceptions import InputError
from hornbeam.files.tables import read_table, write_table


@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.parquet", "a.jsonl", "a.csv.gz", "a.parquet.gz"])
def test_table_round_trips(tmp_path, name):
    frame = pl.DataFrame({"예측": ["예", 'a,"b"\tc'], "p": [0.1 + 0.2, None], "day": [date(2026, 3, 4), None]})
    write_table(frame, tmp_path / name)
    assert_frame_equal(read_table(tmp_path / name), frame)


def test_standard_output_is_utf8_csv(capsysbinary):
    write_table(pl.DataFrame({"골프": ["예"], "p": [-0.5]}), None)
    assert capsysbinary.readouterr().out == "골프,p\n예,-0.5\n".encode()


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_formulas_are_escaped_in_csv_only(tmp_path, dtype):
    formulas = ["=1+1", "@SUM(A1)", "-1+2", " =A1", "+cmd"]
    non_formulas = ["-1", "+2.5e3", "-", "<=50K"]
    frame = pl.DataFrame({"=name": pl.Series(formulas + non_formulas, dtype=dtype)})
    write_table(frame, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().splitlines() == [f"'{cell}" for cell in ["=name", *formulas]] + non_formulas
    write_table(frame, tmp_path / "a.parquet")
    assert read_table(tmp_path / "a.parquet")["=name"].to_list() == formulas + non_formulas


def test_unsupported_extension_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"Cannot write a table as \.pdf"):
        write_table(pl.DataFrame({"a": [1]}), tmp_path / "a.pdf")
    assert not list(tmp_path.iterdir())


def test_workbook_stores_text_as_text(tmp_path):
    frame = pl.DataFrame({"=이름": ["=1+1", "{=A1}", "007"], "n": [1.5, None, 2], "day": [date(2026, 3, 4)] * 3})
    write_table(frame, tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx").equals(frame)
    with pytest.raises(InputError, match="holds 1,048,575 rows"):
        write_table(pl.DataFrame({"a": range(2**20)}), tmp_path / "a.xlsx")


@pytest.mark.parametrize(("text", "encoding"), [("서울", "utf-8-sig"), ("Seoul", "ascii")])
def test_non_ascii_csv_starts_with_byte_order_mark(tmp_path, text, encoding):
    write_table(pl.DataFrame({"a": [text]}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_bytes() == f"a\n{text}\n".encode(encoding)
