"""Execution of one long-running task per worker, with retries when a worker is lost."""

import asyncio
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from distributed import Client, Future, KilledWorker, get_worker
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError

from hornbeam.dask.communicator import WorkerUnreachableError
from hornbeam.runtime.progress import get_progress_callback, use_progress_callback
from hornbeam.runtime.threads import resolve_thread_count

MAX_ATTEMPTS, POLL_SECONDS, HEALTH_CHECK_SECONDS, WORKER_TIMEOUT_SECONDS = 4, 0.02, 0.5, 120

_progress_by_task: dict[Any, tuple] = {}


class WorkerLostError(Exception):
    """A worker that was running a task has left the cluster."""


class TaskCancelledError(Exception):
    """The task was cancelled."""


# Cancellation is included because Dask also cancels a task when one of its inputs is lost.
WORKER_LOSS_ERRORS = (
    WorkerLostError,
    WorkerUnreachableError,
    TaskCancelledError,
    FutureCancelledError,
    CommClosedError,
)


def get_workers(client: Client) -> dict[str, dict[str, Any]]:
    """Return the scheduler's information on each worker, sorted by address. Wait for a worker if there is none."""
    while not (workers := client.scheduler_info(n_workers=-1)["workers"]):
        client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
    return dict(sorted(workers.items()))


def run_with_retries(run_attempt: Callable[[], Any]) -> Any:
    """Call `run_attempt` up to `MAX_ATTEMPTS` times, retrying after the loss of a worker.

    The result of a fit does not depend on which workers run it, so a retry gives the same model.
    """
    for _ in range(MAX_ATTEMPTS - 1):
        try:
            return run_attempt()
        except (*WORKER_LOSS_ERRORS, KilledWorker):
            time.sleep(HEALTH_CHECK_SECONDS)  # give the scheduler time to detect the loss
    try:
        return run_attempt()
    except WORKER_LOSS_ERRORS as error:
        raise ConnectionError(
            f"Training lost a worker in each of {MAX_ATTEMPTS} attempts. The workers may be out of memory."
        ) from error


@contextmanager
def monitor_task() -> Iterator[Callable[[], None]]:
    """Record the current task's progress, and yield a function that raises once the task is cancelled.

    Every progress report also checks for cancellation.
    """
    worker = get_worker()
    key = worker.get_current_task()

    def check_cancelled() -> None:
        if getattr(worker.state.tasks.get(key), "state", "cancelled") == "cancelled":
            raise TaskCancelledError

    def report_progress(*progress: Any) -> None:
        _progress_by_task[key] = progress
        check_cancelled()

    try:
        with use_progress_callback(report_progress):
            yield check_cancelled
    finally:
        _progress_by_task.pop(key, None)


def run_on_workers(
    client: Client, task: Callable[..., Any], arguments: Mapping[str, Sequence[Any]], show_progress: bool = False
) -> list[Any]:
    """Run `task` once on each worker in `arguments`, which maps worker addresses to positional arguments.

    Return the results in the order of `arguments`. Raise `WorkerLostError` if one of the workers leaves the cluster. On
    any exception, all the tasks are cancelled. With `show_progress`, the first worker's progress is reported.
    """
    keys = [f"hornbeam{task.__name__}-{uuid.uuid4().hex}" for _ in arguments]
    report_progress = get_progress_callback()
    loop: Any = client.loop
    try:
        futures = [
            client.submit(task, *task_arguments, key=key, workers=[address], allow_other_workers=False)
            for key, (address, task_arguments) in zip(keys, arguments.items(), strict=True)
        ]
        # Gather in the background, because Dask waits indefinitely to recompute a result on a worker that is gone.
        results = asyncio.run_coroutine_threadsafe(client.gather(futures, asynchronous=True), loop.asyncio_loop)
        last_check_time = time.monotonic()
        first_address = next(iter(arguments))
        while not results.done():
            time.sleep(POLL_SECONDS)
            if time.monotonic() - last_check_time > HEALTH_CHECK_SECONDS and not results.done():
                last_check_time = time.monotonic()
                if not arguments.keys() <= client.nthreads().keys():
                    raise WorkerLostError
                if show_progress:
                    progress_by_worker = client.run(_get_progress, keys[0], workers=[first_address], on_error="ignore")
                    report_progress(*progress_by_worker.get(first_address, (0.0,)))
        return results.result()
    except BaseException:
        client.cancel([Future(key, client) for key in keys])  # an interrupted `submit` returns no future
        raise


def _get_progress(key: str) -> tuple:
    return _progress_by_task.get(key, (0.0,))


def limit_thread_count(worker_thread_count: int, n_jobs: int | None) -> int:
    """Return `worker_thread_count`, limited by `n_jobs` if that is set."""
    return min(worker_thread_count, resolve_thread_count(n_jobs)) if n_jobs else worker_thread_count
