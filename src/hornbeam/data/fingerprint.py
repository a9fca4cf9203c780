"""32-bit hashes of a sample of the training rows, with which a report detects overlap with its evaluation data."""

import zlib

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.encoded_table import EncodedTable, read_cell
from hornbeam.data.schema import Schema
from hornbeam.runtime.jit import Int32s, Struct, kernel
from hornbeam.runtime.jit.intrinsics import float_to_bits, shift_right_logical

MAX_HASHED_ROWS, MAX_HASHED_COLUMNS, HASH_MULTIPLIER = 256, 256, -0x61C8864680B583EB


class _HashTask(Struct):
    """Arguments of `_hash_rows_in_place`."""

    table: EncodedTable
    rows: Int32s  # row indices, overwritten with their hashes


@kernel
def _hash_rows_in_place(task: _HashTask, column_step: int) -> None:
    """Replace each of `task.rows` by a multiplicative hash of that row's values in every `column_step`-th column."""
    for index in range(len(task.rows)):
        state = 0
        for column in range(0, len(task.table.addresses), column_step):
            value = read_cell(task.table, column, task.rows[index]) + 0.0  # normalizes -0.0
            state = (state ^ shift_right_logical(state, 29)) * HASH_MULTIPLIER + (
                float_to_bits(value) if value == value else 1
            )
        task.rows[index] = (state ^ shift_right_logical(state, 32)) * HASH_MULTIPLIER >> 32


def compute_row_hashes(table: EncodedTable, rows: NDArray[np.integer]) -> NDArray[np.int32]:
    """Return the hash of each of `rows`, computed from at most `MAX_HASHED_COLUMNS` evenly spaced columns."""
    task = _HashTask(table=table, rows=rows.astype(np.int32))
    _hash_rows_in_place(task, -(-len(table.addresses) // MAX_HASHED_COLUMNS))
    return task.rows


def select_fingerprint_indices(row_count: int) -> NDArray[np.int64]:
    """Return at most `MAX_HASHED_ROWS` evenly spaced indices less than `row_count`."""
    sample_count = min(row_count, MAX_HASHED_ROWS)
    return np.arange(sample_count) * row_count // sample_count


def compute_fingerprint(table: EncodedTable, rows: NDArray[np.integer]) -> NDArray[np.int32]:
    """Return the number of `rows`, followed by the hashes of an evenly spaced sample of them."""
    return np.append(np.int32(len(rows)), compute_row_hashes(table, rows[select_fingerprint_indices(len(rows))]))


def compute_fingerprint_checksum(fingerprint: NDArray[np.int32]) -> int:
    """Return one CRC-32 of all hashes, which identifies the whole training table but none of its rows."""
    return zlib.crc32(fingerprint.astype("<i4").tobytes())


def estimate_training_overlap(schema: Schema, table: EncodedTable) -> float:
    """Estimate the fraction of the rows of `table` that the model with `schema` was trained on."""
    training_row_count, training_hashes = schema.fingerprint[0], schema.fingerprint[1:]
    is_in_table = np.isin(training_hashes, compute_row_hashes(table, np.arange(table.row_count)))
    return min(1.0, float(is_in_table.mean() * training_row_count / max(table.row_count, 1)))
