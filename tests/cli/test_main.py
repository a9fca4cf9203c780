"""Behavior that only a subprocess shows: imports, terminals, pipes and signals."""

import os
import select
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
from support import make_numeric_table

pty = pytest.importorskip("pty")
HORNBEAM_COMMAND = [sys.executable, "-m", "hornbeam"]
TIMEOUT_SECONDS = 300  # only so that a hang fails


@contextmanager
def run_on_terminal(command):
    """Yield the process, and a function that reads its standard error up to the text `until`, or to the end."""
    controller, terminal = pty.openpty()
    process = subprocess.Popen(
        [*HORNBEAM_COMMAND, *command.split()],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        # A test run in the background ignores SIGINT, and its children would too.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(terminal)

    def read_stderr(until=None):
        output = b""
        while until is None or until not in output:
            assert select.select([controller], [], [], TIMEOUT_SECONDS)[0], output
            try:
                chunk = os.read(controller, 4096)
            except OSError:  # Linux raises EIO when the terminal is closed
                chunk = b""
            if not chunk:
                break
            output += chunk
        return output

    with process:
        try:
            yield process, read_stderr
        finally:
            process.kill()
            os.close(controller)


def get_imported_modules(command):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = subprocess.run([*HORNBEAM_COMMAND, *command.split()], env=environment, capture_output=True, check=True)
    return {line.rpartition("|")[2].strip() for line in result.stderr.decode().splitlines()}


def test_predict_does_not_import_sklearn(fit_result):
    imported_modules = get_imported_modules("predict model.hbm sales.csv")
    assert "polars" in imported_modules
    assert not imported_modules & {"sklearn", "pandas", "joblib"}


def test_output_is_utf8_in_any_locale(run_cli, fit_result):
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = subprocess.run([*HORNBEAM_COMMAND, "show", "model.hbm"], env=ascii_only, capture_output=True, check=True)
    assert result.stdout.decode() == run_cli("show model.hbm").stdout


def test_closed_pipe_prints_no_error(fit_result):
    read_end, write_end = os.pipe()
    os.close(read_end)
    result = subprocess.run(
        [*HORNBEAM_COMMAND, "predict", "model.hbm", "sales.csv"], stdout=write_end, stderr=subprocess.PIPE
    )
    os.close(write_end)
    assert result.stderr == b""


def test_progress_bar_goes_to_terminal_stderr_only(fit_result):
    with run_on_terminal("fit sales.csv --target sold --drop price") as (process, read_stderr):
        terminal_output = read_stderr()
        assert process.stdout.read().decode() == fit_result.stdout
    assert b"Fitting" in terminal_output
    assert b"100%" in terminal_output


def test_sigint_stops_fit_and_preserves_existing_model(fit_result):
    X, y = make_numeric_table(200_000, 10)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet("long.parquet")
    previous_content = Path("model.hbm").read_bytes()
    previous_paths = set(Path().iterdir())
    with run_on_terminal("fit long.parquet --target y --n-jobs 2 -o model.hbm") as (process, read_stderr):
        assert b"Fitting" in read_stderr(until=b"Fitting")
        read_stderr(until=b"%")  # the progress bar was updated, so training has started
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in read_stderr()
        assert process.wait(TIMEOUT_SECONDS) == 130
    assert Path("model.hbm").read_bytes() == previous_content
    assert set(Path().iterdir()) == previous_paths


@pytest.mark.parametrize("command", ["--help", "fit --help"])
def test_help_does_not_import_heavy_libraries(command):
    imported_modules = get_imported_modules(command)
    assert "typer" in imported_modules
    assert not imported_modules & {"numba", "sklearn", "polars", "rich"}
