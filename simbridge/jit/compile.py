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
from numba._dispatcher import compute_fingerprint
from numba.core import compiler, compiler_lock, registry, runtime, types

from simbridge.core.errors import UsageError
from simbridge.jit import cache, reach, sites, tables, trig
from simbridge.jit.cache import log
from simbridge.jit.mistakes import explaining_mistakes
from simbridge.jit.pipeline import InlineOnlyCompiler, InlineOnlyLibrary, rewriting_compiler

P = ParamSpec("P")
R = TypeVar("R")

_TAKES = "Compiled code takes only numbers, NumPy arrays, records, and tuples or named tuples of those."
_CONTEXT = registry.cpu_target.target_context


@dataclass(frozen=True)
class CompileOptions:
    """How a function is compiled: as a game's code, or as a learner's."""

    strict: bool
    """Whether it keeps Python's arithmetic and checks: bounds and division by zero raise, and nothing is reordered."""

    def options(self) -> dict[str, object]:
        """Returns the options for `numba.njit`."""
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


def inlinable(function: Callable[..., Any], mode: CompileOptions, argument_types: tuple[Any, ...]) -> Inlinable:
    """Compiles `function` by itself, so that an edit to its neighbours finds it in the cache."""
    key = reach.fingerprint(function, mode.strict, str(argument_types), "inlinable")
    if stored := cache.load(key):
        return Inlinable(InlineOnlyLibrary.from_bitcode(_CONTEXT.codegen(), key, stored[0]), *stored[1:])
    log.debug("Compiling %s", function.__name__)
    dispatcher = helper(function, mode)
    dispatcher.compile(argument_types)
    result = dispatcher.overloads[argument_types]
    result.library.tidy()
    compiled = Inlinable(result.library, result.fndesc.mangled_name, _plain(result.signature.return_type))
    if not result.library.has_dynamic_globals and compiled.return_type is not None:
        cache.store(key, (result.library._final_module.as_bitcode(), *compiled[1:]))
    return compiled


def _plain(numba_type: Any) -> Any:
    """Returns a type with the same bits that names none of the user's classes, or None if it is not all numbers."""
    if isinstance(numba_type, types.BaseTuple):
        items = [_plain(item) for item in numba_type]
        return types.Tuple(items) if all(isinstance(item, types.Number | types.Boolean) for item in items) else None
    plain = numba_type.dtype if isinstance(numba_type, types.IntEnumMember) else types.unliteral(numba_type)
    return plain if isinstance(plain, types.Number | types.Boolean | types.NoneType) else None


def entry_point(
    name: str,
    key: str,
    mode: CompileOptions,
    argument_types: tuple[Any, ...],
    build: Callable[[], Any],
    rewrite: Callable[[str], str] | None = None,
) -> Any:
    """Returns machine code that Python calls. It releases the GIL, and trusts its arguments to have these types.

    `key` stands for the function that `build` returns, which is called only if the cache lacks it.
    `rewrite` may edit the optimised LLVM IR.
    """
    key = reach.fingerprint(key, mode.strict, str(argument_types))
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
            _fill(copy, function, mode)
            dispatcher = numba.njit(
                **_options_for(function, mode), nogil=True, pipeline_class=rewriting_compiler(rewrite)
            )(copy)
            dispatcher.compile(argument_types)
            result = dispatcher.overloads[argument_types]
            if not result.library.has_dynamic_globals:
                cache.store(key, result._reduce())
        _entry_points[key] = result
        return result.entry_point


def address_of(entry: Any) -> int:
    """Returns the address of an entry point's machine code, for `call_entry_point`."""
    result = next(result for result in _entry_points.values() if result.entry_point is entry)
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


