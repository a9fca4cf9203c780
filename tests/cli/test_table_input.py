"""Row indices are not features, and a model reads later files with the formats of its training file."""

from pathlib import Path

import pytest

import hornbeam


@pytest.mark.parametrize(
    ("name", "values", "is_dropped"),
    [
        ("", range(40), True),
        ("", range(400, 0, -10), True),
        ("customer", range(1001, 1041), True),
        ("고객번호", range(7, 287, 7), True),
        ("year", range(1980, 2020), False),
        ("price", range(7, 287, 7), False),
    ],
)
def test_row_index_is_dropped(run_cli, write_csv, name, values, is_dropped):
    write_csv("a.csv", f"{name},x^2,y", [(value, index % 3, "ab"[index // 20]) for index, value in enumerate(values)])
    assert ("as a row index" in run_cli("fit a.csv --target y -o m.hbm").stderr) == is_dropped
    assert hornbeam.load("m.hbm").n_features_in_ == 2 - is_dropped
    run_cli(f"fit a.csv --target y -o m.hbm --kind {name or 'column_1'}=number")
    assert hornbeam.load("m.hbm").n_features_in_ == 2


def test_model_remembers_training_formats(run_cli):
    rows = [f"{15 + index % 2}/{1 + index % 4}/2026;1.050.00{index % 2};{900 + index % 3} CC;" for index in range(40)]
    labels = ["이른" if index % 4 < 2 else "늦은" for index in range(40)]
    Path("a.csv").write_text("\n".join(["day;amount;engine;y", *map(str.__add__, rows, labels, strict=True)]), "utf-8")
    Path("b.csv").write_text(
        "day;amount;engine;y\n1/4/2026;35.000;901 CC;늦은\n;;;\n4/1/2026;1.000;900;이른\n", "utf-8"
    )
    run_cli("fit a.csv --target y --kind engine=number --validation b.csv -o m.hbm")
    assert hornbeam.load("m.hbm").model_.training_metadata.column_formats == {
        "day": {"date_order": "day first"},
        "amount": {"decimal": ","},
        "engine": {"unit": "CC"},
    }
    run_cli("predict m.hbm b.csv -o out.xlsx")
    first, _, last = hornbeam.read_table("out.xlsx", header=True)["prediction"]
    assert (first, last) == ("늦은", "이른")
    assert run_cli("explain m.hbm b.csv --row 2 --json").parse_json()["prediction"] == "이른"
    run_cli("evaluate m.hbm b.csv")


def test_time_of_day_is_ordered(run_cli, write_csv):
    write_csv("a.csv", "clock,y", [(f"{hour}:30", "ab"[hour >= 12]) for hour in [*range(24)] * 3])
    write_csv("b.csv", "clock", [("09:45",), ("1:15 PM",)])
    run_cli("fit a.csv --target y -o m.hbm")
    assert list(run_cli("predict m.hbm b.csv").parse_csv()["prediction"]) == ["a", "b"]
