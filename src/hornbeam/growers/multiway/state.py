"""The structs of the multiway grower: configuration, data, traversal state, scratch and the resulting nodes.

Kernels cannot allocate. One that runs out of capacity returns `OUT_OF_CAPACITY` before it modifies the current node,
and is called again with larger arrays.
"""

from hornbeam.data.encoded_table import EncodedTable
from hornbeam.runtime.jit import Bytes, Floats, Int32s, Ints, Struct, inline, make_struct_reader
from hornbeam.runtime.sorting import SortBuffers

DONE, PAUSED, OUT_OF_CAPACITY = range(3)  # kernel status; PAUSED means that the row budget is exhausted


class MultiwayConfig(Struct):
    """Hyperparameters of the multiway grower."""

    is_c45: bool  # gain ratio and fractional instances, as in C4.5 and C5.0; otherwise ID3
    uses_gini: bool  # otherwise entropy
    groups_categories: bool
    accepts_any_split: bool  # even a split with zero gain
    tolerance: float  # absolute tolerance of weight and gain comparisons; J48 uses 1e-6
    min_branch_weight: float  # at least two branches must have this weight
    min_samples_split: int
    min_samples_leaf: int
    max_depth: int
    max_branches: int  # a split with more branches could never satisfy the leaf limit
    max_enumerated_categories: int  # in a column with more, the categories absent from a node share one empty branch
    confidence: float  # confidence factor of error-based pruning
    z_score: float  # standard normal quantile of 1 - confidence


class MultiwayData(Struct):
    """The training data, which the kernels only read."""

    table: EncodedTable
    category_counts: Ints  # per column; 0 for a numeric column
    is_discretized: Bytes  # per column: whether its categories are ordered intervals of a numeric column
    is_in_average_gain: Bytes  # per column: whether its gain counts toward C4.5's average gain
    column_order: Ints  # the columns to search, in order
    labels: Int32s
    weights: Floats
    class_count: int


class MultiwayNodes(Struct):
    """A multiway tree as one array per node attribute.

    The children of a node are contiguous. A categorical split lists (code, branch) entries, and a code that is not
    listed takes the last branch.
    """

    node_count: int
    max_child_count: int  # upper bound of the nodes and of the entries that one split adds
    column: Int32s
    child_count: Int32s  # 0 for a leaf
    first_child: Int32s
    missing_branch: Int32s  # -1 if missing values have no dedicated branch
    threshold: Floats
    first_entry: Ints  # the node's offset in `entry_code` and `entry_branch`
    entry_count: Int32s
    class_weights: Floats  # shape (capacity, class_count)
    fractional_row_count: Floats  # sum of the fractions of the node's rows
    gain: Floats  # like `gain_ratio`, as grown: subtree raising does not update it
    gain_ratio: Floats
    errors: Floats  # weighted errors of the subtree, computed during pruning
    total_entry_count: int
    entry_code: Int32s
    entry_branch: Int32s


class StackFrame(Struct):
    """A pending node and its rows, as ranges of the row buffer.

    The node gets the rows in `start:end`, and `missing_fraction` of each row in `missing_start:missing_end`, whose
    value is missing in the parent's split column.
    """

    node: int
    depth: int
    stage: int  # progress of the pruning traversal at this node
    start: int
    end: int
    missing_start: int
    missing_end: int
    missing_fraction: float
    free_start: int  # the row buffer is free for this node from this position on


_read_frame = make_struct_reader(StackFrame)
FRAME_WORDS = StackFrame.word_count


class TraversalState(Struct):
    """The depth-first traversal of growth or pruning, which the next kernel call resumes."""

    stack: Ints  # `StackFrame` structs, FRAME_WORDS words each
    stack_size: int
    # The row buffer: per position, a row's index in the table and the fraction of it that reaches the node.
    row_indices: Int32s
    row_fractions: Floats
    processed_row_count: int  # rows that have reached a leaf, for progress reports


class RowScratch(Struct):
    """Scratch with one item per row of the current node."""

    values: Floats  # in the current column
    weights: Floats  # sample weight times fraction
    labels: Int32s
    sort_keys: Ints
    sort_scratch: Ints
    sorter: SortBuffers


class ClassScratch(Struct):
    """Scratch with one item per class."""

    known_weights: Floats  # of the rows with a non-missing value in the current column
    left_weights: Floats  # of the rows below the candidate threshold
    entropy_terms: Floats  # `xlogx` of the left weight plus `xlogx` of the right weight
    is_changed: Bytes  # whether the left weight has changed since the entropy term was computed
    changed_labels: Ints  # the classes with `is_changed`
    merged_weights: Floats  # of the union of two category groups
    leaf_weights: Floats  # of the rows that subtree raising would send to a leaf


class CategoryBuckets(Struct):
    """Scratch with the current node's statistics per category code. Missing values have the column's last code."""

    class_weights: Floats  # shape (code count, class_count); all 0 between uses
    row_counts: Ints  # all 0 between uses
    weights: Floats
    present_codes: Ints  # the codes that occur in the node
    present_count: int


class CategoryGroups(Struct):
    """Scratch of C5.0's category grouping. A merged group is identified by one of its initial groups."""

    sort_values: Floats  # per present category: similar categories have close values
    initial_group: Int32s  # per code
    merged_group: Int32s  # per initial group: the group that contains it now
    best_group: Int32s  # per initial group: the group that contains it in the best grouping
    # Per group.
    class_weights: Floats  # shape (MAX_GROUPS, class_count)
    weights: Floats
    weighted_impurities: Floats
    branches: Int32s
    merge_losses: Floats  # per pair of groups: the increase in weighted impurity if they merge


class PartitionScratch(Struct):
    """Scratch of the counting sort that partitions a node's rows by branch."""

    code_to_branch: Int32s  # all -1 between uses
    # Per row of the node.
    row_branches: Int32s
    sorted_indices: Int32s
    sorted_fractions: Floats
    # Per branch, followed by one item for the fractional instances.
    row_counts: Ints
    weights: Floats
    ends: Ints  # the end of the branch's rows that are sorted so far


class ColumnSplits(Struct):
    """The best split of each column in the current node."""

    gains: Floats  # NaN if the column has no valid split
    gain_ratios: Floats
    reliable_gains: Floats  # ID3 only: the gain times the column's reliability
    thresholds: Floats


class MultiwayGrower(Struct):
    """The argument of the growing and pruning kernels."""

    # Inputs.
    config: MultiwayConfig
    data: MultiwayData
    xlogx_table: Floats  # n * log2(n) for small integers n
    cancel_flag: Bytes  # set by another thread
    # State and result, which persist between kernel calls.
    traversal: TraversalState
    nodes: MultiwayNodes
    # Scratch, which is valid for one node at most.
    rows: RowScratch
    classes: ClassScratch
    buckets: CategoryBuckets
    groups: CategoryGroups
    partition: PartitionScratch
    splits: ColumnSplits


@inline
def get_frame(traversal: TraversalState, index: int) -> StackFrame:
    """Return a view of the stack frame at `index`."""
    return _read_frame(traversal.stack, index * FRAME_WORDS)


@inline
def has_stack_capacity(traversal: TraversalState, frame_count: int) -> bool:
    return (traversal.stack_size + frame_count) * FRAME_WORDS <= len(traversal.stack)
