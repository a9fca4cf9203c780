"""A spin barrier and collective operations for threads that run one kernel together.

A thread writes to its send buffer, waits at the barrier, and then reads the other threads' buffers. The buffers are
double-buffered by barrier parity, which suffices because no thread can be more than one barrier ahead of another.
"""

import ctypes
import sys
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.jit import Bytes, Ints, Struct, helper, inline
from hornbeam.runtime.jit.intrinsics import call_function_pointer, copy_buffer, fetch_and_add, is_flag_set, load_acquire
from hornbeam.runtime.jit.simd import LANES, allocate_aligned_zeros

SPINS_BEFORE_YIELD = 3000


class ThreadGroup(Struct):
    """One thread's handle on a group of threads."""

    size: int
    rank: int
    barrier_count: int  # barriers that this thread has reached
    arrival_counter: Ints  # shared atomic counter of all threads' arrivals at all barriers
    cancelled: Bytes  # shared flag
    yield_function: int  # address of `sched_yield` or `SwitchToThread`
    exchange_buffer: Ints  # shared, shape (2, size, words_per_thread)
    words_per_thread: int
    allreduce_callback: int  # address of a function that reduces `cluster_buffer` across machines; 0 on one machine
    cluster_buffer: Ints
    cluster_word_count: int  # words of `cluster_buffer` to reduce
    cluster_sum_count: int  # leading words that are summed; the rest are reduced to their maximum


def create_thread_group(size: int, words_per_thread: int, cancelled: NDArray[np.uint8]) -> list[ThreadGroup]:
    """Return a handle for each of `size` threads, with send buffers of at least `words_per_thread` words."""
    if sys.platform == "win32":
        yield_function = ctypes.windll.kernel32.SwitchToThread
    else:
        yield_function = ctypes.CDLL(None).sched_yield
    words_per_thread += -words_per_thread % LANES
    template = ThreadGroup(
        size=size,
        arrival_counter=allocate_aligned_zeros(LANES, np.int64),
        cancelled=cancelled,
        yield_function=ctypes.cast(yield_function, ctypes.c_void_p).value,
        exchange_buffer=allocate_aligned_zeros(2 * size * words_per_thread, np.int64),
        words_per_thread=words_per_thread,
    )
    handles = [template.copy() for _ in range(size)]
    for rank, handle in enumerate(handles):
        handle.rank = rank
    return handles


type AllreduceCallback = Callable[[int, NDArray[np.int64], int], None]  # (thread rank, values, sum_count)


def register_allreduce_callback(
    group: ThreadGroup, callback: AllreduceCallback, capacity: int, errors: list[BaseException]
) -> None:
    """Let kernels reduce up to `capacity` words across machines by calling `callback`.

    An exception cannot propagate through a kernel, so it is appended to `errors` and cancels the fit.
    """

    def invoke_callback() -> None:
        try:
            callback(group.rank, group.cluster_buffer[: group.cluster_word_count], group.cluster_sum_count)
        except BaseException as error:
            errors.append(error)
            group.cancelled[0] = 1

    # The reference keeps the C function alive for as long as `group` holds its address.
    group.referents["callback"] = function = ctypes.CFUNCTYPE(None)(invoke_callback)
    group.cluster_buffer = np.empty(capacity, np.int64)
    group.allreduce_callback = ctypes.cast(function, ctypes.c_void_p).value or 0


@inline
def allreduce_cluster_buffer(group: ThreadGroup, word_count: int, sum_count: int) -> bool:
    """Reduce the first `word_count` words of `group.cluster_buffer` across machines. Return False if cancelled."""
    group.cluster_word_count, group.cluster_sum_count = word_count, sum_count
    if not is_flag_set(group.cancelled):
        call_function_pointer(group.allreduce_callback)
    return not is_flag_set(group.cancelled)


@helper
def wait_at_barrier(group: ThreadGroup) -> bool:
    """Wait until all threads arrive. Return False if cancelled; the receive buffers must then not be read."""
    group.barrier_count += 1
    spin_count = 0
    if group.size > 1:
        fetch_and_add(group.arrival_counter, 1)
        expected_arrivals = group.barrier_count * group.size
        while load_acquire(group.arrival_counter) < expected_arrivals and not is_flag_set(group.cancelled):
            spin_count += 1
            if spin_count > SPINS_BEFORE_YIELD:  # lets the other threads run on an oversubscribed machine
                call_function_pointer(group.yield_function)
    return not is_flag_set(group.cancelled)


@inline
def get_send_buffer(group: ThreadGroup) -> Ints:
    """Return the buffer that the other threads can read after the next barrier."""
    parity = (group.barrier_count + 1) & 1
    return group.exchange_buffer[(parity * group.size + group.rank) * group.words_per_thread :]


@inline
def get_receive_buffer(group: ThreadGroup, rank: int) -> Ints:
    """Return the buffer that thread `rank` wrote before the last barrier."""
    parity = group.barrier_count & 1
    return group.exchange_buffer[(parity * group.size + rank) * group.words_per_thread :]


@helper
def allreduce_values(group: ThreadGroup, values: Ints, sum_count: int) -> None:
    """Reduce `values` in place across threads and machines: sum the first `sum_count`, take the maximum of the rest."""
    copy_buffer(values, get_send_buffer(group))
    if not wait_at_barrier(group):  # cancelled
        return
    for rank in range(group.size):
        if rank == group.rank:
            continue
        received = get_receive_buffer(group, rank)
        for index in range(sum_count):
            values[index] += received[index]
        for index in range(sum_count, len(values)):
            values[index] = max(values[index], received[index])
    if group.allreduce_callback:
        copy_buffer(values, group.cluster_buffer)
        allreduce_cluster_buffer(group, len(values), sum_count)
        copy_buffer(group.cluster_buffer[: len(values)], values)
