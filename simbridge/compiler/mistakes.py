"""Says why a system does not compile, in the user's terms and at the user's line."""

import dis
import linecache
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from numba.core import types

from simbridge.core.errors import GameError
from simbridge.ecs.binding import place_of
from simbridge.ecs.stages import Stage
from simbridge.jit import pipeline, reach

_ENGINE = str(Path(__file__).parents[1] / "_")[:-1]
_PYTHON_SYSTEM = "For code that cannot be compiled, write a Python system, which takes Batch[...] parameters."

# What numba's message contains, then the cause and the fix. Groups of the pattern fill their gaps.
_KNOWN = [
    (r"(Unknown field of .*)", "{}", "Use a field that the class declares, or declare this one."),
    (r"([\w. ]+ holds \w+, and a float would lose its fraction)", "{}.", "Use int(...), round(...) or //, or declare the field as float."),
    (r"(`\w+` cannot be assigned.*)", "{}.", "Set an array's elements one by one, or call its fill(value)."),
    (r"(this Array is indexed by .*)", "{}.", "Turn a float into an index with int(...). Slices are not available."),
    (r"(?:TypingError|GameError|^)[: ]*((?:this takes|the game has no room|only a Kind|\w+ cannot be inserted)[^\n]*)", "{}.", ""),
    (r"STORE_GLOBAL|STORE_DEREF|modifying closure", "A system cannot change a variable outside itself: all worlds would share it.", "Keep it in a Resource, and take that as a parameter."),
    (r"readonly array", "A global array cannot be changed: all worlds would share it.", "Keep it in a Resource, as `cells: Array[float] = array(n)`."),
    (r"NameError: name '(\w+)' is not defined", "`{}` is not defined.", "Check its spelling, import it, or add it to the system's parameters."),
    (r"Untyped global name '(\w+)'.*<class 'dict'>", "`{}` is a dict, which compiled code cannot read.", "Use a tuple indexed by an IntEnum, a NumPy array, or a class of constants."),
    (r"Untyped global name '(\w+)'", "`{}` is not available in compiled code.", _PYTHON_SYSTEM),
    (r"Invalid use of Module\(<module '(\w+)'", "Compiled code cannot make a `{}`.", "Use a tuple or a NamedTuple for values, and a Component for state."),
    (r"Unknown attribute '(\w+)' of type Query_", "A Query has no `{}`: it stands for many entities.", "Loop over it, as in `for enemy in enemies:`. Add entities with commands.spawn(...)."),
    (r"Cannot resolve setattr: \(Query_\w+\)\.(\w+)", "A Query has no `{}`: it stands for many entities.", "Loop over it, as in `for enemy in enemies:`."),
    (r"Unknown attribute '(append|extend|pop|remove|insert)' of type (?:Uni)?Tuple", "A global list cannot `{}`: all worlds would share it.", "Spawn entities, send events, or keep an Array in a Resource."),
    (r"Unknown attribute '(\w+)' of type (?:Uni)?Tuple\(\w+_[0-9a-f]{16}", "This is a tuple of components, which has no `{}`.", "Unpack it, as in `for position, velocity in bodies:`."),
    (r"Unknown attribute '(\w+)' of type type\(CPUDispatcher\(<function (\w+)_\w+ ", "`{1}.{0}` reads from the class, not from an entity.", "Take the entity as a parameter, as in `ball: Ball`. Keep constants in the module."),
    (r"Unknown attribute '(\w+)' of type Module\(<module '([\w.]+)'", "`{1}.{0}` is not available in compiled code.", _PYTHON_SYSTEM),
    (r"Unknown attribute '(\w+)' of type (\S+)", "A {1} has no `{0}` in compiled code.", ""),
    (r"Invalid use of getiter with parameters \((\w+)_[0-9a-f]{16}\)", "This is one {0}, which cannot be looped over.", "Ask for Query[{0}] to get them all."),
    (r"yield in a closure|generator", "Generator expressions do not compile.", "Write a `for` loop, or a list comprehension in [brackets]."),
    (r"Cannot unify (\S+) and (\S+) for '(\w+)", "`{2}` is {0} on one path and {1} on another.", "Give a variable one type throughout, or use two variables."),
    (r"Can't unify return type", "The function returns different types on different paths.", "Return the same type, and the same number of values, everywhere."),
    (r"Cannot resolve setattr: \(\S+\)\.(\w+) = (\S+)|Cannot cast (\S+) to", "The field cannot hold this value.", "A field holds a number, an IntEnum member or an entity. For text, use an IntEnum."),
    (r"got an unexpected keyword argument '(\w+)'|(?:some|unexpected) keyword arguments", "The call names an argument or a field that does not exist.", "Check the names against the function or class."),
    (r"missing a required argument: '(\w+)'", "The call lacks the argument `{}`.", "Pass it."),
    (r"too many positional arguments", "The call has too many arguments.", "Check it against the function's signature."),
    (r"format spec in f-strings", "Formatting numbers as text does not compile.", "Use print(a, b) to look at values, or run with --debug. Draw text in a Render system."),
    (r"No implementation of function .*\n\s*\n\s*>>> (.*)", "Compiled code has no `{}`.", "Check the types of the values. " + _PYTHON_SYSTEM),
]  # fmt: skip
_UNSEEDED = ("random", "numpy.random", "secrets", "time", "datetime")


