"""64-bit hashes of whole rows, which are equal for rows with equal values."""

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.encoded_table import EncodedTable, gather_column_values
from hornbeam.runtime.jit import Floats, Int32s, Ints, Struct, inline, kernel
from hornbeam.runtime.jit.intrinsics import float_to_bits, select
from hornbeam.runtime.random import mix_bits

BLOCK_ROWS, CELLS_PER_CALL = 256, 1 << 26


class _HashTask(Struct):
    table: EncodedTable
    rows: Int32s
    block_values: Floats  # scratch for one column of a block of rows
    hashes: Ints  # output, initially zero


def hash_rows(table: EncodedTable, rows: NDArray[np.int32]) -> NDArray[np.int64]:
    """Return the hash of each of `rows`. All missing values are equal, and so are both zeros."""
    task = _HashTask(table=table, rows=rows, block_values=np.empty(BLOCK_ROWS), hashes=np.zeros(len(rows), np.int64))
    chunk_size = max(CELLS_PER_CALL // len(table.addresses), BLOCK_ROWS)
    for start in range(0, len(rows), chunk_size):
        _hash_rows(task, start, min(start + chunk_size, len(rows)))
    return task.hashes


@inline
def _hash_cell(value: float, column_key: int) -> int:
    """Return the term of one cell in its row's hash. It is 0 for a zero, so a sparse table can skip those."""
    return select(value == 0, 0, mix_bits(select(value == value, float_to_bits(value), 1) + column_key))


@kernel
def _hash_rows(task: _HashTask, start: int, end: int) -> None:
    table, hashes, values = task.table, task.hashes, task.block_values
    if table.is_sparse:
        entries = table.entries
        for index in range(start, end):
            for entry in range(entries.offsets[task.rows[index]], entries.offsets[task.rows[index] + 1]):
                hashes[index] += _hash_cell(entries.values[entry], mix_bits(entries.indices[entry] + 1))
        return
    for block_start in range(start, end, BLOCK_ROWS):
        rows = task.rows[block_start : min(block_start + BLOCK_ROWS, end)]
        for column in range(len(table.addresses)):
            gather_column_values(table, column, rows, values)
            column_key = mix_bits(column + 1)
            for index in range(len(rows)):
                hashes[block_start + index] += _hash_cell(values[index], column_key)
