"""Split search in a sparse table, which reads only stored entries.

A column's implicit zeros form one bucket, whose statistics are the node's totals minus those of the other buckets.
"""

from hornbeam.growers.cart.state import Buckets, CartGrower, NodeState, RowBuffers
from hornbeam.runtime.jit import helper, inline
from hornbeam.runtime.sorting import KEY_SHIFT, MISSING_KEY

# A node stamps its columns if it has at most SMALL_NODE_ROWS rows, or if that is cheaper than reading the sampled
# columns. STAMP_COST is the cost of stamping an entry, relative to reading one.
SMALL_NODE_ROWS, STAMP_COST = 64, 4


@helper
def index_node_rows(grower: CartGrower) -> None:
    """Record the position of each of the node's rows. In a small node, also stamp the columns that have an entry."""
    node, splitter, table = grower.node, grower.splitter, grower.columns.table
    row_indices = grower.rows.indices
    column_fraction = grower.config.max_features / grower.columns.column_count
    is_stamping_cheaper = STAMP_COST * node.row_count < column_fraction * table.row_count
    splitter.uses_stamps = node.row_count <= SMALL_NODE_ROWS or is_stamping_cheaper
    splitter.node_stamp += 1
    for position in range(node.start, node.start + node.row_count):
        row = row_indices[position]
        grower.rows.position_by_row[row] = position
        if splitter.uses_stamps:
            for entry in range(table.entries.offsets[row], table.entries.offsets[row + 1]):
                splitter.column_stamps[table.entries.indices[entry]] = splitter.node_stamp


@inline
def _find_row_position(node: NodeState, rows: RowBuffers, row: int) -> int:
    """Return the position of `row`, or -1 if it is not in the node. Other rows' recorded positions can be stale."""
    position = rows.position_by_row[row]
    is_in_node = node.start <= position < node.start + node.row_count and rows.indices[position] == row
    return position if is_in_node else -1


@inline
def _initialize_bucket(buckets: Buckets, index: int, value: float) -> None:
    """Set the value and the sort key of the bucket `index`."""
    buckets.keys[index] = (index if value == value else MISSING_KEY) << KEY_SHIFT | index
    buckets.values[index] = value


@helper
def build_sparse_buckets(grower: CartGrower, column: int) -> int:
    """Build one bucket per distinct value of `column` in the node, like `build_buckets`, and return their number.

    The buckets are in ascending order with NaN last, and `buckets.values` receives their values.
    """
    node, entries, rows, buckets = grower.node, grower.columns.entries, grower.rows, grower.buckets
    sums = buckets.statistics
    stride = node.output_count + 1
    bucket_count = stored_count = 0
    zero_index = -1
    previous_value = 0.0
    for entry in range(entries.offsets[column], entries.offsets[column + 1]):
        position = _find_row_position(node, rows, entries.indices[entry])
        value = entries.values[entry]
        if position < 0:
            continue
        if zero_index < 0 and not value < 0:  # reserve the zero bucket after the negative values
            zero_index = bucket_count
            bucket_count += 1
        if value != previous_value and (value == value or previous_value == previous_value):
            _initialize_bucket(buckets, bucket_count, value)
            bucket_count += 1
            previous_value = value
        row_statistics = rows.statistics[rows.statistics_stride * position :]
        bucket = sums[stride * (bucket_count - 1) :]
        buckets.row_counts[bucket_count - 1] += 1
        stored_count += 1
        bucket[0] += row_statistics[0]
        if node.is_multiclass:
            bucket[1 + int(row_statistics[1])] += row_statistics[0]
        else:
            for field in range(1, stride):
                bucket[field] += row_statistics[field]
    if zero_index < 0:
        zero_index = bucket_count
        bucket_count += 1
    if stored_count == node.row_count:  # no row is zero, so remove the zero bucket
        for index in range(zero_index, bucket_count - 1):
            buckets.keys[index] = buckets.keys[index + 1]
        return bucket_count - 1

    _initialize_bucket(buckets, zero_index, 0.0)
    buckets.row_counts[zero_index] = node.row_count - stored_count
    for field in range(stride):
        # The node's total is its weight, a class's weight, or zero for centered deviations.
        remainder = node.weight
        if field > 0:
            remainder *= node.means[field - 1] if node.is_multiclass else 0.0
        for index in range(bucket_count):
            remainder -= sums[stride * index + field]
        sums[stride * zero_index + field] = remainder
    return bucket_count


@helper
def mark_sparse_rows(grower: CartGrower) -> None:
    """Set `rows.goes_right` for the best split: to the branch of zero, and then for each row with a stored entry."""
    node, rows, best, entries = grower.node, grower.rows, grower.best_split, grower.columns.entries
    goes_right = rows.goes_right
    zero_goes_right = best.left_max < 0
    for position in range(node.start, node.start + node.row_count):
        goes_right[position] = zero_goes_right
    for entry in range(entries.offsets[best.column], entries.offsets[best.column + 1]):
        position = _find_row_position(node, rows, entries.indices[entry])
        value = entries.values[entry]
        if position >= 0:
            goes_right[position] = value > best.left_max if value == value else best.missing_branch != 0