@contextmanager
def explaining_mistakes(stage: Stage) -> Iterator[None]:
    pipeline.failures.clear()
    try:
        yield
    except Exception as error:
        ours = [(f, e) for f, e in pipeline.failures if not f.__code__.co_filename.startswith((_ENGINE, "<"))]
        function, cause = ours[0] if ours else (stage.function, error)
        text = re.sub(r"\x1b\[[\d;]*m", "", "\n".join([*(str(e) for _, e in pipeline.failures[:1]), str(cause)]))
        raise GameError(_message(stage, function, _line_of(function, cause), *_cause_and_fix(text))) from None


def vet_result(stage: Stage, return_type: Any, is_condition: bool) -> None:
    count = len(return_type) if isinstance(return_type, types.BaseTuple) else int(return_type != types.none)
    expected = 1 if is_condition else len(stage.into)
    if return_type is None or count != expected:
        found = "something other than numbers, or None on some path" if return_type is None else count
        wanted = f"must return {expected} number{'s' * (expected > 1)}" if expected else "must return nothing"
        advice = "" if expected else " A system changes fields instead."
        raise GameError(f"{place_of(stage.function)} {wanted}, but returns {found}.{advice}")


def refuse_unseeded(stage: Stage) -> None:
    """These would compile, and then make runs differ from one another."""
    waiting, seen = [stage.function, *(m for p in stage.parameters for m in _methods_of(p))], set()
    while waiting:
        function: Any = waiting.pop()
        if function in seen or function.__code__.co_filename.startswith(_ENGINE):
            continue
        seen.add(function)
        names = reach.names_used(function.__code__)
        for name, value in {**reach.globals_used(function), **reach.cells_used(function)}.items():
            inner = reach.attributes_used(value, names) if isinstance(value, ModuleType) else {}
            for label, candidate in {name: value, **inner}.items():
                if _origin(candidate).startswith(_UNSEEDED) and not reach.is_namespace(candidate) and _is_read(function, name):
                    cause = f"`{label}` does not follow the seed, so runs could not be repeated."
                    fix = "Take `rng: Rng` for random numbers, and `episode: Episode` for episode.tick."
                    raise GameError(_message(stage, function, _first_use(function, label), cause, fix))
                if helper := reach.as_helper(candidate):
                    waiting.append(helper)


def _methods_of(parameter: Any) -> list[FunctionType]:
    views = getattr(parameter, "parts", None) or ([parameter.view] if hasattr(parameter, "view") else [])
    members = (member for view in views for base in view.cls.__mro__ for member in vars(base).values())
    return [member for member in members if isinstance(member, FunctionType) and not member.__name__.startswith("__")]


def _origin(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__ if value.__name__ in _UNSEEDED else ""
    owner = getattr(value, "__self__", None)
    source = value if owner is None or isinstance(owner, ModuleType) else type(owner)
    module = source.__module__ if isinstance(source, type) or callable(source) else type(source).__module__
    return module if module in _UNSEEDED or str(module).startswith("numpy.random") else ""


def _is_read(function: FunctionType, name: str) -> bool:
    """As a variable, and not as an attribute of the same name, like the one in `rng.random()`."""
    return any(step.argval == name and step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") for step in _steps(function.__code__))


def _steps(code: Any) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, type(code)):
            yield from _steps(inner)


def _first_use(function: Any, name: str) -> int:
    lines = [step.positions.lineno for step in _steps(function.__code__) if step.argval == name and step.positions]
    return int(lines[0] or 0) if lines else int(function.__code__.co_firstlineno)


def _line_of(function: Any, error: Exception) -> int:
    location = getattr(error, "loc", None)
    if getattr(location, "filename", None) == function.__code__.co_filename:
        return int(location.line)  # type: ignore[union-attr]
    name = re.escape(Path(function.__code__.co_filename).name)
    if mention := re.search(rf'{name}(?: \(|", line )(\d+)', str(error)):
        return int(mention[1])
    return int(function.__code__.co_firstlineno)


def _cause_and_fix(text: str) -> tuple[str, str]:
    for pattern, cause, fix in _KNOWN:
        if match := re.search(pattern, text, re.MULTILINE):
            details = [_readable(group or "") for group in match.groups()]
            cause = cause.format(*details)
            return cause[0].upper() + cause[1:], fix.format(*details)
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("Failed in ")]
    return _readable(lines[0] if lines else "Unknown."), _PYTHON_SYSTEM


def _readable(text: str) -> str:
    text = re.sub(r"Literal\[(\w+)\]\(.*?\)", r"\1", re.sub(r"_[0-9a-f]{16,24}\b", "", text))
    return re.sub(r"\b(float|int)64\b", r"\1", text).replace("unicode_type", "str")[:200]


def _message(stage: Stage, function: Any, line: int, cause: str, fix: str) -> str:
    file = function.__code__.co_filename
    rows = [f"The system `{stage.name}` does not compile.", f'  File "{file}", line {line}, in {function.__code__.co_name}']
    rows += [f"    {linecache.getline(file, line).strip()}", f"Cause: {cause}"]
    return "\n".join(rows + [f"Fix: {fix}"] * bool(fix))
