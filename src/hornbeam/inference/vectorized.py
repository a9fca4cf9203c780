"""SIMD prediction for ensembles of small trees, which evaluates every split condition on 256 rows at once.

A block of rows is encoded as byte planes, each with one byte per row. A numeric column has one plane, which holds the
value's bin code among that column's thresholds. A categorical column is one-hot encoded as bits, eight codes per plane.
A high-cardinality column has one bit per split instead; see `category_tables`.

Every row starts in leaf 0 of a tree. The splits are then replayed in node order: each condition moves the rows of one
leaf that satisfy it to a new leaf.
"""

import numpy as np

from hornbeam.data.bin_edges import EDGE_TABLE_STRIDE, build_edge_table, find_bin_code, insert_edge, map_values_to_bins
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.inference.category_tables import CategoryTables, add_table_split, allocate_category_tables, look_up_planes
from hornbeam.inference.chunks import RowChunks
from hornbeam.inference.features import load_feature_values
from hornbeam.inference.tree_buffers import TreeBuffers, add_leaf_value
from hornbeam.runtime.jit import Bytes, Floats, Int32s, Ints, Struct, helper, inline, kernel
from hornbeam.runtime.jit.intrinsics import bits_to_float, fill_with_zeros, is_flag_set
from hornbeam.runtime.jit.simd import BYTE_LANES, Lanes, allocate_aligned_zeros, broadcast, load, store, where
from hornbeam.tree.node_layout import (
    IS_CATEGORICAL_SPLIT,
    IS_LEAF,
    IS_LIST_SPLIT,
    IS_MASK_SPLIT,
    LIST_SECTION,
    MASK_CATEGORY_COUNT,
    NODE_SECTION,
    SECTION_COUNT,
    VALUE_SECTION,
    get_column,
    get_first_child,
    get_missing_branch,
)

BLOCK_ROWS = 4 * BYTE_LANES
MAX_LEAF_COUNT = 256
MAX_OUTPUT_COUNT = 8
BYTE_MASK = 0xFF
PLANE_SHIFT = 3
CODES_PER_PLANE = 1 << PLANE_SHIFT  # of a categorical feature
# The byte fields of a condition. A code satisfies it if `((code - BIAS) & MASK) > THRESHOLD`, in unsigned bytes.
SOURCE_LEAF, TARGET_LEAF, BIAS, MASK, THRESHOLD, CONDITION_BYTES = range(6)
# An evaluation is one condition applied to one row.
MIN_EVALUATIONS_PER_THREAD, MAX_EVALUATIONS_PER_CALL = 4_000_000, 2_000_000_000
EVALUATIONS_PER_PLANE = 50  # the estimated cost of encoding one row of one plane


class VectorizedEnsemble(Struct):
    """An ensemble converted to a flat sequence of byte-sized split conditions."""

    trees: TreeBuffers
    category_tables: CategoryTables
    plane_offsets: Ints  # per feature, its first plane; then the plane count
    edges: Floats  # edge table with one row per used feature
    edge_offsets: Ints  # per feature, the start of its row
    condition_offsets: Ints  # per tree, its first condition; then the condition count
    condition_planes: Int32s  # per condition, the plane that it reads
    split_conditions: Bytes  # CONDITION_BYTES per condition
    leaf_values: Floats  # per tree, leaf and output, multiplied by the tree weight


