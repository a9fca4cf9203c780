"""Presorting: convert each column once to the layout that is fastest to search.

| Layout | Used for | Representation |
|---|---|---|
| BYTES | up to `max_code_count` distinct numbers, or 255 categories | a byte code per row, in value order |
| BINS | other numeric columns, in an ensemble | a byte code per row: its bin |
| SORTED | other numeric columns, in a single tree | sort keys that stay sorted as nodes are partitioned |
| UNSORTED | other numeric columns, in an ensemble without bins | none: each node that samples the column sorts it |
| WIDE_CATEGORIES | more than 255 categories | none: codes are read from the table |
| SPARSE | the columns of a sparse table | the stored entries, in value order |

The caller chooses among BINS, SORTED and UNSORTED. In a SORTED column, the position field of a sort key is relative to
the start of the row's node.

A *bin* is a category, a distinct number or a range of numbers. Its code is its index plus `FIRST_CODE`, and the code of
a missing value is `MISSING_CODE`, as in the histogram grower.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.bin_edges import MISSING_CODE
from hornbeam.data.encoded_table import EncodedTable, gather_column_values, read_number
from hornbeam.data.sparse import SparseEntries, sort_column_entries
from hornbeam.runtime.jit import Bytes, Floats, Int32s, Ints, Struct, helper, inline, kernel
from hornbeam.runtime.jit.intrinsics import (
    copy_buffer,
    fill_with_zeros,
    float_to_bits,
    is_flag_set,
    shift_right_logical,
)
from hornbeam.runtime.sorting import (
    KEY_SHIFT,
    MISSING_KEY,
    POSITION_MASK,
    SortBuffers,
    allocate_sort_buffers,
    argsort_values,
    have_different_keys,
)
from hornbeam.runtime.threads import ThreadPool, WorkQueue

BYTES, BINS, SORTED, UNSORTED, WIDE_CATEGORIES, SPARSE = range(6)  # the order matters: callers test ranges
BYTE_CODE_COUNT = 256
FIRST_CODE = MISSING_CODE + 1
MAX_BIN_COUNT = BYTE_CODE_COUNT - FIRST_CODE
HASH_BITS, HASH_MULTIPLIER = 12, -0x61C8864680B583EB
# Adjacent columns are read together, one block of rows at a time, in case the table is row-major.
GROUP_COLUMNS, GROUP_CELLS, BLOCK_ROWS = 8, 1 << 15, 512


class PresortedColumns(Struct):
    """A table's columns in the layouts that the split search reads."""

    table: EncodedTable
    column_count: int
    layouts: Ints  # per column
    category_counts: Ints  # per column; 0 if it is numeric
    code_counts: Ints  # per column, the codes in use, excluding the missing code
    has_sorted: bool  # some column is SORTED
    keys_per_column: int
    sort_keys: Ints  # shape (column_count, keys_per_column), if the fallback layout is SORTED
    codes: Bytes  # shape (table.row_count, column_count)
    min_values: Floats  # shape (column_count, BYTE_CODE_COUNT): the range of values in each bin, by bin index
    max_values: Floats
    entries: SparseEntries  # sparse tables only: by column, in value order
    max_entry_count: int  # of any one column


class ColumnGroup(Struct):
    """One thread's workspace for presorting the columns from `start_column` up to `end_column`, exclusive."""

    columns: PresortedColumns
    row_indices: Int32s
    max_code_count: int
    fallback_layout: int
    start_column: int
    end_column: int
    cancelled: Bytes
    codes: Bytes  # shape (column_count, table.row_count), shared by all threads
    sort_keys: Ints  # shape (group size, len(row_indices))
    unsorted_values: Floats  # a view of `sort_keys`, which holds a column's values until it is sorted
    hash_tables: Bytes  # per column of the group: maps the values seen so far to their codes
    code_values: Floats  # per column of the group: the value of each code in its hash table
    code_keys: Ints  # the sort keys of one column's `code_values`
    new_codes: Bytes  # per code in the hash table, the code in value order
    values: Floats  # of the column being sorted
    scratch: Ints
    sort_buffers: SortBuffers


@dataclass(frozen=True)
class PresortConfig:
    """Selects the layouts of numeric columns."""

    max_code_count: int  # a numeric column with at most this many distinct values is BYTES; also the maximum bin count
    fallback_layout: int  # for the other numeric columns: BINS, SORTED or UNSORTED


@inline
def get_bin_offset(column: int, code: int) -> int:
    """Return the index in `min_values` and `max_values` of the non-missing `code` of `column`."""
    return column * BYTE_CODE_COUNT + code - FIRST_CODE


