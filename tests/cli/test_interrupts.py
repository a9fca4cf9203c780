import os
import signal
import subprocess
import sys

import pytest

from hornbeam.cli.interrupts import block_interrupts

pytestmark = pytest.mark.skipif(os.name != "posix", reason="requires POSIX signals")

INTERRUPTED_PROGRAM = """
import signal, time
from hornbeam.cli.interrupts import exit_on_interrupt

def send_interrupt():
    signal.raise_signal(signal.SIGINT)

class InterruptInFinalizer:
    def __del__(self):
        send_interrupt()

class InterruptInConstructor:
    def __init__(self):
        send_interrupt()
        self.handle = 1

    def __del__(self):
        self.handle

def suppress_interrupt():
    try:
        send_interrupt()
    except BaseException:
        pass

def convert_interrupt():
    try:
        send_interrupt()
    except KeyboardInterrupt:
        raise ImportError from None

signal.signal(signal.SIGINT, signal.default_int_handler)
with exit_on_interrupt():
    try:
        {interrupt_source}()
        for _ in range(6000):
            time.sleep(0.01)
        print("continued", flush=True)
    finally:
        time.sleep(0.2)
        print("cleaned up", flush=True)
"""


@pytest.mark.parametrize(
    "interrupt_source",
    ["send_interrupt", "InterruptInFinalizer", "InterruptInConstructor", "suppress_interrupt", "convert_interrupt"],
)
def test_sigint_exits_after_cleanup_from_any_context(interrupt_source):
    program = INTERRUPTED_PROGRAM.format(interrupt_source=interrupt_source)
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (130, "cleaned up\n", "")


def test_child_process_ignores_blocked_sigint():
    program = [sys.executable, "-c", "import signal; signal.raise_signal(signal.SIGINT); print('continued')"]
    with block_interrupts():
        assert subprocess.run(program, capture_output=True, text=True).stdout == "continued\n"
    assert subprocess.run(program, capture_output=True, text=True).stdout == ""


WRITING_PROGRAM = """
import signal, sys, time
from hornbeam.cli.interrupts import exit_on_interrupt
from hornbeam.files.atomic import replace_atomically

signal.signal(signal.{name}, signal.{handler})
with exit_on_interrupt(), replace_atomically(sys.argv[1]) as stream:
    stream.write(b"new")
    try:
        signal.raise_signal(signal.{name})
    finally:
        signal.raise_signal(signal.{name})
        time.sleep(0.1)
        print("cleaned up", flush=True)
"""


@pytest.mark.parametrize(("name", "handler"), [("SIGTERM", "SIG_DFL"), ("SIGHUP", "SIG_DFL"), ("SIGHUP", "SIG_IGN")])
def test_termination_signal_removes_temporary_file_unless_ignored(tmp_path, name, handler):
    output_path = tmp_path / "output.csv"
    output_path.write_text("old")
    program = WRITING_PROGRAM.format(name=name, handler=handler)
    result = subprocess.run([sys.executable, "-c", program, output_path], capture_output=True, text=True)
    status, content = (0, "new") if handler == "SIG_IGN" else (-getattr(signal, name), "old")
    assert (result.returncode, result.stdout, result.stderr) == (status, "cleaned up\n", "")
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]
