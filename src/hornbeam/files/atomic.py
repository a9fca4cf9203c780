"""Atomic file replacement: readers see either the old content or the complete new content."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from hornbeam.exceptions import InputError


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary stream whose content replaces `path` only if the block exits without an exception.

    A path that cannot be opened raises InputError. A failure while writing, such as a full disk, raises OSError.
    """
    path = Path(path)
    with _translate_open_errors(path):
        old_mode = path.stat().st_mode if path.exists() else None
    if old_mode is not None and not stat.S_ISREG(old_mode):
        # A device or a pipe has no content to preserve, and must not be replaced by a regular file.
        with _translate_open_errors(path):
            device = path.open("wb")
        with device:
            yield device
        return

    target_path = path.resolve()
    # The name is not derived from the target's, which may already have the file system's maximum length.
    temporary_path = target_path.with_name(f".hornbeam-{os.urandom(8).hex()}.tmp")
    try:
        with _translate_open_errors(path):
            stream = temporary_path.open("xb")  # uses the default permissions, unlike tempfile's 0600
        with stream:
            if old_mode is not None:
                temporary_path.chmod(stat.S_IMODE(old_mode))
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(target_path)
    except BaseException:
        if temporary_path.exists():
            temporary_path.unlink()
        raise


@contextmanager
def _translate_open_errors(path: Path) -> Iterator[None]:
    """Re-raise OSError as an InputError that names `path` and the cause."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"Cannot write {path}: the directory {path.resolve().parent} does not exist.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
