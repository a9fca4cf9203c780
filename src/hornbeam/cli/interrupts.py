"""Signal handling, so that Ctrl-C, SIGTERM and SIGHUP terminate a command at any point, after its cleanup.

Python raises KeyboardInterrupt in whatever code is running. A finalizer, an LLVM callback or the import of an extension
module can suppress it or convert it to another exception, and a partially initialized object can raise in `__del__`.
"""

import _thread
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

SIGNAL_EXIT_OFFSET = 128
TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
RETRY_INTERVAL_SECONDS = 0.05


def _ignore_exception(*_: object) -> None:
    pass


class _InterruptHandler:
    """A signal handler that repeats KeyboardInterrupt until the process exits, in case it is suppressed."""

    signal_number = 0  # of the first signal received
    is_retry = False  # the pending signal comes from `repeat_interrupt`, not from the user

    def handle_signal(self, signal_number: int, _frame: object) -> None:
        """Raise KeyboardInterrupt, unless it would abort cleanup code and is not a second Ctrl-C."""
        # A closing terminal or a supervisor often sends its signal twice.
        is_repeated = bool(self.signal_number) and signal_number != signal.SIGINT
        if not self.signal_number:
            self.signal_number = signal_number
            sys.excepthook = sys.unraisablehook = threading.excepthook = _ignore_exception
            logging.disable()  # Dask would log each task that it cancels
            # `threading.Thread` would acquire locks that the interrupted code may hold.
            _thread.start_new_thread(self.repeat_interrupt, ())
        is_retry, self.is_retry = self.is_retry or is_repeated, False
        is_cleaning_up = sys.exception() is not None
        if not (is_retry and is_cleaning_up):
            raise KeyboardInterrupt

    def repeat_interrupt(self) -> None:
        while True:
            time.sleep(RETRY_INTERVAL_SECONDS)
            self.is_retry = True
            _thread.interrupt_main(signal.Signals(self.signal_number))


@contextmanager
def exit_on_interrupt() -> Iterator[None]:
    """On one of `TERMINATION_SIGNALS`, let the block run its cleanup, and then exit silently.

    SIGINT exits with status 130. The others take their default action, so that the parent process sees them.
    """
    handler = _InterruptHandler()
    for signal_number in TERMINATION_SIGNALS:
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # set by nohup, and by a shell for a background job
            signal.signal(signal_number, handler.handle_signal)
    try:
        yield
    finally:
        if handler.signal_number:
            _exit_immediately(handler.signal_number)


def _exit_immediately(signal_number: int) -> None:
    """Exit without interpreter shutdown, which would free LLVM while a thread is still compiling."""
    if signal_number != signal.SIGINT:
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)  # has no effect in a container's process 1
    os._exit(SIGNAL_EXIT_OFFSET + signal_number)


@contextmanager
def block_interrupts() -> Iterator[None]:
    """Block SIGINT on this thread and in the processes that it starts, so that the parent can shut them down."""
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # starting it inside the block would unblock SIGINT
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
