"""Row partition and code gathering against NumPy indexing."""

import numpy as np
import pytest

from hornbeam.growers.row_partition import PREFETCH_DISTANCE, ROWS_PER_VECTOR, gather_codes, partition_rows
from hornbeam.runtime.jit import Bytes, Floats, Int32s, Struct, kernel
from hornbeam.runtime.jit.simd import BYTE_LANES

SENTINEL = 99  # fills the elements after a node's range, which belong to other nodes


class PartitionTask(Struct):
    row_count: int
    rows: Int32s
    pairs: Floats
    goes_right: Bytes
    scratch_rows: Int32s
    scratch_pairs: Floats


class GatherTask(Struct):
    codes: Bytes
    stride: int
    rows: Int32s
    gathered_codes: Bytes


@kernel
def run_partition(task):
    rows = task.rows[: task.row_count]
    return partition_rows(rows, task.pairs, task.goes_right, task.scratch_rows, task.scratch_pairs)


@kernel
def run_gather(task):
    gather_codes(task.codes, task.stride, task.rows, task.gathered_codes)


def append_sentinels(array):
    return np.append(array, np.full(BYTE_LANES, SENTINEL, array.dtype))


def assert_stable_partition(goes_right, has_pairs):
    row_count = len(goes_right)
    rng = np.random.default_rng(row_count)
    rows = rng.permutation(row_count).astype(np.int32)
    pairs = rng.standard_normal((row_count, 2))
    task = PartitionTask(
        row_count=row_count,
        rows=append_sentinels(rows),
        pairs=append_sentinels(pairs) if has_pairs else np.empty(0),
        goes_right=append_sentinels(goes_right.astype(np.uint8)),
        scratch_rows=append_sentinels(np.zeros_like(rows)),
        scratch_pairs=append_sentinels(np.zeros_like(pairs)),
    )
    order = np.argsort(goes_right, kind="stable")
    assert run_partition(task) == np.count_nonzero(goes_right == 0)
    np.testing.assert_array_equal(task.rows, append_sentinels(rows[order]))
    np.testing.assert_array_equal(task.pairs, append_sentinels(pairs[order]) if has_pairs else [])
    np.testing.assert_array_equal(task.scratch_rows[row_count:], SENTINEL)
    np.testing.assert_array_equal(task.scratch_pairs[2 * row_count :], SENTINEL)


@pytest.mark.parametrize("has_pairs", [False, True])
@pytest.mark.parametrize("right_fraction", [0, 0.1, 0.5, 0.9, 1])
@pytest.mark.parametrize("row_count", [0, 1, ROWS_PER_VECTOR - 1, ROWS_PER_VECTOR, ROWS_PER_VECTOR + 1, 64, 1003])
def test_partition_rows_is_stable_and_stays_within_node(row_count, right_fraction, has_pairs):
    assert_stable_partition(np.random.default_rng(0).random(row_count) < right_fraction, has_pairs)


def test_partition_rows_handles_every_branch_mask_of_a_vector():
    masks = np.arange(1 << ROWS_PER_VECTOR)
    assert_stable_partition((masks[:, None] >> np.arange(ROWS_PER_VECTOR) & 1).ravel(), has_pairs=True)


@pytest.mark.parametrize("stride", [1, 7])
@pytest.mark.parametrize("row_count", [0, 4, PREFETCH_DISTANCE, PREFETCH_DISTANCE + 4, 400])
def test_gather_codes_matches_indexing(row_count, stride):
    rng = np.random.default_rng(row_count)
    codes = rng.integers(256, size=(500, stride), dtype=np.uint8)
    rows = rng.integers(500, size=row_count, dtype=np.int32)
    gathered_codes = append_sentinels(np.zeros(row_count, np.uint8))
    run_gather(GatherTask(codes=codes, stride=stride, rows=rows, gathered_codes=gathered_codes))
    np.testing.assert_array_equal(gathered_codes, append_sentinels(codes[rows, 0]))
