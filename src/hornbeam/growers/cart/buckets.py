"""Single-column histograms: one bucket of summed row statistics per code. All buckets are zero between uses."""

from hornbeam.data.bin_edges import MISSING_CODE
from hornbeam.data.encoded_table import read_cell
from hornbeam.growers.cart.state import CartGrower
from hornbeam.preprocessing.presort import BYTE_CODE_COUNT, FIRST_CODE, WIDE_CATEGORIES, PresortedColumns
from hornbeam.runtime.jit import helper, inline
from hornbeam.runtime.jit.intrinsics import add_float_pair, copy_buffer, count_trailing_zeros
from hornbeam.runtime.jit.simd import BYTE_LANES, broadcast, load, mask_to_bits, store
from hornbeam.runtime.sorting import KEY_SHIFT, MISSING_KEY, POSITION_MASK, sort_by_key

MAX_FLAGS_PER_ROW = 256
MISSING_BUCKET_KEY = MISSING_KEY << KEY_SHIFT | MISSING_CODE  # sorts last, like the sort key of NaN


@inline
def get_row_code(columns: PresortedColumns, column: int, row: int) -> int:
    """Return the code of `row` in `column`, which is also the index of its bucket."""
    if columns.layouts[column] != WIDE_CATEGORIES:
        return columns.codes[row * columns.column_count + column]
    value = read_cell(columns.table, column, row)
    return int(FIRST_CODE + value if value == value else MISSING_CODE)


@helper
def build_buckets(grower: CartGrower, column: int) -> int:
    """Sum the node's row statistics by their code in `column`, and return the number of non-empty buckets.

    `buckets.keys` receives one sort key per non-empty bucket, in code order, but with missing values last.
    """
    node, columns = grower.node, grower.columns
    row_indices = grower.rows.indices[node.start :]
    statistics = grower.rows.statistics[grower.rows.statistics_stride * node.start :]
    sums = grower.buckets.statistics
    row_counts = grower.buckets.row_counts
    bucket_keys = grower.buckets.keys
    is_occupied = grower.buckets.is_occupied
    stride = node.output_count + 1
    is_multiclass = node.is_multiclass
    bucket_count = 0
    # Scanning a flag per code yields the non-empty buckets in order. With far more codes than rows, it is faster to
    # list the buckets as they are first used and sort the list.
    code_count = max(BYTE_CODE_COUNT, FIRST_CODE + columns.category_counts[column])
    uses_flags = code_count <= BYTE_CODE_COUNT + MAX_FLAGS_PER_ROW * node.row_count
    is_wide = columns.layouts[column] == WIDE_CATEGORIES
    codes = columns.codes[column:]
    row_stride = columns.column_count
    for position in range(node.row_count):
        row = row_indices[position]
        code = get_row_code(columns, column, row) if is_wide else codes[row * row_stride]
        if uses_flags:
            is_occupied[code] = 1
        else:
            bucket_keys[bucket_count] = code << KEY_SHIFT | code
            bucket_count += row_counts[code] == 0
        row_counts[code] += 1
        if stride == 2:
            add_float_pair(sums, 2 * code, statistics[2 * position], statistics[2 * position + 1])
        elif is_multiclass:
            sums[stride * code] += statistics[2 * position]
            sums[stride * code + 1 + int(statistics[2 * position + 1])] += statistics[2 * position]
        else:
            for field in range(stride):
                sums[stride * code + field] += statistics[stride * position + field]
    if uses_flags:
        for first_code in range(0, code_count, BYTE_LANES):
            occupied_mask = mask_to_bits(load(is_occupied, first_code) > 0)
            store(is_occupied, first_code, broadcast(0))
            while occupied_mask:
                code = first_code + count_trailing_zeros(occupied_mask)
                bucket_keys[bucket_count] = code << KEY_SHIFT | code
                bucket_count += 1
                occupied_mask &= occupied_mask - 1
    else:
        sort_by_key(grower.sort_buffers, bucket_keys[:bucket_count], grower.buckets.scratch_keys)
    if row_counts[MISSING_CODE]:
        copy_buffer(bucket_keys[1:bucket_count], bucket_keys)
        bucket_keys[bucket_count - 1] = MISSING_BUCKET_KEY
    return bucket_count


@inline
def clear_buckets(grower: CartGrower, bucket_count: int) -> None:
    """Zero the buckets of the first `bucket_count` elements of `buckets.keys`."""
    sums = grower.buckets.statistics
    row_counts = grower.buckets.row_counts
    bucket_keys = grower.buckets.keys
    stride = grower.node.output_count + 1
    for index in range(bucket_count):
        code = bucket_keys[index] & POSITION_MASK
        row_counts[code] = 0
        sums[stride * code] = sums[stride * code + 1] = 0.0
        for field in range(2, stride):
            sums[stride * code + field] = 0.0
