"""Data structures shared by the CART grower's kernels.

As in scikit-learn's tree builder, a node owns a contiguous range [start, end) of *positions*. `RowBuffers` and every
`SORTED` column keep the node's rows within that range, so threads on different nodes never write the same elements,
and a small node's data stays in cache. A row's *index* is its number in the table.

| Role | Structs | In scikit-learn |
|---|---|---|
| configuration | `CartConfig`, `Targets` | the builder's parameters, `y` and `sample_weight` |
| state | `RowBuffers`, `Frontier`, `NodeState`, `Splitter` | `samples`, the stack, `Criterion`, `Splitter` |
| scratch | `Buckets`, `CategoryBuffers`, `ColumnBatch`, `BatchRecoding`, `LaneScan` | `feature_values` |
| result | `SplitInfo`, `NodeBuffers` | `SplitRecord`, `Tree` |

A field has one meaning. Fields that share memory are assigned the same array in `workspace`.

Terms used throughout the package:

- output: one target sum that the split search accumulates. A node with two classes present has one output; any other
  node has one per class present, or one per regression target.
- deviation: a weighted sum of (target - node mean) in one output.
- statistics: the weight and the per-output sums that a row or a bucket adds to a scan.
- bucket: the summed statistics of the node's rows that share a code in one column.
- gain: the decrease in weighted impurity (weight times impurity) from a node to its children.
- filter: a cheap upper bound on the gain, which rejects most candidate splits before their exact gain is computed.
- draw order: the 1-based order in which a node sampled a column. It breaks ties between columns.
"""

from hornbeam.preprocessing.presort import PresortedColumns
from hornbeam.runtime.jit import Bytes, Float32s, Floats, Int32s, Ints, Struct, make_struct_reader
from hornbeam.runtime.sorting import SortBuffers

THREAD_RANK_SHIFT = 48  # see `NodeBuffers.tests`
NO_CODE = -1  # `SplitInfo.last_left_code` of a split that was found on values instead of codes
NO_MISSING_VALUES = -1  # `SplitInfo.missing_branch` if the column has no missing value in the node


class CartConfig(Struct):
    """Hyperparameters of one tree, in the scaled units of `Targets`."""

    divergence_type: int  # of the criterion: squared, logarithmic or absolute
    requires_positive_means: bool  # Poisson: reject a split that leaves a child with a zero target sum
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    needs_row_counts: bool  # histograms must count rows as well as sum their weights
    min_weight_leaf: float
    min_row_weight: float  # the smallest weight of any row
    min_gain: float  # min_impurity_decrease, as a gain
    max_splits: int  # negative for no limit; a limit selects best-first growth
    max_features: int
    shuffles_columns: bool  # randomize the order in which a node searches all columns
    uses_random_splits: bool  # splitter="random": one random candidate per column
    uses_simd_scan: bool  # byte-coded columns can be searched in batches
    has_constraints: bool  # a leaf size, leaf weight or monotonic constraint can reject a split
    is_pruned: bool  # the tree will be pruned after it is grown
    is_monotonic: bool
    monotonic_constraints: Ints  # per column: -1, 0 or 1
    skips_unreliable_columns: bool  # leave a node unsplit rather than memorize its rows by their categories
    min_discounts: Floats  # per column, a lower limit on its gain's discount, from the whole table; can be empty
    copy_counts: Floats  # per row, the number of times that it occurs in the table; empty if no row has a copy
    source_columns: Ints  # per column, the column that it target-encodes, or itself; empty without encodings
    min_subset_reliability: float  # a target-encoded column needs more to be split by subsets on its own evidence
    min_subset_rows: int  # a smaller node searches only the encoding of such a column


class Targets(Struct):
    """Training targets and sample weights, by row index."""

    output_count: int  # the number of classes, or of regression targets
    labels: Int32s  # class indices; empty in regression
    values: Floats  # shape (row_count, output_count); empty in classification
    weights: Floats  # empty if all weights are 1


class RowBuffers(Struct):
    """Per-row arrays of one tree, by position. Each thread accesses only its node's range."""

    indices: Int32s  # the row index at each position
    targets: Floats  # two per row: the weight, then the class index or the first target
    # Per row: the weight, then the deviation in each output; in a multiclass node, the weight and the output index.
    statistics: Floats
    statistics_stride: int  # floats per row in `statistics`
    goes_right: Bytes  # 1 if the node's split sends the row right
    values: Floats  # a column or a target that is being sorted within the node
    sort_keys: Ints  # the sort keys of `values`
    scan_keys: Ints  # sort keys in scan order, where that is not value order
    scratch_keys: Ints  # temporary storage while sort keys are sorted or partitioned
    scratch_indices: Int32s  # temporary storage while `indices` is partitioned
    scratch_targets: Floats  # the same for `targets`; a node's range starts at `statistics_stride * start`
    destinations: Int32s  # the row's position within its child, complemented (negative) in the right child
    split_codes: Bytes  # the row's code in the column of the split
    position_by_row: Int32s  # sparse tables only: the inverse of `indices`


