"""Finds everything that a function reaches, and hashes it.

numba freezes globals and closure cells into machine code but notices no edit outside the function's own file. The
fingerprint covers all of it, so it can name an entry in the compile cache.
"""

import enum
import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from numba.core.ccallback import CFunc
from numba.core.types import Type
from numba.extending import is_jitted
from numba.np.ufunc.dufunc import DUFunc

from simbridge.jit import tables

# numba has its own implementations of what these packages export.
_LIBRARIES = sys.stdlib_module_names | {"numpy", "numba", "llvmlite"}
_PLAIN = {str, bytes, int, float, bool, type(None)}
_LAZY_IMPORT: Any = getattr(types, "LazyImportType", ())  # From Python 3.15, `lazy import` leaves one in the globals.


class CompiledStandIn:
    """An object that Python calls as it is, while compiled code calls its `function` in its place."""

    function: Any


class WithPythonVersion(CompiledStandIn):
    """Pairs a function that works only when compiled with another that does the same when Python calls it."""

    def __init__(self, compiled: Callable[..., Any], uncompiled: Callable[..., Any]) -> None:
        self.function, self._uncompiled = compiled, uncompiled

    def __call__(self, *arguments: Any) -> Any:
        return self._uncompiled(*arguments)


def fingerprint(*values: object) -> str:
    """Hashes the values, and all the code, constants and tables that they reach. Line numbers don't count.

    Of a class or an object that a function reaches, only the attributes that it names count. Of any other, all do.
    """
    digest = hashlib.sha256()
    seen: dict[object, tuple[int, object]] = {}
    for value in values:
        for token in _tokens(value, None, seen):
            digest.update(len(token).to_bytes(8, "little") + token)
    return digest.hexdigest()[:24]


@functools.lru_cache(maxsize=4096)
def names_used(code: CodeType) -> frozenset[str]:
    """Returns the global and attribute names in some code, its inner functions included."""
    inner = (names_used(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*inner)


def globals_used(function: FunctionType) -> dict[str, Any]:
    """Returns the global variables that a function names, with their present values."""
    scope = function.__globals__
    used = {name: scope[name] for name in sorted(names_used(function.__code__)) if name in scope}
    return {name: value.resolve() if isinstance(value, _LAZY_IMPORT) else value for name, value in used.items()}


def cells_used(function: FunctionType) -> dict[str, Any]:
    """Returns the variables of a function's closure, with their present values."""
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            cells[name] = cell.cell_contents
    return cells


def attributes_used(namespace: object, names: frozenset[str]) -> dict[str, Any]:
    """Returns those of the named attributes that a module, class or object has, with their values."""
    return {name: getattr(namespace, name) for name in sorted(names) if hasattr(namespace, name)}


def blank_copy(function: FunctionType, scope: dict[str, Any]) -> FunctionType:
    """Returns a function with the same code, but with `scope` for its globals and with empty closure cells."""
    cells = tuple(CellType() for _ in function.__code__.co_freevars)
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def fill(copy: FunctionType, function: FunctionType, convert: Callable[[Any, frozenset[str]], Any]) -> None:
    """Gives a blank copy `convert(value, names used)` for each global and cell that `function` uses."""
    names = names_used(function.__code__)
    copy.__globals__.update({name: convert(value, names) for name, value in globals_used(function).items()})
    cells = dict(zip(copy.__code__.co_freevars, copy.__closure__ or (), strict=True))
    for name, value in cells_used(function).items():
        cells[name].cell_contents = convert(value, names)


def as_helper(value: object) -> FunctionType | None:
    """Returns the plain function to compile along with code that calls `value`, or None if there is none."""
    if isinstance(value, type) and hasattr(value, "__compiled_as__"):
        value = value.__compiled_as__()
    if isinstance(value, CompiledStandIn):
        value = value.function
    if is_jitted(value):
        value = inspect.unwrap(value)  # type: ignore[arg-type]
    return value if isinstance(value, FunctionType) and not _is_library(value) else None


def is_namespace(value: object) -> bool:
    """Returns whether a value is a user's module, class or object, of which compiled code only reads attributes."""
    kind = value if isinstance(value, type) else type(value)
    if issubclass(kind, enum.Enum | tuple | BaseException | int | float | str):
        return False
    return not _is_library(value if isinstance(value, ModuleType) else kind)


def _is_library(value: object) -> bool:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None) or "__main__"
    package = module.partition(".")[0]
    return package in _LIBRARIES and package != "__main__" and not _shadows_library(package)


@functools.cache
def _shadows_library(package: str) -> bool:
    """Returns whether a module only has the name of a standard one, as a game's own `random.py` does."""
    file = Path(getattr(sys.modules.get(package), "__file__", None) or "")
    if package not in sys.stdlib_module_names or file.suffix != ".py":
        return False
    # Symbolic links may give the standard library several paths, none of them under `sys.prefix`, as with Homebrew.
    return not file.resolve().is_relative_to(Path(inspect.__file__).resolve().parent)


