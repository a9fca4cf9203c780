"""Data structures and accessors shared by the histogram grower's kernels.

A histogram bin is two int64 words, so that one SIMD instruction adds a row to it. Gradients and Hessians are
quantized, because integer sums do not depend on which thread or machine adds which rows:

    word 0: sum of gradients
    word 1: sum of Hessians << count_bits | row count        (`hessian_and_count`)

The histogram of one column is laid out as follows. Code `c` is at word `MISSING_BIN_OFFSET + 2 * c`.

    | padding: 6 words | MISSING_CODE (0) | bin 0 (code 1) | bin 1 (code 2) | ...

The byte columns are followed by the *wide* columns: categorical ones with 32-bit codes and up to thousands of bins.

Each thread has a `GrowerState` with its own copy of the tree, a range of columns in which it searches for splits, and
a range of rows for which it computes gradients and which it partitions.
"""

from hornbeam.data.bin_edges import MISSING_CODE
from hornbeam.data.sparse import SparseEntries
from hornbeam.runtime.barrier import ThreadGroup
from hornbeam.runtime.jit import Bytes, Float32s, Floats, Int32s, Ints, Struct, inline, make_struct_reader
from hornbeam.runtime.sorting import SortBuffers

LEAFWISE, DEPTHWISE, SYMMETRIC = range(3)
# In words. The padding before the missing bin aligns the first regular bin to a cache line.
MISSING_BIN_OFFSET, FIRST_BIN_OFFSET = 6, 8
# Two padding words hold sums over several bins; see `default_bin` and `sparse`.
TOTAL_GRADIENT_OFFSET, TOTAL_HESSIAN_OFFSET = 0, 1
SQUARES_OFFSET = 4  # if `sums_squares`: the sum of the squared gradients, in multiples of `get_square_unit`
MAX_SQUARED_WEIGHT_RATIO = 64
BITSET_SHIFT, BITSET_MASK = 6, 63
FIRST_BIN_CODE = MISSING_CODE + 1
NO_SLOT = -1
PREFETCH_DISTANCE = 12  # in rows


class BinnedMatrix(Struct):
    """The bin codes of this machine's rows, and the layout of their histograms."""

    row_count: int
    global_row_count: int  # over all machines
    column_count: int
    byte_column_count: int
    codes: Bytes  # dense input: row-major, shape (row_count, byte_column_count)
    wide_codes: Int32s  # row-major, shape (row_count, column_count - byte_column_count)
    frequent_categories: Int32s  # see `WideColumns`; those of all wide columns, concatenated
    frequent_category_offsets: Ints  # per wide column
    sums_squares: bool  # whether a column has enough categories to need SQUARES_OFFSET
    split_words: int  # the size of a `SplitInfo` with its bitsets

    # See `BinMapper` for these five fields. The last two cover only the byte columns.
    source_columns: Ints
    bin_counts: Ints
    is_categorical: Bytes
    edges: Floats
    threshold_margins: Float32s

    histogram_sizes: Ints  # per column: the words in use, with the bin count rounded up to a multiple of LANES
    histogram_stride: int  # dense input: words per byte column of a histogram
    histogram_offsets: Ints  # word offset of each column in a histogram, followed by the total size
    count_bits: int  # low bits of `hessian_and_count` that hold the row count
    default_codes: Int32s  # per column: the most frequent code or -1 (dense input), the code of zero (sparse input)

    # Optional CSR index of a dense matrix's values that are outside their column's default bin.
    non_default_starts: Ints  # row pointers into `non_default_offsets`; empty if there is no index
    non_default_offsets: Int32s  # word offset of each value's bin in a histogram of all columns
    indexed_row_cost: float  # estimated cost of accumulating one row through the index, in bin updates
    default_bin_cost: float  # estimated cost of computing one column's default bin, in bin updates

    is_sparse: bool
    csr_entries: SparseEntries  # sparse input: each stored value is its code plus 1
    csc_entries: SparseEntries


class HistogramConfig(Struct):
    """Hyperparameters of one tree."""

    grow_policy: int  # LEAFWISE, DEPTHWISE or SYMMETRIC
    max_leaves: int
    max_depth: int
    min_samples_leaf: int
    l2_regularization: float
    category_smoothing: float  # in rows; LightGBM's `cat_smooth`
    max_features: int  # columns sampled per split
    uses_random_thresholds: bool  # as in extremely randomized trees
    gain_noise: float  # each column's gain is reduced at random by up to this fraction when splits are compared
    min_relative_gain: float  # below the root, a split or a level must gain this fraction of `GrowerState.max_gain`
    is_monotonic: bool  # whether any column is constrained
    monotonic_constraints: Ints  # per column: -1, 0 or 1
    learning_rate: float
    max_delta_step: float  # bound on the absolute leaf value, before the learning rate is applied


