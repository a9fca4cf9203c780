"""One dataset in each container type. A baseline receives the same object and converts it as its users would."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy.sparse import csr_matrix

from benchmarks.libraries import LIGHTGBM_PARAMETERS, THREAD_COUNT, TRAINERS, make_trainer
from benchmarks.survey.case import BenchmarkCase
from benchmarks.survey.datasets import make_numeric_workload, make_text_workload
from benchmarks.survey.shapes import iter_fit_predict_cases
from benchmarks.workloads import Workload

ROW_COUNT = 20_000


def _to_pandas(X: Any) -> pd.DataFrame:
    return pd.DataFrame(X).rename(columns=str)


def _to_strings(X: pd.DataFrame) -> pd.DataFrame:
    return X.astype(dict.fromkeys(X.select_dtypes("category").columns, "str"))


NUMERIC_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "NumPy row-major": np.ascontiguousarray,
    "NumPy column-major": np.asfortranarray,
    "NumPy int64": lambda X: (X * 1000).astype(np.int64),
    "lists": np.ndarray.tolist,
    "pandas": _to_pandas,
    "Polars": pl.DataFrame,
    "Arrow": lambda X: pa.table(_to_pandas(X)),
    "sparse": lambda X: csr_matrix(X * (X > 3)),
}
TEXT_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "pandas with text": _to_strings,
    "Polars with text": lambda X: pl.DataFrame(_to_strings(X)),
    "Arrow with text": lambda X: pa.table(_to_strings(X)),
}


def _make_converted_workload(make_workload: Callable[[int], Workload], convert: Callable[[Any], Any]) -> Workload:
    workload = make_workload(ROW_COUNT)
    return replace(workload, X=convert(workload.X), X_test=convert(workload.X_test))


@cache
def _make_encoding_expressions() -> list[pl.Expr]:
    dtypes = {name: dtype for name, dtype in make_text_workload(ROW_COUNT).X.dtypes.items() if dtype == "category"}
    return [pl.col(name).cast(pl.Enum(list(dtype.categories))).to_physical() for name, dtype in dtypes.items()]


def _encode_with_polars(X: Any) -> np.ndarray:
    """Encode strings as integer codes that are consistent across tables, by the fastest method we know."""
    return pl.DataFrame(X).with_columns(_make_encoding_expressions()).to_numpy()


def _to_array(X: Any) -> Any:
    return np.asarray(X) if isinstance(X, list | pa.Table | pl.DataFrame) else X


def iter_cases() -> Iterator[BenchmarkCase]:
    for make_workload, converters, encode in (
        (make_numeric_workload, NUMERIC_CONVERTERS, _to_array),
        (make_text_workload, TEXT_CONVERTERS, _encode_with_polars),
    ):
        tree_trainers = {
            "Hornbeam": make_trainer("hornbeam", "DecisionTree", n_jobs=THREAD_COUNT, random_state=0),
            "scikit-learn": make_trainer("sklearn.tree", "DecisionTree", encode, random_state=0),
        }
        boosting_trainers = {
            "Hornbeam": TRAINERS["boost"]["Hornbeam"],
            "LightGBM": make_trainer("lightgbm", "LGBM", encode, **LIGHTGBM_PARAMETERS),
        }
        for name, convert in converters.items():
            make_converted = partial(_make_converted_workload, make_workload, convert)
            yield from iter_fit_predict_cases(f"tree, {name}", tree_trainers, make_converted)
            yield from iter_fit_predict_cases(f"boost, {name}", boosting_trainers, make_converted)
