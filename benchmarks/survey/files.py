"""Reading table files, and end-to-end commands against the equivalent scikit-learn scripts."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd
import polars as pl

import hornbeam
from benchmarks.survey.case import BenchmarkCase, LibraryCalls
from benchmarks.survey.datasets import make_text_workload

_ENCODING_BY_STEM = {"Korean": "utf8", "CP949": "cp949"}
SCRIPT_PREAMBLE = "import pickle, sys, pandas as pd; table = pd.read_csv(sys.argv[1]); y = table.pop('y'); "
FIT_SCRIPT = SCRIPT_PREAMBLE + (
    "from sklearn import compose, ensemble, model_selection, pipeline, preprocessing; "
    "encoder = preprocessing.OrdinalEncoder(handle_unknown='use_encoded_value', unknown_value=-1); "
    "text_columns = list(table.select_dtypes(exclude='number').columns); "
    "transformer = compose.make_column_transformer((encoder, text_columns), remainder='passthrough'); "
    "model = pipeline.make_pipeline(transformer, ensemble.RandomForestClassifier(n_jobs=2)); "
    "X, X_test, y, y_test = model_selection.train_test_split(table, y, test_size=0.2); "
    "print(model.fit(X, y).score(X_test, y_test)); pickle.dump(model, open(sys.argv[2], 'wb'))"
)
PREDICT_SCRIPT = SCRIPT_PREAMBLE + "print(pd.Series(pickle.load(open(sys.argv[2], 'rb')).predict(table)).to_csv())"


def _write_table(path: Path, row_count: int) -> None:
    workload = make_text_workload(row_count)
    frame = pl.DataFrame(workload.X.assign(y=workload.y)).cast({pl.Categorical: pl.String})
    writers: dict[str, Callable[[Path], object]] = {
        ".csv": frame.write_csv,
        ".parquet": frame.write_parquet,
        ".jsonl": frame.write_ndjson,
    }
    if path.stem in _ENCODING_BY_STEM:
        korean = frame.with_columns(pl.lit("서울 ").add(pl.col(pl.String)).name.keep()).rename(
            lambda name: f"열_{name}"
        )
        path.write_text(korean.write_csv(), _ENCODING_BY_STEM[path.stem])
    else:
        writers[path.suffix](path)


def _prepare_read_calls(path: Path, row_count: int) -> LibraryCalls:
    encoding = _ENCODING_BY_STEM.get(path.stem, "utf8")
    baseline_readers = {
        ".csv": (partial(pd.read_csv, encoding=encoding), partial(pl.read_csv, encoding=encoding)),
        ".parquet": (pd.read_parquet, pl.read_parquet),
        ".jsonl": (partial(pd.read_json, lines=True), pl.read_ndjson),
    }
    pandas_reader, polars_reader = baseline_readers[path.suffix]
    readers = {"Hornbeam": hornbeam.read_table, "pandas": pandas_reader, "Polars": polars_reader}
    _write_table(path, row_count)
    return {library: partial(read, path) for library, read in readers.items()}


def _prepare_command_calls(command: str, table_path: Path) -> LibraryCalls:
    model_path = table_path.with_suffix(".hbm")
    pickle_path = table_path.with_suffix(".pickle")
    if command == "fit":
        _write_table(table_path, 30_000)
        hornbeam_arguments = ["fit", table_path, "--target", "y", "--model", "forest", "-o", model_path]
        script = FIT_SCRIPT
    else:
        for fit in _prepare_command_calls("fit", table_path).values():
            fit()
        hornbeam_arguments = ["predict", model_path, table_path]
        script = PREDICT_SCRIPT
    arguments_by_library = {
        "Hornbeam": ["-m", "hornbeam", *hornbeam_arguments],
        "scikit-learn": ["-c", script, table_path, pickle_path],
    }
    run = partial(subprocess.run, check=True, capture_output=True)
    return {
        library: partial(run, [sys.executable, *map(str, arguments)])
        for library, arguments in arguments_by_library.items()
    }


def iter_cases() -> Iterator[BenchmarkCase]:
    with tempfile.TemporaryDirectory() as directory:
        for suffix, row_count in ((".csv", 200), (".csv", 300_000), (".parquet", 300_000), (".jsonl", 100_000)):
            prepare_calls = partial(_prepare_read_calls, Path(directory, f"table{suffix}"), row_count)
            yield BenchmarkCase(f"read {row_count:,} rows of {suffix}", prepare_calls)
        for stem in _ENCODING_BY_STEM:
            prepare_calls = partial(_prepare_read_calls, Path(directory, f"{stem}.csv"), 300_000)
            yield BenchmarkCase(f"read 300,000 rows of {stem} .csv", prepare_calls)
        for command in ("fit", "predict"):
            prepare_calls = partial(_prepare_command_calls, command, Path(directory, "table.csv"))
            yield BenchmarkCase(f"command line, forest: {command}", prepare_calls)
