import re
from pathlib import Path

import pytest

import hornbeam
from hornbeam.cli.commands.export import FORMATS
from hornbeam.metrics.registry import METRICS
from hornbeam.objectives.losses import REGRESSION_LOSSES
from hornbeam.training.adaboost import LOSSES
from hornbeam.tree.criteria import CRITERIA


def test_help_and_version_are_printed(run_cli):
    assert run_cli("--version").stdout == f"hornbeam {hornbeam.__version__}\n"
    for command in ("fit", "predict", "evaluate", "show", "compile"):
        assert command in run_cli("").stdout
        assert f"Usage: hornbeam {command}" in run_cli(command, "--help").stdout


@pytest.mark.parametrize(
    ("command", "names"),
    [("fit", [*CRITERIA, *REGRESSION_LOSSES, *LOSSES, *METRICS]), ("compare", METRICS), ("export", FORMATS)],
)
def test_help_lists_every_choice(run_cli, monkeypatch, command, names):
    """The help duplicates these names, because importing the tables that define them would load Numba."""
    monkeypatch.setenv("COLUMNS", "250")
    assert set(names) <= set(re.findall(r"\w+", run_cli(f"{command} --help").stdout))


FIT_COMMAND = "fit sales.csv --target sold"


ERROR_BY_COMMAND = {
    "grow sales.csv": "No such command 'grow'",
    "fit sales.csv": "--target",
    "fit absent.csv --target sold": "absent.csv",
    "fit empty.csv --target sold": "empty",
    "fit header.csv --target y": "no rows",
    "fit model.hbm --target sold": "not text",
    "fit sales.csv --target solt -o model.hbm": "did you mean 'sold'",
    "fit cases.csv --target day": "contains dates",
    "fit sales.csv --target price --target sold": "'sold' has values such as",
    "fit cases.csv --target y": "differ only in case",
    "fit cases.csv --target x --drop y --drop day": "No feature columns remain",
    f"{FIT_COMMAND} --task regression": "--task classification",
    f"{FIT_COMMAND} --target price --task classification": "one --target",
    f"{FIT_COMMAND} --drop sold": "passed to --drop",
    f"{FIT_COMMAND} --drop nothing": "'nothing'",
    f"{FIT_COMMAND} --kind size": "COLUMN=KIND",
    f"{FIT_COMMAND} --kind size=text": "'text'",
    f"{FIT_COMMAND} --kind 색=number": "'색' must contain numbers",
    f"{FIT_COMMAND} --max-dept 3": "--max-depth",
    f"{FIT_COMMAND} --max-depth 0 -o model.hbm": "--max-depth must be",
    f"{FIT_COMMAND} --criterion gin": "--criterion must be",
    f"{FIT_COMMAND} --model shrub": "--model must be",
    f"{FIT_COMMAND} --n-estimators 5": "--n-estimators does not apply to --model tree",
    f"{FIT_COMMAND} --model forest --splitter random": "--splitter does not apply to --model forest",
    f"{FIT_COMMAND} --model forest --ccp-alpha cv": "--ccp-alpha must be",
    f"{FIT_COMMAND} --model extra-trees --max-bins 1": "--max-bins must be",
    f"{FIT_COMMAND} --model bagging --max-depth 0": "--max-depth must be",
    "fit sales.csv --target price --model bagging --voting hard": "--voting does not apply to --model bagging",
    f"{FIT_COMMAND} --encoding klingon": "'klingon'",
    f"{FIT_COMMAND} -o sales.csv": "also an input",
    f"{FIT_COMMAND} -o absent/model.hbm": "directory does not exist",
    f"{FIT_COMMAND} -o .": "is a directory",
    "predict sales.csv model.hbm": "not a Hornbeam model",
    "predict absent.hbm sales.csv": "absent.hbm",
    "predict truncated.hbm sales.csv": "truncated or corrupt",
    "predict model.hbm narrow.csv": "'size'",
    "predict model.hbm other.csv": "none of the model's columns",
    "predict model.hbm sales.csv -o model.hbm": "also an input",
    "predict model.hbm sales.csv -o out.pdf": ".pdf",
    "evaluate model.hbm sales.csv --target label": "'label'",
    "evaluate model.hbm sales.csv --target size": "'size' is a feature",
    "evaluate model.hbm sales.csv --weight absent": "no column 'absent'",
    "evaluate model.hbm sales.csv --weight sold": "both the target and the --weight",
    "evaluate model.hbm sales.csv --weight size": "--weight 'size' is missing",
    "show model.hbm --max-depth -1": "--max-depth",
    "show model.hbm --max-depth 1 --json": "--json",
}


def read_all_files():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("command", ERROR_BY_COMMAND)
def test_invalid_command_prints_one_line_and_changes_no_file(run_cli, sales, fit_result, command):
    Path("empty.csv").touch()
    Path("header.csv").write_text("x,y\n")
    Path("cases.csv").write_text("x,y,day\n1,Yes,2026-03-04\n2,yes,2026-03-05\n3,no,2026-03-06\n")
    Path("other.csv").write_text("x,y\n1,2\n")
    Path("truncated.hbm").write_bytes(Path("model.hbm").read_bytes()[:-9])
    sales.drop(columns="size").to_csv("narrow.csv", index=False)
    before = read_all_files()

    result = run_cli(command, status=2)
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    assert line.startswith("Error: ")
    assert ERROR_BY_COMMAND[command] in line
    assert read_all_files() == before


@pytest.mark.parametrize("column_count", [80, 120])
@pytest.mark.parametrize("command", ["", "fit", "predict", "evaluate", "show", "explain", "export", "compare"])
def test_help_fits_terminal_width(run_cli, monkeypatch, command, column_count):
    monkeypatch.setenv("COLUMNS", str(column_count))
    assert max(map(len, run_cli(command, "--help").stdout.splitlines())) <= column_count