class Node(Struct):
    """One thread's copy of a tree node. Row ranges are local to the thread; sums cover all threads and machines."""

    start: int  # range of the node's in-bag rows in `GrowerState.row_indices`
    end: int
    out_of_bag_start: int  # range of its validation and unsampled rows, which only receive score updates
    out_of_bag_end: int
    depth: int
    seed: int
    histogram_slot: int  # slot in the `HistogramPool`, or NO_SLOT
    sum_gradients: int
    hessian_and_count: int
    weight: float  # sum of sample weights; set after the tree is grown
    lower_bound: float  # bounds on the node's Newton step from its ancestors' monotonic constraints
    upper_bound: float
    left_child: int  # 0 until the node is expanded; the right child is the next node
    packed_index: int  # index in the packed tree


class SplitInfo(Struct):
    """The best split found for a node. In an array, each is followed by the words that `get_bitsets` returns."""

    score: float  # the gain after `gain_noise` and the correction for chance; candidates are compared by it
    gain: float  # 0 if there is no valid split
    column: int
    threshold_bin: int  # last bin of the left side; for a categorical column, an index into the sorted categories
    missing_goes_left: bool
    has_missing: bool  # whether the search saw missing values in `column`
    left_sum_gradients: int
    left_hessian_and_count: int


_read_node = make_struct_reader(Node)
read_split = make_struct_reader(SplitInfo)
NODE_WORDS, SPLIT_WORDS = Node.word_count, SplitInfo.word_count


class WorkAssignment(Struct):
    """One thread's part of the work on a tree. It is constant during a fit."""

    column_start: int  # half-open range of the columns that the thread searches
    column_end: int
    row_start: int  # half-open range of the rows that it partitions
    row_end: int
    data_parallel_min_rows: int  # nodes with at least this many rows get data-parallel histograms
    splits_per_round_trip: int  # above 1 on a cluster, where speculative splits save round trips


class GrownTree(Struct):
    """The result of `grow_tree`."""

    nodes: Ints  # array of `Node`
    splits: Ints  # array of `SplitInfo`, one per node
    node_count: int
    leaves: Ints  # node index of each leaf
    leaf_count: int
    internal_nodes: Ints  # node indices, in the order in which their splits were committed


class HistogramPool(Struct):
    """Reusable slots, each of which holds one node's histograms of this thread's columns."""

    histograms: Ints
    slot_size: int  # in words
    base_offset: int  # `histogram_offsets` of the thread's first column
    free_slots: Ints  # a stack
    free_slot_count: int


class ColumnCache(Struct):
    """Contiguous copies of the first dense columns to be split, which are faster to partition by."""

    codes: Bytes  # shape (capacity, row_count); shared by all threads, each of which fills its own rows
    slots: Int32s  # per column: its index in `codes`, or NO_SLOT
    used_slot_count: int


class GrowerScratch(Struct):
    """Buffers whose contents do not outlive one step of tree growth."""

    nodes_to_search: Ints  # the next batch of nodes to get splits
    nodes_to_expand: Ints  # the next batch of nodes to get children
    nodes_to_build: Ints  # the next batch of nodes to get histograms from their rows
    gains: Floats  # per threshold of the column being searched
    densified_codes: Bytes  # sparse input: per row, its code in the column being partitioned by
    goes_right: Bytes  # per row being partitioned
    right_rows: Int32s
    leaf_weights: Ints  # quantized sums of sample weights
    threshold_margins: Floats  # per packed node


class CategorySums(Struct):
    """The sums of a categorical column over one or more nodes, in quantized units."""

    gradients: Floats  # per code
    hessians: Floats  # per code
    smoothing: float  # added to a category's Hessian
    dispersion: float  # the variance of the gradients per unit of Hessian


class CategoryScratch(Struct):
    """Buffers for sorting the categories of one column."""

    level_sums: CategorySums  # over all nodes that share a split
    node_sums: CategorySums  # over the largest of them
    seen_codes: Ints  # the codes that occur
    ratios: Floats  # per entry of `seen_codes`: the value by which it is sorted
    sort_keys: Ints
    sort_scratch: Ints
    sorter: SortBuffers
    sorted_codes: Ints
    sorted_bins: Ints  # a histogram in the order of `sorted_codes`