class NodeBuffers(Struct):
    """The nodes of a growing tree, in allocation order, which depends on thread scheduling."""

    node_count: Ints  # one element, incremented atomically
    # Test words as in `PackedTrees`, except that a category list is | thread rank | offset in that thread's lists |.
    tests: Ints
    links: Ints  # link words as in `PackedTrees`, except that a leaf's first child is 0
    threshold_margins: Float32s
    row_counts: Int32s
    weights: Floats
    impurities: Floats
    values: Floats  # shape (node capacity, output_count)
    sampled_targets: Float32s  # per node, one training target minus the node's value; empty without quantiles
    sampling_quantile: float  # the quantile of a node's targets that `sampled_targets` stores


class FrontierEntry(Struct):
    """A node that has not been searched, or has not been split.

    In the frontier, each entry is followed by a bitset of the columns that are known to be constant in the node.
    """

    node: int
    start: int
    end: int
    depth: int
    seed: int
    priority: float  # the gain of the best split; infinite until the node is searched
    column: int  # of the best split
    local_code_count: int  # the number of byte codes that its SORTED columns use; 0 while they are sort keys
    lower_bound: float  # bounds on the node's value, from the monotonic splits of its ancestors
    upper_bound: float
    middle_value: float  # the bound between the values of its children


get_frontier_entry = make_struct_reader(FrontierEntry)
FRONTIER_ENTRY_WORDS = FrontierEntry.word_count


class Frontier(Struct):
    """The nodes that one thread has yet to search or split: a stack, or a max-heap in best-first growth."""

    entries: Ints  # shape (capacity, entry_word_count)
    size: int
    entry_word_count: int  # a `FrontierEntry` and its bitset of constant columns
    current_entry: Ints  # the entry last popped


class NodeState(Struct):
    """The node that is being searched, and the statistics of its targets."""

    index: int  # in `NodeBuffers`
    start: int
    row_count: int
    seed: int
    lower_bound: float  # these three are as in `FrontierEntry`
    upper_bound: float
    local_code_count: int
    weight: float
    weighted_impurity: float
    output_count: int  # 1 if two classes are present, otherwise the number of classes present or of targets
    is_multiclass: bool  # over two classes are present: rows hold an output index, and sums are not centered
    means: Floats  # per output, the node's value; for absolute error that is a median
    gain_scales: Floats  # per output: the factor with which squared deviations give the gain, or a bound on it
    scaled_mean_squares: float  # sum(gain_scales * means**2)
    filter_scale: float  # converts a gain to the units of the filter
    class_weights: Floats  # per class
    partial_class_weights: Floats  # several accumulators per class
    output_by_class: Floats  # the output index of each class, as a float because row statistics hold it


class Splitter(Struct):
    """State of the search over one node's columns."""

    min_gain: float  # a candidate in the current column must exceed this gain to become the best split
    left_sums: Floats  # per output, for the current candidate
    has_varying_column: bool  # some column searched so far is not constant
    has_rejected_split: bool  # a constraint rejected a candidate that exceeded `min_gain`
    swap_indices: Ints  # log of the swaps in `CartGrower.column_order` while the node samples columns
    uses_stamps: bool  # sparse tables: skip the columns whose stamp is not `node_stamp`
    node_stamp: int  # incremented for each node
    column_stamps: Ints  # per column, the stamp of the last node in which it had a stored entry


class SplitInfo(Struct):
    """The best split found so far in the node."""

    column: int  # `LEAF` if there is none
    draw_order: int
    gain: float  # multiplied by the column's discount
    left_weight: float
    middle_value: float  # the mean of the two children's values

    # Numeric splits.
    missing_branch: int  # 0 for left, 1 for right, or `NO_MISSING_VALUES`
    last_left_code: int  # or `NO_CODE`
    left_row_count: int  # in a sorted column, excluding missing values
    left_max: float  # the column's values on either side of the split
    right_min: float
    random_threshold: float

    # Categorical splits.
    categories: Ints  # the codes of the categories in the node, those on the left first
    category_count: int
    left_category_count: int
    gain_discount: float  # see `category_discount`


