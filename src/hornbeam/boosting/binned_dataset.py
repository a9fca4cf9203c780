"""One machine's partition of the training data, binned to one byte per value. Boosting needs no raw column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, issparse, vstack

from hornbeam.data.dataset import Dataset
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.preprocessing.binning import BinMapper, bin_rows, find_bins, sample_binning_rows
from hornbeam.preprocessing.sparse_binning import bin_sparse_matrix, find_sparse_bins
from hornbeam.preprocessing.target_encoding import CategoryCodes
from hornbeam.runtime.threads import ThreadPool
from hornbeam.tree.node_layout import MASK_CATEGORY_COUNT

# The grower's bitsets are as wide as a packed bitmask, but also need a bit for MISSING_CODE.
MAX_BITSET_CATEGORIES = MASK_CATEGORY_COUNT - 1


@dataclass(frozen=True)
class Shard:
    """Binned rows with their targets. Rows of weight 0 are excluded, and the user's validation rows come last."""

    bin_mapper: BinMapper
    codes: Any  # a uint8 array or a CSR matrix, with one column per column of `bin_mapper`
    high_cardinality_columns: list[CategoryCodes]  # not in `codes`; see `CategoryFeatures`
    target: NDArray
    class_count: int  # 0 for regression
    weights: NDArray[np.float64] | None
    validation_row_count: int = 0

    @property
    def training_row_count(self) -> int:
        return len(self.target) - self.validation_row_count


def build_bin_mapper(
    sample: EncodedTable,
    category_counts: NDArray[np.int64],
    max_bins: int,
    thread_pool: ThreadPool,
    is_full_table: bool,
) -> BinMapper:
    """Compute the bins of all columns of `sample` except the high-cardinality categorical ones."""
    columns = np.flatnonzero(category_counts <= MAX_BITSET_CATEGORIES)
    sample = sample.select_columns(columns)
    mapper = find_bins(sample, category_counts[columns], max_bins, thread_pool, is_full_table=is_full_table)
    return replace(mapper, source_columns=columns)


def bin_dataset(dataset: Dataset, mapper: BinMapper, thread_pool: ThreadPool, *, as_sparse: bool = False) -> Shard:
    """Apply `mapper` to the rows of `dataset` that have a positive weight."""
    rows = dataset.get_weighted_rows()
    row_selector = rows if len(rows) < len(dataset.target) else slice(None)
    if as_sparse:
        codes = bin_sparse_matrix(mapper, _to_sparse_matrix(dataset.table)[row_selector])
    else:
        codes = bin_rows(mapper, dataset.table, rows, thread_pool)
    high_cardinality_columns = [
        CategoryCodes.from_table(dataset.table, column, dataset.category_counts[column], rows)
        for column in np.flatnonzero(dataset.category_counts > MAX_BITSET_CATEGORIES).tolist()
    ]
    weights = None if dataset.weights is None else dataset.weights[row_selector]
    return Shard(mapper, codes, high_cardinality_columns, dataset.target[row_selector], dataset.class_count, weights)


def _to_sparse_matrix(table: EncodedTable) -> Any:
    if table.is_sparse:
        return table.referents["data"]
    rows = np.arange(table.row_count, dtype=np.int32)
    return csr_matrix(np.column_stack([table.read_column(column, rows) for column in range(len(table.addresses))]))


def concatenate_shards(shards: Sequence[Shard], validation_row_count: int) -> Shard:
    """Concatenate `shards`, which have the same bins. The last `validation_row_count` rows are validation rows."""
    weights = [np.ones(len(shard.target)) if shard.weights is None else shard.weights for shard in shards]
    columns = zip(*(shard.high_cardinality_columns for shard in shards), strict=True)
    return Shard(
        shards[0].bin_mapper,
        (vstack if issparse(shards[0].codes) else np.concatenate)([shard.codes for shard in shards]),
        [replace(chunks[0], codes=np.concatenate([chunk.codes for chunk in chunks])) for chunks in columns],
        np.concatenate([shard.target for shard in shards]),
        shards[0].class_count,
        None if all(shard.weights is None for shard in shards) else np.concatenate(weights),
        validation_row_count,
    )


def build_shard(dataset: Dataset, validation: Dataset | None, max_bins: int, thread_pool: ThreadPool) -> Shard:
    """Return the only shard of a single-machine fit: compute bins from `dataset`, and apply them to `validation`."""
    rows = dataset.get_weighted_rows()
    category_counts = dataset.category_counts
    if as_sparse := bool(dataset.table.is_sparse):
        mapper = find_sparse_bins(_to_sparse_matrix(dataset.table.select_rows(rows)), max_bins, thread_pool)
    else:
        sample = dataset.table.select_rows(rows[sample_binning_rows(len(rows), len(category_counts))])
        mapper = build_bin_mapper(sample, category_counts, max_bins, thread_pool, sample.row_count == len(rows))
    shard = bin_dataset(dataset, mapper, thread_pool, as_sparse=as_sparse)
    if validation is None:
        return shard
    validation_shard = bin_dataset(validation, mapper, thread_pool, as_sparse=as_sparse)
    return concatenate_shards([shard, validation_shard], len(validation_shard.target))
