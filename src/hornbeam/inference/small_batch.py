"""Microsecond-latency prediction of small batches, which reuses the buffers that a larger call allocates each time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.column_types import ColumnType
from hornbeam.data.columns import convert_cell_to_number, to_category_name
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.data.schema import Column, Schema
from hornbeam.inference.traversal import TraversalTask, initialize_traversal, traverse_rows
from hornbeam.inference.tree_buffers import TreeBuffers

MAX_SMALL_BATCH_ROWS, MAX_SMALL_BATCH_CELLS = 24, 1 << 14
_BUILTIN_NUMBER_TYPES = (float, int)


def _build_cell_encoder(column: Column) -> Callable[[Any], float]:
    """Return a function that encodes one cell of `column`. It raises `KeyError` for an unseen category."""
    if column.column_type == ColumnType.CATEGORY:
        codes = column.code_by_category
        return lambda cell: codes[cell if type(cell) is str else to_category_name(cell)]
    if column.column_type == ColumnType.DATE:
        return partial(convert_cell_to_number, column_type=ColumnType.DATE)
    return lambda cell: cell if type(cell) in _BUILTIN_NUMBER_TYPES else convert_cell_to_number(cell, ColumnType.NUMBER)


class SmallBatchBuffer:
    """Preallocated input, output and traversal state for up to `max_row_count` rows. Not thread-safe."""

    def __init__(self, schema: Schema, trees: TreeBuffers, base_score: NDArray[np.float64]) -> None:
        column_count = len(schema.columns)
        self.max_row_count = row_count = max(1, min(MAX_SMALL_BATCH_ROWS, MAX_SMALL_BATCH_CELLS // column_count))
        self._encoders = [(column.name, _build_cell_encoder(column)) for column in schema.columns]
        self._is_numeric = schema.is_numeric
        self._base_score = base_score
        self._values = np.zeros((row_count, column_count))
        self._raw_scores = np.empty((row_count, len(base_score)))
        self._table = EncodedTable.from_matrix(self._values)
        self._task = TraversalTask(raw_scores=self._raw_scores, score_count=len(base_score))
        initialize_traversal(
            self._task, trees, self._table, range(len(trees.tree_weights)), row_count, np.zeros(1, np.uint8)
        )

    def predict_raw_scores(self, rows: Any) -> NDArray[np.float64] | None:
        """Return the raw scores of `rows`, or None if they need the general path, which reports errors and warnings."""
        if type(rows) is np.ndarray:
            is_compatible = rows.ndim == 2 and rows.shape[1] == len(self._encoders) and rows.dtype.kind in "fiub"
            if not (is_compatible and self._is_numeric and len(rows) <= self.max_row_count):
                return None
            self._values[: len(rows)] = rows
        else:
            if type(rows) is dict:
                rows = (rows,)
            elif type(rows) is not list:  # a Polars data frame
                rows = rows.to_dicts()
            try:
                for index, row in enumerate(rows):
                    self._values[index] = [encode_cell(row[name]) for name, encode_cell in self._encoders]
            except LookupError, TypeError, ValueError, OverflowError:
                return None
        raw_scores = self._raw_scores[: len(rows)]
        raw_scores[:] = self._base_score
        traverse_rows(self._task, 0, len(rows))
        return raw_scores.copy()
