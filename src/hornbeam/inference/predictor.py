"""Selection of the prediction algorithm for a model and an input."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.derived_features import DerivedFeatures
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.data.schema import Schema
from hornbeam.inference.aggregation import Aggregation, AggregationMethod
from hornbeam.inference.fractional import predict_fractional
from hornbeam.inference.small_batch import MAX_SMALL_BATCH_ROWS, SmallBatchBuffer
from hornbeam.inference.sparse import (
    ZeroPathIndex,
    accumulate_sparse,
    build_zero_path_index,
    find_sparse_leaves,
    should_use_sparse_traversal,
)
from hornbeam.inference.traversal import accumulate_leaf_values, find_leaf_indices
from hornbeam.inference.tree_buffers import build_tree_buffers
from hornbeam.inference.vectorized import VectorizedEnsemble, accumulate_vectorized, build_vectorized_ensemble
from hornbeam.tree.node_layout import VALUE_SECTION
from hornbeam.tree.packed import PackedTrees

MIN_VECTORIZED_ROWS = 200  # rows, over all calls, that amortize building a VectorizedEnsemble

MAX_ORIGIN_RATIO = 2.0**32  # of the base score to the largest leaf value


class Predictor:
    """Dispatch predictions to the fastest applicable algorithm, and cache each algorithm's data structures."""

    def __init__(
        self, schema: Schema, trees: PackedTrees, aggregation: Aggregation | None, derived_features: DerivedFeatures
    ) -> None:
        self._schema, self._trees, self._aggregation = schema, trees, aggregation
        self.tree_buffers = buffers = build_tree_buffers(trees, schema.category_counts, derived_features)
        if aggregation is not None:
            buffers.tree_weights, buffers.output_offsets = aggregation.tree_weights, aggregation.output_offsets
            buffers.uses_hard_voting = aggregation.uses_hard_voting
        self._supports_small_batches = not trees.uses_fractional_instances and (
            aggregation is None or aggregation.method is not AggregationMethod.MEDIAN
        )
        self._free_batch_buffers: list[SmallBatchBuffer] = []
        self._predicted_row_count = 0

    @cached_property
    def _vectorized_ensemble(self) -> VectorizedEnsemble | None:
        return build_vectorized_ensemble(self.tree_buffers)

    @cached_property
    def _zero_path_index(self) -> ZeroPathIndex:
        return build_zero_path_index(self.tree_buffers)

    def find_leaves(self, table: EncodedTable, thread_count: int) -> NDArray[np.int64]:
        """Return the node index of each row's leaf in each tree, with shape (row_count, tree_count)."""
        if should_use_sparse_traversal(self.tree_buffers, table):
            return find_sparse_leaves(self._zero_path_index, table, thread_count)
        return find_leaf_indices(self.tree_buffers, table, thread_count)

    def predict_raw_scores(self, table: EncodedTable, thread_count: int) -> NDArray[np.float64]:
        """Return an ensemble's scores before the inverse link, or a single tree's leaf values.

        For the "median" link, the result has one column per tree.
        """
        buffers, trees, aggregation = self.tree_buffers, self._trees, self._aggregation
        if trees.uses_fractional_instances:
            return predict_fractional(buffers, table, thread_count)
        if aggregation is None:
            return trees.value.take(self.find_leaves(table, thread_count)[:, 0], axis=0)
        if aggregation.method is AggregationMethod.MEDIAN:
            return trees.value.take(self.find_leaves(table, thread_count) + trees.offsets[:-1, VALUE_SECTION])
        raw_scores = aggregation.initialize_raw_scores(table.row_count)
        if self.has_large_origin:
            raw_scores[:] = 0
        self._predicted_row_count += table.row_count
        has_enough_rows = table.row_count > MAX_SMALL_BATCH_ROWS and self._predicted_row_count >= MIN_VECTORIZED_ROWS
        if should_use_sparse_traversal(buffers, table):
            accumulate_sparse(self._zero_path_index, table, raw_scores, thread_count)
        elif has_enough_rows and not table.is_sparse and self._vectorized_ensemble:
            accumulate_vectorized(self._vectorized_ensemble, table, raw_scores, thread_count)
        else:
            accumulate_leaf_values(buffers, table, raw_scores, thread_count, range(len(trees)))
        return raw_scores + aggregation.base_score if self.has_large_origin else raw_scores

    @cached_property
    def has_large_origin(self) -> bool:
        """Whether the base score is added last, because each leaf value would be rounded away next to it."""
        if self._aggregation is None or not self._aggregation.is_gradient_boosting:
            return False
        max_leaf_value = max(self._trees.value.max(initial=0), -self._trees.value.min(initial=0))
        return bool(np.abs(self._aggregation.base_score).max() > MAX_ORIGIN_RATIO * max_leaf_value > 0)

    def try_predict_small_batch(self, rows: Any) -> NDArray[np.float64] | None:
        """Return the raw scores of unencoded `rows` by the low-latency path, or None if that path does not apply."""
        if not (self._supports_small_batches and is_small_batch(rows)) or self.has_large_origin:
            return None
        # list.pop and list.append are atomic, so concurrent callers never share a buffer.
        try:
            batch_buffer = self._free_batch_buffers.pop()
        except IndexError:
            aggregation = self._aggregation
            base_score = np.zeros(self._trees.output_count) if aggregation is None else aggregation.base_score
            batch_buffer = SmallBatchBuffer(self._schema, self.tree_buffers, base_score)
        raw_scores = batch_buffer.predict_raw_scores(rows)
        self._free_batch_buffers.append(batch_buffer)
        return raw_scores


def is_small_batch(rows: Any) -> bool:
    """Return whether `rows` is a dict, or a short list of dicts, Polars data frame or 2-D array."""
    container_type = type(rows)
    if container_type is list:
        return 0 < len(rows) <= MAX_SMALL_BATCH_ROWS and type(rows[0]) is dict
    if container_type.__module__ == "polars.dataframe.frame":
        return 0 < rows.height <= MAX_SMALL_BATCH_ROWS // 4
    if container_type is np.ndarray:
        return rows.ndim == 2 and len(rows) <= MAX_SMALL_BATCH_ROWS
    return container_type is dict
