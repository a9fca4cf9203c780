"""Discretization of a numeric column for ID3.

A row's rank is the index of its value among the sorted distinct values. Cut point `i` lies between ranks `i` and
`i + 1`.
"""

import math

import numpy as np
from numpy.typing import NDArray

MAX_HISTOGRAM_SIZE = 1 << 16  # candidates times classes; a column with more is searched from coarse to fine
TIE_TOLERANCE = 1e-9  # in bits per unit of weight


def find_cut_points(
    ranks: NDArray[np.intp], labels: NDArray[np.integer], weights: NDArray[np.float64], max_bins: int
) -> NDArray[np.intp]:
    """Return the ascending cut points of at most `max_bins` intervals of approximately equal weight.

    Each cut point that passes the MDL test replaces the nearest quantile cut point. ID3 splits a column only once per
    path, so it could never learn a class boundary inside an interval.
    """
    cumulative_weights = np.cumsum(np.bincount(ranks, weights))
    quantile_weights = cumulative_weights[-1] * np.arange(1, max_bins) / max_bins
    quantile_ranks = np.searchsorted(cumulative_weights, quantile_weights * (1 - 1e-12))
    quantile_cuts = quantile_ranks.clip(0, len(cumulative_weights) - 2).tolist()
    mdl_cuts: list[int] = []
    pending = [(ranks, labels, weights)]
    while pending and quantile_cuts:
        ranks, labels, weights = pending.pop(0)
        if (cut_point := _find_mdl_cut_point(ranks, labels, weights)) is not None:
            mdl_cuts.append(cut_point)
            quantile_cuts.pop(int(np.abs(np.subtract(quantile_cuts, cut_point)).argmin()))
            pending += [(ranks[mask], labels[mask], weights[mask]) for mask in (ranks <= cut_point, ranks > cut_point)]
    return np.unique(mdl_cuts + quantile_cuts)


def _find_mdl_cut_point(
    ranks: NDArray[np.intp], labels: NDArray[np.integer], weights: NDArray[np.float64]
) -> int | None:
    """Return the cut point with the highest information gain, or None if it fails Fayyad and Irani's MDL test."""
    low = int(ranks.min())
    high = int(ranks.max())
    class_count = int(labels.max()) + 1
    if low == high:
        return None
    max_candidates = max(16, MAX_HISTOGRAM_SIZE // class_count)
    while True:
        step = (high - low) // max_candidates + 1
        bin_count = (high - low) // step + 1
        bins = ((ranks - low) // step).clip(-1, bin_count) + 1  # the first and last bins hold the rows out of range
        histogram = np.bincount(bins * class_count + labels, weights, (bin_count + 2) * class_count)
        prefix_sums = histogram.reshape(-1, class_count).cumsum(axis=0)
        total, left = prefix_sums[-1], prefix_sums[1:-1]
        split_entropies = _compute_weighted_entropy(left) + _compute_weighted_entropy(total - left)
        best = int(np.argmax(split_entropies <= split_entropies.min() + TIE_TOLERANCE * total.sum()))
        if step == 1:
            break
        low, high = low + best * step, min(high, low + (best + 2) * step - 1)
    class_weights = np.array([total, left[best], total - left[best]])  # parent, left and right
    totals = class_weights.sum(axis=1)
    class_counts = np.count_nonzero(class_weights, axis=1)
    entropies = _compute_weighted_entropy(class_weights)
    if totals.min() <= 0:
        return None
    mdl_penalty = math.log2(max(totals[0] - 1, 1)) + math.log2(3 ** int(class_counts[0]) - 2)
    saved_bits = (entropies + class_counts * entropies / totals) @ [1, -1, -1]
    return low + best if saved_bits > mdl_penalty else None


def _compute_weighted_entropy(class_weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the entropy in bits of each row of `class_weights`, times the row's sum."""
    totals = class_weights.sum(axis=1)
    return totals * np.log2(totals.clip(1e-300)) - (class_weights * np.log2(class_weights.clip(1e-300))).sum(axis=1)