def presort_columns(
    table: EncodedTable,
    category_counts: NDArray[np.int64],
    row_indices: NDArray[np.int32],
    config: PresortConfig,
    thread_pool: ThreadPool,
) -> PresortedColumns:
    """Presort every column of `table` over the rows `row_indices`. Threads take groups of adjacent columns.

    `category_counts` has one element per column, which is 0 for a numeric column.
    """
    if table.is_sparse:
        entries = sort_column_entries(table.referents["data"])
        layout = SPARSE if config.max_code_count else UNSORTED
        columns = PresortedColumns(
            table=table, column_count=len(category_counts), category_counts=category_counts, entries=entries
        )
        columns.layouts = np.full(columns.column_count, layout)
        columns.sort_keys = np.empty(0, np.int64)
        columns.max_entry_count = np.diff(entries.offsets).max()
        return columns
    column_count = len(category_counts)
    numeric_layout = BYTES if config.max_code_count else config.fallback_layout
    categorical_layouts = np.where(category_counts > MAX_BIN_COUNT, WIDE_CATEGORIES, BYTES)
    # Pages that are never written use no physical memory, so a column costs only the memory of its own layout.
    columns = PresortedColumns(
        table=table,
        column_count=column_count,
        layouts=np.where(category_counts, categorical_layouts, numeric_layout),
        category_counts=category_counts,
        code_counts=category_counts.copy(),
        keys_per_column=len(row_indices),
        sort_keys=np.empty((column_count if config.fallback_layout == SORTED else 0, len(row_indices)), np.int64),
        min_values=np.empty((column_count, BYTE_CODE_COUNT)),
        max_values=np.empty((column_count, BYTE_CODE_COUNT)),
    )
    codes = np.empty((column_count, table.row_count), np.uint8)
    group_size = max(GROUP_COLUMNS if table.is_matrix else 1, GROUP_CELLS // len(row_indices))
    group_size = max(1, min(group_size, -(-column_count // thread_pool.thread_count), BYTE_CODE_COUNT))
    group_starts = WorkQueue(range(0, column_count, group_size))

    def presort_groups() -> None:
        local_sort_keys = np.empty((group_size if config.fallback_layout == BINS else 0, len(row_indices)), np.int64)
        group = ColumnGroup(
            columns=columns,
            row_indices=row_indices,
            max_code_count=config.max_code_count,
            fallback_layout=config.fallback_layout,
            cancelled=thread_pool.cancel_flag,
            codes=codes,
            hash_tables=np.empty(group_size << HASH_BITS, np.uint8),
            code_values=np.empty((group_size, BYTE_CODE_COUNT)),
            code_keys=np.empty(BYTE_CODE_COUNT, np.int64),
            new_codes=np.full(BYTE_CODE_COUNT, MISSING_CODE, np.uint8),
            values=np.empty(len(row_indices)),
            scratch=np.empty(max(len(row_indices), BYTE_CODE_COUNT), np.int64),
            sort_buffers=allocate_sort_buffers(),
        )
        for start in group_starts:
            sort_keys = columns.sort_keys[start:] if config.fallback_layout == SORTED else local_sort_keys
            group.start_column = start
            group.end_column = min(column_count, start + group_size)
            group.sort_keys = sort_keys
            group.unsorted_values = sort_keys.view(np.float64)
            _presort_group(group)

    thread_pool.run(presort_groups, max(1, min(thread_pool.thread_count, -(-column_count // group_size))))
    columns.has_sorted = (columns.layouts == SORTED).any()
    # If no column has codes yet, the array holds no data to transpose.
    columns.codes = np.ascontiguousarray(codes.T) if (columns.layouts <= BINS).any() else codes
    return columns


@kernel
def _presort_group(group: ColumnGroup) -> None:
    """Presort in three passes: try to encode each column as BYTES, read those that need sorting, and sort or bin."""
    columns = group.columns
    row_count = len(group.row_indices)
    fill_with_zeros(group.hash_tables)
    for start in range(0, row_count, BLOCK_ROWS):
        for column in range(group.start_column, group.end_column):
            if columns.layouts[column] == BYTES and not is_flag_set(group.cancelled):
                _encode_block(group, column, group.row_indices[start : start + BLOCK_ROWS])
    for start in range(0, row_count, BLOCK_ROWS):
        block_rows = group.row_indices[start : start + BLOCK_ROWS]
        for column in range(group.start_column, group.end_column):
            if BINS <= columns.layouts[column] <= SORTED and not is_flag_set(group.cancelled):
                offset = (column - group.start_column) * row_count + start
                gather_column_values(columns.table, column, block_rows, group.unsorted_values[offset:])
    for column in range(group.start_column, group.end_column):
        layout = columns.layouts[column]
        offset = (column - group.start_column) * row_count
        if is_flag_set(group.cancelled):
            return
        if BINS <= layout <= SORTED:
            copy_buffer(group.unsorted_values[offset : offset + row_count], group.values)
            argsort_values(group.sort_buffers, group.values, group.sort_keys[offset:], group.scratch)
            if layout == BINS:
                _assign_bins(group, column, group.sort_keys[offset : offset + row_count])
        elif layout == BYTES and columns.category_counts[column] == 0:
            _sort_codes(group, column)


@helper
def _assign_bins(group: ColumnGroup, column: int, sort_keys: Ints) -> None:
    """Divide the sorted `column` into at most `max_code_count` bins, and write each row's code.

    A frequent value, with more rows than an average bin, gets its own bin. The other bins have about equal row counts.
    The last possible bin takes all remaining rows.
    """
    columns, row_indices, values = group.columns, group.row_indices, group.values
    non_missing_count = len(sort_keys)
    codes = group.codes[column * columns.table.row_count :]
    while sort_keys[non_missing_count - 1] >> KEY_SHIFT == MISSING_KEY:
        non_missing_count -= 1
        codes[row_indices[sort_keys[non_missing_count] & POSITION_MASK]] = MISSING_CODE
    # `remaining_rows` and `remaining_bins` exclude the frequent values, which this first pass subtracts.
    min_frequent_count = non_missing_count // group.max_code_count + 1
    remaining_rows = non_missing_count
    remaining_bins = group.max_code_count
    start = 0
    while start < non_missing_count:
        end = _find_run_end(sort_keys, start)
        if end - start >= min_frequent_count:
            remaining_rows -= end - start
            remaining_bins -= 1
        start = end

    bin_index = start = 0
    while start < non_missing_count:
        end = _find_run_end(sort_keys, start)
        is_last_bin = bin_index == group.max_code_count - 1
        if end - start < min_frequent_count or is_last_bin:
            while end < non_missing_count and ((end - start) * max(remaining_bins, 1) < remaining_rows or is_last_bin):
                next_end = _find_run_end(sort_keys, end)
                if next_end - end >= min_frequent_count and not is_last_bin:
                    break
                end = next_end
            remaining_rows -= end - start
            remaining_bins -= 1
        for index in range(start, end):
            codes[row_indices[sort_keys[index] & POSITION_MASK]] = FIRST_CODE + bin_index
        columns.min_values[column * BYTE_CODE_COUNT + bin_index] = values[sort_keys[start] & POSITION_MASK]
        columns.max_values[column * BYTE_CODE_COUNT + bin_index] = values[sort_keys[end - 1] & POSITION_MASK]
        bin_index += 1
        start = end
    columns.code_counts[column] = bin_index


@inline
def _find_run_end(sort_keys: Ints, start: int) -> int:
    """Return the exclusive end of the run of equal key fields that begins at `start`."""
    end = start + 1
    while end < len(sort_keys) and not have_different_keys(sort_keys[end], sort_keys[start]):
        end += 1
    return end


@helper
def _encode_block(group: ColumnGroup, column: int, row_indices: Int32s) -> None:
    """Write the byte codes of `row_indices` in `column`.

    Numeric values get codes in order of first occurrence, from a hash table with linear probing. If the column has more
    than `max_code_count` distinct values, it switches to the fallback layout.
    """
    columns, table = group.columns, group.columns.table
    address, stride, dtype_code = table.addresses[column], table.strides[column], table.dtype_codes[column]
    codes = group.codes[column * table.row_count :]
    if columns.category_counts[column] > 0:
        for index in range(len(row_indices)):
            value = read_number(address + row_indices[index] * stride, dtype_code)
            codes[row_indices[index]] = int(FIRST_CODE + value if value < MAX_BIN_COUNT else MISSING_CODE)
        return

    # An empty slot holds `MISSING_CODE`, so the lookup of NaN ends at the first one.
    hash_table = group.hash_tables[(column - group.start_column) << HASH_BITS :]
    code_values = group.code_values[(column - group.start_column) * BYTE_CODE_COUNT :]
    code_values[MISSING_CODE] = np.nan
    for index in range(len(row_indices)):
        value = read_number(address + row_indices[index] * stride, dtype_code) + 0.0  # -0.0 becomes 0.0
        bits = float_to_bits(value if value == value else np.nan)
        slot = shift_right_logical((bits ^ shift_right_logical(bits, 32)) * HASH_MULTIPLIER, 64 - HASH_BITS)
        while float_to_bits(code_values[hash_table[slot]]) != bits:
            if hash_table[slot] != MISSING_CODE:
                slot = (slot + 1) & ((1 << HASH_BITS) - 1)
            elif columns.code_counts[column] == group.max_code_count:
                columns.layouts[column] = group.fallback_layout
                return
            else:
                hash_table[slot] = code = FIRST_CODE + columns.code_counts[column]
                code_values[code] = value
                columns.code_counts[column] += 1
        codes[row_indices[index]] = hash_table[slot]


@inline
def _sort_codes(group: ColumnGroup, column: int) -> None:
    """Renumber the codes of a numeric BYTES `column` from order of first occurrence to value order."""
    columns, row_indices = group.columns, group.row_indices
    sort_keys = group.code_keys
    new_codes = group.new_codes
    values = group.code_values[(column - group.start_column) * BYTE_CODE_COUNT + FIRST_CODE :]
    argsort_values(group.sort_buffers, values[: columns.code_counts[column]], sort_keys, group.scratch)
    for rank in range(columns.code_counts[column]):
        position = sort_keys[rank] & POSITION_MASK
        new_codes[FIRST_CODE + position] = FIRST_CODE + rank
        offset = column * BYTE_CODE_COUNT + rank
        columns.min_values[offset] = columns.max_values[offset] = values[position]
    codes = group.codes[column * columns.table.row_count :]
    for index in range(len(row_indices)):
        codes[row_indices[index]] = new_codes[codes[row_indices[index]]]
