"""Names users' code so that a run can find it again, and keeps the list of the code that this user has named.

A run is data, and may have come from anyone. It cannot make simbridge import code that is new to this user.
"""

import contextlib
import hashlib
import importlib
import importlib.util
import os
import sys
import uuid
from pathlib import Path
from types import ModuleType
from typing import Any

import platformdirs

from simbridge.core import projects
from simbridge.core.errors import UsageError, unknown

_FILE_MODULE_PREFIX = "simbridge_file_"

_unnamed: dict[str, Any] = {}
"""Functions and classes that cannot be imported, by the names that this process has made up for them."""


def source_of(function: Any) -> str:
    """Returns `module:name` or `FILE.py:name` for a function or a class, or "" if it cannot be imported by name."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    name = getattr(function, "__name__", "")
    return source_in(module, name) if module and getattr(module, name, None) is function else ""


def source_in(module: ModuleType, name: str) -> str:
    """Names code by its file, which a run can follow when its project moves, unless it is in an installed package."""
    file = Path(getattr(module, "__file__", None) or "").resolve()
    if module.__package__ and module.__name__ != "__main__":
        is_a_library = projects.is_installed(file) or module.__name__.startswith("simbridge.")
        if is_a_library or projects.package_of(file)[1] != module.__name__:
            return f"{module.__name__}:{name}"
    return f"{file}:{name}" if file.suffix == ".py" else ""


def trusted_name(function: Any, fallback: str = "") -> str:
    """Returns the name for a run to store of a function or a class that the user gave, and trusts it from now on.

    One that cannot be imported gets `fallback` or, without that, a made-up name that only this process knows.
    """
    name = source_of(function) or fallback or next((key for key, known in _unnamed.items() if known is function), "")
    if not name:
        _unnamed[name := f"<unnamed {uuid.uuid4().hex}>:{getattr(function, '__name__', '')}"] = function
    if not is_unnamed(name):
        remember(name)
    return name


def is_unnamed(source: str) -> bool:
    """Returns whether the name was made up, by this process or another, for code that cannot be imported."""
    return source.startswith("<")


def is_trusted(source: str) -> bool:
    """Returns whether a run may load this code, because this user has named it or this process was handed it."""
    return source in _unnamed or is_remembered(source)


def function_at(source: str, what: str) -> Any:
    """Imports the function or class that a source names. Errors call it a `what`, such as "network"."""
    if source in _unnamed:
        return _unnamed[source]
    place, _, name = source.rpartition(":")
    if not place or looks_like_a_path(name):
        raise UsageError(f"A {what} is named as module:name or FILE.py:name, not {source!r}.")
    module = module_at(place, what)
    if not callable(function := getattr(module, name, None)):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise UsageError(unknown(f"{what} in {place}", name, defined))
    return function


def looks_like_a_path(text: str) -> bool:
    """Returns whether the text has the path separator of any system, which no `module:name` has."""
    return "/" in text or "\\" in text


def files_by_module() -> dict[str, str]:
    """Lists the files that were imported under made-up names, which another process can import only by path."""
    made_up = [name for name in sys.modules if name.startswith(_FILE_MODULE_PREFIX)]
    return {name: str(sys.modules[name].__file__) for name in made_up}


def module_at(place: str, what: str) -> ModuleType:
    """Imports a module by its name or as `FILE.py`. Errors say that a `what`, such as "game", was wanted from it."""
    if place.endswith(".py"):
        return _import_file(Path(place).resolve(), what)
    if not place or place.startswith(".") or looks_like_a_path(place):
        raise UsageError(f"There is no module {place!r} to take a {what} from. Name a file as FILE.py.")
    if "" not in sys.path:
        sys.path.append("")  # the working folder, as for `python -m`
    try:
        return importlib.import_module(place)
    except ModuleNotFoundError as error:
        if not f"{place}.".startswith(f"{error.name}."):
            raise
        raise UsageError(f"There is no module {place!r} to take a {what} from.") from None


def remember(source: str) -> None:
    """Notes that this user named the code, so that runs may load it by themselves."""
    with contextlib.suppress(OSError):  # the user then has to name it again, as the error will say
        _marker_of(source).parent.mkdir(parents=True, exist_ok=True)
        _marker_of(source).write_text(source, "utf-8")


def is_remembered(source: str) -> bool:
    """Returns whether `remember` has noted this code for this user."""
    return _marker_of(source).exists()


def _marker_of(source: str) -> Path:
    """Returns the file whose presence says that this user has named the code."""
    home = Path(os.environ.get("SIMBRIDGE_DATA") or platformdirs.user_data_dir("simbridge"))
    return home / "known-code" / hashlib.sha256(source.encode()).hexdigest()[:32]


def _import_file(file: Path, what: str) -> ModuleType:
    """Imports a file once, under its own name if that leads to it and otherwise under a made-up one."""
    if not file.is_file():
        raise UsageError(f"There is no {what} file {file}.")
    root, dotted_name = projects.package_of(file)
    for folder in dict.fromkeys([file.parent, root]):
        projects.prefer(folder, file)
    name = _FILE_MODULE_PREFIX + hashlib.sha256(bytes(file)).hexdigest()[:8]
    for module in sys.modules.get(name), sys.modules.get("__main__"), sys.modules.get(file.stem):
        if module and Path(getattr(module, "__file__", None) or "").resolve() == file:
            return module
    if root != file.parent and file.stem.isidentifier() and _leads_to(dotted_name.partition(".")[0], root):
        return importlib.import_module(dotted_name)
    # Under its own name where that leads to it, so that the files beside it, and worker processes, can import it.
    found = file.stem.isidentifier() and file.stem not in sys.modules and importlib.util.find_spec(file.stem)
    if found and Path(found.origin or "").resolve() == file:
        name = file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _leads_to(package: str, root: Path) -> bool:
    """Says whether importing a package by its name gives the one in this folder."""
    found = importlib.util.find_spec(package)
    return bool(found and found.origin and Path(found.origin).resolve() == root / package / "__init__.py")
