"""Partition of a node's rows, and of their sort keys, by the branches that `record_split` marked.

Marking and partitioning are separate steps because best-first growth searches other nodes between them.
"""

from hornbeam.data.bin_edges import MISSING_CODE
from hornbeam.growers.cart.state import CartGrower
from hornbeam.growers.row_partition import partition_rows
from hornbeam.preprocessing.presort import FIRST_CODE, SORTED
from hornbeam.runtime.jit import helper, inline
from hornbeam.runtime.jit.intrinsics import copy_buffer, is_flag_set
from hornbeam.runtime.sorting import KEY_SHIFT, MISSING_KEY, POSITION_MASK, have_different_keys


@inline
def partition_node_rows(grower: CartGrower, start: int, row_count: int) -> int:
    """Partition a node's row indices and targets by `rows.goes_right`, and return the left row count."""
    rows = grower.rows
    row_indices = rows.indices[start : start + row_count]
    scratch_targets = rows.scratch_targets[rows.statistics_stride * start :]
    return partition_rows(
        row_indices, rows.targets[2 * start :], rows.goes_right[start:], rows.scratch_indices[start:], scratch_targets
    )


@helper
def partition_sort_keys(grower: CartGrower, start: int, row_count: int) -> None:
    """Stably partition a node's sort keys in every `SORTED` column, so that they stay sorted in both children."""
    rows, columns = grower.rows, grower.columns
    goes_right, scratch, destinations = rows.goes_right[start:], rows.scratch_keys[start:], rows.destinations[start:]
    right_count = 0
    for position in range(row_count):
        left_count = position - right_count
        is_right = goes_right[position]
        destinations[position] = left_count ^ (left_count ^ ~right_count) & -is_right  # a branch-free selection
        right_count += is_right

    for column in range(columns.column_count):
        if columns.layouts[column] != SORTED or is_flag_set(grower.cancelled):
            continue
        sort_keys = columns.sort_keys[column * columns.keys_per_column + start :]
        left_count = right_count = 0
        if not have_different_keys(sort_keys[0], sort_keys[row_count - 1]):
            continue  # constant in the entire subtree, so its position fields are never read again
        for index in range(row_count):
            sort_key = sort_keys[index]
            destination = destinations[sort_key & POSITION_MASK]
            sign_mask = destination >> 63  # -1 on the right, 0 on the left
            sort_keys[left_count] = scratch[right_count] = sort_key & ~POSITION_MASK | destination ^ sign_mask
            left_count += 1 + sign_mask
            right_count -= sign_mask
        copy_buffer(scratch[:right_count], sort_keys[left_count:])


@helper
def assign_local_codes(grower: CartGrower, start: int, row_count: int) -> None:
    """Write each row's dense rank within the node as its byte code, in every `SORTED` column.

    The node must have at most 255 rows. Its subtree then searches these columns by code, and no longer partitions
    their sort keys.
    """
    columns = grower.columns
    row_indices = grower.rows.indices[start:]
    row_stride = columns.column_count
    for column in range(columns.column_count):
        if columns.layouts[column] != SORTED:
            continue
        sort_keys = columns.sort_keys[column * columns.keys_per_column + start :]
        codes = columns.codes[column:]
        code = FIRST_CODE
        previous_key = sort_keys[0] >> KEY_SHIFT
        is_constant = not have_different_keys(sort_keys[0], sort_keys[row_count - 1])
        for index in range(row_count):
            key = sort_keys[index] >> KEY_SHIFT
            code += key != previous_key
            previous_key = key
            # A constant column's position fields may be stale; see `partition_sort_keys`.
            row = row_indices[index if is_constant else sort_keys[index] & POSITION_MASK]
            codes[row * row_stride] = MISSING_CODE if key == MISSING_KEY else code
