"""Detection of a date column by which the rows are ordered."""

import numpy as np
from numpy.typing import NDArray

from hornbeam.model_selection.row_summary import RowSummary

MIN_DATED_ROWS, MIN_DATE_CHANGES = 10, 2
MIN_ORDERED_FRACTION = 0.9  # allows late entries, and one series after another


def find_time_column(summary: RowSummary) -> str | None:
    """Return the name of the date column that orders the rows best, in either direction, or None if none does."""
    fractions = {name: _compute_ordered_fraction(dates) for name, dates in summary.dates.items()}
    name = max(fractions, key=fractions.__getitem__, default=None)
    if name is None or fractions[name] < MIN_ORDERED_FRACTION:
        return None
    if summary.class_count > 1:  # a model cannot be validated if its training period has only one class
        dates = summary.dates[name]
        if not np.ptp(summary.targets[~(dates > np.nanmedian(dates))]):
            return None
    return name


def _compute_ordered_fraction(dates: NDArray[np.float64]) -> float:
    """Return the fraction of the changes between consecutive dates that have the prevailing direction."""
    known_dates = dates[~np.isnan(dates)]
    differences = np.diff(known_dates)
    rise_count, fall_count = np.count_nonzero(differences > 0), np.count_nonzero(differences < 0)
    if len(known_dates) < max(MIN_DATED_ROWS, len(dates) / 2) or rise_count + fall_count < MIN_DATE_CHANGES:
        return 0.0
    return max(rise_count, fall_count) / (rise_count + fall_count)


def compute_time_fractions(times: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return, per row, the fraction of the rows that are strictly earlier. A missing time counts as the earliest."""
    _, indices, counts = np.unique(np.fmax(times, np.fmin.reduce(times)), return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts) / len(times))[indices]
