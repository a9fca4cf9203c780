"""Units of rows that no split may separate, and their assignment to folds."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.dataset import Dataset
from hornbeam.model_selection.copies import find_originals
from hornbeam.model_selection.row_summary import RowSummary
from hornbeam.model_selection.time_order import compute_time_fractions, find_time_column
from hornbeam.runtime.jit import Bytes, Ints, Struct, kernel
from hornbeam.runtime.random import sample_uniform

MAX_FOLD_COUNT = 250


@dataclass(frozen=True)
class RowUnits:
    """The unit of each row of positive weight: its group if there are groups, else the row with its copies."""

    indices: NDArray[np.int64]  # per row. Units are numbered by class, then by decreasing size, then by position
    unit_count: int
    has_groups: bool
    is_copy: NDArray[np.bool_] | None  # per row: whether it repeats an earlier one; None if none does, or with groups
    time_fractions: NDArray[np.float64] | None  # per row: the fraction of rows that are earlier; None if unordered
    time_column: str | None  # the date column that orders the rows, unless the times were passed

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> RowUnits:
        return cls.from_summary(RowSummary.from_dataset(dataset))

    @classmethod
    def from_summary(cls, summary: RowSummary, times: NDArray[np.float64] | None = None) -> RowUnits:
        """Find the units and the time order. `times`, per row, replaces the search for an ordering date column."""
        row_count = len(summary.targets)
        originals = find_originals(summary) if summary.groups is None else _find_first_rows(summary.groups)
        indices = _number_units(summary, originals)
        unit_count = int(indices.max()) + 1
        time_column = find_time_column(summary) if times is None else None
        times = times if time_column is None else summary.dates[time_column]
        has_groups = summary.groups is not None
        if times is not None and originals is not None and not has_groups:
            times = times[originals]
        time_fractions = None if times is None else compute_time_fractions(times)
        if time_fractions is not None and not time_fractions.any():
            time_fractions = None
        is_copy = None if originals is None or has_groups else originals != np.arange(row_count)
        return cls(indices, unit_count, has_groups, is_copy, time_fractions, time_column)

    def ignore_time(self) -> RowUnits:
        return replace(self, time_fractions=None, time_column=None)

    def select_rows(self, rows: slice | NDArray) -> RowUnits:
        """Return the units of `rows`, which keep their numbers and so their folds."""
        return replace(
            self,
            indices=self.indices[rows],
            is_copy=None if self.is_copy is None else self.is_copy[rows],
            time_fractions=None if self.time_fractions is None else self.time_fractions[rows],
        )

    def assign_folds(self, fold_count: int, seed: int) -> NDArray[np.uint8]:
        """Return each row's fold, from 0: a period if ordered and without groups, else random and stratified."""
        if self.time_fractions is not None and not self.has_groups:
            return (self.time_fractions * fold_count).astype(np.uint8)
        assignment = _FoldAssignment(unit_indices=self.indices, folds=np.empty(len(self.indices), np.uint8))
        _assign_folds(assignment, fold_count, seed)
        return assignment.folds


def _find_first_rows(keys: NDArray[np.int64]) -> NDArray[np.intp]:
    """Return, per row, the index of the first row with the same key."""
    _, first_rows, key_indices = np.unique(keys, return_index=True, return_inverse=True)
    return first_rows[key_indices]


def _number_units(summary: RowSummary, originals: NDArray[np.intp] | None) -> NDArray[np.int64]:
    """Return each row's unit index. `originals` has the first row of each row's unit; None means one row per unit."""
    row_count = len(summary.targets)
    strata = np.zeros(row_count, np.uint16)
    if summary.class_count:
        rarity_ranks = np.argsort(np.argsort(np.bincount(summary.targets), kind="stable"))
        strata = rarity_ranks.astype(np.uint16)[summary.targets]
    if originals is None:
        first_rows = np.argsort(strata, kind="stable")
    else:
        np.minimum.at(strata, originals, strata.copy())  # a group counts as its rarest class
        sizes = np.bincount(originals)
        first_rows = np.flatnonzero(sizes)
        first_rows = first_rows[np.lexsort((-sizes[first_rows], strata[first_rows]))]
    indices = np.empty(row_count, np.int64)
    indices[first_rows] = np.arange(len(first_rows))
    return indices if originals is None else indices[originals]


class _FoldAssignment(Struct):
    unit_indices: Ints
    folds: Bytes  # output, per row


@kernel
def _assign_folds(assignment: _FoldAssignment, fold_count: int, seed: int) -> None:
    """Assign every `fold_count` consecutive units to the folds round-robin, starting at a random fold."""
    for row in range(len(assignment.folds)):
        index = assignment.unit_indices[row]
        first_fold = int(fold_count * sample_uniform(seed, index // fold_count))
        assignment.folds[row] = (first_fold + index) % fold_count
