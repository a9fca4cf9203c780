"""Fitting of independent base estimators in parallel batches, which are reported to a monitor one by one."""

from collections.abc import Callable
from functools import partial
from typing import Any

from hornbeam.runtime.monitor import IterationMonitor
from hornbeam.runtime.progress import track_subtask

ESTIMATORS_PER_THREAD = 4  # more would balance the load better, but waste more work when a callback stops the fit


def fit_in_batches(
    indices: range,
    fit_batch: Callable[[range], None],
    build_model: Callable[[int], Any],
    monitor: IterationMonitor | None,
    thread_count: int,
) -> int:
    """Fit the base estimators `indices` until `monitor` stops the fit, and return the number that the model keeps.

    `build_model` takes a count, and returns the model of that many base estimators.
    """
    if monitor is None or not indices:
        fit_batch(indices)
        return indices.stop
    batch_size = 1 if thread_count == 1 else thread_count * ESTIMATORS_PER_THREAD
    for batch_index, start in enumerate(batch_starts := indices[::batch_size]):
        batch = range(start, min(start + batch_size, indices.stop))
        for index in batch:
            monitor.begin_iteration(partial(build_model, index) if index else None)
            if index == start:
                with track_subtask(batch_index, len(batch_starts)):
                    fit_batch(batch)
            if monitor.end_iteration(partial(build_model, index + 1)):
                return index + 1
    return indices.stop
