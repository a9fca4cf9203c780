"""Row-wise weighted medians, computed by bisection of the value range instead of sorting."""

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.jit import Floats, Struct, kernel
from hornbeam.runtime.jit.simd import LANES, broadcast, load_floats, where
from hornbeam.runtime.jit.simd_math import maximum, reduce_max, reduce_sum

NEGATIVE_INFINITY = -np.inf


class _MedianTask(Struct):
    """Arguments and result of `_bisect_medians`."""

    values: Floats  # shape (row_count, len(weights))
    weights: Floats  # all positive, so a zero weight identifies a padding lane
    medians: Floats


def compute_weighted_medians(values: NDArray[np.float64], weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the weighted median of each row of `values`, with shape (row_count, 1).

    The median is the smallest value whose cumulative weight is at least half the total of `weights`.
    """
    task = _MedianTask(values=np.ascontiguousarray(values), weights=weights, medians=np.empty((len(values), 1)))
    _bisect_medians(task, weights.sum() / 2)
    return task.medians


@kernel
def _bisect_medians(task: _MedianTask, half_weight: float) -> None:
    """Narrow [low, high] to each row's median. Both ends are always values of the row, so the result is exact."""
    weights, value_count = task.weights, len(task.weights)
    for row in range(len(task.medians)):
        values = task.values[row * value_count : (row + 1) * value_count]
        low = high = values[0]
        for index in range(value_count):
            low, high = min(low, values[index]), max(high, values[index])
        while low < high:
            pivot = low / 2 + high / 2
            pivot = pivot if low <= pivot < high else low
            weight_below = broadcast(0.0)
            max_below = broadcast(NEGATIVE_INFINITY)
            negated_min_above = broadcast(NEGATIVE_INFINITY)
            for start in range(0, value_count, LANES):
                value, weight = load_floats(values, start), load_floats(weights, start)
                weight_below += where(value <= pivot, weight, 0.0)
                is_below = (value <= pivot) & (weight > 0.0)
                is_above = (value > pivot) & (weight > 0.0)
                max_below = maximum(max_below, where(is_below, value, NEGATIVE_INFINITY))
                negated_min_above = maximum(negated_min_above, where(is_above, 0.0 - value, NEGATIVE_INFINITY))
            if reduce_sum(weight_below) >= half_weight:
                high = reduce_max(max_below)
            else:
                low = -reduce_max(negated_min_above)
        task.medians[row] = high
