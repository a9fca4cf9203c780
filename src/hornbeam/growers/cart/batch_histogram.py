"""Histogram construction for a batch of up to eight byte-coded columns.

The histogram is code-major: all columns' sums for one code are adjacent, so the SIMD scan loads them as vectors. It is
zero between uses.
"""

from hornbeam.data.bin_edges import MISSING_CODE
from hornbeam.growers.cart.compact_codes import LEFT_CODE, RIGHT_CODE, recode_by_random_splits, recode_by_rank
from hornbeam.growers.cart.state import CartGrower
from hornbeam.runtime.jit import Bytes, Floats, Int32s, helper, inline
from hornbeam.runtime.jit.intrinsics import add_float_pair, fill_with_zeros, prefetch
from hornbeam.runtime.jit.simd import LANES, Lanes, bits_to_mask, broadcast, load, mask_to_bits, store, where

MAX_RECODED_ROWS = 96  # recoding by rank is quadratic in the row count
# Codes are prefetched only if the table, and for histograms also the node, is too large to be in cache already.
PREFETCH_DISTANCE, MAX_CACHED_ROWS, MAX_CACHED_BYTES, CACHE_LINE_BYTES = 16, 256, 1 << 19, 64


@helper
def build_histogram(grower: CartGrower) -> None:
    """Sum the node's row statistics into `batch.histogram`.

    With random splits, or in a node with far fewer rows than codes, the codes are first mapped to a smaller range.
    """
    node, columns, batch, recoding = grower.node, grower.columns, grower.batch, grower.recoding
    row_indices = grower.rows.indices[node.start : node.start + node.row_count]
    is_random = grower.config.uses_random_splits
    batch.is_recoded = is_random or (node.row_count <= MAX_RECODED_ROWS and 2 * node.row_count < batch.last_code)
    batch.stride = batch.lane_count * (node.output_count if node.is_multiclass else 2)
    if not batch.is_recoded:
        _accumulate_rows(grower, columns.codes, columns.column_count, row_indices, batch.columns)
        return
    batch_columns = batch.columns[: batch.lane_count]
    _gather_batch_codes(recoding.gathered_codes, columns.codes, columns.column_count, row_indices, batch_columns)
    if is_random:
        # Without missing values the only candidate is after `LEFT_CODE`, so the right branch's sums are not needed.
        has_missing = recode_by_random_splits(grower)
        batch.last_code = RIGHT_CODE if has_missing else LEFT_CODE
        for code in range(MISSING_CODE if has_missing else LEFT_CODE, batch.last_code + 1):
            _accumulate_code(grower, code)
    else:
        recode_by_rank(grower)
        batch.last_code = node.row_count
        identity = recoding.identity_indices
        _accumulate_rows(grower, recoding.compact_codes, LANES, identity[: node.row_count], identity)


@inline
def _gather_batch_codes(
    gathered_codes: Bytes, codes: Bytes, row_stride: int, row_indices: Int32s, columns: Int32s
) -> None:
    """Copy the codes at `row_indices` and `columns` to `gathered_codes`, with shape (row_count, LANES).

    Lanes are unrolled in groups of four, which keeps their column indices in registers. Unused lanes in a group repeat
    the last column.
    """
    last_lane, last_position = len(columns) - 1, len(row_indices) - 1
    for lane in range(0, len(columns), 4):
        column_0 = columns[lane]
        column_1 = columns[min(lane + 1, last_lane)]
        column_2 = columns[min(lane + 2, last_lane)]
        column_3 = columns[min(lane + 3, last_lane)]
        prefetch_end = last_position - PREFETCH_DISTANCE if len(codes) > MAX_CACHED_BYTES else 0
        for position in range(len(row_indices)):
            if position < prefetch_end:
                prefetch(codes, row_indices[position + PREFETCH_DISTANCE] * row_stride + column_0)
            row, target = codes[row_indices[position] * row_stride :], gathered_codes[position * LANES + lane :]
            target[0], target[1], target[2], target[3] = row[column_0], row[column_1], row[column_2], row[column_3]


@inline
def _match_code(compact_codes: Bytes, position: int, code: int) -> Lanes:
    """Return a boolean vector of the lanes in which the row at `position` has `code`."""
    return bits_to_mask(mask_to_bits(load(compact_codes, position * LANES) == code))


