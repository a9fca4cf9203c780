"""User-facing exceptions and warnings."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import SupportsInt


class InputError(ValueError):
    """Raised for an invalid table, parameter or file. The message is one line that names the cause."""


class CellTypeError(InputError, TypeError):
    """Raised when a table contains a value of an unsupported type, such as a list."""


class UnseenCategoryWarning(UserWarning):
    """Issued when rows to predict contain categories that were not seen during training.

    Parameters
    ----------
    counts : mapping of str to int
        Number of rows with an unseen category, by column name.

    Attributes
    ----------
    counts : dict of str to int
        Number of rows with an unseen category, by column name.
    """

    def __init__(self, counts: Mapping[str, SupportsInt]) -> None:
        self.counts = {name: int(count) for name, count in counts.items()}
        super().__init__(self.counts)  # unpickling calls the constructor with these arguments

    def __str__(self) -> str:
        summary = ", ".join(f"{count:,} in {name!r}" for name, count in self.counts.items())
        return f"Found rows with categories not seen during training; they are still predicted. Row counts: {summary}."


class ExternalModelError(InputError, AttributeError):
    """Raised on access to the trees of an ensemble whose base estimators are not Hornbeam CART trees.

    It is also an `AttributeError`, so that `hasattr` returns False.
    """


_is_unseen_warning_suppressed = ContextVar("is_unseen_warning_suppressed", default=False)


@contextmanager
def suppress_unseen_category_warning() -> Iterator[None]:
    """Suppress `UnseenCategoryWarning` in the current context only.

    A warnings filter would also affect other threads, and could remain in effect after the block.
    """
    token = _is_unseen_warning_suppressed.set(True)
    try:
        yield
    finally:
        _is_unseen_warning_suppressed.reset(token)


def warn_caller(warning: Warning) -> None:
    """Issue `warning`, attributed to the nearest stack frame outside Hornbeam."""
    warnings.warn(warning, skip_file_prefixes=(f"{Path(__file__).parent}{os.sep}",))


def warn_unseen_categories(counts: Mapping[str, int]) -> None:
    """Issue an `UnseenCategoryWarning` for `counts`, unless it is suppressed."""
    if not _is_unseen_warning_suppressed.get():
        warn_caller(UnseenCategoryWarning(counts))
