"""The same table in any container, and a row in any batch, gives the same prediction."""

import collections
import datetime
import decimal
import sqlite3
import subprocess
import sys
import uuid

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from hornbeam import DecisionTreeRegressor, InputError, evaluate

pytestmark = pytest.mark.filterwarnings("error")
ROW_COUNT = 60


def make_columns(seed):
    """Return columns of Python values, with None in each. The last three are to be declared categorical."""
    rng = np.random.default_rng(seed)
    generators = {
        "amount": lambda value: value / 7,
        "도시": lambda value: ["서울", "01", "1", "A"][value % 4],
        "flag": lambda value: value % 2 == 0,
        "day": lambda value: datetime.datetime(2026, 1, 1) + datetime.timedelta(hours=31 * value),
        "wait": lambda value: datetime.timedelta(minutes=value),
        "code": lambda value: 2**60 + value % 4,
        "rate": lambda value: (value % 4 + 1) / 10,
        "price": lambda value: decimal.Decimal(100 + value % 4 * 10).scaleb(-2),
    }
    return {
        name: [None if value < 5 else generate(value) for value in rng.permutation(ROW_COUNT).tolist()]
        for name, generate in generators.items()
    }


def to_rows(columns):
    return list(zip(*columns.values(), strict=True))


def to_namedtuples(columns):
    return list(map(collections.namedtuple("Row", columns)._make, to_rows(columns)))


def to_sqlite_rows(columns):
    """Return `sqlite3.Row` objects that hold the values as they are, since SQLite has no type for most of them."""
    connection = sqlite3.connect(":memory:")
    cursor = connection.execute("SELECT " + ", ".join(f'1 AS "{name}"' for name in columns))
    rows = [sqlite3.Row(cursor, row) for row in to_rows(columns)]
    connection.close()
    return rows


def to_nullable_frame(columns):
    dtypes = {"amount": "Float64", "도시": "string[python]", "flag": "boolean", "code": "Int64", "rate": "Float32"}
    return pd.DataFrame({name: pd.Series(cells, dtype=dtypes.get(name)) for name, cells in columns.items()})


def to_masked_records(columns):
    dtypes = {"amount": "f8", "도시": "U2", "flag": "?", "day": "M8[ns]", "wait": "m8[ns]", "code": "i8", "rate": "f4"}
    table = np.ma.zeros(len(columns["day"]), [(name, dtypes.get(name, "O")) for name in columns])
    for name, cells in columns.items():
        is_missing = np.array([cell is None for cell in cells])
        table.data[name][~is_missing] = [cell for cell in cells if cell is not None]
        table.mask[name] = is_missing
    return table


def to_numpy_scalars(columns):
    types = {
        "day": lambda cell: np.datetime64(cell, "ns"),
        "wait": np.timedelta64,
        "rate": np.float32,
        "flag": np.bool_,
    }
    return [
        {name: cell if cell is None or name not in types else types[name](cell) for name, cell in row._asdict().items()}
        for row in to_namedtuples(columns)
    ]


NAMED_CONTAINERS = {
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas nullable": to_nullable_frame,
    "pandas on arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars float32": lambda columns: pl.DataFrame(columns).cast({"rate": pl.Float32, "code": pl.UInt128}),
    "lazy frame": pl.LazyFrame,
    "arrow": pa.table,
    "arrow batches": lambda columns: pa.Table.from_batches(pa.table(columns).to_batches(7)),
    "arrow stream": lambda columns: pa.table(columns).to_reader(7),
    "arrow with index": lambda columns: pa.Table.from_pandas(
        (frame := to_nullable_frame(columns)).set_axis(frame.index.astype(str)), preserve_index=True
    ),
    "duckdb": lambda columns: duckdb.from_arrow(pa.table(columns)),
    "dicts": lambda columns: [row._asdict() for row in to_namedtuples(columns)],
    "numpy scalars": to_numpy_scalars,
    "namedtuples": to_namedtuples,
    "itertuples": lambda columns: list(pd.DataFrame(columns, dtype=object).itertuples()),
    "series": lambda columns: [row for _, row in pd.DataFrame(columns, dtype=object).iterrows()],
    "sqlite rows": to_sqlite_rows,
    "masked records": to_masked_records,
}
CONTAINERS = NAMED_CONTAINERS | {"rows": to_rows, "object array": lambda columns: np.array(to_rows(columns), object)}


def fit_tree(X):
    """Fit a tree of one leaf per row, in which every column is likely to be used."""
    tree = DecisionTreeRegressor(categorical_features=[5, 6, 7], max_features=1, random_state=0, n_jobs=1)
    return tree.fit(X, np.arange(ROW_COUNT))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("container", CONTAINERS)
