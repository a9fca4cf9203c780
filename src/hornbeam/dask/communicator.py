"""Collective operations between Dask workers, over Dask's worker-to-worker RPC.

An allreduce over W workers takes about log2(W) round trips.
"""

import asyncio
import operator
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from distributed import get_worker
from distributed.protocol import to_serialize
from numpy.typing import NDArray

from hornbeam.runtime.communicator import Communicator

POLL_SECONDS, MAIN_CHANNEL = 0.1, -1

# Received messages, keyed by (job ID, recipient rank, channel, sequence number, sender rank).
_messages: dict[tuple, Any] = {}
_message_arrived = threading.Condition()


def register_message_handler() -> None:
    """Register the RPC handler that receives messages on this worker.

    A handler runs on the worker's event loop, so it needs no free thread. The same is true of an actor, but when an
    actor is lost Dask fails the tasks that use it without stopping them, and their workers crash when it then drops
    their inputs.
    """
    get_worker().handlers["hornbeam_deliver"] = _deliver_message


def _deliver_message(message_key: tuple, item: Any) -> None:
    """Store an incoming message and wake the threads that are waiting for one."""
    with _message_arrived:
        _messages[message_key] = item
        _message_arrived.notify_all()


class WorkerUnreachableError(ConnectionError):
    """Another worker cannot be reached."""


class DaskCommunicator(Communicator):
    """A communicator between the Dask workers of one training job.

    All workers must issue the same sequence of operations on each channel.
    """

    def __init__(self, addresses: list[str], rank: int, job_id: str, check_cancelled: Callable[[], None]) -> None:
        """Join job `job_id` as worker `rank` of `addresses`. `check_cancelled` raises if the fit must stop."""
        self.rank, self.size = rank, len(addresses)
        self._addresses, self._job_id, self._check_cancelled = addresses, job_id, check_cancelled
        self._worker: Any = get_worker()
        if "hornbeam_deliver" not in self._worker.handlers:
            raise WorkerUnreachableError(
                "This worker has no message handler: it replaced a lost worker at the same address."
            )
        self._failure: Exception | None = None
        self._operation_counts: Counter[int] = Counter()
        self._send_buffers: dict[tuple[int, int, int], NDArray[np.int64]] = {}

    def allgather[Item](self, item: Item) -> list[Item]:
        """Return the `item` of every worker, in rank order."""
        items = self._allreduce({self.rank: item}, operator.or_, MAIN_CHANNEL)
        return [items[rank] for rank in range(self.size)]

    def allreduce_sum(self, value: Any) -> Any:
        """Return the sum of `value` over all workers."""
        return self._allreduce(value, operator.add, MAIN_CHANNEL)

    def allreduce(self, channel: int, values: NDArray[np.int64], sum_count: int) -> None:
        """Reduce `values` across workers, in place: sum the first `sum_count`, take the maximum of the rest."""

        def merge(local: NDArray[np.int64], received: NDArray[np.int64]) -> NDArray[np.int64]:
            local[:sum_count] += received[:sum_count]
            np.maximum(local[sum_count:], received[sum_count:], out=local[sum_count:])
            return local

        values[:] = self._allreduce(values, merge, channel)

    def discard_messages(self) -> None:
        """Discard the unread messages that this job sent to this rank."""
        with _message_arrived:
            for message_key in [key for key in _messages if key[:2] == (self._job_id, self.rank)]:
                del _messages[message_key]

    def _allreduce(self, item: Any, merge: Callable[[Any, Any], Any], channel: int) -> Any:
        """Reduce `item` over all workers with `merge`, by recursive doubling.

        A worker whose rank is at or above the largest power of two sends its item to a partner, and receives the final
        result from it.
        """
        self._check_cancelled()
        self._operation_counts[channel] += 1
        operation_id = (channel, self._operation_counts[channel])
        rank = self.rank
        power_of_two = 1 << self.size.bit_length() - 1
        if rank >= power_of_two:
            self._send(operation_id, rank - power_of_two, item)
            return self._receive(operation_id, rank - power_of_two)
        if rank + power_of_two < self.size:
            item = merge(item, self._receive(operation_id, rank + power_of_two))
        for step in range(power_of_two.bit_length() - 1):
            partner = rank ^ 1 << step
            self._send(operation_id, partner, item)
            item = merge(item, self._receive(operation_id, partner))
        if rank + power_of_two < self.size:
            self._send(operation_id, rank + power_of_two, item)
        return item

    def _copy_to_send_buffer(self, operation_id: tuple, recipient: int, values: NDArray[np.int64]) -> NDArray[np.int64]:
        """Copy `values` to a buffer that is reused two operations later, when the recipient must have read it.

        A worker returns freed memory to the operating system immediately, so allocating new arrays would make each
        round trip about a third slower.
        """
        key = operation_id[0], operation_id[1] % 2, recipient
        if len(self._send_buffers.get(key, ())) < len(values):
            self._send_buffers[key] = np.empty_like(values)
        send_buffer = self._send_buffers[key][: len(values)]
        send_buffer[:] = values
        return send_buffer

    def _send(self, operation_id: tuple, recipient: int, item: Any) -> None:
        """Schedule `item` to be sent to rank `recipient`, without blocking."""
        if operation_id[0] != MAIN_CHANNEL:
            item = self._copy_to_send_buffer(operation_id, recipient, item)
        asyncio.run_coroutine_threadsafe(
            self._send_async(operation_id, recipient, item), self._worker.loop.asyncio_loop
        )

    async def _send_async(self, operation_id: tuple, recipient: int, item: Any) -> None:
        """Send `item` from the event loop. A failure is recorded, and raised by `_receive`."""
        message_key = (self._job_id, recipient, *operation_id, self.rank)
        try:
            await self._worker.rpc(self._addresses[recipient]).hornbeam_deliver(
                message_key=message_key, item=to_serialize(item)
            )
        except Exception as error:
            self._failure = error

    def _receive(self, operation_id: tuple, sender: int) -> Any:
        """Wait for the message from rank `sender`, polling for cancellation and for failed sends."""
        message_key = (self._job_id, self.rank, *operation_id, sender)
        while True:
            with _message_arrived:
                if _message_arrived.wait_for(lambda: message_key in _messages, POLL_SECONDS):
                    return _messages.pop(message_key)
            self._check_cancelled()
            if self._failure:
                raise WorkerUnreachableError(repr(self._failure)) from self._failure
