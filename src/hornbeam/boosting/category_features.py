"""The features that a booster derives from each high-cardinality column: wide bins, target statistics and counts."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hornbeam.boosting.binned_dataset import Shard
from hornbeam.boosting.booster import TrainingData
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.growers.histogram.state import BinnedMatrix
from hornbeam.growers.histogram.workspace import create_binned_matrix
from hornbeam.model_selection.roles import UNUSED, VALIDATION
from hornbeam.model_selection.units import RowUnits
from hornbeam.preprocessing.binning import bin_rows, find_bins
from hornbeam.preprocessing.category_binning import MIN_FREQUENT_ROWS, WideColumns, bin_wide_columns
from hornbeam.preprocessing.target_encoding import CategoryCodes, ColumnEncoding, TargetStatistics
from hornbeam.runtime.random import derive_seed
from hornbeam.runtime.threads import ThreadPool

MIN_ENCODING_FOLDS, MAX_ENCODING_FOLDS, MAX_VARIANTS = 4, 32, 8
MAX_ENCODING_BINS = 64  # an encoding is a noisy estimate, so finer bins would only slow the search


@dataclass(frozen=True)
class CategoryFeatures:
    """The part of these features that all boosters share."""

    shard: Shard
    units: RowUnits
    data: TrainingData
    global_row_count: int
    row_counts: list[NDArray[np.int64]]  # per column and code: the training rows on all machines, without copies
    statistics: TargetStatistics
    wide_columns: WideColumns

    @classmethod
    def from_shard(cls, shard: Shard, units: RowUnits, data: TrainingData, global_row_count: int) -> CategoryFeatures:
        target, columns, row_count = data.target, shard.high_cardinality_columns, shard.training_row_count
        communicator = target.communicator
        counted_rows = slice(None) if units.is_copy is None else ~units.is_copy  # oversampling would reveal the class
        row_counts = [
            communicator.allreduce_sum(np.bincount(column.codes[:row_count][counted_rows], minlength=column.code_count))
            for column in columns
        ]
        values = shard.target
        if data.objective.is_robust:  # one outlier must not determine the statistics either, so they average ranks
            sample = np.sort(np.concatenate(communicator.allgather(values[target.sample_rows, 0])))
            values = np.searchsorted(sample, values).astype(np.float64)
        weights = np.ones(len(values)) if target.weights is None else target.weights.copy()
        weights[row_count:] = 0
        statistics = TargetStatistics(values, shard.class_count, weights, communicator)
        return cls(shard, units, data, global_row_count, row_counts, statistics, bin_wide_columns(columns, row_counts))

    def compute_encodings(self, roles: NDArray[np.uint8], seed: int) -> list[ColumnEncoding]:
        """Return one booster's ordered target statistics, and then a count encoding, for each column.

        Each row is encoded from the targets of the folds before its own. The validation rows form an additional fold
        after those of the training rows, and the unused rows a last one.
        """
        shard = self.shard
        columns = shard.high_cardinality_columns
        rows_per_code = self.global_row_count / max(column.code_count for column in columns)
        fold_count = min(max(int(4 * rows_per_code), MIN_ENCODING_FOLDS), MAX_ENCODING_FOLDS)
        encodings: list[ColumnEncoding] = []
        for variant in range(min(shard.class_count, MAX_VARIANTS) if shard.class_count > 2 else 1):
            folds = np.pad(
                self.units.assign_folds(fold_count, derive_seed(seed, variant)), (0, shard.validation_row_count)
            )
            folds[roles == VALIDATION] = fold_count
            folds[roles == UNUSED] = fold_count + 1
            encodings += self.statistics.encode_columns(columns, variant, folds, fold_count + 2, is_ordered=True)
        generator = np.random.default_rng(seed % (1 << 63))
        for column, counts in zip(columns, self.row_counts, strict=True):
            encodings.append(_encode_counts(column, counts, shard.training_row_count, generator))
        return encodings

    def build_binned_matrix(
        self, encodings: list[ColumnEncoding], column_count: int, max_bins: int, thread_pool: ThreadPool
    ) -> BinnedMatrix:
        """Return the binned matrix of the shard, extended by `encodings` and the wide columns."""
        shard, target = self.shard, self.data.target
        sample_columns = [
            np.concatenate(target.communicator.allgather(encoding.training_values[target.sample_rows]))
            for encoding in encodings
        ]
        sample = EncodedTable.from_columns(sample_columns, len(sample_columns[0]))
        mapper = find_bins(
            sample,
            np.zeros(len(encodings), np.int64),
            min(max_bins, MAX_ENCODING_BINS),
            thread_pool,
            is_full_table=False,
        )
        rows = np.arange(len(shard.target), dtype=np.int32)
        table = EncodedTable.from_columns([encoding.training_values for encoding in encodings], len(rows))
        codes = np.hstack([shard.codes, bin_rows(mapper, table, rows, thread_pool)])
        # In a packed tree, derived features are numbered after the `column_count` input columns.
        mapper = shard.bin_mapper.concatenate(replace(mapper, source_columns=column_count + mapper.source_columns))
        return create_binned_matrix(mapper, codes, self.global_row_count, self.wide_columns)


def _encode_counts(
    column: CategoryCodes, counts: NDArray[np.int64], training_row_count: int, generator: np.random.Generator
) -> ColumnEncoding:
    """Encode each category by its number of training rows.

    For a rare category, a training row is excluded from its count, as a new row is. A frequent category has the same
    value in both, since a threshold may single it out. A random fraction breaks the ties of a balanced design.
    """
    is_frequent = counts >= MIN_FREQUENT_ROWS
    values = (counts + is_frequent * generator.random(len(counts))).astype(np.float32)
    training_values = values[column.codes]
    training_values[:training_row_count] -= ~is_frequent[column.codes[:training_row_count]]
    return ColumnEncoding(column.column, values, training_values)