class GrowerState(Struct):
    """One thread's handle on the growth of a tree."""

    # Configuration.
    binned: BinnedMatrix
    config: HistogramConfig
    group: ThreadGroup
    assignment: WorkAssignment

    # Input, set before each tree.
    row_indices: Int32s  # grouped by node; shared by all threads, each of which reorders only its own range
    gradients: Float32s  # one (gradient, Hessian) pair per row
    gradient_scale: float  # quantization factors
    hessian_scale: float
    scaled_l2: float  # `l2_regularization` in the units of `hessian_and_count`

    # State.
    max_gain: float  # the largest gain of this tree and, after a decay, of the previous ones; in loss units
    leaf_priorities: Floats  # per entry of `tree.leaves`; 0 if the leaf cannot be split
    pool: HistogramPool
    column_cache: ColumnCache

    scratch: GrowerScratch
    category_scratch: CategoryScratch
    tree: GrownTree


@inline
def get_node(grower: GrowerState, node_index: int) -> Node:
    return _read_node(grower.tree.nodes, node_index * NODE_WORDS)


@inline
def get_split(grower: GrowerState, node_index: int) -> SplitInfo:
    return read_split(grower.tree.splits, node_index * grower.binned.split_words)


@inline
def get_bitsets(grower: GrowerState, splits: Ints, index: int) -> Ints:
    """Return the bitsets of the categorical split `index` of `splits`.

    Each 64 codes have two words: the bits of those that go left, then the bits of those that the search saw.
    """
    split_words = grower.binned.split_words
    return splits[index * split_words + SPLIT_WORDS : (index + 1) * split_words]


@inline
def get_left_bit(bitsets: Ints, code: int) -> int:
    """Return 1 if `code` goes left, else 0."""
    return bitsets[2 * (code >> BITSET_SHIFT)] >> (code & BITSET_MASK) & 1


@inline
def is_wide_column(binned: BinnedMatrix, column: int) -> bool:
    return column >= binned.byte_column_count


@inline
def get_square_unit(grower: GrowerState) -> float:
    """Return the quantized gradient above which its square is clipped to a linear term, so that no sum overflows."""
    return 2.0**62 * MAX_SQUARED_WEIGHT_RATIO / grower.binned.global_row_count


@inline
def get_row_count(grower: GrowerState, hessian_and_count: int) -> int:
    """Return the row count stored in the low bits of `hessian_and_count`."""
    return hessian_and_count & (1 << grower.binned.count_bits) - 1


@inline
def get_histogram(grower: GrowerState, node: Node, column: int) -> Ints:
    """Return a view that starts at the histogram of `column` for `node`. The column must belong to this thread."""
    pool = grower.pool
    column_offset = grower.binned.histogram_offsets[column] - pool.base_offset
    return pool.histograms[node.histogram_slot * pool.slot_size + column_offset :]


@inline
def quantize_row(grower: GrowerState, row: int) -> tuple[int, int]:
    """Return the two words that `row` adds to a bin. The Hessian is rounded up, so that no step is too large."""
    hessian = int(grower.gradients[2 * row + 1] * grower.hessian_scale) + 1
    return int(grower.gradients[2 * row] * grower.gradient_scale), (hessian << grower.binned.count_bits) + 1


@inline
def compute_newton_step(grower: GrowerState, node: Node) -> float:
    """Return -G / (H + l2) for `node` in quantized units, clipped to its monotonic bounds."""
    step = -node.sum_gradients / (node.hessian_and_count + grower.scaled_l2)
    return min(max(step, node.lower_bound), node.upper_bound)


@inline
def get_step_scale(grower: GrowerState) -> float:
    """Return the factor that converts a step from quantized units to score units."""
    return grower.hessian_scale * (1 << grower.binned.count_bits) / grower.gradient_scale


@inline
def get_gain_scale(grower: GrowerState) -> float:
    """Return the factor that converts a gain from quantized units to loss units."""
    return grower.hessian_scale * (1 << grower.binned.count_bits) / grower.gradient_scale**2


@inline
def compute_leaf_value(grower: GrowerState, node: Node) -> float:
    """Return the Newton step of `node` in score units, clipped to `max_delta_step` and times the learning rate."""
    config = grower.config
    step = compute_newton_step(grower, node) * get_step_scale(grower)
    return config.learning_rate * min(max(step, -config.max_delta_step), config.max_delta_step)
