"""Compiler pipelines in which LLVM optimizes a kernel once, together with its helpers.

By default Numba optimizes and generates machine code for every function, and repeats both for every transitive caller.
"""

from types import CodeType
from typing import Any

import llvmlite.binding as llvm
from numba import _dynfunc
from numba.core import codegen, compiler, typed_passes, untyped_passes


class _HelperLibrary(codegen.JITCodeLibrary):
    """Code library that keeps a helper's unoptimized IR for kernels to link, and generates no machine code."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            is_package_function = function.name.startswith("_ZN8hornbeam") and not function.is_declaration
            # Inlining every helper into one large function would slow compilation and raise register pressure.
            if is_package_function and b"alwaysinline" not in b" ".join(function.attributes):
                function.add_function_attribute("noinline")

    def finalize(self) -> None:
        self._finalized = True

    def collect_dependencies(self) -> dict[Any, None]:
        """Return the libraries that this one links transitively, as an ordered set."""
        dependencies: dict[Any, None] = {}
        for library in dict.fromkeys(self._linking_libraries):
            dependencies |= {library: None} | (
                library.collect_dependencies() if isinstance(library, _HelperLibrary) else {}
            )
        return dependencies


class _KernelLibrary(_HelperLibrary):
    """Code library that links a kernel with all its helpers and optimizes the combined module."""

    def finalize(self) -> None:
        self._linking_libraries = list(self.collect_dependencies())
        codegen.JITCodeLibrary.finalize(self)

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = "internal"
        # Most loops of a tree grower have short trip counts, so unrolling or vectorizing them makes them slower.
        options = llvm.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization = options.loop_interleaving = False
        options.loop_unrolling = options.slp_vectorization = False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


def _create_stub_entry_point(library: Any, descriptor: Any, environment: Any) -> Any:
    """Return an entry point with a null address. Numba needs it only as the key that identifies a compiled helper."""
    return _dynfunc.make_function(descriptor.lookup_module(), descriptor.qualname, "", 0, environment, (library,))


def _remove_unused_passes(pipelines: Any, code: CodeType) -> Any:
    """Remove the array rewrites, since kernels have no arrays, and closure inlining unless `code` has a closure."""
    unused_passes = {untyped_passes.GenericRewrites, typed_passes.NopythonRewrites}
    if not any(isinstance(constant, CodeType) for constant in code.co_consts):
        unused_passes.add(untyped_passes.InlineClosureLikes)
    for pipeline in pipelines:
        pipeline.passes = [entry for entry in pipeline.passes if entry[0] not in unused_passes]
    return pipelines


class HelperPipeline(compiler.Compiler):
    """Pipeline of `@helper` and `@inline` functions: lower to LLVM IR and stop."""

    def define_pipelines(self) -> Any:
        context = self.state.targetctx  # a per-function copy, so it is safe to modify
        self.state.library = _HelperLibrary(context.codegen(), self.state.func_id.func_qualname)
        context.get_executable = _create_stub_entry_point
        return _remove_unused_passes(super().define_pipelines(), self.state.func_id.code)


class KernelPipeline(compiler.Compiler):
    """Pipeline of `@kernel` functions: link the helpers, optimize, and keep the object code for the disk cache."""

    def define_pipelines(self) -> Any:
        context = self.state.targetctx
        library = self.state.library = _KernelLibrary(context.codegen(), self.state.func_id.func_qualname)
        library.enable_object_caching()
        return _remove_unused_passes(super().define_pipelines(), self.state.func_id.code)
