"""Multithreaded growth of one tree.

Each thread takes the largest node from a shared queue, grows it for a bounded amount of work, and returns its
remaining frontier to the queue.
"""

import heapq
import threading

import numpy as np
from numpy.typing import NDArray

from hornbeam.growers.cart.absolute_error import MedianBuffers
from hornbeam.growers.cart.grower import expand_frontier, initialize_root
from hornbeam.growers.cart.packing import GrownTree
from hornbeam.growers.cart.state import CartConfig, CartGrower, FrontierEntry, Targets
from hornbeam.growers.cart.workspace import (
    allocate_median_buffers,
    allocate_node_buffers,
    allocate_row_buffers,
    compute_max_leaf_count,
    create_grower,
    reserve_category_lists,
)
from hornbeam.preprocessing.presort import PresortedColumns
from hornbeam.runtime.jit import kernel
from hornbeam.runtime.progress import get_progress_callback
from hornbeam.runtime.random import derive_seed
from hornbeam.runtime.threads import POLL_INTERVAL_SECONDS, ThreadPool, WorkQueue
from hornbeam.tree.criteria import ABSOLUTE_DIVERGENCE

CELLS_PER_KERNEL_CALL = 10_000_000  # rows times columns; some tens of milliseconds
TASKS_PER_THREAD = 4
_START_OFFSET = FrontierEntry.get_field_offset("start")
_END_OFFSET = FrontierEntry.get_field_offset("end")


class _NodeQueue:
    """A thread-safe priority queue of the frontier entries that no thread holds, largest node first."""

    def __init__(self, root: NDArray[np.int64], thread_pool: ThreadPool) -> None:
        self._heap = [(0, 0, root)]  # (-row count, start, entry)
        self._thread_pool = thread_pool
        self._active_count = 0
        self._condition = threading.Condition()

    def pop_entry(self) -> NDArray[np.int64] | None:
        """Wait for an entry and return it, or return None if the tree is complete or the fit is cancelled."""
        with self._condition:
            while self._active_count and not self._heap and not self._thread_pool.cancel_flag[0]:
                self._condition.wait(POLL_INTERVAL_SECONDS)
            if not self._heap or self._thread_pool.cancel_flag[0]:
                return None
            self._active_count += 1
            return heapq.heappop(self._heap)[2]

    def finish_task(self, entries: NDArray[np.int64]) -> None:
        """End the task that `pop_entry` began, and enqueue the `entries` that remain in the thread's frontier."""
        with self._condition:
            for entry in entries.copy():
                start, end = entry.item(_START_OFFSET), entry.item(_END_OFFSET)
                heapq.heappush(self._heap, (start - end, start, entry))
            self._active_count -= 1
            self._condition.notify_all()


@kernel
def _run_grower(
    grower: CartGrower, root_row_count: int, seed: int, row_budget: int, medians: MedianBuffers | None
) -> None:
    """Start a new tree if `root_row_count` is not 0, then expand the frontier within `row_budget`."""
    if root_row_count:
        initialize_root(grower, root_row_count, seed)
    expand_frontier(grower, row_budget, medians)


class TreeScheduler:
    """Grows one tree at a time on a thread pool, and reuses its buffers for trees of up to `max_row_count` rows."""

    def __init__(
        self,
        columns: PresortedColumns,
        targets: Targets,
        config: CartConfig,
        max_row_count: int,
        thread_pool: ThreadPool,
    ) -> None:
        self._rows = allocate_row_buffers(np.empty(max_row_count, np.int32), targets)
        self._thread_pool = thread_pool
        self._tree = GrownTree(
            nodes=allocate_node_buffers(compute_max_leaf_count(max_row_count, config), targets.output_count),
            category_lists=np.empty(0, np.int32),
        )
        self._medians = (
            allocate_median_buffers(max_row_count, targets.output_count)
            if config.divergence_type == ABSOLUTE_DIVERGENCE
            else None
        )
        # Best-first growth needs the entire frontier on one thread, and a stump has only one node to search.
        thread_count = 1 if config.max_splits >= 0 or config.max_depth == 1 else thread_pool.thread_count
        shared_arguments = columns, targets, config, self._rows, self._tree.nodes, thread_pool.cancel_flag
        self._growers = [create_grower(*shared_arguments) for _ in range(thread_count)]
        self._row_budget = max(1, CELLS_PER_KERNEL_CALL // columns.column_count)

    def grow_tree(
        self, row_indices: NDArray[np.int32], seed: int, column_indices: NDArray[np.int64] | None = None
    ) -> GrownTree:
        """Grow a tree on `row_indices`, using only `column_indices` if given. The next call overwrites the result.

        The sort keys of `SORTED` columns are partitioned in place, and are left in node order.
        """
        growers = self._growers
        thread_pool = self._thread_pool
        medians = self._medians
        row_count = len(row_indices)
        report_progress = get_progress_callback()
        thread_count = len(growers)
        self._rows.indices[:row_count] = row_indices
        _run_grower(growers[0], row_count, derive_seed(seed), 0, medians)
        queue = _NodeQueue(growers[0].frontier.entries[0].copy(), thread_pool)
        unassigned_growers = WorkQueue(enumerate(growers))

        def run_worker() -> None:
            thread_rank, grower = next(unassigned_growers)
            frontier, lists = grower.frontier, grower.category_lists
            lists.thread_rank = thread_rank
            lists.size = 0
            column_count = grower.columns.column_count
            grower.column_order = np.arange(column_count) if column_indices is None else column_indices.copy()
            while (entry := queue.pop_entry()) is not None:
                frontier.entries[0] = entry
                frontier.size = 1
                node_row_count = entry[_END_OFFSET] - entry[_START_OFFSET]
                # A large node is split only once, so that other threads can take its children.
                is_large = thread_count > 1 and node_row_count * thread_count * TASKS_PER_THREAD > row_count
                while frontier.size and not thread_pool.cancel_flag[0]:
                    _run_grower(grower, 0, 0, 1 if is_large else self._row_budget, medians)
                    if lists.size:
                        reserve_category_lists(grower)
                    report_progress(sum(thread_grower.finished_row_count for thread_grower in growers) / row_count)
                    if thread_count > 1:
                        break
                queue.finish_task(frontier.entries[: frontier.size])

        for grower in growers:
            grower.finished_row_count = 0
        thread_pool.run(run_worker, thread_count)
        category_lists = [grower.category_lists.values[: grower.category_lists.size] for grower in growers]
        if any(map(len, category_lists)):
            self._tree.category_lists = np.concatenate(category_lists)
            self._tree.category_list_offsets = np.cumsum([0, *map(len, category_lists)])
        return self._tree
