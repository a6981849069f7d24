"""A shorter numba pipeline for functions that are only ever inlined.

numba optimises every function and makes machine code for it, and then does both again for each of its callers.
This pipeline stops at LLVM IR, so that work is done once, in the kernel that Python calls.
"""

from collections.abc import Callable
from typing import Any

import llvmlite.binding
from numba.core import (
    codegen,
    compiler,
    compiler_machinery,
    interpreter,
    ir,
    lowering,
    registry,
    typed_passes,
    untyped_passes,
)

from simbridge.jit import guards, numpy_rules, refusals, sites
from simbridge.jit.lowering import GameLower

failures: list[tuple[Any, Exception]] = []
"""Each function that failed to compile, innermost first, with its error as it was before its callers wrapped it."""

_libraries: dict[str, Any] = {}  # by the functions that they define


class InlineOnlyLibrary(codegen.JITCodeLibrary):
    """A numba code library that holds LLVM IR for other libraries to link, and never makes machine code."""

    _final_module: Any

    @property
    def codegen(self) -> Any:
        """The code generator, wrapped so that it sets no environments."""
        return _CodegenWithoutEnvironments(self._codegen)

    def get_pointer_to_function(self, name: str) -> int:
        """Returns a null address, since this library has no machine code."""
        self._ensure_finalized()
        return 0

    @classmethod
    def from_bitcode(cls, real_codegen: Any, name: str, bitcode: bytes) -> "InlineOnlyLibrary":
        """Returns a finished library that holds IR from the cache."""
        library = cls(real_codegen, name)
        library._final_module = llvmlite.binding.parse_bitcode(bitcode)
        library._finalize_final_module()
        return library

    def tidy(self) -> None:
        """Inlines the helpers, and so drops the addresses that numba notes for each function that it calls."""
        options = llvmlite.binding.create_pipeline_tuning_options(speed_level=1)
        # A loop that has been unrolled here could not be vectorised later.
        options.loop_unrolling = options.loop_interleaving = options.loop_vectorization = False
        builder = llvmlite.binding.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)
        self._shared_module = None
        self._dynamic_globals.clear()
        self._finalize_dynamic_globals()

    def _optimize_final_module(self) -> None:
        """Only ties up recursive calls, which numba would leave for machine code that is never made."""
        prefix = codegen.RuntimeLinker.PREFIX
        for pointer in [v.name for v in self._final_module.global_variables if v.name.startswith(prefix)]:
            callee, text = pointer.removeprefix(prefix), str(self._final_module)
            is_here = any(function.name == callee for function in self._final_module.functions)
            if is_here or callee in _libraries:
                text = text.replace(
                    f'@"{pointer}" = external global ptr', f'@"{pointer}" = internal constant ptr @"{callee}"'
                )
                self._final_module = llvmlite.binding.parse_assembly(
                    text + f'\ndeclare void @"{callee}"()' * (not is_here)
                )
                if not is_here:
                    self._final_module.link_in(_libraries[callee]._get_module_for_linking(), preserve=True)

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True
        _libraries.update({function.name: self for function in self.get_defined_functions()})


