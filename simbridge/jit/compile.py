"""Compiles a plain Python function together with the helpers that it calls."""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, cast

import numba
import numpy as np
from numba.core import compiler, compiler_lock, registry, runtime, types

from simbridge.jit import cache, reach, sites, tables, trig
from simbridge.jit.cache import log
from simbridge.jit.pipeline import InlineOnlyCompiler, InlineOnlyLibrary, rewriting_compiler

P = ParamSpec("P")
R = TypeVar("R")

_CONTEXT = registry.cpu_target.target_context


@dataclass(frozen=True)
class CompileOptions:
    strict: bool
    """Python's own arithmetic and checks: bounds and division by zero raise, and nothing is reordered."""

    def options(self) -> dict[str, object]:
        if self.strict:
            return {"error_model": "python", "boundscheck": True, "no_cfunc_wrapper": True}
        # Never `nnan` or `ninf`: they make `isfinite` lie.
        fastmath = {"contract", "reassoc", "nsz"}
        return {"error_model": "numpy", "fastmath": fastmath, "_nrt": False, "no_cfunc_wrapper": True}


GAME = CompileOptions(strict=True)
LEARNER = CompileOptions(strict=False)

_helpers: dict[tuple[str, str, int], Any] = {}
_entry_points: dict[str, Any] = {}
_not_inlined: set[Callable[..., Any]] = set()


class Inlinable(NamedTuple):
    """A function as LLVM IR, for generated code to link and call."""

    library: Any
    symbol: str
    return_type: Any


def inlinable(function: Callable[..., Any], flags: CompileOptions, argument_types: tuple[Any, ...]) -> Inlinable:
    """Compiles `function` by itself, so that an edit to its neighbours finds it in the cache."""
    key = reach.fingerprint(function, flags.strict, str(argument_types), "inlinable")
    if stored := cache.load(key):
        return Inlinable(InlineOnlyLibrary.from_bitcode(_CONTEXT.codegen(), key, stored[0]), *stored[1:])
    log.debug("Compiling %s", function.__name__)
    dispatcher = helper(function, flags)
    dispatcher.compile(argument_types)
    result = dispatcher.overloads[argument_types]
    result.library.tidy()
    compiled = Inlinable(result.library, result.fndesc.mangled_name, _plain(result.signature.return_type))
    if not result.library.has_dynamic_globals and compiled.return_type is not None:
        cache.store(key, (result.library._final_module.as_bitcode(), *compiled[1:]))
    return compiled


def _plain(numba_type: Any) -> Any:
    """The same bits under a type that names none of the user's classes, or None if it is not made of numbers."""
    if isinstance(numba_type, types.BaseTuple):
        items = [_plain(item) for item in numba_type]
        return types.Tuple(items) if all(isinstance(item, types.Number | types.Boolean) for item in items) else None
    plain = numba_type.dtype if isinstance(numba_type, types.IntEnumMember) else types.unliteral(numba_type)
    return plain if isinstance(plain, types.Number | types.Boolean | types.NoneType) else None


def entry_point(
    name: str,
    key: str,
    flags: CompileOptions,
    argument_types: tuple[Any, ...],
    build: Callable[[], Any],
    rewrite: Callable[[str], str] | None = None,
) -> Any:
    """Machine code that Python calls. It releases the GIL, and trusts its arguments to have exactly these types.

    `key` stands for the function that `build` returns, which is called only if the cache lacks it.
    `rewrite` may edit the optimised LLVM IR.
    """
    key = reach.fingerprint(key, flags.strict, str(argument_types))
    with compiler_lock.global_compiler_lock:
        if key in _entry_points:
            return _entry_points[key].entry_point
        runtime.rtsys.initialize(_CONTEXT)
        if stored := cache.load(key):
            result = compiler.CompileResult._rebuild(_CONTEXT, *stored)
        else:
            log.info("Compiling %s", name)
            function = build()
            copy = _blank_copy(function, key)
            _fill(copy, function, flags)
            dispatcher = numba.njit(**flags.options(), nogil=True, pipeline_class=rewriting_compiler(rewrite))(copy)
            dispatcher.compile(argument_types)
            result = dispatcher.overloads[argument_types]
            if not result.library.has_dynamic_globals:
                cache.store(key, result._reduce())
        _entry_points[key] = result
        return result.entry_point


