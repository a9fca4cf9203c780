"""Sets of training rows as bitsets, so that evaluating a rule handles 64 rows per operation."""

import functools
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.dataset import Dataset
from hornbeam.runtime.jit import Floats, Int32s, Ints, Struct, inline, kernel
from hornbeam.runtime.jit.intrinsics import count_set_bits, count_trailing_zeros
from hornbeam.tree.conditions import Condition
from hornbeam.tree.structure import Tree

MAX_CACHE_BYTES = 1 << 27
Bitset = NDArray[np.int64]


class WeightedRows(Struct):
    """The labels and weights of the training rows."""

    labels: Int32s
    weights: Floats
    has_unit_weights: bool  # every weight is 0 or 1, so the weight of a set is its size


@inline
def sum_word_weights(rows: WeightedRows, word: int, bits: int) -> float:
    """Return the weight of the rows in `bits`, which is word number `word` of a bitset."""
    if rows.has_unit_weights:
        return float(count_set_bits(bits))
    total = 0.0
    while bits:
        total += rows.weights[64 * word + count_trailing_zeros(bits)]
        bits &= bits - 1
    return total


@kernel
def _sum_weights(rows: WeightedRows, bitset: Ints) -> float:
    total = 0.0
    for word in range(len(bitset)):
        total += sum_word_weights(rows, word, bitset[word])
    return total


@kernel
def _add_class_weights(rows: WeightedRows, bitset: Ints, class_weights: Floats) -> None:
    for word in range(len(bitset)):
        bits = bitset[word]
        while bits:
            row = 64 * word + count_trailing_zeros(bits)
            class_weights[rows.labels[row]] += rows.weights[row]
            bits &= bits - 1


def pack_mask(mask: NDArray[np.bool_]) -> Bitset:
    """Return the bitset of the rows in `mask`."""
    packed = np.packbits(mask, bitorder="little")
    return np.append(packed, np.zeros(-len(packed) % 8, np.uint8)).view(np.int64)


def count_rows(bitset: Bitset) -> int:
    return int(np.bitwise_count(bitset.view(np.uint64)).sum())


class RowSets:
    """The rows that satisfy the conditions of `tree`. Each condition must have one bound, or a set of categories."""

    def __init__(self, tree: Tree, dataset: Dataset, weights: NDArray[np.float64]) -> None:
        has_unit_weights = np.isin(weights, (0, 1)).all()
        self.rows = WeightedRows(labels=dataset.target, weights=weights, has_unit_weights=has_unit_weights)
        self.class_count = dataset.class_count
        self.all_rows = pack_mask(weights > 0)
        self.total_weight = float(weights.sum())
        thresholds_by_column = defaultdict(set)
        for node in tree.split_nodes:
            thresholds_by_column[tree.column.item(node)].add(tree.threshold.item(node))
        columns = {
            column: _CodedColumn(dataset, column, thresholds) for column, thresholds in thresholds_by_column.items()
        }
        cache = functools.lru_cache(MAX_CACHE_BYTES // self.all_rows.nbytes + 1)
        self.evaluate_condition = cache(lambda condition: columns[condition.column].evaluate(condition))
        self.select_class = cache(lambda label: pack_mask(dataset.target == label))

    def select_rows(self, conditions: Iterable[Condition]) -> Bitset:
        """Return the rows of positive weight that satisfy all `conditions`."""
        return functools.reduce(np.bitwise_and, map(self.evaluate_condition, conditions), self.all_rows)

    def sum_weights(self, bitset: Bitset) -> float:
        return _sum_weights(self.rows, bitset)

    def sum_class_weights(self, bitset: Bitset) -> NDArray[np.float64]:
        class_weights = np.zeros(self.class_count)
        _add_class_weights(self.rows, bitset, class_weights)
        return class_weights


class _CodedColumn:
    """A column as small integers, which compare faster: category codes, or the number of thresholds below a value."""

    def __init__(self, dataset: Dataset, column: int, thresholds: set[float]) -> None:
        values = dataset.table.read_column(column, np.arange(len(dataset.target), dtype=np.int32))
        is_missing = np.isnan(values)
        self._missing_rows = pack_mask(is_missing)
        self._thresholds = np.sort(list(thresholds))
        is_categorical = np.isnan(self._thresholds[0])
        codes = np.where(is_missing, 0, values) if is_categorical else np.searchsorted(self._thresholds, values)
        self._code_count = int(codes.max()) + 1
        self._codes = codes.astype(np.min_scalar_type(self._code_count))

    def evaluate(self, condition: Condition) -> Bitset:
        if bound := condition.lower_bound or condition.upper_bound:
            code = int(np.searchsorted(self._thresholds, bound.threshold))
            bitset = pack_mask(self._codes > code if condition.lower_bound else self._codes <= code)
        else:
            bitset = pack_mask(condition.evaluate(np.arange(self._code_count, dtype=np.float64)).take(self._codes))
        return bitset | self._missing_rows if condition.includes_missing else bitset & ~self._missing_rows