class Buckets(Struct):
    """The histogram of the one column that is being searched, indexed by code."""

    statistics: Floats  # per code: the weight, then one sum per output
    row_counts: Ints
    is_occupied: Bytes
    values: Floats  # sparse tables only: the column's value in each bucket
    keys: Ints  # a sort key per non-empty bucket, in code order with missing values last; the position is the code
    scratch_keys: Ints  # temporary storage while buckets or categories are sorted


class CategoryBuffers(Struct):
    """Scratch for finding and recording a categorical split."""

    scores: Floats  # per element of `Buckets.keys`: the value by which categories are ordered
    principal_axis: Floats  # per output
    next_axis: Floats  # the next estimate of `principal_axis`
    scan_keys: Ints  # the sort keys of the buckets, in scan order
    left_keys: Ints  # the indices of the left categories, as key fields
    code_goes_right: Bytes

    # Absolute error only.
    next_slots: Ints  # per code: | key field | next free index in `RowBuffers.scan_keys` |
    category_by_code: Ints  # the index in `Buckets.keys`
    subset_errors: Floats  # per subset, the absolute error of both children


class ColumnBatch(Struct):
    """Up to `LANES` byte-coded columns that are searched together, one per SIMD lane."""

    lane_count: int
    columns: Int32s  # per lane
    draw_orders: Floats  # per lane
    categorical_mask: int  # a bit per lane that needs a subset search
    missing_mask: int  # a bit per lane that has missing values
    last_code: int  # the largest code of any lane
    is_recoded: bool  # `histogram` is indexed by `BatchRecoding.compact_codes` instead of the columns' codes
    # Per code, a (weight, deviation) pair per lane; in a multiclass node, weights of shape (output_count, lane_count).
    histogram: Floats
    stride: int  # floats per code in `histogram`
    row_counts: Floats  # per code and lane, if `CartConfig.needs_row_counts`
    gain_bounds: Floats  # per categorical lane, an upper bound on the gain of any subset


class BatchRecoding(Struct):
    """Scratch for mapping the codes of a batch to a smaller range. The first three are per position and lane."""

    gathered_codes: Bytes  # the columns' codes
    bin_indices: Bytes  # `gathered_codes` minus `FIRST_CODE`
    compact_codes: Bytes  # ranks within the node, or branches of a random split
    identity_indices: Int32s  # 0, 1, 2, ...

    # Random splits only.
    min_bins: Bytes  # per lane, the smallest bin index in the node
    max_codes: Bytes  # per lane, the largest code in the node
    thresholds: Floats  # per lane
    last_left_codes: Bytes  # per lane, the last code on the left of its threshold
    category_masks: Ints  # per categorical lane, a bit per code in the node
    right_category_masks: Ints  # the codes of `category_masks` that the random subset sends right
    branch_sums: Floats  # the statistics of one branch, with shape (statistic, LANES)


class LaneScan(Struct):
    """State of the SIMD scan of a batch. The `left_*` arrays are cumulative sums per lane, up to `current_code`."""

    current_code: int
    varying_mask: int  # a bit per lane that has had a candidate split
    min_filter_threshold: float  # lower limit on the filter's threshold in every lane
    left_weights: Floats
    left_sums: Floats  # shape (output_count, LANES)
    left_row_counts: Floats  # updated only when a candidate passes the filter
    next_uncounted_code: int  # the first code that `left_row_counts` does not include


class CategoryLists(Struct):
    """The left categories of one thread's splits that do not fit in a bit mask."""

    thread_rank: int
    values: Int32s  # concatenated lists; each is its length followed by the sorted category indices
    size: int  # elements in use


class CartGrower(Struct):
    """Everything that one thread needs to grow a tree."""

    # Shared by the threads of one tree.
    columns: PresortedColumns
    targets: Targets
    config: CartConfig
    rows: RowBuffers
    nodes: NodeBuffers
    cancelled: Bytes

    # State and results.
    column_order: Ints  # the columns that this tree may use
    frontier: Frontier
    split_count: int
    finished_row_count: int  # rows that have reached a leaf, for progress reports
    node: NodeState
    splitter: Splitter
    best_split: SplitInfo
    category_lists: CategoryLists

    # Scratch.
    buckets: Buckets
    categories: CategoryBuffers
    batch: ColumnBatch
    recoding: BatchRecoding
    lane_scan: LaneScan
    sort_buffers: SortBuffers
