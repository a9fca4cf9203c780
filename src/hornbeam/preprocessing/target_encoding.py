"""Target encoding of high-cardinality categorical columns.

A subset split needs many rows per category in its node; an encoding pools the rows of the entire table. To prevent
target leakage, a row's training value never depends on its own target. Forests and AdaBoost use cross-fitting: the
value comes from the other folds. A booster would learn to invert that, so it uses ordered target statistics, from the
preceding folds only (Prokhorenkova et al., 2018).

A column can have several encodings, called variants, which differ in their folds and in the class or output encoded.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.column_types import ColumnType
from hornbeam.data.dataset import Dataset
from hornbeam.data.derived_features import DerivedFeatures
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.data.schema import Column
from hornbeam.model_selection.units import RowUnits
from hornbeam.runtime.communicator import LOCAL_COMMUNICATOR, Communicator
from hornbeam.runtime.random import derive_seed
from hornbeam.tree.node_layout import MASK_CATEGORY_COUNT

MAX_UNENCODED_CATEGORIES = MASK_CATEGORY_COUNT  # a column with more is searched both by subsets and by its encoding
FOLD_COUNT, MIN_VARIANTS, MAX_VARIANTS = 5, 4, 12
MIN_SMOOTHING, MAX_SMOOTHING = 1.0, 100.0  # in rows
MIN_Z_SCORE = 2.5  # standard deviations by which the between-category sum of squares must exceed chance
OUTLIER_QUANTILE, OUTLIER_RANGE_FACTOR = 0.01, 2.0
ROUNDING_DECIMALS = 9  # keeps rounding errors from separating equal means


@dataclass(frozen=True)
class TargetEncodedTable:
    """A training table with its target encodings."""

    table: EncodedTable  # the input columns, followed by one column per encoding
    derived_features: DerivedFeatures

    def extend_dataset(self, dataset: Dataset) -> Dataset:
        """Return `dataset` with a numeric column per encoding after its own."""
        if not len(self.derived_features):
            return dataset
        columns = dataset.schema.columns + (Column("", ColumnType.NUMBER),) * len(self.derived_features)
        return replace(dataset, schema=replace(dataset.schema, columns=columns), table=self.table)

    def build_variant_columns(self, column_count: int) -> NDArray[np.int64]:
        """Return the column of `table` that replaces each input column, with shape (variant_count, column_count)."""
        encoded_columns = np.unique(self.derived_features.source_columns)
        variants = np.tile(
            np.arange(column_count),
            (len(self.derived_features) // len(encoded_columns) if len(encoded_columns) else 1, 1),
        )
        variants[:, encoded_columns] = column_count + np.arange(len(self.derived_features)).reshape(len(variants), -1)
        return variants

    def build_source_columns(self, column_count: int) -> NDArray[np.int64]:
        """Return the input column of each column of `table`, or an empty array if there are no encodings."""
        if not len(self.derived_features):
            return np.empty(0, np.int64)
        return np.append(np.arange(column_count), self.derived_features.source_columns)

    def repeat_encodings(self, copy_count: int) -> TargetEncodedTable:
        """Return a table in which the sequence of encodings and encoded columns occurs `copy_count` times."""
        rows = np.arange(self.table.row_count, dtype=np.int32)
        column_count = len(self.table.addresses)
        columns = [
            self.table.read_column(index, rows)
            for index in range(column_count - len(self.derived_features), column_count)
        ]
        derived_features = functools.reduce(DerivedFeatures.concatenate, [self.derived_features] * copy_count)
        return TargetEncodedTable(self.table.append_columns(columns * (copy_count - 1)), derived_features)


@dataclass(frozen=True)
class CategoryCodes:
    """A categorical column, coded as an encoding is indexed: known categories, then unseen, then missing."""

    column: int
    code_count: int  # the number of categories plus 2
    codes: NDArray[np.int32]  # per row

    @classmethod
    def from_table(
        cls, table: EncodedTable, column: int, category_count: int, rows: NDArray[np.int32]
    ) -> CategoryCodes:
        codes = np.nan_to_num(table.read_column(column, rows), nan=category_count + 1).astype(np.int32)
        return cls(column, category_count + 2, codes)


@dataclass(frozen=True)
class ColumnEncoding:
    """One numeric encoding of one categorical column."""

    column: int
    category_values: NDArray[np.float32]  # per code, computed from all rows; used in prediction
    training_values: NDArray[np.float32]  # per row, computed without the row itself; used in training


def pack_encodings(encodings: list[ColumnEncoding]) -> DerivedFeatures:
    """Concatenate the per-category values of `encodings` into the form that a model stores."""
    if not encodings:
        return DerivedFeatures()
    values = [encoding.category_values for encoding in encodings]
    columns = np.array([encoding.column for encoding in encodings], np.int64)
    return DerivedFeatures(columns, np.cumsum([0, *map(len, values)]), np.concatenate(values, dtype=np.float64))


@dataclass(frozen=True)
class TargetStatistics:
    """The targets and sample weights from which encodings are computed."""

    target: NDArray
    class_count: int  # 0 for regression
    weights: NDArray[np.float64]  # 0 excludes a row
    communicator: Communicator = LOCAL_COMMUNICATOR

    def encode_columns(
        self, columns: list[CategoryCodes], variant: int, folds: NDArray, fold_count: int, *, is_ordered: bool
    ) -> Iterator[ColumnEncoding]:
        """Yield an encoding of each of `columns`: the mean standardized target per category, shrunk toward 0.

        `variant` selects the class or output to encode. `folds` holds each row's fold. A row's training value is
        computed from the preceding folds if `is_ordered`, and otherwise from all other folds.
        """
        communicator = self.communicator
        weights = communicator.quantize_for_sum(
            self.weights
            * (communicator.allreduce_sum(np.count_nonzero(self.weights)) / communicator.sum_reproducibly(self.weights))
        )
        weighted_target = communicator.quantize_for_sum(weights * self._standardize_target(weights, variant))
        for column in columns:
            group_indices = column.codes.astype(np.intp) * fold_count + folds  # one group per (category, fold)
            sums = communicator.allreduce_sum(
                np.stack(
                    [
                        np.bincount(group_indices, values, column.code_count * fold_count)
                        for values in (weights, weighted_target)
                    ]
                )
            )
            sums = sums.reshape(2, -1, fold_count)
            category_weights, category_targets = category_sums = sums.sum(axis=2, keepdims=True)
            fold_weights, fold_targets = (sums.cumsum(axis=2) if is_ordered else category_sums) - sums
            smoothing = _estimate_smoothing(category_weights, category_targets)
            # Cross-fitted means use fewer rows. Less smoothing gives them the same spread as the final means.
            fold_means = fold_targets / (fold_weights + smoothing * (1 if is_ordered else 1 - 1 / fold_count))
            category_means = category_targets / (category_weights + smoothing)
            category_means, fold_means = (
                means.round(ROUNDING_DECIMALS).astype(np.float32).ravel() for means in (category_means, fold_means)
            )
            yield ColumnEncoding(column.column, category_means, fold_means[group_indices])

    def _standardize_target(self, weights: NDArray[np.float64], variant: int) -> NDArray[np.float64]:
        """Return the target of `variant`, scaled to a weighted mean of 0 and a variance of 1.

        Variants cycle through the class indicators, in order of decreasing frequency, or through the outputs.
        """
        communicator = self.communicator
        total_weight = self.communicator.sum_reproducibly(weights)
        if self.class_count:
            classes_by_frequency = np.argsort(
                -communicator.allreduce_sum(np.bincount(self.target, weights, self.class_count)), kind="stable"
            )
            values = (self.target == classes_by_frequency[variant % self.class_count]).astype(np.float64)
        else:
            values = self.target[:, variant % self.target.shape[1]]
        for _ in range(2):  # the second pass removes the rounding error that a large mean leaves
            values = values - communicator.sum_reproducibly(weights * values) / total_weight
        values /= max(communicator.allgather(np.abs(values[weights > 0]).max(initial=0))) or 1.0
        return values / (np.sqrt(communicator.sum_reproducibly(weights * np.square(values)) / total_weight) or 1.0)


def build_target_encoded_table(
    dataset: Dataset, seed: int, column_targets: dict[int, NDArray[np.float64]] | None = None
) -> TargetEncodedTable:
    """Cross-fit the high-cardinality columns of `dataset` for a forest or AdaBoost, with new folds for each variant.

    A column in `column_targets` encodes those values, of shape (weighted row count, outputs), instead of the target.
    """
    columns = np.flatnonzero(dataset.category_counts > MAX_UNENCODED_CATEGORIES)
    variant_count = min(max(dataset.class_count or dataset.target.shape[1], MIN_VARIANTS), MAX_VARIANTS)
    if not len(columns):
        return TargetEncodedTable(dataset.table, DerivedFeatures())
    rows = dataset.get_weighted_rows()
    units = RowUnits.from_dataset(dataset)
    generator = np.random.default_rng(derive_seed(seed) % (1 << 63))
    weights = np.ones(len(rows)) if dataset.weights is None else dataset.weights[rows]
    if units.is_copy is not None:  # the smoothing and the test against chance count the rows of positive weight
        weights = np.where(units.is_copy, 0.0, np.bincount(units.indices, weights / weights.max())[units.indices])
    target = dataset.target[rows] if dataset.class_count else clip_outliers(dataset.target[rows])
    statistics = TargetStatistics(target, dataset.class_count, weights)
    column_statistics = {
        column: TargetStatistics(values, 0, weights) for column, values in (column_targets or {}).items()
    }
    category_codes = [
        CategoryCodes.from_table(dataset.table, column, dataset.category_counts[column], rows)
        for column in columns.tolist()
    ]
    encodings: list[ColumnEncoding] = []
    for variant in range(variant_count):
        folds = _draw_folds(units, generator)
        groups = [(statistics, [codes for codes in category_codes if codes.column not in column_statistics])]
        groups += [
            (column_statistics[codes.column], [codes]) for codes in category_codes if codes.column in column_statistics
        ]
        variant_encodings = [
            encoding
            for group_statistics, group_codes in groups
            for encoding in group_statistics.encode_columns(group_codes, variant, folds, FOLD_COUNT, is_ordered=False)
        ]
        encodings += sorted(variant_encodings, key=lambda encoding: encoding.column)
    return TargetEncodedTable(append_encoded_columns(dataset.table, rows, encodings), pack_encodings(encodings))


def _draw_folds(units: RowUnits, generator: np.random.Generator) -> NDArray[np.integer]:
    """Return a random fold per row, which its copies share.

    The folds are not stratified, since AdaBoost's stumps then stall twice as often on many classes, and they ignore
    time, since all variants would have the same periods.
    """
    if units.is_copy is None:  # the out-of-bag importances of saved forests replay this draw
        return generator.integers(FOLD_COUNT, size=len(units.indices))
    shuffled_units = replace(units.ignore_time(), indices=generator.permutation(units.unit_count)[units.indices])
    return shuffled_units.assign_folds(FOLD_COUNT, int(generator.integers(1 << 62)))


def clip_outliers(target: NDArray[np.float64]) -> NDArray[np.float64]:
    """Clip values far outside each output's central range, whose variance would hide the effects of all categories."""
    low, high = np.quantile(target, [OUTLIER_QUANTILE, 1 - OUTLIER_QUANTILE], axis=0, method="nearest")
    with np.errstate(over="ignore"):
        margin = np.where(high > low, OUTLIER_RANGE_FACTOR * (high - low), np.inf)
        return np.clip(target, low - margin, high + margin)