class _CodegenWithoutEnvironments:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def set_env(self, name: str, environment: Any) -> None:
        """There is no machine code to point at it."""


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Inference(typed_passes.NopythonTypeInference):
    """Infers types, applies NumPy's rules to a game's arithmetic, and refuses what would not act as in Python."""

    _name = "simbridge_type_inference"

    def run_pass(self, state: Any) -> Any:
        context = state.targetctx
        # Without reference counts numba refuses to return a view, though the array's owner outlives the kernel.
        state["targetctx"] = context.subtarget(enable_nrt=True)
        is_games_own, return_type = _is_games_own(context, state.func_ir), state.return_type
        super().run_pass(state)
        while is_games_own and numpy_rules.amend(state.func_ir, state.typemap):
            state["return_type"] = return_type
            super().run_pass(state)
        state["targetctx"] = context
        refusals.check_function(state, is_engine=not is_games_own)
        return True


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.BaseNativeLowering):
    """Lowers a game's own functions with `GameLower`, and the engine's as numba does."""

    _name = "simbridge_lowering"

    def lowering_class(self, context: Any, library: Any, description: Any, function_ir: Any, metadata: Any) -> Any:
        chosen = GameLower if _is_games_own(context, function_ir) else lowering.Lower
        return chosen(context, library, description, function_ir, metadata)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _InnerFunctions(untyped_passes.MakeFunctionToJitFunction):
    """Sends a lambda or an inner function that is passed as a value through this pipeline too."""

    _name = "simbridge_inner_functions"

    def run_pass(self, state: Any) -> Any:
        statements = [stmt for block in state.func_ir.blocks.values() for stmt in block.find_insts(ir.Assign)]
        making = [stmt for stmt in statements if getattr(stmt.value, "op", None) == "make_function"]
        changed = super().run_pass(state)
        for stmt in making if _is_strict(state.targetctx) else ():
            if isinstance(stmt.value, ir.Global):
                options = {"nopython": True, "boundscheck": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
                function = stmt.value.value.py_func
                stmt.value.value = registry.CPUDispatcher(function, {}, options, InlineOnlyCompiler)
        return changed


def _is_strict(context: Any) -> bool:
    """Says whether this is a game's tick, which keeps Python's arithmetic, and not a learner's kernel."""
    return bool(context.enable_boundscheck and context.error_model.raise_on_fp_zero_division)


def _is_games_own(context: Any, function_ir: Any) -> bool:
    return _is_strict(context) and not sites.is_engine(function_ir.func_id.code)


class _Interpreter(interpreter.Interpreter):
    def _remove_unused_temporaries(self) -> None:
        """Keeps both names of the result in `if found := look():`, where numba renames it and tests the old name."""
        block = self.current_block
        targets = [(stmt, stmt.target) for stmt in block.body if isinstance(stmt, ir.Assign)]
        super()._remove_unused_temporaries()
        used = {variable.name for stmt in block.body for variable in stmt.list_vars()}
        for stmt, old in targets:
            if stmt.target is not old and old.name in used:
                block.insert_after(ir.Assign(stmt.target, old, stmt.loc), stmt)
                self.definitions[old.name].append(stmt.target)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Translation(untyped_passes.TranslateByteCode):
    """Translates bytecode to numba IR, and adds the checks of guards.py."""

    _name = "simbridge_translation"

    def run_pass(self, state: Any) -> bool:
        state["func_ir"] = _Interpreter(state["func_id"]).interpret(state["bc"])
        if _is_strict(state.targetctx):
            guards.check_unset_variables(state["func_ir"])
        if _is_games_own(state.targetctx, state["func_ir"]):
            guards.guard_builtins(state["func_ir"])
        return True


class InlineOnlyCompiler(compiler.CompilerBase):
    """Compiles a function as far as LLVM IR, with this module's passes in place of four of numba's."""

    def compile_extra(self, function: Any) -> Any:
        """Compiles a function, and adds it to `failures` if that raises."""
        try:
            return super().compile_extra(function)
        except Exception as error:
            failures.append((function, error))
            raise

    def define_pipelines(self) -> list[Any]:
        self.state.library = InlineOnlyLibrary(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        ours = {
            untyped_passes.TranslateByteCode: _Translation,
            untyped_passes.MakeFunctionToJitFunction: _InnerFunctions,
            typed_passes.NopythonTypeInference: _Inference,
            typed_passes.NativeLowering: _Lowering,
        }
        pipeline.passes = [(ours.get(usual, usual), description) for usual, description in pipeline.passes]
        pipeline.finalize()
        return [pipeline]


def rewriting_compiler(rewrite: Callable[[str], str] | None) -> Any:
    """Returns numba's own pipeline, with `rewrite` as a last edit to the text of the optimised IR."""
    if rewrite is None:
        return compiler.Compiler

    edit = rewrite

    class Library(codegen.JITCodeLibrary):
        _final_module: Any

        def _optimize_final_module(self) -> None:
            super()._optimize_final_module()
            self._final_module = llvmlite.binding.parse_assembly(edit(str(self._final_module)))

    class Compiler(compiler.Compiler):
        def define_pipelines(self) -> Any:
            self.state.library = Library(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
            self.state.library.enable_object_caching()
            return super().define_pipelines()

    return Compiler