def _tokens(value: Any, names: frozenset[str] | None, seen: dict[object, tuple[int, object]]) -> Iterator[bytes]:
    """Yields bytes that describe a value. `names` are those in the code that reads it, or None if that is not known."""
    if type(value) in _PLAIN:  # by far the commonest
        yield repr(value).encode()
        return
    helper = as_helper(value)
    if helper or is_namespace(value) or isinstance(value, enum.EnumType):
        key = helper or (id(value), names)
        if key in seen:
            yield b"again %d" % seen[key][0]
            return
        seen[key] = len(seen), value  # While the value is held, no other object can get its id.
    if helper:
        defaults = helper.__defaults__, helper.__kwdefaults__
        parts = helper.__code__, globals_used(helper), cells_used(helper), defaults
        yield from _tokens(parts, names_used(helper.__code__), seen)
    elif is_namespace(value):
        yield from _tokens(_stored_attributes(value) if names is None else attributes_used(value, names), names, seen)
    elif isinstance(value, CodeType):
        yield _code_token(value)
    elif isinstance(value, np.ndarray) and value.nbytes >= tables.LARGE:
        yield tables.link(value).symbol.encode()
    elif isinstance(value, np.ndarray | np.generic):
        yield f"{type(value).__name__} {value.dtype} {value.shape}".encode()
        yield value.tobytes()
    elif isinstance(value, Mapping):
        yield from _tokens(tuple(value.items()), names, seen)
    elif isinstance(value, tuple | list):
        yield f"{len(value)} {getattr(value, '_fields', '')}{'list' * isinstance(value, list)}".encode()
        for item in value:
            yield from _tokens(item, names, seen)
    elif isinstance(value, set | frozenset):
        yield repr(sorted(map(repr, value))).encode()
    elif isinstance(value, enum.EnumType):
        members: Mapping[str, enum.Enum] = value.__members__
        values = {name: member.value for name, member in members.items()}
        yield from _tokens((issubclass(value, int), issubclass(value, enum.Flag), values), names, seen)
    elif isinstance(value, enum.Enum):
        yield from _tokens((type(value).__name__, type(value), value.value), names, seen)
    elif isinstance(value, type) and issubclass(value, tuple):
        parts_of_class = value.__name__, getattr(value, "_fields", None), getattr(value, "_field_defaults", None)
        yield from _tokens(parts_of_class, names, seen)
    elif isinstance(value, property):
        yield from _tokens(("property", value.fget, value.fset), names, seen)
    elif isinstance(value, staticmethod | classmethod | MethodType):
        yield from _tokens((type(value).__name__, value.__func__), names, seen)
    elif hasattr(value, "_defn"):
        # An intrinsic writes LLVM code in ordinary Python, so its whole file counts.
        yield f"{value._defn.__qualname__} {source_hash(value._defn.__code__.co_filename)}".encode()
    elif isinstance(value, DUFunc | CFunc):
        yield from _tokens(value._dispatcher.py_func if isinstance(value, DUFunc) else value._pyfunc, names, seen)
        yield repr(value._sig if isinstance(value, CFunc) else value._frozen and value.types).encode()
    elif isinstance(value, ModuleType) or (callable(value) and not isinstance(value, Type)):
        yield f"{getattr(value, '__module__', '')}.{getattr(value, '__name__', type(value))}".encode()
    else:
        # A subclass's own `repr` may leave the value out.
        plain: Any = next((kind for kind in (bool, int, float, complex, str) if isinstance(value, kind)), type(value))
        yield plain.__repr__(value).encode()


@functools.lru_cache(maxsize=4096)
def _code_token(code: CodeType) -> bytes:
    """Returns a hash of a function's bytecode, constants and signature. Many kernels reach the same functions."""
    starred = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    arguments = code.co_varnames, code.co_argcount, code.co_kwonlyargcount, starred
    return fingerprint(code.co_code, code.co_exceptiontable, code.co_consts, repr((code.co_names, arguments))).encode()


def _stored_attributes(namespace: object) -> dict[str, Any]:
    """Returns the attributes that a class or an object holds or inherits, without running any of its code."""
    names = [name for name in dir(namespace) if not name.startswith("__")]
    found = {name: inspect.getattr_static(namespace, name, None) for name in names}
    slots = [name for name in names if inspect.ismemberdescriptor(found[name])]
    return found | attributes_used(namespace, frozenset(slots))


@functools.cache
def source_hash(*files: str | Path) -> str:
    """Returns a hash of the files' contents. A process reads them only once."""
    return hashlib.sha256(b"".join(Path(file).read_bytes() for file in files)).hexdigest()