def test_any_container_gives_the_same_model(container, seed):
    columns, new_columns = make_columns(seed), make_columns(seed + 10)
    reference, model = fit_tree(pl.DataFrame(columns)), fit_tree(CONTAINERS[container](columns))
    described = [
        [(column.column_type, len(column.categories)) for column in tree.model_.schema.columns]
        for tree in (reference, model)
    ]
    assert described[0] == described[1]
    np.testing.assert_array_equal(model.predict(pa.table(new_columns)), reference.predict(pa.table(new_columns)))


@pytest.mark.parametrize("container", CONTAINERS)
def test_row_gives_the_same_prediction_in_any_container_and_batch(container):
    model, columns = fit_tree(pl.DataFrame(make_columns(0))), make_columns(1)
    expected = model.predict(pl.DataFrame(columns))
    if container in NAMED_CONTAINERS:
        columns = dict(reversed(columns.items()))
    for start, end in [(0, ROW_COUNT), (3, 33), (40, 45), *((row, row + 1) for row in range(12))]:
        batch = CONTAINERS[container]({name: cells[start:end] for name, cells in columns.items()})
        np.testing.assert_array_equal(model.predict(batch), expected[start:end])


@pytest.mark.parametrize("container", ["arrow stream", "duckdb", "lazy frame", "namedtuples"])
def test_queries_streams_and_records_can_be_evaluated(container):
    columns = make_columns(0)
    assert evaluate(fit_tree(pl.DataFrame(columns)), CONTAINERS[container](columns), np.arange(ROW_COUNT))["r2"] == 1


def test_dask_frame_and_renamed_fields_are_matched_by_name():
    import dask.dataframe as dd

    X = pd.DataFrame({"a": [0, 1, 2], "my job": [2, 0, 1], "b": [5, 4, 3]})
    model = DecisionTreeRegressor().fit(X, [0, 1, 2])
    assert model.predict(dd.from_pandas(X.iloc[:, ::-1], 2)).tolist() == [0, 1, 2]
    assert model.predict(list(X.itertuples())).tolist() == [0, 1, 2]
    with pytest.raises(InputError, match="missing a column"):
        model.predict(list(X.iloc[:, ::-1].itertuples()))


def test_string_array_is_read_by_the_schema():
    X = np.array([["01"], ["1"], ["A"]])
    model = DecisionTreeRegressor().fit(X, [0, 1, 2])
    assert [model.predict(X[[row]])[0] for row in range(3)] == [0, 1, 2]
    assert DecisionTreeRegressor().fit(X[:2], [0, 1]).predict(X[:2]).tolist() == [0, 1]


DECIMALS = [decimal.Decimal("1.10"), None, decimal.Decimal("2.50")]
UUIDS = [uuid.UUID(int=1), None, uuid.UUID(int=2)]
TIMES = [datetime.datetime(2026, 1, 1), None, datetime.datetime(2026, 1, 1, 1)]
ARROW_ARRAYS = {
    "string_view": (["a", None, "b"], pa.string_view()),
    "decimal32": (DECIMALS, pa.decimal32(5, 2)),
    "decimal256": (DECIMALS, pa.decimal256(50, 2)),
    "uuid": (UUIDS, pa.uuid()),
    "bool8": ([0, None, 5], pa.bool8()),
    "fixed offset": (TIMES, pa.timestamp("s", "+05:30")),
    "time": ([datetime.time(1), None, datetime.time(2)], pa.time32("s")),
    "dictionary": ([7, None, 3], pa.dictionary(pa.int8(), pa.int64())),
}


@pytest.mark.parametrize("name", ARROW_ARRAYS)
def test_arrow_types_are_read_like_their_python_values(name):
    cells, arrow_type = ARROW_ARRAYS[name]
    array = pa.array(cells * 2, arrow_type)[3:]
    model = DecisionTreeRegressor().fit(pa.table({"x": array}), [0, 1, 2])
    for X in ([{"x": cell} for cell in array.to_pylist()], pd.DataFrame({"x": pd.arrays.ArrowExtensionArray(array)})):
        assert model.predict(X).tolist() == [0, 1, 2]


def test_unreadable_arrow_columns_are_named_only_if_used():
    encoded = pa.RunEndEncodedArray.from_arrays([2], ["a"])
    table = pa.table([[0, 1], encoded, [[1], [2]], [1, 2], [3, 4]], names=["a", "runs", "lists", "b", "b"])
    assert DecisionTreeRegressor().fit(table.select([0]), [0, 1]).predict(table).tolist() == [0, 1]
    for indices, message in [([1], "column 'runs'"), ([2], "column 'lists'"), ([3, 4], "column named 'b'")]:
        with pytest.raises(InputError, match=message):
            DecisionTreeRegressor().fit(table.select(indices), [0, 1])


def test_polars_and_duckdb_input_imports_neither_pandas_nor_pyarrow():
    program = """
import sys, duckdb, polars
from hornbeam.data.adapters import to_raw_table
for X in (polars.LazyFrame({"a": [1], "b": ["x"]}), duckdb.sql("SELECT 1.5 a, 'x' b")):
    list(map(to_raw_table(X).read_column, range(2)))
assert not {"pandas", "pyarrow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
