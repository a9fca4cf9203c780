"""Division of rows into chunks."""

import pytest

from hornbeam.inference.chunks import RowChunks


@pytest.mark.parametrize(
    ("row_count", "options", "expected"),
    [
        pytest.param(0, {}, [], id="no rows"),
        pytest.param(10, {}, [(0, 4), (4, 8), (8, 10)], id="one chunk per thread"),
        pytest.param(10, {"min_thread_cost": 5}, [(0, 5), (5, 10)], id="work for two threads"),
        pytest.param(10, {"alignment": 8}, [(0, 8), (8, 10)], id="aligned"),
        pytest.param(10, {"max_chunk_size": 3}, [(0, 3), (3, 6), (6, 9), (9, 10)], id="bounded size"),
        pytest.param(2, {"max_chunk_size": 0}, [(0, 1), (1, 2)], id="at least one row"),
    ],
)
def test_chunks_partition_rows(row_count, options, expected):
    bounds = []
    chunks = RowChunks(row_count, 3, **{"row_cost": 1, "min_thread_cost": 1, "max_chunk_size": 100} | options)
    chunks.run(lambda start, end: bounds.append((start, end)))
    assert sorted(bounds) == expected
