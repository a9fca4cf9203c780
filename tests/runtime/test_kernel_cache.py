"""The kernel cache on read-only, full and shared file systems, tested with a one-line kernel."""

import errno
import multiprocessing
import os
import runpy
import signal
import tempfile
import threading
from pathlib import Path

import llvmlite.binding as llvm
import pytest
from numba.core import config
from numba.core.compiler_lock import global_compiler_lock

pytestmark = [
    pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="fork is unavailable"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]
SOURCE = "from hornbeam.runtime.jit import kernel\n\n@kernel\ndef double(x):\n    return 2 * x\n"


@pytest.fixture
def hits_cache(tmp_path, monkeypatch):
    """Return a function that loads and calls the kernel with no writable home, and returns True on a cache hit."""
    for name in ("install", "temporary"):
        (tmp_path / name).mkdir()
    (tmp_path / "install/doubling.py").write_text(SOURCE)
    (tmp_path / "home").touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(config, "CACHE_DIR", "")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))

    def load_and_call():
        double = runpy.run_path(str(tmp_path / "install/doubling.py"), run_name=__name__)["double"]
        assert double(21) == 42
        return bool(double.stats.cache_hits)

    return load_and_call


def make_read_only(monkeypatch, directory):
    """Fail Numba's write probe under `directory`. File permissions would not apply to root."""
    create_file = tempfile.TemporaryFile

    def create_file_or_fail(*, dir):
        if Path(dir).is_relative_to(directory):
            raise OSError(errno.EROFS, "Read-only file system")
        return create_file(dir=dir)

    monkeypatch.setattr(tempfile, "TemporaryFile", create_file_or_fail)


def run_in_forked_processes(target, process_count):
    children = [multiprocessing.get_context("fork").Process(target=target, daemon=True) for _ in range(process_count)]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
    return [child.exitcode for child in children]


@pytest.mark.parametrize("read_only_directory", ["install", "."])
def test_read_only_installation_loads_precompiled_kernel(hits_cache, tmp_path, monkeypatch, read_only_directory):
    assert not hits_cache()
    make_read_only(monkeypatch, tmp_path / read_only_directory)
    assert hits_cache()


def test_cache_falls_back_to_private_temporary_directory(hits_cache, tmp_path, monkeypatch):
    make_read_only(monkeypatch, tmp_path / "install")
    assert [hits_cache(), hits_cache()] == [False, True]
    (tmp_path / f"temporary/hornbeam-{os.getuid()}").chmod(0o777)
    assert not hits_cache()


def test_full_disk_raises_no_error_and_leaves_no_file(hits_cache, tmp_path, monkeypatch):
    def fail_with_disk_full(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fail_with_disk_full)
    assert not hits_cache()
    assert not list(tmp_path.rglob("*.kernel"))


@pytest.mark.parametrize("length", [0, 1000])
def test_corrupt_entry_is_replaced(hits_cache, tmp_path, length):
    hits_cache()
    (entry,) = tmp_path.rglob("*.kernel")
    entry.write_bytes(entry.read_bytes()[:length] + bytes(4))
    assert [hits_cache(), hits_cache()] == [False, True]


def test_concurrent_processes_write_one_entry(hits_cache, tmp_path):
    assert run_in_forked_processes(hits_cache, 4) == [0] * 4
    assert len(list(tmp_path.rglob("*.kernel"))) == 1
    assert hits_cache()


def test_fork_during_compilation_does_not_deadlock(hits_cache):
    hits_cache()
    lock_acquired = threading.Event()
    fork_started = threading.Event()
    os.register_at_fork(before=fork_started.set)

    def hold_compiler_lock_until_fork():
        with global_compiler_lock:
            lock_acquired.set()
            fork_started.wait(60)

    threading.Thread(target=hold_compiler_lock_until_fork, daemon=True).start()
    lock_acquired.wait()
    assert run_in_forked_processes(hits_cache, 1) == [0]


def test_interrupt_in_llvm_callback_raises_and_keeps_entry(hits_cache, monkeypatch):
    assert not hits_cache()
    find_module = llvm.ExecutionEngine._find_module_ptr
    pending_signals = [signal.SIGINT]

    def interrupt_and_find_module(engine, pointer):
        if pending_signals:
            signal.raise_signal(pending_signals.pop())
        return find_module(engine, pointer)

    monkeypatch.setattr(llvm.ExecutionEngine, "_find_module_ptr", interrupt_and_find_module)
    with pytest.raises(KeyboardInterrupt):
        hits_cache()
    assert hits_cache()