def build_vectorized_ensemble(trees: TreeBuffers) -> VectorizedEnsemble | None:
    """Convert `trees`, or return None if they have too many leaves, outputs, categories or thresholds per column."""
    category_counts = trees.category_counts
    node_counts = np.diff(trees.offsets[:, NODE_SECTION])
    used_features = trees.used_features
    if node_counts.max() >= 2 * MAX_LEAF_COUNT or trees.output_count > MAX_OUTPUT_COUNT:
        return None
    if (category_tables := allocate_category_tables(trees)) is None:
        return None
    plane_counts = np.zeros(len(category_counts), np.int64)
    # One bit per category, one for missing values and one for unseen categories. A numeric column gets one plane.
    used_counts = category_counts[used_features]
    plane_counts[used_features] = np.where(
        used_counts >= MASK_CATEGORY_COUNT, 0, -(-(used_counts + 2) // CODES_PER_PLANE)
    )
    max_condition_count = len(trees.nodes) // 2 * int(plane_counts.max(initial=1))
    plane_counts += category_tables.table_counts
    ensemble = VectorizedEnsemble(
        trees=trees,
        category_tables=category_tables,
        plane_offsets=np.append(0, np.cumsum(plane_counts)),
        edges=build_edge_table(used_features[:0], np.empty(0), len(used_features)),
        edge_offsets=np.searchsorted(used_features, np.arange(len(category_counts))) * EDGE_TABLE_STRIDE,
        condition_offsets=np.zeros(len(node_counts) + 1, np.int64),
        condition_planes=np.empty(max_condition_count, np.int32),
        split_conditions=np.empty(max_condition_count * CONDITION_BYTES, np.uint8),
        leaf_values=np.zeros((len(trees.nodes) + len(node_counts)) // 2 * trees.output_count),
    )
    task = _ConversionTask(ensemble=ensemble, leaf_by_node=np.empty(2 * MAX_LEAF_COUNT, np.uint8))
    return ensemble if _convert_trees(task) else None


class _ConversionTask(Struct):
    """Result and scratch buffer of `_convert_trees`."""

    ensemble: VectorizedEnsemble
    leaf_by_node: Bytes  # per node of one tree, the leaf that its rows are in when its split is replayed


class _VectorizedTask(Struct):
    """Arguments and scratch buffers of `_accumulate_rows`."""

    ensemble: VectorizedEnsemble
    table: EncodedTable
    cancel_flag: Bytes
    raw_scores: Floats  # shape (row_count, score_count)
    score_count: int
    values: Floats  # one feature of the current block
    codes: Bytes  # the planes of the current block
    leaves: Bytes  # per row of the block, its leaf in the current tree
    block_scores: Floats  # shape (score_count, BLOCK_ROWS)


@inline
def _get_leaf_offset(trees: TreeBuffers, tree: int) -> int:
    """Return the number of leaves in the trees before `tree`. A tree of n nodes has (n + 1) / 2 leaves."""
    return (trees.offsets[tree * SECTION_COUNT + NODE_SECTION] + tree) // 2


@kernel
def _convert_trees(task: _ConversionTask) -> bool:
    """Fill the edges, conditions and leaf values of `task.ensemble`. Return False if a feature does not fit bytes."""
    ensemble, trees = task.ensemble, task.ensemble.trees
    if not _insert_thresholds(ensemble):
        return False
    leaf_by_node = task.leaf_by_node
    condition_count = 0
    for tree in range(len(trees.tree_weights)):
        offsets = trees.offsets[tree * SECTION_COUNT :]
        nodes = trees.nodes[2 * offsets[NODE_SECTION] :]
        value = trees.value[offsets[VALUE_SECTION] * trees.output_count :]
        category_lists = trees.category_lists[offsets[LIST_SECTION] :]
        leaf_by_node[0] = 0
        leaf_count = 1
        for node in range(offsets[SECTION_COUNT + NODE_SECTION] - offsets[NODE_SECTION]):
            test, link = nodes[2 * node], nodes[2 * node + 1]
            leaf = leaf_by_node[node]
            if link & IS_LEAF:
                leaf_values = ensemble.leaf_values[(_get_leaf_offset(trees, tree) + leaf) * trees.output_count :]
                add_leaf_value(trees, test, value, trees.tree_weights[tree], leaf_values)
                continue
            # The rows that move to the new leaf are branch 1 of a numeric split, or branch 0 of a categorical one.
            moved_branch = int(not link & IS_CATEGORICAL_SPLIT)
            left = get_first_child(link)
            leaf_by_node[left + moved_branch] = leaf_count
            leaf_by_node[left + 1 - moved_branch] = leaf
            end = _append_conditions(ensemble, condition_count, test, link, category_lists)
            for index in range(condition_count, end):
                condition = ensemble.split_conditions[index * CONDITION_BYTES :]
                condition[SOURCE_LEAF], condition[TARGET_LEAF] = leaf, leaf_count
            condition_count = end
            leaf_count += 1
        ensemble.condition_offsets[tree + 1] = condition_count
    return True


@inline
def _insert_thresholds(ensemble: VectorizedEnsemble) -> bool:
    """Fill `ensemble.edges`. Return False if a feature has too many distinct thresholds, or a list but no table."""
    nodes = ensemble.trees.nodes
    for node in range(len(nodes) // 2):
        test, link = nodes[2 * node], nodes[2 * node + 1]
        if link & IS_LIST_SPLIT and not ensemble.category_tables.table_counts[get_column(link)]:
            return False
        if link & (IS_LEAF | IS_CATEGORICAL_SPLIT):
            continue
        edges = ensemble.edges[ensemble.edge_offsets[get_column(link)] :]
        if not insert_edge(edges, bits_to_float(test)):
            return False
    return True


@inline
def _append_conditions(
    ensemble: VectorizedEnsemble, condition_count: int, test: int, link: int, category_lists: Int32s
) -> int:
    """Append a split's conditions, at most one per plane of its feature, and return the new `condition_count`."""
    feature = get_column(link)
    if ensemble.category_tables.table_counts[feature]:
        table_index, mask = add_table_split(ensemble.category_tables, test, link, category_lists)
        ensemble.condition_planes[condition_count] = ensemble.plane_offsets[feature] + table_index
        condition = ensemble.split_conditions[condition_count * CONDITION_BYTES :]
        condition[BIAS], condition[MASK], condition[THRESHOLD] = 0, mask, 0
        return condition_count + 1
    missing_branch = get_missing_branch(link)
    left_mask = ~test << 1 | 1 - missing_branch  # of a categorical split; bit 0 is the missing value
    for plane in range(ensemble.plane_offsets[feature], ensemble.plane_offsets[feature + 1]):
        ensemble.condition_planes[condition_count] = plane
        condition = ensemble.split_conditions[condition_count * CONDITION_BYTES :]
        if link & IS_MASK_SPLIT:
            condition[BIAS] = 0
            condition[MASK] = left_mask & BYTE_MASK
            condition[THRESHOLD] = 0
            left_mask >>= CODES_PER_PLANE
        else:
            code = find_bin_code(ensemble.edges[ensemble.edge_offsets[feature] :], bits_to_float(test))
            condition[BIAS] = missing_branch  # a bias of 1 wraps the missing code 0 to 255, which takes branch 1
            condition[MASK] = BYTE_MASK
            condition[THRESHOLD] = code - missing_branch
        condition_count += condition[MASK] != 0
    return condition_count


def accumulate_vectorized(
    ensemble: VectorizedEnsemble, table: EncodedTable, raw_scores: Floats, thread_count: int
) -> None:
    """Add the weighted leaf values of all trees to `raw_scores`, bit-identically to `accumulate_leaf_values`."""
    plane_count = int(ensemble.plane_offsets[-1])
    row_cost = int(ensemble.condition_offsets[-1]) + EVALUATIONS_PER_PLANE * plane_count + 1
    chunks = RowChunks(
        table.row_count,
        thread_count,
        row_cost=row_cost,
        min_thread_cost=MIN_EVALUATIONS_PER_THREAD,
        max_chunk_size=MAX_EVALUATIONS_PER_CALL // row_cost,
        alignment=BLOCK_ROWS,
    )

    def process_chunk(start: int, end: int) -> None:
        scratch = allocate_aligned_zeros((plane_count + 1) * BLOCK_ROWS, np.uint8)
        task = _VectorizedTask(
            ensemble=ensemble,
            table=table,
            cancel_flag=chunks.cancel_flag,
            raw_scores=raw_scores,
            score_count=raw_scores.shape[1],
            values=np.empty(BLOCK_ROWS),
            codes=scratch[BLOCK_ROWS:],
            leaves=scratch[:BLOCK_ROWS],
            block_scores=np.empty(raw_scores.shape[1] * BLOCK_ROWS),
        )
        _accumulate_rows(task, start, end)

    chunks.run(process_chunk)


@kernel
def _accumulate_rows(task: _VectorizedTask, start: int, end: int) -> None:
    """Add all trees' leaf values to the raw scores of the rows in `range(start, end)`, one block at a time."""
    trees = task.ensemble.trees
    score_count = task.score_count
    block_scores = task.block_scores
    leaves = task.leaves
    for first_row in range(start, end, BLOCK_ROWS):
        if is_flag_set(task.cancel_flag):
            return
        row_count = min(BLOCK_ROWS, end - first_row)
        raw_scores = task.raw_scores[first_row * score_count :]
        output_count = trees.output_count
        _encode_planes(task, first_row, row_count)
        for output in range(score_count):
            for row in range(row_count):
                block_scores[output * BLOCK_ROWS + row] = raw_scores[row * score_count + output]
        for tree in range(len(trees.tree_weights)):
            _find_block_leaves(task, tree)
            for output in range(output_count):
                leaf_values = task.ensemble.leaf_values[_get_leaf_offset(trees, tree) * output_count + output :]
                output_scores = block_scores[(trees.output_offsets[tree] + output) * BLOCK_ROWS :]
                for row in range(row_count):
                    output_scores[row] += leaf_values[leaves[row] * output_count]
        for output in range(score_count):
            for row in range(row_count):
                raw_scores[row * score_count + output] = block_scores[output * BLOCK_ROWS + row]


@helper
def _encode_planes(task: _VectorizedTask, first_row: int, row_count: int) -> None:
    """Write the byte planes of `row_count` rows, starting at `first_row`, to `task.codes`."""
    ensemble, trees = task.ensemble, task.ensemble.trees
    values = task.values[:row_count]
    for index in range(len(trees.used_features)):
        feature = trees.used_features[index]
        first_plane = ensemble.plane_offsets[feature]
        plane_count = ensemble.plane_offsets[feature + 1] - first_plane
        if not plane_count:  # too many categories, but no split tests the feature
            continue
        load_feature_values(trees.derived_features, task.table, feature, first_row, row_count, values, 1, False)
        codes = task.codes[first_plane * BLOCK_ROWS :]
        if not trees.category_counts[feature]:
            map_values_to_bins(ensemble.edges[ensemble.edge_offsets[feature] :], values, codes)
            continue
        if ensemble.category_tables.table_counts[feature]:
            look_up_planes(ensemble.category_tables, feature, values, codes, BLOCK_ROWS)
            continue
        fill_with_zeros(codes[: plane_count * BLOCK_ROWS])
        for row in range(row_count):
            code = int(values[row] + 1 if values[row] >= 0 else 0.0)
            codes[(code >> PLANE_SHIFT) * BLOCK_ROWS + row] = 1 << (code & CODES_PER_PLANE - 1)


@inline
def _apply_condition(leaves: Lanes, condition: Bytes, codes: Lanes) -> Lanes:
    """Return `leaves`, with the rows of the source leaf that satisfy `condition` moved to its target leaf."""
    is_in_source_leaf = leaves == condition[SOURCE_LEAF]
    is_satisfied = (codes - condition[BIAS] & condition[MASK]) > condition[THRESHOLD]
    return where(is_in_source_leaf & is_satisfied, condition[TARGET_LEAF], leaves)


@inline
def _find_block_leaves(task: _VectorizedTask, tree: int) -> None:
    """Write each row's leaf in `tree` to `task.leaves`. The block's leaves are held in four SIMD vectors."""
    conditions, planes, codes = task.ensemble.split_conditions, task.ensemble.condition_planes, task.codes
    leaves_0 = leaves_1 = leaves_2 = leaves_3 = broadcast(0)
    for index in range(task.ensemble.condition_offsets[tree], task.ensemble.condition_offsets[tree + 1]):
        condition = conditions[index * CONDITION_BYTES :]
        plane = codes[planes[index] * BLOCK_ROWS :]
        leaves_0 = _apply_condition(leaves_0, condition, load(plane, 0))
        leaves_1 = _apply_condition(leaves_1, condition, load(plane, BYTE_LANES))
        leaves_2 = _apply_condition(leaves_2, condition, load(plane, 2 * BYTE_LANES))
        leaves_3 = _apply_condition(leaves_3, condition, load(plane, 3 * BYTE_LANES))
    store(task.leaves, 0, leaves_0)
    store(task.leaves, BYTE_LANES, leaves_1)
    store(task.leaves, 2 * BYTE_LANES, leaves_2)
    store(task.leaves, 3 * BYTE_LANES, leaves_3)
