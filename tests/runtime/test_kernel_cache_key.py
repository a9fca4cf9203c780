"""A kernel's cache key covers every module that its compiled code can depend on, and no unrelated module."""

import ast
import importlib
import inspect
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from numba.core import config

import hornbeam
from hornbeam.runtime.jit import cache

PACKAGE_DIRECTORY = Path(hornbeam.__file__).parent
MOCK_PACKAGE = {
    "kernels.py": (
        "from hornbeam.direct import VALUE\n"
        "from hornbeam.subpackage import (\n    EXPORTED,\n    submodule as alias,\n)\n"
    ),
    "direct.py": "from hornbeam.subpackage.transitive import VALUE\n",
    "subpackage/__init__.py": "from hornbeam.subpackage.reexported import EXPORTED\n",
    "subpackage/reexported.py": "EXPORTED = 1\n",
    "subpackage/submodule.py": "",
    "subpackage/transitive.py": "from hornbeam.kernels import cyclic\n\nVALUE = 1\n",
    "subpackage/sibling.py": "",
    "importer.py": "from hornbeam.kernels import VALUE\n",
}
UNRELATED_MODULES = ["subpackage/sibling.py", "importer.py"]


def clear_digests():
    """Forget the digests, which a process computes only once."""
    cache._scan_module.cache_clear()
    cache._compute_source_digest.cache_clear()


@pytest.fixture
def mock_package(tmp_path, monkeypatch):
    """Write `MOCK_PACKAGE` and a copy of the JIT layer, and point the cache's import resolution at them."""
    for name, source in MOCK_PACKAGE.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    jit_directory = tmp_path / "runtime/jit"
    shutil.copytree(Path(cache.__file__).parent, jit_directory, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(cache, "_PACKAGE_DIRECTORY", tmp_path)
    monkeypatch.setattr(cache, "__file__", str(jit_directory / "cache.py"))
    yield tmp_path
    clear_digests()


def append_comment(path):
    path.write_text(path.read_text() + "# edited\n")
    clear_digests()


@pytest.mark.parametrize("name", [*MOCK_PACKAGE, "runtime/jit/pipeline.py"])
def test_edit_changes_key_only_if_module_is_a_dependency(mock_package, name):
    original_digest = cache._compute_source_digest(mock_package / "kernels.py")
    append_comment(mock_package / name)
    digest = cache._compute_source_digest(mock_package / "kernels.py")
    assert (digest == original_digest) == (name in UNRELATED_MODULES)


def test_kernel_recompiles_only_after_edit_to_dependency(mock_package, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", "")
    path = mock_package / "doubling.py"
    # The key comes from the source text, so an import inside a string counts without being executed.
    path.write_text(
        '"""\nfrom hornbeam.direct import VALUE\n"""\n'
        "from hornbeam.runtime.jit import kernel\n\n@kernel\ndef double(x):\n    return 2 * x\n"
    )

    def hits_cache():
        double = runpy.run_path(str(path), run_name=__name__)["double"]
        assert double(21) == 42
        return bool(double.stats.cache_hits)

    assert not hits_cache()
    append_comment(mock_package / "importer.py")
    assert hits_cache()
    append_comment(mock_package / "subpackage/transitive.py")
    assert [hits_cache(), hits_cache()] == [False, True]
    assert len(list(mock_package.rglob("*.kernel"))) == 1


def find_kernel_modules():
    paths = (path for path in PACKAGE_DIRECTORY.rglob("*.py") if "\n@kernel\n" in path.read_text(encoding="utf-8"))
    return sorted(".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts) for path in paths)


def find_defining_modules(module):
    """Yield the names of the modules that define the globals of `module`, without the cache's import pattern."""
    for value in vars(module).values():
        yield value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None) or ""
    # A constant has no `__module__`, so its origin comes from the import statement.
    for statement in ast.parse(inspect.getsource(module)).body:
        if isinstance(statement, ast.ImportFrom):
            yield importlib.util.resolve_name("." * statement.level + (statement.module or ""), module.__package__)


def find_dependency_paths(module):
    """Return the files of `module` and of the Hornbeam modules that define its globals, transitively."""
    modules = set()
    pending = [module]
    while pending:
        if (current := pending.pop()) not in modules:
            modules.add(current)
            pending += [sys.modules[name] for name in find_defining_modules(current) if name.startswith("hornbeam.")]
    return {Path(dependency.__file__) for dependency in modules}


@pytest.mark.parametrize("module_name", find_kernel_modules())
def test_key_covers_every_module_that_defines_a_global(module_name, monkeypatch):
    module = importlib.import_module(module_name)
    scan_module = cache._scan_module
    covered_paths = set()

    def record_and_scan(path):
        covered_paths.add(path)
        return scan_module(path)

    monkeypatch.setattr(cache, "_scan_module", record_and_scan)
    digest = cache._compute_source_digest.__wrapped__(Path(module.__file__))
    kernels = [
        value
        for value in vars(module).values()
        if isinstance(getattr(value, "_cache", None), cache.KernelCache) and value.__module__ == module_name
    ]
    assert {kernel._cache._source_digest for kernel in kernels} == {digest}
    assert not find_dependency_paths(module) - covered_paths


def test_kernel_modules_are_discovered():
    assert "hornbeam.growers.multiway.grower" in find_kernel_modules()
