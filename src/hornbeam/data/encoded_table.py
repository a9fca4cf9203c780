"""A numeric view of a table that kernels read without copying. Categories are codes, and missing values are NaN."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.sparse import SparseEntries, read_sparse_value, to_canonical_csr
from hornbeam.runtime.jit import Floats, Int32s, Ints, Struct, helper, inline, kernel
from hornbeam.runtime.jit.intrinsics import read_float32, read_float64, read_int32, read_int64
from hornbeam.runtime.jit.structs import get_data_address

FLOAT64, FLOAT32, INT64, INT32 = range(4)
_DTYPE_CODES = {np.dtype(name): code for code, name in enumerate(("float64", "float32", "int64", "int32"))}


class EncodedTable(Struct):
    """A dense table as an address, stride and dtype per column, or a sparse table as CSR entries."""

    row_count: int
    is_matrix: bool  # the columns are evenly spaced in memory, with one stride and one dtype
    has_contiguous_float_rows: bool  # a float matrix in which each row is contiguous
    addresses: Ints  # per column, of its first value
    strides: Ints  # per column, the bytes between consecutive rows
    dtype_codes: Ints  # per column: FLOAT64, FLOAT32, INT64 or INT32
    is_sparse: bool  # if set, the values are in `entries`, and the per-column arrays give only the column count
    entries: SparseEntries

    @classmethod
    def from_matrix(cls, matrix: Any) -> EncodedTable:
        """Wrap `matrix`, a 2-D array or a sparse matrix from `to_canonical_csr`."""
        if not isinstance(matrix, np.ndarray):
            placeholders = dict.fromkeys(("addresses", "strides", "dtype_codes"), np.zeros(matrix.shape[1], np.int64))
            table = cls(
                row_count=matrix.shape[0], is_sparse=True, entries=SparseEntries.from_matrix(matrix), **placeholders
            )
            table.referents["data"] = matrix
            return table
        matrix = _to_supported_dtype(matrix)
        row_count, column_count = matrix.shape
        table = cls(
            row_count=row_count,
            is_matrix=True,
            has_contiguous_float_rows=matrix.dtype.kind == "f" and matrix.strides[1] == matrix.itemsize,
            addresses=get_data_address(matrix) + matrix.strides[1] * np.arange(column_count),
            strides=np.full(column_count, matrix.strides[0]),
            dtype_codes=np.full(column_count, _DTYPE_CODES[matrix.dtype]),
        )
        table.referents["data"] = matrix
        return table

    @classmethod
    def from_columns(cls, columns: Sequence[NDArray], row_count: int) -> EncodedTable:
        """Wrap `columns`, 1-D arrays of length `row_count`."""
        columns = [_to_supported_dtype(column) for column in columns]
        table = cls(
            row_count=row_count,
            addresses=np.array(list(map(get_data_address, columns)), np.int64),
            strides=np.array([column.strides[0] for column in columns], np.int64),
            dtype_codes=np.array([_DTYPE_CODES[column.dtype] for column in columns], np.int64),
        )
        table.referents["data"] = columns
        return table

    def read_column(self, column: int, rows: NDArray[np.int32]) -> NDArray[np.float64]:
        """Return the values of `column` at the row indices `rows`."""
        task = _ReadColumnTask(table=self, column=column, rows=rows, values=np.empty(len(rows)))
        _read_column(task)
        return task.values

    def select_rows(self, rows: NDArray[np.int32]) -> EncodedTable:
        """Return a table of `rows`, which must be unique and sorted."""
        if len(rows) == self.row_count:
            return self
        if self.is_sparse or (self.is_matrix and len(self.referents["data"]) == self.row_count):
            return EncodedTable.from_matrix(self.referents["data"][rows])
        return EncodedTable.from_columns(
            [self.read_column(column, rows) for column in range(len(self.addresses))], len(rows)
        )

    def select_columns(self, columns: NDArray[np.intp]) -> EncodedTable:
        """Return a table of `columns`, which must be unique and sorted. Dense values are not copied."""
        if len(columns) == len(self.addresses):
            return self
        if self.is_sparse:
            return EncodedTable.from_matrix(self.referents["data"][:, columns])
        table = EncodedTable(row_count=self.row_count)
        for name in ("addresses", "strides", "dtype_codes"):
            setattr(table, name, getattr(self, name)[columns])
        table.referents["base_table"] = self
        return table

    def slice_rows(self, start: int, end: int) -> EncodedTable:
        """Return a table of the rows `start:end`. Dense values are not copied."""
        if self.is_sparse:
            return EncodedTable.from_matrix(self.referents["data"][start:end])
        table = self.copy()
        table.row_count = min(end, self.row_count) - start
        table.addresses = self.addresses + start * self.strides
        return table

    def replace_column(self, column: int, values: NDArray[np.float64]) -> EncodedTable:
        """Return a new table in which `column` holds `values`."""
        if self.is_sparse:
            from scipy.sparse import csr_matrix, hstack

            matrix = self.referents["data"]
            blocks = matrix[:, :column], csr_matrix(values[:, None]), matrix[:, column + 1 :]
            return EncodedTable.from_matrix(to_canonical_csr(hstack(blocks)))
        table = self.append_columns([values])
        for name in ("addresses", "strides", "dtype_codes"):
            array = getattr(table, name)
            array[column] = array[-1]
            setattr(table, name, array[:-1])
        return table

    def append_columns(self, columns: Sequence[NDArray]) -> EncodedTable:
        """Return a table of this dense table's columns followed by `columns`. This table is not modified."""
        if not len(columns):
            return self
        table = EncodedTable.from_columns(columns, self.row_count)
        for name in ("addresses", "strides", "dtype_codes"):
            setattr(table, name, np.append(getattr(self, name), getattr(table, name)))
        table.referents["base_table"] = self
        return table


def _to_supported_dtype(values: NDArray) -> NDArray:
    """Return `values` if kernels can read its dtype, and otherwise a floating-point copy."""
    if values.dtype in _DTYPE_CODES:
        return values
    return values.astype(np.float32 if values.dtype.itemsize <= 2 else np.float64)


@inline
def read_number(address: int, dtype_code: int) -> float:
    """Return the number of type `dtype_code` at `address`, as a float64."""
    if dtype_code == FLOAT64:
        return read_float64(address)
    if dtype_code == FLOAT32:
        return read_float32(address)
    return read_int64(address) if dtype_code == INT64 else read_int32(address)


@inline
def read_cell(table: EncodedTable, column: int, row: int) -> float:
    if table.is_sparse:
        return read_sparse_value(table.entries, row, column)
    return read_number(table.addresses[column] + row * table.strides[column], table.dtype_codes[column])


@helper
def gather_column_values(table: EncodedTable, column: int, rows: Int32s, values: Floats) -> None:
    """Write the values of `column` at the row indices `rows` to `values`."""
    address, stride, dtype_code = table.addresses[column], table.strides[column], table.dtype_codes[column]
    if table.is_sparse:
        for index in range(len(rows)):
            values[index] = read_sparse_value(table.entries, rows[index], column)
        return
    for index in range(len(rows)):
        values[index] = read_number(address + rows[index] * stride, dtype_code)


class _ReadColumnTask(Struct):
    """Arguments and result of `_read_column`."""

    table: EncodedTable
    column: int
    rows: Int32s
    values: Floats


@kernel
def _read_column(task: _ReadColumnTask) -> None:
    gather_column_values(task.table, task.column, task.rows, task.values)
