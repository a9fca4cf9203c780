"""Division of a table's rows into chunks, one per kernel call, and their execution on threads."""

from collections.abc import Callable

from hornbeam.runtime.threads import ThreadPool


class RowChunks:
    """Chunks of `chunk_size` rows: one per thread, or more if they would exceed `max_chunk_size`.

    A thread is used only for each `min_thread_cost` of work, in the unit of `row_cost`. The chunk size is rounded up to
    a multiple of `alignment`. `has_long_calls` is passed to the `ThreadPool`.
    """

    def __init__(
        self,
        row_count: int,
        thread_count: int,
        *,
        row_cost: int,
        min_thread_cost: int,
        max_chunk_size: int,
        alignment: int = 1,
        has_long_calls: bool = False,
    ) -> None:
        thread_count = max(1, min(thread_count, row_count * row_cost // min_thread_cost))
        chunk_size = max(1, min(max_chunk_size, -(-row_count // thread_count)))
        self.chunk_size = chunk_size + -chunk_size % alignment
        self._row_count = row_count
        self._pool = ThreadPool(thread_count, has_long_calls=has_long_calls)
        self.cancel_flag = self._pool.cancel_flag

    def run(self, process_chunk: Callable[[int, int], None]) -> None:
        """Call `process_chunk(start, end)` for the rows of each chunk."""
        row_count, chunk_size = self._row_count, self.chunk_size
        self._pool.map(
            lambda start: process_chunk(start, min(row_count, start + chunk_size)), range(0, row_count, chunk_size)
        )
