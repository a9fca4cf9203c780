"""Progress reporting from long-running work to a context-local callback, such as the command line's progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

ProgressCallback = Callable[..., None]

_progress_callback: ContextVar[ProgressCallback] = ContextVar(
    "progress_callback", default=lambda fraction, note="": None
)


def get_progress_callback() -> ProgressCallback:
    """Return the current callback. It takes the completed fraction and an optional note, from any thread."""
    return _progress_callback.get()


@contextmanager
def use_progress_callback(callback: ProgressCallback) -> Iterator[None]:
    """Send the progress reported inside the block to `callback`."""
    token = _progress_callback.set(callback)
    try:
        yield
    finally:
        _progress_callback.reset(token)


@contextmanager
def track_subtask(subtask_index: int, subtask_count: int) -> Iterator[None]:
    """Report the block's progress as subtask `subtask_index` of `subtask_count` equal parts of the enclosing task."""
    parent_callback = get_progress_callback()
    with use_progress_callback(
        lambda fraction, note="": parent_callback((subtask_index + fraction) / subtask_count, note)
    ):
        yield


@contextmanager
def show_progress_bar(description: str, *, is_enabled: bool) -> Iterator[None]:
    """Show the block's progress as a bar on standard error, if `is_enabled`."""
    if not is_enabled:
        yield
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=console.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=1.0)

        def update_bar(fraction: float, note: str = "") -> None:
            bar.update(task, completed=fraction, description=f"{description}, {note}" if note else None)

        with use_progress_callback(update_bar):
            yield
