"""The `kernel`, `helper` and `inline` decorators, which compile functions with Numba."""

import contextlib
import functools
import gc
import logging
import os
from collections.abc import Callable
from typing import Any, cast

from numba.core import registry, types
from numba.core.compiler_lock import global_compiler_lock

from hornbeam.runtime.jit.cache import KernelCache
from hornbeam.runtime.jit.pipeline import HelperPipeline, KernelPipeline

# Without Numba's runtime (NRT) there is no reference counting: calls are cheaper, and there is far less to compile.
_TARGET_OPTIONS = {"nopython": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

# A child process forked while another thread holds the compiler lock would deadlock on it.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@functools.cache
def _log_compilation_once() -> None:
    logging.getLogger("hornbeam").warning("Hornbeam is compiling for this machine. Later runs skip this wait.")


class _Dispatcher(registry.CPUDispatcher):
    """Dispatcher that does not specialize on literal arguments."""

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        # Otherwise every distinct constant argument compiles a separate overload.
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)


def _create_dispatcher[Function: Callable[..., Any]](function: Function, pipeline: type, **options: Any) -> Any:
    return _Dispatcher(function, targetoptions=_TARGET_OPTIONS | options, pipeline_class=pipeline)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first call as an entry point for Python. It releases the GIL and is cached on disk."""
    dispatcher = _create_dispatcher(function, KernelPipeline, nogil=True)
    with contextlib.suppress(RuntimeError):  # no writable cache directory: compile in every process
        dispatcher._cache = KernelCache(function)
    original_compile = dispatcher._compiler.compile

    def log_and_compile(*arguments: Any) -> Any:
        _log_compilation_once()
        # The compiler allocates so many objects that garbage collection takes a tenth of its time.
        was_gc_enabled = gc.isenabled()
        gc.disable()
        try:
            return original_compile(*arguments)
        finally:
            if was_gc_enabled:
                gc.enable()

    dispatcher._compiler.compile = log_and_compile
    return cast(Function, dispatcher)


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for calls from compiled code only. It is never inlined."""
    return cast(Function, _create_dispatcher(function, HelperPipeline, no_cpython_wrapper=True, forceinline=False))


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for calls from compiled code only. It is always inlined into its caller."""
    return cast(Function, _create_dispatcher(function, HelperPipeline, no_cpython_wrapper=True, forceinline=True))
