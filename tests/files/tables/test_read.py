"""Every variant of a file parses to the expected table, or raises an error that names the cause."""

import gzip
import io
import json
import subprocess
import sys
import unicodedata
import zipfile
from datetime import date, datetime, time, timedelta

import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal
from support import get_shared_path

from hornbeam.exceptions import CellTypeError, InputError
from hornbeam.files.tables import columns, delimited, find_column, read_table, read_with_notes, source


def build_zip_archive(text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.csv", text)
        archive.writestr("__MACOSX/._data.csv", "")
    return buffer.getvalue()


STANDARD_CSV = """\
city,zip,amount,count,day,active
Köln,01234,1234.5,12,2026-03-14,true
Málaga,20095,-20.25,,2026-03-04,false
Zürich,80331,0.5,450,2025-11-25,
"""
EXPECTED_TABLE = pl.DataFrame(
    {
        "city": ["Köln", "Málaga", "Zürich"],
        "zip": ["01234", "20095", "80331"],
        "amount": [1234.5, -20.25, 0.5],
        "count": [12, None, 450],
        "day": [date(2026, 3, 14), date(2026, 3, 4), date(2025, 11, 25)],
        "active": [True, False, None],
    }
)
EUROPEAN_CSV = STANDARD_CSV.replace(",", ";").replace(".", ",").replace("1234,5", "1.234,5")
FILE_VARIANTS = {
    "standard": STANDARD_CSV,
    "windows-1252": STANDARD_CSV.encode("cp1252"),
    "utf-16": STANDARD_CSV.replace(",", "\t").encode("utf-16"),
    "byte-order mark": STANDARD_CSV.encode("utf-8-sig"),
    "decomposed": unicodedata.normalize("NFD", STANDARD_CSV),
    "gzip": gzip.compress(STANDARD_CSV.encode(), mtime=0),
    "zip": build_zip_archive(STANDARD_CSV),
    "comments": '# a, b, c, d, e, f\n#5" nails\n' + STANDARD_CSV,
    "json array": json.dumps(EXPECTED_TABLE.to_dicts(), default=str, indent=2),
    "crlf": STANDARD_CSV.replace("\n", "\r\n"),
    "cr": STANDARD_CSV.replace("\n", "\r"),
    "vertical bars": STANDARD_CSV.replace(",", "|"),
    "european": EUROPEAN_CSV,
    "european title": "Sales, by city\n" + EUROPEAN_CSV,
    "excel hint": "sep=;\n" + EUROPEAN_CSV,
    "spaces": STANDARD_CSV.replace(",", ", "),
    "space before quote": STANDARD_CSV.replace(",1234.5", ', "1,234.5"'),
    "title": "Sales\n\n" + STANDARD_CSV,
    "padded title": "Sales,,,,,\n,,,,,\n" + STANDARD_CSV,
    "export details": "Sales\nExported,2026-03-04\nBy,Ann\n" + STANDARD_CSV,
    "empty rows": "\n" + STANDARD_CSV.replace("true\n", "true\n\n  \n,,,,,\n") + "\n\n",
    "trailing separator": STANDARD_CSV.replace("\n", ",\n"),
    "trailing separator in rows": STANDARD_CSV.replace("e\n", "e,\n").replace("active,", "active"),
    "totals": STANDARD_CSV + "Total,,1214.75,462,,\n",
    "question mark": STANDARD_CSV.replace(",,", ",?,"),
    "NA": STANDARD_CSV.replace(",,", ",NA,"),
}


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def parse_column(write_file):
    """A function that reads `cells` as column x of a file, and returns its values and the notes."""

    def parse_column(cells, separator=",", **options):
        lines = [f"n{separator}x"] + [f'{index}{separator}"{cell}"' for index, cell in enumerate(cells)]
        frame, notes = read_with_notes(write_file("\n".join(lines)), **options)
        return frame["x"].to_list(), " ".join(notes)

    return parse_column


@pytest.fixture
def write_workbook(tmp_path):
    def write_workbook(**sheets):
        with xlsxwriter.Workbook(tmp_path / "book.xlsx", {"default_date_format": "yyyy-mm-dd"}) as workbook:
            for name, rows in sheets.items():
                sheet = workbook.add_worksheet(name)
                for index, row in enumerate(rows):
                    sheet.write_row(index, 1, row)
        return tmp_path / "book.xlsx"

    return write_workbook


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variant_parses_to_expected_table(write_file, variant):
    assert_frame_equal(read_table(write_file(FILE_VARIANTS[variant])), EXPECTED_TABLE)


@pytest.mark.parametrize(
    ("variant", "note"),
    [
        ("windows-1252", "read as Windows-1252"),
        ("european", "decimal commas"),
        ("title", "header in row 3"),
        ("empty rows", "3 empty rows"),
        ("totals", "Skipped row 5"),
        ("standard", "'01234' keeps its digits"),
    ],
)
def test_notes_report_inferences(write_file, variant, note):
    assert note in " ".join(read_with_notes(write_file(FILE_VARIANTS[variant]))[1])


def test_unambiguous_file_has_no_notes(write_file):
    assert read_with_notes(write_file("a,b,c\n" + "1.234,Month-to-month,2026-03-04\n" * 500))[1] == []


@pytest.mark.parametrize("whitespace", " \t\v\u00a0\u2003\u2009\u3000")
def test_single_whitespace_character_is_trimmed_at_any_position(write_file, whitespace):
    for variant in ("{}a,b\nx,1", "a{},b\nx,1", "a,b\n{}x,1", "a,b\nx,1{}", 'a,b\n"{}x",1', 'a,b\n"x{}",1'):
        frame = read_table(write_file(variant.format(whitespace)), encoding="utf-8")
        assert frame.to_dict(as_series=False) == {"a": ["x"], "b": [1]}


def test_threaded_parsing_matches_sequential(write_file, monkeypatch):
    notes = read_with_notes(write_file(EUROPEAN_CSV))[1]
    monkeypatch.setattr(columns, "_MIN_ROWS_FOR_THREADS", 0)
    frame, threaded_notes = read_with_notes(write_file(EUROPEAN_CSV))
    assert_frame_equal(frame, EXPECTED_TABLE)
    assert threaded_notes == notes


def test_hangul_is_decoded_and_normalized(write_file):
    text = "날씨,기온,날짜\n맑음,21.5,2026. 3. 4.\n흐림,18,2026년 3월 5일\n"
    for content in (text.encode("cp949"), unicodedata.normalize("NFD", text).encode()):
        assert read_table(write_file(content)).to_dict(as_series=False) == {
            "날씨": ["맑음", "흐림"],
            "기온": [21.5, 18.0],
            "날짜": [date(2026, 3, 4), date(2026, 3, 5)],
        }


def test_explicit_encoding_overrides_detection(write_file):
    assert read_table(write_file("a,b\nŁódź,1\n".encode("cp1250")), encoding="cp1250")["a"][0] == "Łódź"


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,234.5", "1,234"], {}, [1234.5, 1234.0]),
        (["1,234,567", "12"], {}, [1234567, 12]),
        (["1,234"], {"decimal": "."}, [1234]),
        (["1,234"], {"decimal": ","}, [1.234]),
        (["1.234"], {"decimal": ","}, [1234]),
        (["1.234"], {"separator": "\t"}, [1.234]),
        (["0,125", "1,234"], {}, [0.125, 1.234]),
        (["1\u00a0234,5", "−2", "１２"], {}, [1234.5, -2.0, 12.0]),
        (["$1,200.50", "($3.25)"], {}, [1200.5, -3.25]),
        (["1,200", "35"], {}, [1200, 35]),
        (["35,000원", "500원"], {"separator": ";"}, [35000, 500]),
        (["$1,200"], {"separator": "\t"}, [1200]),
        (["$(35.00)", " $ -   ", "-$2", "$(4)"], {}, [-35, 0, -2, -4]),
        (["\\35,000", "₩500"], {}, [35000, 500]),
        (["1248 CC", "998CC", "NA"], {"kinds": {"x": "number"}}, [1248, 998, None]),
        (["84m2", "1,200.5 m2"], {"kinds": {"x": "number"}}, [84, 1200.5]),
        (["2026-01", "2026년 2월", "Mar 2026"], {}, [date(2026, month, 1) for month in (1, 2, 3)]),
        (["2026.10", "202611"], {"kinds": {"x": "date"}}, [date(2026, 10, 1), date(2026, 11, 1)]),
        (["26.03.01"], {"year_first": True}, [date(2026, 3, 1)]),
        (["2026-03-01", "26-03-02"], {"year_first": True}, [date(2026, 3, 1), date(2026, 3, 2)]),
        (["09:30", "1:05:30 PM", "오후 2:00", ""], {}, [time(9, 30), time(13, 5, 30), time(14), None]),
        (["09:30"], {"kinds": {"x": "number"}}, [34200]),
        (["36:00:00", "1 days 00:00:01.5", "0:01"], {}, [129600, 86401.5, 60]),
        (["15%", "7.5%"], {}, [0.15, 0.075]),
        (["1e3", "inf", "NaN", "#DIV/0!"], {}, [1000.0, float("inf"), None, None]),
        (["9007199254740993", "?"], {}, [9007199254740993, None]),
        (["12345678901234567890123", "1"], {}, ["12345678901234567890123", "1"]),
        (["1"] * 500 + ["007"], {}, ["1"] * 500 + ["007"]),
        (["1"] * 500 + ["1.5"], {}, [1] * 500 + [1.5]),
        (["NA", "None", " DE ", "?"], {}, ["NA", "None", "DE", None]),
        (["New\u00a0York"], {}, ["New York"]),
        (["TRUE", "False", "NA"], {}, [True, False, None]),
        (["1.2.10", "1.3.11"], {}, ["1.2.10", "1.3.11"]),
        (["1.50", "2"], {"kinds": {"X": "category", "absent": "date"}}, ["1.50", "2"]),
        (["007", "NA"], {"kinds": {"x": "number"}}, [7, None]),
        (["", ""], {"kinds": {"x": "date"}}, [None, None]),
        (["", ""], {"kinds": {"x": "number"}}, [None, None]),
        (["1", "no"], {"kinds": {"x": "boolean"}}, [True, False]),
        (["20260304"], {"kinds": {"x": "date"}}, [date(2026, 3, 4)]),
        (["03/04/2026"], {"day_first": True}, [date(2026, 4, 3)]),
        (["03/04/26"], {"day_first": False}, [date(2026, 3, 4)]),
        (["03.04.2026", "13.04.2026"], {}, [date(2026, 4, 3), date(2026, 4, 13)]),
        (["3/4/2026", "3/14/2026"], {}, [date(2026, 3, 4), date(2026, 3, 14)]),
        (["2026/3/4", "4 Mar 2026", "March 4th, 2026", "04-MAR-26", "2026.03.04(수)"], {}, [date(2026, 3, 4)] * 5),
        (["2026-03-04 13:05:00.25"], {}, [datetime(2026, 3, 4, 13, 5, 0, 250000)]),
        (["2026. 3. 4. 오후 1:05", "2026-03-04T22:05:00+09:00"], {}, [datetime(2026, 3, 4, 13, 5)] * 2),
        (["3/14/2026 12:30 AM"], {}, [datetime(2026, 3, 14, 0, 30)]),
    ],
)
def test_cells_parse_to_expected_values(parse_column, cells, options, expected):
    assert parse_column(cells, **options)[0] == expected


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["1,234", "12"], {"separator": "\t"}, "'1,234' could be 1234 or 1.234; pass decimal"),
        (["1.234"], {"separator": ";"}, "--decimal"),
        (["03/04/2026"], {}, "--day-first or --month-first"),
        (["26.03.14"], {}, "--year-first"),
        (["26.03.14"], {"year_first": True, "day_first": True}, "cannot be combined"),
        (["15%", "20", "7%"], {}, "'20' is ambiguous"),
        (["10k", "20k", "500"], {"kinds": {"x": "number"}}, "row 2 contains '10k'"),
        (["10", "11", "12O"], {"kinds": {"x": "number"}}, "row 4 contains '12O'"),
        (["2 kg", "300 g"], {"kinds": {"x": "number"}}, "mixes amounts in g and kg"),
        (["1", "ten"], {"kinds": {"x": "number"}}, "'x' must contain numbers, but row 3 contains 'ten'"),
        (["2026-02-30"], {"kinds": {"x": "date"}}, "row 2 contains '2026-02-30'"),
        (["1"], {"kinds": {"x": "text"}}, "must be one of number, boolean, date, category"),
    ],
)
def test_ambiguous_or_invalid_cells_are_rejected(parse_column, cells, options, message):
    with pytest.raises(InputError, match=message):
        parse_column(cells, **options)


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        (["1", "2", "about 3"], "row 4 contains 'about 3'"),
        (["12 kg", "3.5 kg"], "unit in '12 kg'"),
        (["$1", "€2"], "looks like numbers"),
        (["13/04/2026", "04/13/2026"], "looks like dates"),
    ],
)
def test_fallback_to_categories_adds_note(parse_column, cells, note):
    values, notes = parse_column(cells)
    assert values == cells
    assert note in notes


