"""The disk cache of compiled kernels.

Numba's cache checks only the kernel's own source file, so it would load stale code after a change to a helper, and its
shared index file can mix up the entries of concurrent processes. Here each entry is one file, whose name contains
digests of everything that it depends on. The file holds a 4-byte CRC-32 followed by the pickled compile result.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import stat
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, config, serialize

from hornbeam.runtime.threads import ThreadPool

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_IMPORT_PATTERN = re.compile(r"^from hornbeam([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@functools.cache
def _scan_module(path: Path) -> tuple[str, list[Path]]:
    """Return the digest of the module at `path`, and the paths of the Hornbeam modules that it imports."""
    source = path.read_bytes()
    imported = []
    for module, names in _IMPORT_PATTERN.findall(source.decode()):
        base = _PACKAGE_DIRECTORY.joinpath(*module.split("."))
        if base.is_dir():
            imported += [base / "__init__.py", *(base / f"{name}.py" for name in re.findall(r"\w+", names))]
        else:
            imported.append(base.with_suffix(".py"))
    return _compute_digest(source), [candidate for candidate in imported if candidate.is_file()]


@functools.cache
def _compute_source_digest(path: Path) -> str:
    """Return a digest of the module at `path`, of the JIT layer, and of all that they import, transitively."""
    digests: dict[Path, str] = {}
    pending = [path, *Path(__file__).parent.glob("*.py")]
    while pending:
        if (current := pending.pop()) not in digests:
            digests[current], imported = _scan_module(current)
            pending += imported
    return _compute_digest("".join(sorted(digests.values())).encode())


class _TemporaryLocator(caching.UserWideCacheLocator):
    """Locator of a private temporary directory, for a read-only installation with no writable home directory."""

    def get_cache_path(self) -> str:
        root = Path(tempfile.gettempdir(), f"hornbeam-{os.getuid()}")
        return str(root / self.get_suitable_cache_subpath(self._py_file))

    def ensure_cache_path(self) -> None:
        if not hasattr(os, "getuid"):
            raise OSError("Cannot verify the owner of the cache directory: os.getuid is unavailable.")
        root = Path(self.get_cache_path()).parent
        root.mkdir(0o700, exist_ok=True)
        status = root.lstat()
        # Entries are executable code, so no other user may have write access to them.
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise PermissionError(f"{root} is not private; expected a directory of the current user with mode 0700.")
        super().ensure_cache_path()


class _ReadOnlyLocator(caching.InTreeCacheLocator):
    """Fallback locator that reads the kernels compiled at installation when no directory is writable."""

    def ensure_cache_path(self) -> None:
        pass


class _KernelCacheImpl(caching.CompileResultCacheImpl):
    """Cache implementation that uses the first usable locator in `_locator_classes`."""

    _locator_classes = (
        caching.UserProvidedCacheLocator,
        caching.InTreeCacheLocator,
        caching.UserWideCacheLocator,
        _TemporaryLocator,
        _ReadOnlyLocator,
    )


class KernelCache(caching.FunctionCache):
    """Disk cache of one kernel, with one file per signature, CPU, Numba version and source digest."""

    _impl_class = _KernelCacheImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._source_path = Path(function.__code__.co_filename)
        # Read at import, so that a process which outlives an upgrade cannot store its old code under the new key.
        self._source_digest = _compute_source_digest(self._source_path)

    def _get_entry_name(self, signature: Any, codegen: Any) -> str:
        variant = _compute_digest(
            repr((signature, codegen.magic_tuple(), numba.__version__, config.BOUNDSCHECK)).encode()
        )
        return f"{self._impl.filename_base}.{variant}.{self._source_digest}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached compile result for `signature`, or None if its entry is absent or corrupt."""
        # In a container image, the installing user often compiles the kernels for a user without write access.
        installed_directory = self._source_path.with_name("__pycache__")
        for directory in (Path(self.cache_path), installed_directory):
            try:
                content = (directory / self._get_entry_name(signature, context.codegen())).read_bytes()
            except OSError:
                continue
            if content[4:] and content[:4] == zlib.crc32(content[4:]).to_bytes(4):
                # Load on a worker thread: a KeyboardInterrupt raised inside LLVM's callback would crash the process.
                rebuild = functools.partial(self._impl.rebuild, context)
                return ThreadPool(1, has_long_calls=True).map(rebuild, [pickle.loads(content[4:])])[0]
        return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        """Write the entry for `signature` atomically, and delete the module's entries for other source versions."""
        path = Path(self.cache_path, self._get_entry_name(signature, compile_result.codegen))
        content = serialize.dumps(self._impl.reduce(compile_result))
        temporary_path = path.with_suffix(f".{os.urandom(8).hex()}.kernel")  # PIDs are not unique across containers
        with contextlib.suppress(OSError):  # a full disk must not fail a fit
            for entry in path.parent.glob(f"{self._source_path.stem}.*.kernel"):
                if self._source_digest not in entry.name:
                    entry.unlink(missing_ok=True)
            try:
                temporary_path.write_bytes(zlib.crc32(content).to_bytes(4) + content)
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)
