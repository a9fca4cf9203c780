import subprocess
import sys
from pathlib import Path

import pytest

import hornbeam


@pytest.mark.parametrize(
    ("format_name", "function_name"), [("text", "export_text"), ("rules", "export_rules"), ("svg", "export_svg")]
)
def test_output_matches_library(run_cli, fit_result, format_name, function_name):
    expected = getattr(hornbeam, function_name)(hornbeam.load("model.hbm"))
    assert run_cli(f"export model.hbm --to {format_name}").stdout == expected
    assert run_cli(f"export model.hbm --to {format_name} -o out").stdout == ""
    assert Path("out").read_text(encoding="utf-8") == expected


def test_options_reach_exporters(run_cli, fit_result):
    model = hornbeam.load("model.hbm")
    expected = hornbeam.export_sql(model, table=("sales", "q"), dialect="postgres")
    assert run_cli("export model.hbm --to sql --dialect postgres --table Sales.Q --fold-case").stdout == expected
    expected = hornbeam.export_rules(model, max_categories=1)
    assert run_cli("export model.hbm --to rules --max-categories 1").stdout == expected


def test_png_export_does_not_import_sklearn(fit_result):
    script = (
        "import sys; sys.modules['sklearn'] = None; from hornbeam.cli.main import main;"
        "main('export model.hbm --to png --max-depth 1'.split())"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.startswith(b"\x89PNG")


def test_tree_numbers_start_at_one(run_cli, sales):
    run_cli("fit sales.csv --target sold --drop price --model forest --n-estimators 3 -o forest.hbm")
    assert "Tree 1 of 3" in run_cli("export forest.hbm --to svg").stdout
    assert "Tree 3 of 3" in run_cli("export forest.hbm --to dot --tree 3 --max-depth 1").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--to pdf", "expected one of text"),
        ("--to svg --tree 2", "has 1 tree"),
        ("--to rules --max-depth 2", "does not apply"),
        ("--to svg -o model.hbm", "also an input"),
    ],
)
def test_invalid_options_are_rejected(run_cli, fit_result, arguments, message):
    assert message in run_cli(f"export model.hbm {arguments}", status=2).stderr
