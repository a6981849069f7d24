"""A shorter numba pipeline for functions that are only ever inlined.

numba optimises every function and makes machine code for it, and then does both again for each of its callers.
This pipeline stops at LLVM IR, so that work is done once, in the kernel that Python calls.
"""

from typing import Any

import llvmlite.binding
from numba.core import codegen, compiler, compiler_machinery, typed_passes


class InlineOnlyLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    @property
    def codegen(self) -> Any:
        return _CodegenWithoutEnvironments(self._codegen)

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @classmethod
    def from_bitcode(cls, real_codegen: Any, name: str, bitcode: bytes) -> "InlineOnlyLibrary":
        library = cls(real_codegen, name)
        library._final_module = llvmlite.binding.parse_bitcode(bitcode)
        library._finalize_final_module()
        return library

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _CodegenWithoutEnvironments:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def set_env(self, name: str, environment: Any) -> None:
        """There is no machine code to point at it."""


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _InferenceThatAllowsViews(typed_passes.NopythonTypeInference):  # type: ignore[misc]
    """Without reference counts numba refuses to return a view, though the array's owner outlives the kernel."""

    _name = "simbridge_type_inference"

    def run_pass(self, state: Any) -> Any:
        context = state.targetctx
        state["targetctx"] = context.subtarget(enable_nrt=True)
        try:
            return super().run_pass(state)
        finally:
            state["targetctx"] = context


class InlineOnlyCompiler(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        self.state.library = InlineOnlyLibrary(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_InferenceThatAllowsViews if step is typed_passes.NopythonTypeInference else step, description)
            for step, description in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]
