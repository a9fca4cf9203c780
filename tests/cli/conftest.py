import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import make_mixed_table

from hornbeam.cli.main import main


@dataclass
class CommandResult:
    status: int
    stdout: str
    stderr: str

    def parse_json(self):
        return json.loads(self.stdout)

    def parse_csv(self):
        return pl.read_csv(self.stdout.encode()).to_pandas()


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """A function that runs a command in this process, in a temporary directory, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run_cli(command, *arguments, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main([*command.split(), *map(str, arguments)])
        result = CommandResult(exit_info.value.code, *capsys.readouterr())
        assert result.status == status, result.stderr
        return result

    return run_cli


@pytest.fixture
def write_csv(run_cli):
    """A function that writes unquoted rows to a file in the working directory of `run_cli`."""

    def write_csv(name, header, rows):
        Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))

    return write_csv


@pytest.fixture
def sales(run_cli):
    """The content of sales.csv: a column of every type, missing values, a label `sold` and a numeric target `price`."""
    X, signal = make_mixed_table(300)
    frame = X.drop(columns="shop").assign(
        price=signal.round(3), sold=["yes" if value > 2 else "no" for value in signal]
    )
    frame.to_csv("sales.csv", index=False)
    return frame


@pytest.fixture
def fit_result(run_cli, sales):
    """The result of the command that writes model.hbm, which predicts `sold`."""
    return run_cli("fit sales.csv --target sold --drop price -o model.hbm")


@pytest.fixture
def trend(run_cli):
    """The content of trend.csv, whose target rises with its date column. shuffled.csv has the same rows."""
    rng = np.random.default_rng(0)
    columns = {"날짜": pd.date_range("2026-01-01", periods=200), "x": rng.random(200).round(4)}
    frame = pd.DataFrame(columns).assign(y=(np.arange(200) + rng.random(200)).round(4))
    frame.to_csv("trend.csv", index=False)
    frame.sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    return frame


@pytest.fixture
def patients(run_cli):
    """The content of patients.csv, whose features identify the patient, and whose label is random per patient."""
    rng = np.random.default_rng(0)
    indices = rng.permutation(np.arange(900) % 100)
    features = (rng.normal(size=(100, 2))[indices] + rng.normal(0, 0.002, (900, 2))).round(5)
    labels = rng.choice(["no", "yes"], 100)[indices]
    frame = pd.DataFrame(features, columns=["a", "b"]).assign(환자=[f"P{index}" for index in indices], y=labels)
    frame.to_csv("patients.csv", index=False)
    return frame
