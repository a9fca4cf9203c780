"""Threads for running kernels. Each job starts its own, so forked processes and concurrent callers share no state."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextvars import copy_context
from typing import Self

import numpy as np

POLL_INTERVAL_SECONDS = 0.1


def resolve_thread_count(n_jobs: int | None) -> int:
    """Return the number of threads for `n_jobs`, at most one per usable core: more would spin at the barriers.

    None means all usable cores, capped by `OMP_NUM_THREADS`, which joblib sets in its workers. Negative values follow
    joblib: -1 is all cores, and -2 all but one.
    """
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if n_jobs is None:
        n_jobs = max(1, int(limit)) if limit.isdigit() else -1
    if n_jobs == 1:
        return 1
    return min(n_jobs, count_usable_cores()) if n_jobs > 0 else max(1, count_usable_cores() + 1 + n_jobs)


def count_usable_cores() -> int:
    """Return `joblib.cpu_count()`, which respects the CPU affinity and a container's quota."""
    return _count_cores(os.process_cpu_count(), os.environ.get("LOKY_MAX_CPU_COUNT"))


@functools.cache
def _count_cores(*cache_key: object) -> int:
    """Reading the quota takes longer than a small prediction, so it is repeated only if `cache_key` changes."""
    import joblib

    return joblib.cpu_count()


class WorkQueue[Item]:
    """An iterator that gives each of `items` to one thread. A plain iterator is not safe without the GIL."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._iterator, self._lock = iter(items), threading.Lock()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        with self._lock:
            return next(self._iterator)


class ThreadPool:
    """Run tasks on `thread_count` threads, and cancel all of them on an exception or Ctrl-C.

    Python handles Ctrl-C only between kernel calls. With `has_long_calls`, the calling thread therefore runs no task:
    it only waits, and sets the `cancel_flag` that long-running kernels poll.
    """

    def __init__(self, thread_count: int, *, has_long_calls: bool = False) -> None:
        self.thread_count, self.has_long_calls = thread_count, has_long_calls
        self.cancel_flag = np.zeros(1, np.uint8)

    def create_subpool(self, thread_count: int) -> ThreadPool:
        """Return a nested pool of `thread_count` threads, for use inside a task, that shares `cancel_flag`."""
        subpool = ThreadPool(thread_count)
        subpool.cancel_flag = self.cancel_flag
        return subpool

    def run(self, task: Callable[[], None], thread_count: int | None = None) -> None:
        """Call `task` once on each thread, with the caller's context variables, and re-raise the first exception."""
        errors: list[BaseException] = []

        def run_task() -> None:
            try:
                task()
            except BaseException as error:
                errors.append(error)
                self.cancel_flag[0] = 1

        threads: list[threading.Thread] = []
        try:
            for _ in range((thread_count or self.thread_count) - (not self.has_long_calls)):
                thread = threading.Thread(target=copy_context().run, args=[run_task], daemon=True)
                thread.start()
                threads.append(thread)
            if not self.has_long_calls:
                task()
            for thread in threads:
                while thread.is_alive():
                    thread.join(POLL_INTERVAL_SECONDS)
        except BaseException:
            self.cancel_flag[0] = 1
            for thread in threads:
                # A thread that is compiling cannot be cancelled. Abandoning it is safe: it keeps its arrays alive.
                thread.join(2 * POLL_INTERVAL_SECONDS)
            raise
        if errors:
            raise errors[0]

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], thread_count: int | None = None
    ) -> list[Result]:
        """Apply `function` to `items` with dynamic scheduling, and return the results in the order of `items`."""
        results: dict[int, Result] = {}
        pending_indices = WorkQueue(range(len(items)))

        def process_items() -> None:
            for index in pending_indices:
                if self.cancel_flag[0]:
                    return
                results[index] = function(items[index])

        self.run(process_items, max(1, min(thread_count or self.thread_count, len(items))))
        return [results[index] for index in range(len(items))]
