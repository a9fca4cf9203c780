"""The input of every training function."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.encoded_table import EncodedTable
from hornbeam.data.schema import Schema
from hornbeam.data.target_schema import TargetSchema


@dataclass(frozen=True)
class Dataset:
    """Encoded features, target and sample weights, with the schemas that they were encoded by."""

    schema: Schema
    target_schema: TargetSchema
    table: EncodedTable
    target: NDArray  # class indices of shape (row_count,), or floats of shape (row_count, output_count)
    weights: NDArray[np.float64] | None = None
    class_weights: NDArray[np.float64] | None = None  # per class; already multiplied into `weights`
    # If set, training splits ordered categorical columns at thresholds, which `model/ordered_splits.py` must convert.
    uses_category_order: bool = False
    groups: NDArray[np.int64] | None = None  # per row; validation keeps the rows with equal values together

    @classmethod
    def create_empty(cls, schema: Schema, target_schema: TargetSchema, output_count: int) -> Dataset:
        """Return a dataset without rows, against which parameters can be resolved and other rows encoded."""
        target = np.empty((0, output_count)) if target_schema.is_regression else np.empty(0, np.int32)
        return cls(schema, target_schema, EncodedTable(), target, uses_category_order=True)

    @property
    def row_count(self) -> int:
        return len(self.target)

    @property
    def column_count(self) -> int:
        return len(self.schema.columns)

    @cached_property
    def category_counts(self) -> NDArray[np.int64]:
        """The number of categories of each column; 0 for a column that training splits at thresholds."""
        if not (self.uses_category_order and len(self.schema.ordered_columns)):
            return self.schema.category_counts
        category_counts = self.schema.category_counts.copy()
        category_counts[self.schema.ordered_columns] = 0
        return category_counts

    @property
    def class_count(self) -> int:
        """The number of classes; 0 in regression."""
        return len(self.target_schema.classes)

    @property
    def output_count(self) -> int:
        """The number of classes, or of target columns in regression."""
        return self.class_count or self.target.shape[1]

    def get_weighted_rows(self) -> NDArray[np.int32]:
        """Return the indices of the rows with a positive weight."""
        rows = np.arange(len(self.target), dtype=np.int32)
        return rows if self.weights is None else rows[self.weights > 0]

    def replace_unseen_with_missing(self, columns: NDArray[np.intp]) -> Dataset:
        """Return a dataset in which the unseen categories of the categorical `columns` are missing values."""
        table = self.table
        for column in columns.tolist():
            codes = table.read_column(column, np.arange(self.row_count, dtype=np.int32))
            if (is_unseen := codes == self.schema.category_counts[column]).any():
                table = table.replace_column(column, np.where(is_unseen, np.nan, codes))
        return replace(self, table=table)

    def select_columns(self, column_indices: NDArray[np.intp]) -> Dataset:
        schema = replace(self.schema, columns=tuple(self.schema.columns[index] for index in column_indices))
        return replace(self, schema=schema, table=self.table.select_columns(column_indices))
