"""Partitioned tables: one-pass inference of the global schema, and encoding of each partition as a dataset."""

from contextlib import suppress
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed
from distributed import Client
from numpy.typing import NDArray

from hornbeam.data import targets
from hornbeam.data.column_types import ColumnType
from hornbeam.data.columns import factorize_cells
from hornbeam.data.dataset import Dataset
from hornbeam.data.dataset_builder import DatasetBuilder
from hornbeam.data.fingerprint import compute_row_hashes, select_fingerprint_indices
from hornbeam.data.labels import find_class_indices, merge_classes
from hornbeam.data.schema import MAX_ROWS, Column, Schema, describe_numeric_column, sort_categories
from hornbeam.data.target_schema import TargetSchema
from hornbeam.data.type_inference import parse_cell_type
from hornbeam.exceptions import InputError

Partition = tuple[Any, ...]  # X, y, sample_weight, and optionally groups


@dataclass(frozen=True)
class _PartitionSummary:
    """The schema and target statistics of one partition."""

    schema: Schema
    target_schema: TargetSchema
    output_count: int
    row_count: int
    has_groups: bool
    class_counts: NDArray[np.int64]  # rows with positive weight per class; one entry for regression
    weight_totals: NDArray[np.float64]  # total weight of the same rows
    weight_range: tuple[float, float]  # the smallest and the largest positive weight


def _is_empty(partition: Partition) -> bool:
    """Return whether `partition` has no rows with positive weight."""
    return partition[0].shape[0] == 0 or (partition[2] is not None and not np.any(np.asarray(partition[2])))


def _summarize_partition(builder: DatasetBuilder, partition: Partition) -> _PartitionSummary | None:
    """Validate and summarize `partition`; return None if it is empty."""
    if _is_empty(partition):
        return None
    dataset = replace(builder, class_weight=None).build_dataset(*partition)  # class weights depend on all partitions
    rows = dataset.get_weighted_rows()
    labels = dataset.target[rows] if dataset.class_count else np.zeros(len(rows), np.intp)
    weight_totals = np.bincount(labels, None if dataset.weights is None else dataset.weights[rows]).astype(np.float64)
    return _PartitionSummary(
        dataset.schema,
        dataset.target_schema,
        dataset.output_count,
        dataset.row_count,
        dataset.groups is not None,
        np.bincount(labels),
        weight_totals,
        (1.0, 1.0) if dataset.weights is None else targets.compute_weight_range(dataset.weights),
    )


