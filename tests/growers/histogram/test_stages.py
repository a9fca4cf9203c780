"""Histogram building, subtraction and split search, against naive NumPy references.

Each test grows one tree and inspects the growers. A leaf that could still be split keeps its histogram.
"""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from boosting.factories import create_booster, create_target
from scipy.sparse import csr_matrix

from hornbeam.data.bin_edges import MISSING_CODE
from hornbeam.growers.histogram import builder, workspace
from hornbeam.growers.histogram.state import MISSING_BIN_OFFSET, NO_SLOT, Node, SplitInfo

ROW_COUNT = 1501
IS_VALIDATION = np.arange(ROW_COUNT) % 7 == 0


def make_table(storage, column_count):
    """Return a matrix with missing values, and a target. Unless `storage` is "dense", most values are 0."""
    rng = np.random.default_rng(0)
    X = rng.integers(-4, 9, (ROW_COUNT, column_count)).astype(np.float64)
    X[rng.random(X.shape) < 0.1] = np.nan
    if storage != "dense":
        X[:, 3:] *= rng.random((ROW_COUNT, column_count - 3)) < 0.1
        X[np.isnan(X) & (rng.random(X.shape) < 0.9)] = 0
    y = np.nan_to_num(X[:, :5], nan=-6) @ rng.uniform(0.5, 1, 5) + rng.standard_normal(ROW_COUNT)
    return csr_matrix(X) if storage == "sparse" else X, y


def read_structs(struct_class, words, count, stride=None):
    structs = [struct_class() for _ in range(count)]
    for struct, struct_words in zip(structs, words.reshape(-1, stride or struct_class.word_count), strict=False):
        struct.words[: struct.word_count] = struct_words[: struct.word_count].tolist()
    return structs


def read_codes(binned):
    if not binned.is_sparse:
        return binned.codes
    entries = binned.csr_entries
    shape = binned.row_count, binned.column_count
    stored = csr_matrix((entries.values, entries.indices, entries.offsets), shape).toarray().astype(int)
    return np.where(stored, stored - 1, binned.default_codes)


def grow_tree(X, y, **parameters):
    """Grow one weighted tree, and return its growers, codes, quantized rows, nodes, splits and each node's rows."""
    weights = np.random.default_rng(1).uniform(0.5, 2, ROW_COUNT)
    booster = create_booster(X, create_target(y, weights=weights), is_validation=IS_VALIDATION, **parameters)
    gradients, hessians = booster._states[0].gradients[0].T.astype(np.float64)
    booster.update(1)
    growers = [state.grower for state in booster._states]
    grower, node_count = growers[0], growers[0].tree.node_count
    quantized_hessians = (hessians * grower.hessian_scale).astype(np.int64) + 1
    nodes_per_thread = [read_structs(Node, thread.tree.nodes, node_count) for thread in growers]
    return SimpleNamespace(
        growers=growers,
        codes=read_codes(grower.binned),
        row_words=np.column_stack(
            [(gradients * grower.gradient_scale).astype(np.int64), (quantized_hessians << grower.binned.count_bits) + 1]
        ),
        nodes=nodes_per_thread[0],
        splits=read_structs(SplitInfo, grower.tree.splits, node_count, grower.binned.split_words),
        left_bitsets=grower.tree.splits[SplitInfo.word_count :: grower.binned.split_words],
        node_rows=[
            np.concatenate([grower.row_indices[node.start : node.end] for node in copies])
            for copies in zip(*nodes_per_thread, strict=True)
        ],
    )


def assert_histogram_matches_rows(tree, grower, node_index, column):
    binned, pool, rows = grower.binned, grower.pool, tree.node_rows[node_index]
    expected = np.zeros((binned.bin_counts[column] + 1, 2), np.int64)
    np.add.at(expected, tree.codes[rows, column], tree.row_words[rows])
    start = tree.nodes[node_index].histogram_slot * pool.slot_size + binned.histogram_offsets[column] - pool.base_offset
    bins = pool.histograms[start + MISSING_BIN_OFFSET :][: expected.size].reshape(-1, 2)
    is_valid = np.ones(len(bins), bool)
    if binned.is_sparse:  # bins are valid only if the node has entries, and the bin of zero only if it was searched
        stored_count = np.count_nonzero(tree.codes[rows, column] != binned.default_codes[column])
        is_valid[:] = stored_count > 0
        is_valid[binned.default_codes[column]] = stored_count >= grower.config.min_samples_leaf
    np.testing.assert_array_equal(bins[is_valid], expected[is_valid])