class Kernel(reach.CompiledStandIn, Generic[P, R]):
    """Decorates a function of numbers, arrays and tuples, which then runs as machine code. It may not allocate.

    Python and compiled code may both call it, and the plain functions that it calls are compiled with it.
    Indices are checked in code from outside this package.
    """

    def __init__(self, function: Callable[P, R], name: str = "") -> None:
        self.function: Callable[P, R] = function
        self._name, self.__doc__ = name or function.__name__, function.__doc__
        self._by_types: dict[bytes, Callable[P, R]] = {}
        self.call: Callable[P, R] = self._first_call
        """Runs the kernel without looking at the arguments' types, which must stay those of the first call."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Runs the machine code for these arguments' types."""
        return self.checked_for(*args)(*args, **kwargs)

    def checked_for(self, *args: Any) -> Callable[P, R]:
        """Returns what `compiled_for` does, but within microseconds if these types have come before."""
        try:
            signature = compute_fingerprint(args)
        except (NotImplementedError, ValueError):
            raise UsageError(_TAKES) from None
        if signature not in self._by_types:
            if _holds_a_list(args):
                raise UsageError(_TAKES)
            self._by_types[signature] = self.compiled_for(*args)
        return self._by_types[signature]

    def compiled_for(self, *args: Any) -> Callable[P, R]:
        """Returns the machine code for arguments of these types, and compiles it if the cache lacks it."""
        argument_types = tuple(map(numba.typeof, args))
        key = reach.fingerprint(self.function, _named_tuples_in(argument_types))
        with explaining_mistakes(self.function):
            return cast(Callable[P, R], entry_point(self._name, key, LEARNER, argument_types, lambda: self.function))

    def _first_call(self, *args: P.args, **kwargs: P.kwargs) -> R:
        self.call = self.compiled_for(*args)
        return self.call(*args, **kwargs)


def _holds_a_list(value: Any) -> bool:
    return any(map(_holds_a_list, value)) if isinstance(value, tuple) else isinstance(value, list | set)


def _named_tuples_in(numba_types: Any) -> list[Any]:
    """Lists the classes and fields of the named tuples among some types, which the types' own names leave out."""
    tuples = [one for one in numba_types if isinstance(one, types.BaseTuple)]
    classes = [one.instance_class for one in tuples if isinstance(one, types.BaseNamedTuple)]
    return [[(cls.__module__, cls.__qualname__, cls._fields) for cls in classes], *map(_named_tuples_in, tuples)]


class Method(reach.CompiledStandIn, Generic[P, R]):
    """Decorates a function for compiled code. In Python, its first argument's method of that name runs instead."""

    def __init__(self, function: Callable[P, R]) -> None:
        self.function, self.__doc__ = function, function.__doc__

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Calls the first argument's method of the same name."""
        result: R = getattr(args[0], self.function.__name__)(*args[1:], **kwargs)
        return result


def not_inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a large helper with many callers, each of which would otherwise compile it again."""
    _not_inlined.add(function)
    return function


def helper(function: Any, mode: CompileOptions) -> Any:
    """Returns a compiled version of `function`, for other compiled code to call."""
    key = reach.fingerprint(function, mode.strict)
    # The place counts here, though not on disk, so that an error points at the right lines.
    identity = key, function.__code__.co_filename, function.__code__.co_firstlineno
    if identity not in _helpers:
        copy = _blank_copy(function, key)
        options = {
            "forceinline": function not in _not_inlined,
            "no_cpython_wrapper": True,
            "pipeline_class": InlineOnlyCompiler,
        }
        _helpers[identity] = numba.njit(**_options_for(function, mode), **options)(copy)
        _fill(copy, function, mode)  # only now, so that a recursive helper finds itself
    return _helpers[identity]


def _options_for(function: Any, mode: CompileOptions) -> dict[str, object]:
    # A wrong index in someone's own loss or op must be an error, and not a write to whatever lies there.
    return mode.options() | ({} if sites.is_engine(function.__code__) else {"boundscheck": True})


def _blank_copy(function: Any, key: str) -> FunctionType:
    # The hash in the name keeps apart the symbols of two versions of one function in a process.
    copy = reach.blank_copy(function, {"__name__": __name__})
    copy.__name__ = copy.__qualname__ = re.sub(r"\W", "", function.__name__) + "_" + key
    return copy


def _fill(copy: FunctionType, function: Any, mode: CompileOptions) -> None:
    widen = mode.strict and not sites.is_engine(function.__code__)
    reach.fill(copy, function, functools.partial(_convert, mode=mode, widen=widen, modules={}))


def _convert(
    value: Any, names: frozenset[str], mode: CompileOptions, widen: bool, modules: dict[int, ModuleType]
) -> Any:
    """Returns what compiled code sees in place of a global or a closure cell."""
    # The engine's own trigonometry needs arithmetic that is not reordered.
    if function := reach.as_helper(trig.in_place_of(value) if mode.strict else value):
        return helper(function, mode)
    if type(value) in (list, tuple):
        items = tuple(_convert(item, names, mode, widen, modules) for item in value)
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
                vars(module)[name] = _convert(attribute, names, mode, widen, modules)
        return modules[id(value)]
    return value