def append_encoded_columns(
    table: EncodedTable, rows: NDArray[np.int32], encodings: list[ColumnEncoding]
) -> EncodedTable:
    """Return `table` with one more column per encoding, which holds its training values at `rows` and 0 elsewhere."""
    columns = np.zeros((len(encodings), table.row_count), np.float32)
    for column, encoding in zip(columns, encodings, strict=True):
        column[rows if len(rows) < len(column) else slice(None)] = encoding.training_values[: len(rows)]
    return table.append_columns(list(columns))


def _estimate_smoothing(weights: NDArray[np.float64], target_sums: NDArray[np.float64]) -> float:
    """Return the ratio of within-category to between-category variance, from a one-way analysis of variance.

    `weights` and `target_sums` are per category, for a standardized target. The result is infinite if the category
    means do not differ significantly. The encoding is then constant, and the column offers no split.
    """
    weights, target_sums = weights[weights > 0], target_sums[weights > 0]
    total_weight = weights.sum()
    explained_squares = (np.square(target_sums) / weights).sum()
    within_variance = max(total_weight - explained_squares, 0.0) / max(total_weight - len(weights), 1.0)
    between_variance = (explained_squares - (len(weights) - 1) * within_variance) / max(
        total_weight - np.square(weights).sum() / total_weight, 1.0
    )
    if between_variance <= 0 or explained_squares < within_variance * (
        len(weights) - 1 + MIN_Z_SCORE * np.sqrt(2 * len(weights))
    ):
        return np.inf
    return (
        float(np.clip(within_variance / between_variance, MIN_SMOOTHING, MAX_SMOOTHING))
        if len(weights) < total_weight - 0.5
        else np.inf
    )
