"""Adapters from arrays, data frames, sparse matrices and Python containers to `RawTable`.

A data frame library is imported only if the input needs it. An adapter never looks at a value to choose its type.
"""

import math
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.arrow import ArrowTable, convert_arrow_array, convert_arrow_chunks, convert_polars_series
from hornbeam.data.column_types import ColumnType
from hornbeam.data.columns import (
    MAX_EXACT_FLOAT_INTEGER,
    FactorizedColumn,
    NumericColumn,
    RawColumn,
    convert_array_to_column,
    factorize_cells,
    may_merge_booleans,
    normalize_unicode,
)
from hornbeam.data.records import ITERTUPLES_INDEX_FIELD, is_record, to_mappings
from hornbeam.data.sparse import MIN_CELLS_PER_ENTRY, to_canonical_csr
from hornbeam.exceptions import InputError


@dataclass(frozen=True)
class RawTable:
    """A library-independent view of an input table, whose columns are converted on demand."""

    row_count: int
    column_count: int
    read_column: Callable[[int], RawColumn]  # takes a column index
    names: list[str] | None = None  # None if the columns are unnamed
    matrix: Any = None  # set if the table is a single numeric array or sparse matrix
    with_index: RawTable | None = None  # the table with the columns of a pandas index, if any were left out


