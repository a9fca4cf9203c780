"""Copies of training rows, which sampling keeps together and which tests against chance count once."""

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.dataset import Dataset
from hornbeam.model_selection.copies import find_originals
from hornbeam.model_selection.row_summary import RowSummary

type CopyPairs = NDArray[np.int32]  # shape (2, copy_count): the row indices of the copies, then of their originals
MIN_MODE_RATIO, MAX_MODE_COUNT = 10, 3


def find_copies(dataset: Dataset) -> CopyPairs | None:
    """Return the copies among the rows of positive weight, or None if there are none."""
    if (originals := find_originals(RowSummary.from_dataset(dataset))) is None:
        return None
    rows = dataset.get_weighted_rows()
    is_copy = rows[originals] != rows
    return np.stack([rows[is_copy], rows[originals[is_copy]]])


def exclude_modes(copies: CopyPairs | None, dataset: Dataset) -> CopyPairs | None:
    """Return `copies` without those of the table's modes, such as the all-zero row, or None if no other remains.

    A mode is far more frequent than the median row, and few rows of its class come near it, whereas oversampling
    repeats many rows about equally often. New data repeats a mode too, so trees that omit it would bias its prediction.
    """
    if copies is None:
        return None
    originals = np.setdiff1d(dataset.get_weighted_rows(), copies[0], assume_unique=True)
    counts = count_copies(copies, dataset.row_count)[originals].astype(np.int64)
    class_starts = (dataset.target[originals] if dataset.class_count else 0) * np.int64(dataset.row_count + 1)
    keys = np.sort(class_starts + counts)  # by class, then by count
    class_ends = np.searchsorted(keys, class_starts + dataset.row_count, "right")
    peer_counts = class_ends - np.searchsorted(keys, class_starts + counts // 2)  # at least half as frequent
    is_mode = (counts >= MIN_MODE_RATIO * np.median(counts)) & (peer_counts <= MAX_MODE_COUNT)
    is_kept = ~np.isin(copies[1], originals[is_mode])
    return copies.compress(is_kept, axis=1) if is_kept.any() else None


def count_copies(copies: CopyPairs, row_count: int) -> NDArray[np.float64]:
    """Return, per row, the number of times that it occurs: 1 if it has no copy and is none."""
    counts = np.ones(row_count) + np.bincount(copies[1], minlength=row_count)
    counts[copies[0]] = counts[copies[1]]
    return counts


def merge_weights(copies: CopyPairs, weights: NDArray[np.float64] | None, row_count: int) -> NDArray[np.float64]:
    """Return the weights relative to the largest, with that of each copy moved to its original."""
    merged = np.ones(row_count) if weights is None else weights / weights.max()
    merged += np.bincount(copies[1], merged[copies[0]], row_count)
    merged[copies[0]] = 0
    return merged
