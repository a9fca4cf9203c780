"""What fold assignment needs to know about each row of positive weight, in a few bytes per row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.column_types import ColumnType
from hornbeam.data.dataset import Dataset
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.data.row_hashes import hash_rows

MAX_DISCRETE_VALUES = 64  # a numeric column with more distinct values is continuous
MAX_DISCRETE_COLUMNS, PROBE_ROWS = 32, 256


@dataclass(frozen=True)
class RowSummary:
    """Hashes, labels, weights and dates of the rows, and the distinct values of the columns."""

    feature_hashes: NDArray[np.int64]
    targets: NDArray[np.integer]  # class indices, or hashes of the regression targets
    class_count: int  # 0 in regression
    weights: NDArray[np.float64] | None
    groups: NDArray[np.int64] | None
    dates: dict[str, NDArray[np.float64]]  # by column name
    column_values: list[NDArray[np.float64]] | None  # None unless the table has few columns, all of them discrete

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> RowSummary:
        rows = dataset.get_weighted_rows()
        is_regression = dataset.target_schema.is_regression
        return cls(
            hash_rows(dataset.table, rows),
            hash_rows(EncodedTable.from_matrix(dataset.target), rows) if is_regression else dataset.target[rows],
            dataset.class_count,
            None if dataset.weights is None else dataset.weights[rows],
            None if dataset.groups is None else dataset.groups[rows],
            {
                column.name: dataset.table.read_column(index, rows)
                for index, column in enumerate(dataset.schema.columns)
                if column.column_type == ColumnType.DATE
            },
            _find_column_values(dataset, rows),
        )

    @classmethod
    def concatenate(cls, summaries: Sequence[RowSummary], is_categorical: NDArray[np.bool_]) -> RowSummary:
        """Return the summary of a table from those of its partitions."""
        first = summaries[0]
        value_lists = [summary.column_values for summary in summaries if summary.column_values is not None]
        column_values = None
        if len(value_lists) == len(summaries):
            column_values = [np.unique(np.concatenate(values)) for values in zip(*value_lists, strict=True)]
            column_values = column_values if _is_discrete(column_values, is_categorical) else None
        return cls(
            np.concatenate([summary.feature_hashes for summary in summaries]),
            np.concatenate([summary.targets for summary in summaries]),
            first.class_count,
            None if first.weights is None else np.concatenate([summary.weights for summary in summaries]),
            None if first.groups is None else np.concatenate([summary.groups for summary in summaries]),
            {name: np.concatenate([summary.dates[name] for summary in summaries]) for name in first.dates},
            column_values,
        )


def _find_column_values(dataset: Dataset, rows: NDArray[np.int32]) -> list[NDArray[np.float64]] | None:
    """Return each column's distinct values, or None if there are many columns or a continuous one."""
    if dataset.column_count > MAX_DISCRETE_COLUMNS:
        return None
    for sample in (rows[:PROBE_ROWS], rows):  # most tables are rejected by their first rows
        values = [np.unique(dataset.table.read_column(column, sample)) for column in range(dataset.column_count)]
        if not _is_discrete(values, dataset.schema.category_counts > 0):
            return None
    return values


def _is_discrete(column_values: list[NDArray[np.float64]], is_categorical: NDArray[np.bool_]) -> bool:
    return bool((is_categorical | (np.array(list(map(len, column_values))) <= MAX_DISCRETE_VALUES)).all())
