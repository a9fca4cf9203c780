"""Row selection and value access for user-provided tables and encoded tables."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.adapters import (
    get_records,
    is_instance_of,
    is_sparse,
    materialize,
    read_arrow_table,
    to_lossless_array,
)
from hornbeam.data.encoded_table import EncodedTable, read_cell
from hornbeam.data.records import is_record, to_mappings
from hornbeam.runtime.jit import Floats, Struct, kernel

RowIndices = NDArray[np.int32]


def to_indexable(table: Any) -> Any:
    """Return `table` as a data frame, an array or a CSR matrix, which all support row indexing."""
    if is_sparse(table):
        return table.tocsr()
    table = materialize(table)
    if hasattr(table, "iloc") or type(table).__module__.startswith("polars"):
        return table
    if (records := get_records(table)) is not None:
        import polars

        return polars.DataFrame(list(map(dict, to_mappings(records))), infer_schema_length=None, strict=False)
    if (arrow_table := read_arrow_table(table)) is not None:
        return arrow_table.to_polars()
    if type(table).__module__.startswith("pyarrow"):
        import polars

        return polars.from_arrow(table)
    return np.atleast_1d(to_lossless_array(table))


def to_reusable(table: Any) -> Any:
    """Return `table` in a form that can be read repeatedly: a query runs once, and a stream is read into memory."""
    table = materialize(table)
    is_stream = hasattr(type(table), "__arrow_c_stream__") and not hasattr(type(table), "__len__")
    is_query = is_instance_of("duckdb", "DuckDBPyRelation", table)
    return to_indexable(table) if is_stream or is_query else table


def take_rows(table: Any, rows: RowIndices) -> Any:
    """Return the `rows` of `table`, which must be sorted and distinct. Selecting all rows returns `table` itself."""
    return table if len(rows) == table.shape[0] else getattr(table, "iloc", table)[rows]


def permute_column(X: Any, column_index: int, permutation: RowIndices) -> Any:
    """Return a copy of `X`, of the same type, with column `column_index` reordered by `permutation`."""
    if is_sparse(X):
        from scipy.sparse import hstack

        return hstack([X[:, :column_index], X[:, [column_index]][permutation], X[:, column_index + 1 :]], format="csr")
    if hasattr(X, "with_columns"):
        return X.with_columns(X.to_series(column_index).gather(permutation))
    permuted = X.copy()
    if hasattr(X, "iloc"):
        permuted.isetitem(column_index, X.iloc[:, column_index].array.take(permutation))
    else:
        permuted[:, column_index] = X[permutation, column_index]
    return permuted


def row_as_table(row: Any) -> Any:
    """Convert a record, list or 1-D array to a one-row table. Return other inputs unchanged."""
    if is_sparse(row):
        return row.reshape(1, -1) if row.ndim == 1 else row
    if is_record(row):
        return [row]
    if isinstance(row, np.ndarray) and row.ndim == 1 and not row.dtype.names:
        return row[None]
    is_table = (
        isinstance(row, list | tuple) and row and (isinstance(row[0], list | tuple | np.ndarray) or is_record(row[0]))
    )
    return [list(row)] if isinstance(row, list | tuple) and not is_table else row


def sample_row_indices(row_count: int, max_rows: int | None) -> NDArray[np.int32]:
    """Return the sorted indices of a deterministic random sample of at most `max_rows` rows."""
    if max_rows is None or row_count <= max_rows:
        return np.arange(row_count, dtype=np.int32)
    return np.sort(np.random.default_rng(0).choice(row_count, max_rows, replace=False)).astype(np.int32)


def read_column_values(table: EncodedTable, column_index: int) -> NDArray[np.float64]:
    """Return the encoded values of column `column_index` for all rows."""
    return table.read_column(column_index, np.arange(table.row_count, dtype=np.int32))


def to_dense_matrix(table: EncodedTable) -> NDArray[np.float64]:
    """Return the encoded values of `table`, with shape (row_count, column_count)."""
    values = np.empty((len(table.addresses), table.row_count))
    _copy_values(_CopyTask(table=table, values=values))
    return values.T


class _CopyTask(Struct):
    table: EncodedTable
    values: Floats  # destination, in column-major order


@kernel
def _copy_values(task: _CopyTask) -> None:
    table, values = task.table, task.values
    for column in range(len(table.addresses)):
        for row in range(table.row_count):
            values[column * table.row_count + row] = read_cell(table, column, row)