@dataclass(frozen=True)
class PartitionedTable:
    """The global schema and statistics of a partitioned table. It holds no rows, so it is cheap to send to workers."""

    builder: DatasetBuilder
    schema: Schema
    target_schema: TargetSchema
    output_count: int
    class_weights: NDArray[np.float64] | None
    row_count: int
    has_groups: bool
    partition_sizes: NDArray[np.int64]  # number of rows with positive weight in each partition

    def create_empty_dataset(self) -> Dataset:
        return Dataset.create_empty(self.schema, self.target_schema, self.output_count)

    def encode_partition(self, partition: Partition, suffix: str = "") -> Dataset:
        """Encode `partition` with the global schema and apply the class weights. `suffix` is used in errors."""
        dataset = self.builder.encode_like(self.create_empty_dataset(), *partition, suffix=suffix)
        if self.class_weights is None:
            return dataset
        # Unlike a full table, a partition may be left without a positive weight.
        weights = self.class_weights[dataset.target] * (1.0 if dataset.weights is None else dataset.weights)
        return replace(dataset, weights=weights)

    def to_local_indices(self, global_indices: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        """Split sorted `global_indices` into local indices per partition. Both count only rows with positive weight."""
        ends = np.cumsum(self.partition_sizes)
        index_groups = np.split(global_indices, np.searchsorted(global_indices, ends[:-1]))
        return [indices - start for indices, start in zip(index_groups, ends - self.partition_sizes, strict=True)]

    def with_fingerprint(self, hashes: list[NDArray[np.int32]]) -> PartitionedTable:
        """Return a copy whose schema has the fingerprint assembled from each partition's row `hashes`."""
        fingerprint = np.concatenate([[self.partition_sizes.sum()], *hashes]).astype(np.int32)
        return replace(self, schema=replace(self.schema, fingerprint=fingerprint))

    def get_fingerprint_indices(self) -> list[NDArray[np.int64]]:
        """Return, for each partition, the local indices of the rows that the fingerprint hashes."""
        return self.to_local_indices(select_fingerprint_indices(int(self.partition_sizes.sum())))


def hash_partition_rows(dataset: Dataset, indices: NDArray[np.int64]) -> NDArray[np.int32]:
    """Return the hashes of the rows at `indices`, which count only rows with positive weight."""
    return compute_row_hashes(dataset.table, dataset.get_weighted_rows()[indices])


def scan_partitions(
    client: Client, builder: DatasetBuilder, partitions: list[Delayed]
) -> tuple[PartitionedTable, list[Delayed]]:
    """Summarize every partition and merge the summaries into a global schema, classes and class weights.

    Return the table description and the partitions that have rows with positive weight. If a column is categorical in
    only some partitions, the scan is repeated with that column declared categorical.
    """
    summaries = client.compute(
        [dask.delayed(_summarize_partition)(builder, partition) for partition in partitions], sync=True
    )
    partitions = [partition for partition, summary in zip(partitions, summaries, strict=True) if summary]
    summaries = list(filter(None, summaries))
    if not summaries:
        raise InputError("X has no rows with positive weight.")
    if any(summary.schema.names != summaries[0].schema.names for summary in summaries):
        raise InputError("All partitions of X must have the same columns.")
    column_variants = list(zip(*(summary.schema.columns for summary in summaries), strict=True))
    column_variants = [_parse_text_variants(variants, summaries[0].target_schema) for variants in column_variants]
    column_types = [{column.column_type for column in variants} for variants in column_variants]
    if any(ColumnType.CATEGORY in types and len(types) > 1 for types in column_types):
        is_categorical = [ColumnType.CATEGORY in types for types in column_types]
        return scan_partitions(client, replace(builder, categorical_features=is_categorical), partitions)

    weight_bounds = [bound for summary in summaries for bound in summary.weight_range]
    targets.validate_weight_range(min(weight_bounds), max(weight_bounds), "sample_weight")
    first = summaries[0]
    class_weights = None
    sizes = [summary.class_counts.sum() for summary in summaries]
    schema = replace(first.schema, columns=tuple(map(_merge_column, column_variants)))
    target_schema = first.target_schema
    if target_schema.is_classification:
        classes = merge_classes([summary.target_schema.classes for summary in summaries])
        class_indices = [find_class_indices(classes, summary.target_schema.classes) for summary in summaries]
        weight_totals = np.concatenate([summary.weight_totals for summary in summaries])
        class_weights = targets.compute_class_weights(
            builder.class_weight, classes, np.concatenate(class_indices), weight_totals
        )
        if class_weights is not None:
            targets.apply_class_weights(class_weights, np.arange(len(classes)), None)
            sizes = [
                summary.class_counts[class_weights[indices] > 0].sum()
                for summary, indices in zip(summaries, class_indices, strict=True)
            ]
        target_schema = replace(target_schema, classes=classes)
    row_count = sum(summary.row_count for summary in summaries)
    if row_count > MAX_ROWS:
        raise InputError(f"X has {row_count:,} rows, and the limit is {MAX_ROWS:,}.")
    table = PartitionedTable(
        builder,
        schema,
        target_schema,
        first.output_count,
        class_weights,
        row_count,
        first.has_groups,
        np.array([size for size in sizes if size]),
    )
    return table, [partition for partition, size in zip(partitions, sizes, strict=True) if size]


def _parse_text_variants(variants: tuple[Column, ...], target_schema: TargetSchema) -> tuple[Column, ...]:
    """Give each categorical variant of a column the type of the others, if all its categories are text of that type.

    A partition of a column of decimal numbers or dates as text can have only integers, or only blanks.
    """
    column_types = {variant.column_type for variant in variants}
    if ColumnType.CATEGORY not in column_types or column_types.isdisjoint((ColumnType.NUMBER, ColumnType.DATE)):
        return variants
    column_type = ColumnType.DATE if ColumnType.DATE in column_types else ColumnType.NUMBER
    if column_type == ColumnType.NUMBER and all(
        variant.resolution for variant in variants if variant.column_type == column_type
    ):
        return variants  # the other partitions have only integers or missing values
    if any(parse_cell_type(name) not in (column_type, None) for variant in variants for name in variant.categories):
        return variants

    def parse_categories(variant: Column) -> Column:
        column, values = describe_numeric_column(variant.name, factorize_cells(list(variant.categories)), column_type)
        if not target_schema.is_regression:
            return column
        low, high = (float(ufunc.reduce(values, initial=np.nan)) for ufunc in (np.fmin, np.fmax))
        return replace(column, min_value=low, max_value=high)

    return tuple(
        parse_categories(variant) if variant.column_type == ColumnType.CATEGORY else variant for variant in variants
    )


def _merge_column(variants: tuple[Column, ...]) -> Column:
    """Merge the per-partition `variants` of one column.

    A column with only missing values in a partition is inferred as numeric there, so any other type takes precedence.
    """
    column_type = next(
        (variant.column_type for variant in variants if variant.column_type != ColumnType.NUMBER), ColumnType.NUMBER
    )
    if any(variant.is_ordered for variant in variants):
        return Column(variants[0].name, column_type, _merge_ordered_categories(variants), resolution=1.0)
    categories = sort_categories({name for variant in variants for name in variant.categories})
    low = np.fmin.reduce([variant.min_value for variant in variants])
    high = np.fmax.reduce([variant.max_value for variant in variants])
    step = min(variant.resolution for variant in variants if variant.column_type == column_type)
    return Column(variants[0].name, column_type, categories, step, float(low), float(high))


def _merge_ordered_categories(variants: tuple[Column, ...]) -> tuple[str, ...]:
    """Return the categories of all `variants` in their declared order. Raise `InputError` unless that is unique."""
    sorter = TopologicalSorter[str]()
    adjacent_pairs = set()
    for variant in dict.fromkeys(variants):
        for category in variant.categories:
            sorter.add(category)
        for lower, upper in pairwise(variant.categories if variant.is_ordered else ()):
            sorter.add(upper, lower)
            adjacent_pairs.add((lower, upper))
    with suppress(CycleError):
        categories = tuple(sorter.static_order())
        if adjacent_pairs.issuperset(pairwise(categories)):
            return categories
    raise InputError(
        f"The partitions of X do not declare one order for the categories of column {variants[0].name!r}. Convert it "
        "with astype(pandas.CategoricalDtype(categories, ordered=True))."
    )