@inline
def _accumulate_code(grower: CartGrower, code: int) -> None:
    """Sum the rows that have one compact `code` (a branch of the random splits), in all lanes at once."""
    node, batch = grower.node, grower.batch
    statistics = grower.rows.statistics[2 * node.start :]
    compact_codes = grower.recoding.compact_codes
    sums = grower.recoding.branch_sums
    bucket = batch.histogram[code * batch.stride :]
    weight = deviation = row_counts = broadcast(0.0)
    if node.is_multiclass:
        fill_with_zeros(sums[: node.output_count * LANES])
        for position in range(node.row_count):
            has_code = _match_code(compact_codes, position, code)
            offset = int(statistics[2 * position + 1]) * LANES
            store(sums, offset, load(sums, offset) + where(has_code, statistics[2 * position], 0))
        for output in range(node.output_count):
            for lane in range(batch.lane_count):
                bucket[output * batch.lane_count + lane] = sums[output * LANES + lane]
    else:
        for position in range(node.row_count):
            has_code = _match_code(compact_codes, position, code)
            weight = where(has_code, weight + statistics[2 * position], weight)
            deviation = where(has_code, deviation + statistics[2 * position + 1], deviation)
        store(sums, 0, weight)
        store(sums, LANES, deviation)
        for lane in range(batch.lane_count):
            bucket[2 * lane], bucket[2 * lane + 1] = sums[lane], sums[LANES + lane]
    if grower.config.needs_row_counts:
        for position in range(node.row_count):
            row_counts += where(_match_code(compact_codes, position, code), 1, 0)
        store(batch.row_counts, code * LANES, row_counts)


@inline
def _accumulate_row(
    histogram: Floats, row_codes: Bytes, columns: Int32s, stride: int, row_statistics: Floats, is_multiclass: bool
) -> None:
    """Add one row to every lane of `histogram`. The lanes are unrolled, because a loop takes about 20% longer."""
    # If `is_multiclass`, the second statistic is the row's output index instead of a deviation.
    weight = row_statistics[0]
    deviation = 0.0 if is_multiclass else row_statistics[1]
    lane_count = len(columns)
    histogram = histogram[int(row_statistics[1]) * lane_count :] if is_multiclass else histogram

    def add_lane(lane: int) -> bool:
        """Add the row to `lane`, and return whether another lane follows."""
        if is_multiclass:
            histogram[row_codes[columns[lane]] * stride + lane] += weight
        else:
            add_float_pair(histogram, row_codes[columns[lane]] * stride + 2 * lane, weight, deviation)
        return lane + 1 < lane_count

    _ = (
        add_lane(0)
        and add_lane(1)
        and add_lane(2)
        and add_lane(3)
        and add_lane(4)
        and add_lane(5)
        and add_lane(6)
        and add_lane(7)
    )


@helper
def _accumulate_rows(grower: CartGrower, codes: Bytes, row_stride: int, row_indices: Int32s, columns: Int32s) -> None:
    """Add the node's rows to the histogram, reading `codes[row_indices[position] * row_stride + columns[lane]]`."""
    node, batch = grower.node, grower.batch
    statistics = grower.rows.statistics[2 * node.start :]
    histogram = batch.histogram
    lane_count = batch.lane_count
    stride = batch.stride
    is_multiclass = node.is_multiclass
    needs_prefetch = len(row_indices) > MAX_CACHED_ROWS and len(codes) > MAX_CACHED_BYTES
    prefetch_end = len(row_indices) - PREFETCH_DISTANCE if needs_prefetch else 0
    columns = columns[:lane_count]
    for position in range(len(row_indices)):
        if position < prefetch_end:
            prefetch_offset = row_indices[position + PREFETCH_DISTANCE] * row_stride
            prefetch(codes, prefetch_offset + columns[0])
            prefetch(codes, prefetch_offset + columns[lane_count - 1])
            if row_stride > CACHE_LINE_BYTES:
                for lane in range(1, lane_count - 1):
                    prefetch(codes, prefetch_offset + columns[lane])
        row_codes, row_statistics = codes[row_indices[position] * row_stride :], statistics[2 * position :]
        # A constant flag specializes each inlined call.
        if is_multiclass:
            _accumulate_row(histogram, row_codes, columns, stride, row_statistics, True)
        else:
            _accumulate_row(histogram, row_codes, columns, stride, row_statistics, False)
    if grower.config.needs_row_counts:
        for position in range(len(row_indices)):
            row_codes = codes[row_indices[position] * row_stride :]
            for lane in range(lane_count):
                batch.row_counts[row_codes[columns[lane]] * LANES + lane] += 1.0


@inline
def clear_histogram(grower: CartGrower) -> None:
    """Zero the parts of `batch.histogram` and `batch.row_counts` that `build_histogram` wrote."""
    batch = grower.batch
    end_code = batch.last_code + 1
    fill_with_zeros(batch.histogram[: end_code * batch.stride])
    if grower.config.needs_row_counts:
        fill_with_zeros(batch.row_counts[: end_code * LANES])
