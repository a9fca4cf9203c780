"""A benchmark case: one operation, with a call for each library."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

type LibraryCalls = dict[str, Callable[[], Any]]


@dataclass(frozen=True)
class BenchmarkCase:
    name: str
    prepare_calls: Callable[[], LibraryCalls]  # Hornbeam's call must be first
    compute_loss: Callable[[Any], float] | None = None  # takes the return value of a call
