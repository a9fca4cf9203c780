import gzip

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hornbeam.exceptions import InputError
from hornbeam.files.tables import read_batches, read_with_notes

COLUMN_TYPES = {"a": "category", "n": "number", "d": "date"}
ROWS = "x,1\n" * 200
QUOTED_CSV = "a,n\n" + '"서울\n특별시, ""중구""",1\n5" nail,2\n' * 60
CONTENT_BY_NAME = {
    "quoted.csv": QUOTED_CSV.encode(),
    "quoted.csv.gz": gzip.compress(QUOTED_CSV.encode()),
    "utf16.csv": QUOTED_CSV.replace("\n", "\r\n").encode("utf-16"),
    "late_hangul.csv": ("a,n\n" + ROWS + "서울특별시 종로구 대한민국,2\n" * 60).encode("cp949"),
    "late_utf8.csv": ("a,n\nx\vy,1\n" + ROWS + "Köln,2\n").encode(),
    "title.csv": ("Sales\n\na,n\n" + ROWS + "\n" * 900 + ROWS + "Total,400\n").encode(),
    "carriage_returns.tsv": ("a,n\n" + ROWS * 3).replace(",", "\t").replace("\n", "\r").encode(),
    "conventions.csv": ("n;d\n1,5;14/03/2026\n" + "1.234;03/04/2026\n" * 100).encode(),
    "late_key.jsonl": ('{"a":7}\n' * 100 + '{"a":"x","n":1.5}\n' * 50 + '{"n":2}\n' * 100).encode(),
}


@pytest.mark.parametrize("batch_bytes", [301, 512])
@pytest.mark.parametrize("name", CONTENT_BY_NAME)
def test_batches_match_single_read(tmp_path, name, batch_bytes):
    (path := tmp_path / name).write_bytes(CONTENT_BY_NAME[name])
    notes = []
    frames = [batch.parsed for batch in read_batches(path, batch_bytes, notes, kinds=COLUMN_TYPES)]
    expected, expected_notes = read_with_notes(path, kinds=COLUMN_TYPES)
    assert len(frames) > 1
    assert_frame_equal(pl.concat(frames, how="vertical_relaxed"), expected)
    assert set(notes) == set(expected_notes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,n\n" + ROWS + "x,many\n", "row 202 contains 'many'"),
        ("a,n\n" + ROWS + "x,1,2\n" * 200, "Row 202 has 3 cells where row 1 has 2"),
        ("a,n\n" + ROWS + '"x,1\n' + ROWS, "Row 202 has an unexpected"),
        ("n,d\n" + "1,14/03/2026\n" * 200 + "1,03/14/2026\n", "row 202 .* day first"),
        ("a;n\n" + "x;1.5\n" * 200 + "x;1,5\n", "row 202 .* decimal mark"),
        ("a,n\nx,$1\n" + ROWS + "x,€1\n", "mixes amounts"),
    ],
    ids=["invalid number", "ragged row", "unclosed quote", "date order", "decimal mark", "currency"],
)
def test_error_in_later_batch_reports_row(tmp_path, text, message):
    (path := tmp_path / "a.csv").write_bytes(text.encode())
    with pytest.raises(InputError, match=message):
        list(read_batches(path, 300, [], kinds=COLUMN_TYPES))


@pytest.mark.parametrize("batch_bytes", [None, 8])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,z\n,\n1,1\n,\n\n25,2\n,\n\n", [None, 1, None, 25, None]),
        ("Title\n\nx,z\n1,1\n , \n\n25,2\n", [1, None, 25]),
        ("x\n1\n\n25\n\n", [1, None, 25]),
    ],
)
def test_empty_records_are_kept_on_request(tmp_path, text, expected, batch_bytes):
    (path := tmp_path / "a.csv").write_text(text)
    batches = read_batches(path, batch_bytes and len(text) - 4, [], keeps_empty_rows=True, kinds={"x": "number"})
    assert [value for batch in batches for value in batch.parsed["x"]] == expected


@pytest.mark.parametrize(
    ("cell", "column_type", "column_format", "expected"),
    [
        ("2/3/2026", "date", {"date_order": "day first"}, "2026-03-02"),
        ("2/13/2026", "date", {"date_order": "day first"}, "2026-02-13"),
        ("26.03.01", "date", {"date_order": "year first"}, "2026-03-01"),
        ("35,000", "number", {"decimal": "."}, "35000"),
        ("35.000", "number", {"decimal": ","}, "35000"),
        ("1,5", "number", {"decimal": "."}, "1.5"),
        ("0.15", "number", {"unit": "%"}, "0.15"),
    ],
)
def test_training_formats_resolve_only_ambiguous_cells(tmp_path, cell, column_type, column_format, expected):
    (path := tmp_path / "a.csv").write_text("a;X\n" + f"p;{cell}\n" * 40)
    batches = list(read_batches(path, 200, [], {"x": column_format}, kinds={"x": column_type}))
    assert len(batches) > 1
    assert {str(value) for batch in batches for value in batch.parsed["X"]} == {expected}


@pytest.mark.parametrize(
    ("cell", "unit", "message"), [("20", "%", "ambiguous"), ("3 lb", "kg", "in kg and lb"), ("3k", "", "contains '3k'")]
)
def test_value_in_another_unit_than_training_is_rejected(tmp_path, cell, unit, message):
    (path := tmp_path / "a.csv").write_text(f"a,x\np,{cell}\n")
    with pytest.raises(InputError, match=message):
        list(read_batches(path, None, [], {"x": {"unit": unit}}, kinds={"x": "number"}))