@pytest.mark.parametrize(
    ("thread_count", "rows_per_bin"), [(1, 1), (3, 0), (3, 10**9)], ids=["serial", "data-parallel", "feature-parallel"]
)
@pytest.mark.parametrize(
    ("storage", "column_count"),
    [("dense", 6), ("dense", builder.COLUMNS_PER_BLOCK + 3), ("indexed", 90), ("sparse", 40)],
)
def test_histograms_equal_sums_over_rows(storage, column_count, thread_count, rows_per_bin, monkeypatch):
    monkeypatch.setattr(workspace, "MIN_WORK_PER_THREAD", 1)
    monkeypatch.setattr(workspace, "DATA_PARALLEL_ROWS_PER_BIN", rows_per_bin)
    tree = grow_tree(
        *make_table(storage, column_count), thread_count=thread_count, max_leaf_nodes=9, min_samples_leaf=5
    )
    binned = tree.growers[0].binned
    assert len(tree.growers) == thread_count
    assert binned.is_sparse == (storage == "sparse")
    assert (len(binned.referents.get("non_default_starts", ())) > 0) == (storage == "indexed")
    node_indices = [index for index, node in enumerate(tree.nodes) if node.histogram_slot != NO_SLOT]
    # Siblings are adjacent, and the histogram of the larger one comes from subtraction.
    sibling_sizes = [len(tree.node_rows[index + 1 if index % 2 else index - 1]) for index in node_indices]
    assert {len(tree.node_rows[index]) > size for index, size in zip(node_indices, sibling_sizes, strict=True)} == {
        0,
        1,
    }
    for grower, node_index in itertools.product(tree.growers, node_indices):
        for column in range(grower.assignment.column_start, grower.assignment.column_end):
            assert_histogram_matches_rows(tree, grower, node_index, column)
    for node, rows in zip(tree.nodes, tree.node_rows, strict=True):
        assert [node.sum_gradients, node.hessian_and_count] == tree.row_words[rows].sum(axis=0).tolist()
    np.testing.assert_array_equal(np.sort(tree.node_rows[0]), np.flatnonzero(~IS_VALIDATION))


def compute_gain(tree, rows, goes_left):
    """Return the second-order gain of a partition of `rows` in quantized units, or 0 if a side is too small."""
    grower = tree.growers[0]
    if min(goes_left.sum(), (~goes_left).sum()) < grower.config.min_samples_leaf:
        return 0.0
    sums = [tree.row_words[subset].sum(axis=0) for subset in (rows[goes_left], rows[~goes_left], rows)]
    left, right, parent = (float(gradient) ** 2 / (hessian + grower.scaled_l2) for gradient, hessian in sums)
    return left + right - parent


def apply_split(tree, rows, node_index):
    split = tree.splits[node_index]
    codes = tree.codes[rows, split.column].astype(np.int64)
    if tree.growers[0].binned.is_categorical[split.column]:
        return tree.left_bitsets[node_index] >> codes & 1 == 1
    return np.where(codes == MISSING_CODE, bool(split.missing_goes_left), codes <= split.threshold_bin + 1)


def assert_splits_are_optimal(tree, enumerate_partitions):
    internal_nodes = [index for index, node in enumerate(tree.nodes) if node.left_child]
    assert len(internal_nodes) == tree.growers[0].config.max_leaves - 1
    for index in internal_nodes:
        rows, split = tree.node_rows[index], tree.splits[index]
        max_gain = max(compute_gain(tree, rows, goes_left) for goes_left in enumerate_partitions(tree.codes[rows]))
        goes_left = apply_split(tree, rows, index)
        assert split.gain == pytest.approx(max_gain, rel=1e-6)
        assert compute_gain(tree, rows, goes_left) == pytest.approx(max_gain, rel=1e-9)
        np.testing.assert_array_equal(np.sort(tree.node_rows[tree.nodes[index].left_child]), np.sort(rows[goes_left]))


@pytest.mark.parametrize(("min_samples_leaf", "l2_regularization"), [(1, 0.0), (120, 0.0), (10, 50.0)])
@pytest.mark.parametrize(("storage", "column_count"), [("dense", 6), ("indexed", 30), ("sparse", 8)])
def test_numeric_split_has_maximum_gain(storage, column_count, min_samples_leaf, l2_regularization):
    def enumerate_thresholds(codes):
        for column, missing_goes_left in itertools.product(codes.T, (False, True)):
            for code in np.unique(column):
                yield np.where(column == MISSING_CODE, missing_goes_left, column <= code)

    X, y = make_table(storage, column_count)
    tree = grow_tree(X, y, max_leaf_nodes=6, min_samples_leaf=min_samples_leaf, l2_regularization=l2_regularization)
    assert_splits_are_optimal(tree, enumerate_thresholds)


def test_unsmoothed_categorical_split_has_maximum_gain_over_all_subsets():
    def enumerate_subsets(codes):
        for column, subset in itertools.product(codes.T.astype(np.int64), range(1, 2**6)):
            yield subset >> column & 1 == 1

    rng = np.random.default_rng(0)
    categories = rng.integers(7, size=(ROW_COUNT, 2))
    y = rng.standard_normal(7)[categories].sum(axis=1) + rng.standard_normal(ROW_COUNT)
    X = np.where(categories == 6, np.nan, categories)
    tree = grow_tree(X, y, category_count=6, max_leaf_nodes=6, min_samples_leaf=1, category_smoothing=0.0)
    assert_splits_are_optimal(tree, enumerate_subsets)


def test_threshold_is_centered_in_run_of_empty_bins():
    values = np.where(IS_VALIDATION, 1 + np.arange(ROW_COUNT) % 6, 7 * (np.arange(ROW_COUNT) % 2))
    tree = grow_tree(values[:, None].astype(np.float64), values, max_leaf_nodes=2)
    assert tree.splits[0].threshold_bin == 3  # only bins 0 and 7 have training rows