def test_unselected_columns_resolve_ambiguity(write_file):
    path = write_file("a;b;c;d\n1.234;0,5;03/04/2026;13/04/2026\n")
    assert read_table(path, columns=["a", "c"]).rows() == [(1234, date(2026, 4, 3))]


def test_unselected_ambiguous_column_is_not_parsed(write_file):
    frame = read_table(write_file("Age,when\n3,03/04/2026\n"), columns=["age", "absent"])
    assert frame.to_dict(as_series=False) == {"age": [3]}
    assert read_table(write_file("a\n1\n"), columns=["absent"]).shape == (1, 0)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1,x\n2,y\n", {"header": False}, {"column_1": [1, 2], "column_2": ["x", "y"]}),
        ("land,2025\nDE,1\n", {"header": True}, {"land": ["DE"], "2025": [1]}),
        ("id,0,1\n7,5,6\n", {}, {"id": [7], "0": [5], "1": [6]}),
        (",a\nx,p\ny,q\n", {}, {"column_1": ["x", "y"], "a": ["p", "q"]}),
        ("a,b,\nx,y,\nz,w,\nu,v,odd\n", {}, {"a": [*"xzu"], "b": [*"ywv"], "column_3": [None, None, "odd"]}),
        ("^a.*$,*\n1,x\n", {}, {"^a.*$": [1], "*": ["x"]}),
        ('a,b\n"x\ny",\n5" nail,2\n', {}, {"a": ["x\ny", '5" nail'], "b": [None, 2]}),
        ("a,b\nShell,1\nBP,2\nTotal,5\n", {}, {"a": ["Shell", "BP", "Total"], "b": [1, 2, 5]}),
        ("a  b\n1  2\n", {"separator": " "}, {"a": [1], "b": [2]}),
        ("a  b\n 1 2.5 \n3   4\n", {}, {"a": [1, 3], "b": [2.5, 4]}),
        ('"a" "b"\n"1" 5 "x y"\n"2" 6 NA\n', {}, {"column_1": [1, 2], "a": [5, 6], "b": ["x y", None]}),
        ("order day\n4 Mar 2026\n", {}, {"order day": [date(2026, 3, 4)]}),
        ("x^2,y\n1,2\n", {}, {"x^2": [1], "y": [2]}),
        ("a,a ,a_2\n1,2,3\n", {}, {"a": [1], "a_3": [2], "a_2": [3]}),
        ("# of rooms,price\n1,2\n", {}, {"# of rooms": [1], "price": [2]}),
        ("# a, b\n1,2\n", {"header": False}, {"column_1": [1], "column_2": [2]}),
        ('"a","b"\n"DE",1\nNA,2\n"NA",NA\n', {}, {"a": ["DE", None, "NA"], "b": [1, 2, None]}),
        (
            "% c\n@RELATION r\n@attribute 'a b' {1,2}\n@attribute n real\n@attribute s string\n"
            "@data\n1,2.5,'x, y'\n?,?,서울\n",
            {},
            {"a b": ["1", None], "n": [2.5, None], "s": ["x, y", "서울"]},
        ),
        ("name\nAnn Lee\n", {}, {"name": ["Ann Lee"]}),
    ],
)
def test_layout_parses_to_expected_columns(write_file, text, options, expected):
    assert read_table(write_file(text), **options).to_dict(as_series=False) == expected


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "", {}, "empty"),
        ("a.csv", "\n \n", {}, "empty"),
        ("a.csv", "a,b\n", {}, "no rows"),
        ("a.csv", "a,b,c\n1,2,3\n4,5\n", {}, "Row 3 has 2 cells where row 1 has 3"),
        ("a.csv", 'a,b,c\n"1,2",3\n4,5,\n', {}, "Row 2 has 2 cells"),
        ("a.csv", "a,b\nx,2\ny\nz,2,", {}, "Row 3 has 1 cells"),
        ("a.csv", "a,b\n1,2\n\n3,4,5\n", {}, "Row 4 has 3 cells"),
        ("a.csv", "a,b\n" + "1,2\n" * 200 + "3,4,5\n", {}, "Row 202 has 3 cells"),
        ("a.csv", 'a,b\n1,"x\n2,y\n', {}, "Row 2 has an unexpected or unclosed quote"),
        ("a.data", "39, State-gov\n50, Private\n", {}, "--no-header"),
        ("a.data", "p,x\ne,x\np,y\n", {}, "--no-header"),
        ("a.csv", "Title,,\n1,2,3\n4,5,6\n", {}, "--no-header"),
        ("a.csv", "a,b\n,kg\nx,2\ny,4\n", {}, "Row 2 .* units"),
        ("a.csv", "a,b\n1,2\na,b\n3,4\n", {}, "Row 3 repeats the header"),
        ("a.csv", "a,b\nkg,cm\n1,2\n3,4\n", {}, "Row 2 .* units"),
        ("a.csv", "a\né".encode("cp1252"), {"encoding": "utf-8"}, "Line 2 is not utf-8"),
        ("a.csv", "a\n1", {"encoding": "klingon"}, "Unknown encoding"),
        ("a.csv", "a\n1", {"sheet": "x"}, "does not apply"),
        ("a.csv", "a\n1", {"separator": "::"}, "one character"),
        ("a.csv", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", {}, "not text"),
        ("a.csv.gz", FILE_VARIANTS["gzip"][:-12], {}, "not gzip"),
        ("a.xlsx", b"PK\x03\x04cut", {}, "not an xlsx"),
        ("a.parquet", b"PAR1cut", {}, "not Parquet"),
        ("a.jsonl", '{"a":1}\n{"a":', {}, "not JSON Lines"),
        ("a.json", "[1, 2]", {}, "not JSON Lines"),
        ("a.csv", "a,b\ntext,°C\nx,2\ny,4\n", {}, "Row 2 .* units"),
        ("a.csv", ("a,b\n" + "서울,1\n" * 30_000).encode() + b"\xff,2\n", {}, "Line 30002 is not utf-8"),
        ("a.arff", "@relation r\n@attribute a real\n@data\n1,2\n", {}, "not dense ARFF"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_invalid_file_raises_one_line_error(write_file, name, content, options, message):
    with pytest.raises(InputError, match=message) as error_info:
        read_table(write_file(content, name), **options)
    assert name in str(error_info.value)
    assert "\n" not in str(error_info.value)


def test_missing_file_raises_input_error(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read_table(tmp_path / "absent.csv")


def test_decompressed_size_is_limited(write_file, write_workbook, monkeypatch):
    monkeypatch.setattr(source, "_TYPICAL_COMPRESSION_RATIO", 0)
    assert_frame_equal(read_table(write_file(FILE_VARIANTS["gzip"])), EXPECTED_TABLE)
    monkeypatch.setattr(source, "MAX_DECOMPRESSED_BYTES", 100)
    for path in (
        write_file(FILE_VARIANTS["gzip"]),
        write_file(FILE_VARIANTS["zip"], "a.zip"),
        write_workbook(data=[["a"], [1]]),
    ):
        with pytest.raises(InputError, match="decompressed file exceeds the limit"):
            read_table(path)


def test_workbook_sheet_is_selected_and_title_is_skipped(write_workbook):
    path = write_workbook(
        blank=[],
        cover=[["Read me"], ["By Ann"]],
        sales=[["Sales"], [], EXPECTED_TABLE.columns, *EXPECTED_TABLE.rows()],
        other=[["a"], [1]],
    )
    frame, notes = read_with_notes(path)
    assert_frame_equal(frame, EXPECTED_TABLE)
    assert "Read sheet 'sales'" in notes[0]
    assert read_table(path, sheet="Other").rows() == read_table(path, sheet=4).rows() == [(1,)]
    with pytest.raises(InputError, match="the sheets are 'blank', 'cover', 'sales', 'other'"):
        read_table(path, sheet="costs")


@pytest.mark.parametrize("decimal", [None, ","])
def test_workbook_numbers_keep_full_precision(write_workbook, decimal):
    rows = [[1e-12, 1.234, "1.10"], [0.123456789012345, "?", "x"]]
    frame = read_table(write_workbook(data=[["a", "b", "c"], *rows]), decimal=decimal)
    assert frame.rows() == [(1e-12, 1.234, "1.10"), (0.123456789012345, None, "x")]


@pytest.mark.parametrize("date_1904", [False, True])
def test_workbook_keeps_stored_values_and_fills_merged_rows(tmp_path, date_1904):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx", {"date_1904": date_1904}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["group", "number", "time", "duration", "date"])
        sheet.merge_range(1, 0, 3, 0, "서울")
        sheet.write_column(1, 1, [1.234, "2,5", 3.125])
        stored = {"hh:mm": time(9, 30), "[h]:mm": timedelta(hours=36), "yyyy-mm-dd": date(2026, 3, 4)}
        for index, (number_format, value) in enumerate(stored.items(), 2):
            sheet.write_column(1, index, [value] * 3, workbook.add_format({"num_format": number_format}))
    expected = [("서울", number, time(9, 30), 129600, date(2026, 3, 4)) for number in (1.234, 2.5, 3.125)]
    assert read_table(path).rows() == expected


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        (["남"], "cp949"),
        (["남", "여"], "cp949"),
        (["A등급", "예"], "cp949"),
        (["é", "m²"], "cp1252"),
        (["ação"], "cp1252"),
    ],
)
def test_encoding_is_detected_in_mostly_numeric_file(write_file, words, encoding):
    text = "id,word,value\n" + "".join(f"{index},{word},{index / 7}\n" for index, word in enumerate(words * 300))
    assert read_table(write_file(text.encode(encoding)))["word"].to_list() == words * 300


@pytest.mark.parametrize("header", [None, False])
@pytest.mark.parametrize(
    "last_lines",
    [
        "",
        "\t\t\n\n1\t2\t3",
        "NA\t1\t2",
        "about 3\t1\t2",
        '"1,200.5"\t1\t2 ',
        "1\t007\t",
        "1\t1,200\t2",
        "Total\t600\t375",
        "1\t2",
        "1\t2\t3\t4",
    ],
)
def test_float_columns_parsed_by_polars_match_string_parsing(write_file, monkeypatch, last_lines, header):
    path = write_file("a\tb\tc\n" * (header is None) + "0.5\t2\t1.25\n" * 300 + last_lines)

    def read_result():
        try:
            frame, notes = read_with_notes(path, header=header)
        except InputError as error:
            return str(error)
        return frame.schema, frame.rows(), notes

    expected = read_result()
    monkeypatch.setattr(delimited, "_MIN_BYTES_FOR_FLOAT_PARSING", 0)
    assert read_result() == expected


def test_missing_markers_of_many_columns_share_one_note(write_file):
    (note,) = read_with_notes(write_file("a,b,n\nx,p,1\nNA,NA,NA\ny,q,2\n"))[1]
    assert "In columns 'a', 'b', NA is read as missing" in note


@pytest.mark.parametrize(
    "line",
    [
        '{"a":1.5}',
        '{"a":9007199254740993}',
        '{"a":"x"}',
        '{"a":"7"}',
        '{"n":3}',
        '{"t":2}',
        '{"z" :1,"a":null}',
        '{"s":1.50}',
    ],
)
def test_json_line_that_contradicts_the_sample_is_read(write_file, line):
    common_line = '{"a":1,"b":true,"n":null,"s":"x"}\n'
    first = read_table(write_file(f"{line}\n{common_line * 1000}", "a.jsonl"))
    last = read_table(write_file(f"{common_line * 1000}{line}\n", "a.jsonl"))
    assert_frame_equal(last, first.reverse(), check_column_order=False)


def test_json_lines_parse_to_expected_values(write_file):
    assert_frame_equal(read_table(write_file(EXPECTED_TABLE.write_ndjson(), "a.jsonl")), EXPECTED_TABLE)
    path = write_file('{"a":NaN,"b":"NaN x","c":[1]}\n\n{"a":1.5,"d":12345678901234567890123}\n', "a.jsonl")
    assert read_table(path, columns=["a", "b"]).rows() == [(None, "NaN x"), (1.5, None)]
    assert str(read_table(path, columns=["d"])["d"][1]) == "12345678901234567890123"
    with pytest.raises(CellTypeError, match="'c' has unsupported dtype List"):
        read_table(path)
    assert read_table(write_file('{"a":0.1}\r{"a":-Infinity}', "a.jsonl"))["a"].to_list() == [0.1, float("-inf")]


def test_parquet_keeps_dtypes_unless_overridden(tmp_path):
    stored = {"text": ["1", "2"], "code": [3.0, float("nan")], "level": pl.Series(["a", "b"], dtype=pl.Categorical)}
    pl.DataFrame(stored).write_parquet(path := tmp_path / "a.parquet")
    assert read_table(path).rows() == [("1", 3.0, "a"), ("2", None, "b")]
    assert read_table(path, kinds={"text": "number", "code": "category"}).rows() == [(1, "3", "a"), (2, None, "b")]


def test_find_column_ignores_case_and_normal_form():
    assert find_column(["age", "Age"], "Age") == "Age"
    assert find_column(["Größe", "골프"], unicodedata.normalize("NFD", " 골프")) == "골프"
    assert find_column(["Churn"], "churn") == "Churn"
    for requested, message in [
        ("AGE", "matches several columns"),
        ("incom", "mean 'income'"),
        ("zzz", "are 'age', 'Age'"),
    ]:
        with pytest.raises(InputError, match=message):
            find_column(["age", "Age", "income"], requested)


def test_read_table_does_not_import_heavy_libraries(write_file):
    code = (
        "import sys; from hornbeam.files.tables import read_table; read_table(sys.argv[1]);"
        "print(*{'pandas', 'pyarrow', 'sklearn', 'numba', 'python_calamine'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, write_file(STANDARD_CSV)], text=True).strip() == ""


def test_adult_csv_matches_parquet():
    with pytest.raises(InputError, match="--no-header"):
        read_table(get_shared_path("tables/adult.data.gz"))
    frame = read_table(get_shared_path("tables/adult.data.gz"), header=False)
    assert frame.height == 32561
    assert frame.rows() == read_table(get_shared_path("tables/adult.parquet")).head(frame.height).rows()


@pytest.mark.parametrize(("header", "text"), [(None, "31,서울\n45,부산\n"), (True, "a,b\n31,서울\n45,부산\n")])
@pytest.mark.parametrize("names", ["나이, 도시", ["나이", "도시"]])
def test_names_option_sets_column_names(tmp_path, header, text, names):
    path = tmp_path / "people.csv"
    path.write_text(text, encoding="utf-8")
    frame = read_table(path, names=names, header=header)
    assert frame.to_dict(as_series=False) == {"나이": [31, 45], "도시": ["서울", "부산"]}
    with pytest.raises(InputError, match="each of the file's 2 columns, but it names 1"):
        read_table(path, names="나이,", header=header)
