import subprocess
import sys


def test_compile_prints_confirmation(run_cli):
    assert "is compiled" in run_cli("compile").stderr


LIST_KERNELS_SCRIPT = """
import importlib, pkgutil, hornbeam
from hornbeam.cli.commands.compile import compile_all_kernels

compile_all_kernels()
for module in pkgutil.walk_packages(hornbeam.__path__, "hornbeam."):
    if "__main__" in module.name:
        continue
    for name, value in vars(importlib.import_module(module.name)).items():
        if getattr(value, "targetoptions", {}).get("nogil"):
            print(name, len(value.signatures))
"""


def test_compile_covers_every_kernel():
    result = subprocess.run([sys.executable, "-c", LIST_KERNELS_SCRIPT], capture_output=True, check=True, text=True)
    signature_counts = dict(line.split() for line in result.stdout.splitlines())
    assert "run_iterations" in signature_counts
    assert [name for name, count in signature_counts.items() if count == "0"] == []
