"""The interface through which training code reports its iterations to the user's callbacks."""

from collections.abc import Callable
from typing import Any, Protocol


class IterationMonitor(Protocol):
    """An observer of a fit. Training code calls it on the thread that called `fit`, and lets its exceptions pass.

    `build_model` returns the model as if training had stopped at that point. It is called only if a callback needs it.
    """

    def begin_iteration(self, build_model: Callable[[], Any] | None) -> None:
        """Start the next iteration. `build_model` is None if there is no model yet."""

    def end_iteration(self, build_model: Callable[[], Any]) -> bool:
        """End the current iteration, and return whether training should stop."""