def is_instance_of(module_name: str, class_name: str, value: Any) -> bool:
    """Return whether `value` is an instance of the named class, without importing its module."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def is_sparse(table: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(table)


def materialize(data: Any) -> Any:
    """Return the result of `data` if it is a Polars LazyFrame or a Dask collection, and otherwise `data`."""
    if is_instance_of("polars", "LazyFrame", data):
        return data.collect()
    return data.compute() if hasattr(type(data), "__dask_graph__") else data


def to_raw_table(table: Any) -> RawTable:
    """Wrap `table`: an array, data frame, Arrow stream, sparse matrix, sequence of rows or records, or one record."""
    if isinstance(table, np.ndarray):
        return _wrap_array(table)
    if isinstance(table, RawTable):
        return table
    table = materialize(table)
    if is_instance_of("pandas", "DataFrame", table):
        arrays = list(table._iter_column_arrays())  # a Series per column would cost more than a small prediction
        return _wrap_named_columns(len(table), table.columns.tolist(), lambda index: _convert_pandas(arrays[index]))
    if is_instance_of("polars", "DataFrame", table):
        series = table.get_columns()
        return _wrap_named_columns(table.height, table.columns, lambda index: convert_polars_series(series[index]))
    if is_sparse(table):
        return _wrap_sparse_matrix(table)
    if isinstance(table, Mapping) and table and all(np.ndim(cells) == 1 for cells in table.values()):
        raise InputError("A dict is treated as one row, but its values are sequences. Convert it to a data frame.")
    if (records := get_records(table)) is not None:
        return _wrap_records(records)
    if isinstance(table, list | tuple):
        return _wrap_rows(table)
    if (arrow_table := read_arrow_table(table)) is not None:
        return _wrap_arrow_table(arrow_table)
    wrapped = _wrap_array(np.asanyarray(table))
    if len(names := list(getattr(table, "columns", ()))) == wrapped.column_count > 0:  # another library's data frame
        return _wrap_named_columns(wrapped.row_count, names, wrapped.read_column)
    return wrapped


def get_records(table: Any) -> Sequence[Any] | None:
    """Return the rows of `table` if it is a record or a sequence of them, and otherwise None."""
    if not hasattr(table, "iloc") and is_record(table):  # a pandas Series alone is more often a column than a row
        return [table]
    return table if isinstance(table, list | tuple) and table and is_record(table[0]) else None


def read_arrow_table(table: Any) -> ArrowTable | None:
    """Return the record batches of `table`, or None if it is not a table with the Arrow C stream interface."""
    has_stream = hasattr(type(table), "__arrow_c_stream__") and not is_instance_of("pandas", "Series", table)
    return ArrowTable.from_stream(table) if has_stream else None


def convert_series(series: Any) -> RawColumn | None:
    """Return a one-dimensional pandas, Polars or PyArrow container as a raw column, or None for any other type."""
    if is_instance_of("pandas", "Series", series) or is_instance_of("pandas", "Index", series):
        return _convert_pandas(series._values)
    if is_instance_of("pandas.api.extensions", "ExtensionArray", series):
        return _convert_pandas(series)
    if is_instance_of("pyarrow", "Array", series) or is_instance_of("pyarrow", "ChunkedArray", series):
        return convert_arrow_array(series)
    return convert_polars_series(series) if is_instance_of("polars", "Series", series) else None


def to_lossless_array(values: Any) -> NDArray:
    """Convert `values` to an array. A list gives an array of objects unless a numeric dtype holds it exactly."""
    if not isinstance(values, list | tuple):
        return np.asanyarray(values)
    if values and isinstance(values[0], np.ndarray) and len({getattr(row, "dtype", "") for row in values}) == 1:
        return np.ma.stack(values) if isinstance(values[0], np.ma.MaskedArray) else np.asarray(values)
    array = np.asarray(values)
    is_exact = array.dtype.kind in "iubO" or (
        array.dtype.kind in "fc" and not (np.abs(array) >= np.float64(MAX_EXACT_FLOAT_INTEGER)).any()
    )
    return array if is_exact else np.asarray(values, object)


def _wrap_named_columns(row_count: int, names: Sequence[Any], read_column: Callable[[int], RawColumn]) -> RawTable:
    return RawTable(row_count, len(names), read_column, [normalize_unicode(str(name)) for name in names])


def _exclude_index(table: RawTable, names: Sequence[Any], index_names: Collection[str]) -> RawTable:
    """Return `table`, whose columns are `names`, without those in `index_names`."""
    indices = [index for index, name in enumerate(names) if name not in index_names]
    if len(indices) == len(names):
        return table
    features = _wrap_named_columns(
        table.row_count, [names[index] for index in indices], lambda index: table.read_column(indices[index])
    )
    return replace(features, with_index=table)


def _wrap_arrow_table(table: ArrowTable) -> RawTable:
    wrapped = _wrap_named_columns(
        sum(map(len, table.batches)), table.names, lambda index: convert_arrow_chunks(table.get_chunks(index))
    )
    return _exclude_index(wrapped, table.names, table.index_names)


def _wrap_array(array: NDArray) -> RawTable:
    """Wrap a 2-D or structured `array`. Masked values become missing values."""
    if fields := array.dtype.names:
        records = np.atleast_1d(array)
        return _wrap_named_columns(len(records), fields, lambda index: convert_array_to_column(records[fields[index]]))
    if array.ndim != 2:
        raise InputError(
            f"X must be a 2-D table of rows and columns; got a {array.ndim}-D array. "
            "Reshape your data with reshape(-1, 1) for a single column, or reshape(1, -1) for a single row."
        )
    is_masked = type(array) is not np.ndarray and np.ma.is_masked(array)
    if not is_masked:
        array = np.asarray(array)

    def read_column(index: int) -> RawColumn:
        column = convert_array_to_column(array[:, index])
        if array.dtype.kind == "U" and isinstance(column, FactorizedColumn):
            return replace(column, is_untyped_text=True)
        return column

    matrix = array if array.dtype.kind in "fiub" and not is_masked else None
    return RawTable(array.shape[0], array.shape[1], read_column, None, matrix)


def _wrap_sparse_matrix(matrix: Any) -> RawTable:
    """Wrap `matrix` as CSR, or as a dense array if it is not sparse enough to benefit."""
    if (
        matrix.ndim != 2
        or matrix.dtype.kind not in "fiub"
        or MIN_CELLS_PER_ENTRY * matrix.nnz >= math.prod(matrix.shape)
    ):
        return _wrap_array(matrix.toarray())
    csr = to_canonical_csr(matrix)
    return RawTable(
        csr.shape[0], csr.shape[1], lambda index: convert_array_to_column(csr[:, [index]].toarray()[:, 0]), None, csr
    )


def _wrap_rows(rows: list | tuple) -> RawTable:
    """Wrap a sequence of equal-length `rows`, preserving the type of each value."""
    try:
        array = to_lossless_array(rows)
    except ValueError:
        raise InputError("The rows of X must all have the same length and contain only scalar values.") from None
    table = _wrap_array(array if rows else array.reshape(0, 0))
    if table.matrix is None or not (rows and isinstance(rows[0], list | tuple)):
        return table

    def read_column(index: int) -> RawColumn:
        cells = [row[index] for row in rows]  # in the matrix, booleans beside numbers have become numbers
        return table.read_column(index) if {bool, np.bool_}.isdisjoint(map(type, cells)) else factorize_cells(cells)

    return replace(table, read_column=read_column)


def _wrap_records(records: Sequence[Any]) -> RawTable:
    """Wrap a sequence of records. The columns are the union of their fields, and an absent field is a missing value."""
    rows = to_mappings(records)
    keys = list(dict.fromkeys(key for row in rows for key in row))
    table = _wrap_named_columns(len(rows), keys, lambda index: factorize_cells([row.get(keys[index]) for row in rows]))
    is_from_itertuples = type(records[0]).__name__ == "Pandas" and keys[:1] == [ITERTUPLES_INDEX_FIELD]
    return _exclude_index(table, keys, keys[:1]) if is_from_itertuples else table


def _convert_pandas(array: Any) -> RawColumn:
    """Convert the NumPy or extension `array` that backs a pandas column."""
    dtype = array.dtype
    if isinstance(array, np.ndarray):
        return _factorize_pandas_array(array) if dtype.kind == "O" else convert_array_to_column(array)
    if dtype.name == "category":
        return FactorizedColumn(array.codes, dtype.categories, is_categorical=True, is_ordered=bool(dtype.ordered))
    factorize_source = partial(_factorize_pandas_array, array)
    if dtype.kind in "fiub":
        values = array.to_numpy(np.float64, na_value=np.nan)
        if dtype.kind in "iu":
            return NumericColumn(values, ColumnType.NUMBER, True, factorize_source)
        return NumericColumn(values, ColumnType.BOOLEAN if dtype.kind == "b" else ColumnType.NUMBER)
    if hasattr(array, "_pa_array"):
        return convert_arrow_array(array._pa_array)
    if is_instance_of("pandas.arrays", "DatetimeArray", array) or is_instance_of(
        "pandas.arrays", "TimedeltaArray", array
    ):
        column = convert_array_to_column(array.to_numpy(f"{dtype.kind}8[{array.unit}]"))
        assert isinstance(column, NumericColumn)
        return replace(column, factorize_source=factorize_source) if getattr(dtype, "tz", None) else column
    return factorize_source()


def _factorize_pandas_array(array: Any) -> FactorizedColumn:
    try:
        codes, unique_array = sys.modules["pandas"].factorize(array)
    except TypeError:
        return factorize_cells(array.tolist())
    unique_values = unique_array.astype(object).tolist()
    if isinstance(array, np.ndarray) and may_merge_booleans(array, set(unique_values)):
        return factorize_cells(array.tolist())
    return FactorizedColumn(codes, unique_values, is_text=array.dtype.type is str)