def address_of(entry: Any) -> int:
    """Of an entry point's machine code, for `call_entry_point`."""
    result = next(result for result in _entry_points.values() if result.entry_point is entry)
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


class Kernel(reach.CompiledStandIn, Generic[P, R]):
    """Decorates an allocation-free numeric function, which `call` then runs as machine code.

    The first call fixes the argument types and later calls skip numba's dispatch, which would cost more than a small
    tick does. So callers pass C-contiguous arrays of unchanging dtypes. Compiled code may call a kernel too.
    """

    def __init__(self, function: Callable[P, R], name: str = "") -> None:
        self.function: Callable[P, R] = function
        self._name = name or function.__name__
        self.call: Callable[P, R] = self._first_call

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.call(*args, **kwargs)

    def runner(self, compiled: bool) -> Callable[P, R]:
        """Python runs the same function where its arguments are not for machine code, as with torch networks."""
        return self.call if compiled else self.function

    def compiled_for(self, *args: Any) -> Callable[P, R]:
        key = reach.fingerprint(self.function)
        types_now = tuple(map(numba.typeof, args))
        self.call = cast(Callable[P, R], entry_point(self._name, key, LEARNER, types_now, lambda: self.function))
        return self.call

    def _first_call(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.compiled_for(*args)(*args, **kwargs)


class Method(reach.CompiledStandIn, Generic[P, R]):
    """Decorates a function for compiled code. In Python, its first argument's method of that name runs instead."""

    def __init__(self, function: Callable[P, R]) -> None:
        self.function = function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = getattr(args[0], self.function.__name__)(*args[1:], **kwargs)
        return result


def not_inlined(function: Callable[P, R]) -> Callable[P, R]:
    """For a large helper with many callers, each of which would otherwise compile it again."""
    _not_inlined.add(function)
    return function


def helper(function: Any, flags: CompileOptions) -> Any:
    """The compiled twin of `function`, for other compiled code to call."""
    key = reach.fingerprint(function, flags.strict)
    # The place counts here, though not on disk, so that an error points at the right lines.
    identity = key, function.__code__.co_filename, function.__code__.co_firstlineno
    if identity not in _helpers:
        copy = _blank_copy(function, key)
        options = {
            "forceinline": function not in _not_inlined,
            "no_cpython_wrapper": True,
            "pipeline_class": InlineOnlyCompiler,
        }
        _helpers[identity] = numba.njit(**flags.options(), **options)(copy)
        _fill(copy, function, flags)  # only now, so that a recursive helper finds itself
    return _helpers[identity]


def _blank_copy(function: Any, key: str) -> FunctionType:
    # The hash in the name keeps apart the symbols of two versions of one function in a process.
    copy = reach.blank_copy(function, {"__name__": __name__})
    copy.__name__ = copy.__qualname__ = re.sub(r"\W", "", function.__name__) + "_" + key
    return copy


def _fill(copy: FunctionType, function: Any, flags: CompileOptions) -> None:
    widen = flags.strict and not sites.is_engine(function.__code__)
    reach.fill(copy, function, functools.partial(_convert, flags=flags, widen=widen, modules={}))


def _convert(
    value: Any, names: frozenset[str], flags: CompileOptions, widen: bool, modules: dict[int, ModuleType]
) -> Any:
    """What compiled code sees in place of a global or a closure cell."""
    # The engine's own trigonometry needs arithmetic that is not reordered.
    if function := reach.as_helper(trig.in_place_of(value) if flags.strict else value):
        return helper(function, flags)
    if type(value) in (list, tuple):
        items = tuple(_convert(item, names, flags, widen, modules) for item in value)
        return tables.for_list(items) if isinstance(value, list) else items
    value = tables.widened(value) if widen else value
    if isinstance(value, np.ndarray):
        return tables.link(value) if value.nbytes >= tables.LARGE else np.array(value, order="C")
    if value is math or reach.is_namespace(value):
        # numba reads constants from modules only, so every namespace poses as one.
        if id(value) not in modules:
            module = modules[id(value)] = ModuleType(getattr(value, "__name__", type(value).__name__))
            vars(module)["__call__"] = None  # so that calling it is a typing error, which has a line number
            for name, attribute in reach.attributes_used(value, names).items():
                vars(module)[name] = _convert(attribute, names, flags, widen, modules)
        return modules[id(value)]
    return value
