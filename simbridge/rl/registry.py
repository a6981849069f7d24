"""Finds an algorithm by its installed name, its file or its class, and decides whether a run may load it."""

import inspect
import os
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from simbridge.core import code
from simbridge.core.entry_points import installed
from simbridge.core.errors import UsageError, unknown
from simbridge.core.text import quoted
from simbridge.rl.agent import Agent
from simbridge.rl.config import AgentConfig

DEFAULT_ALGORITHM = "ppo"
GROUP = "simbridge.algorithms"

AlgorithmLike = str | os.PathLike[str] | type[Agent]
"""An installed name, `FILE.py`, `FILE.py:Class`, `module:Class`, or a subclass of `Agent`."""


class Algorithm(NamedTuple):
    """Pairs a subclass of `Agent` with the text by which a run finds it again."""

    agent_class: type[Agent]
    source: str

    @property
    def config_class(self) -> type[AgentConfig]:
        """Returns the struct that holds the algorithm's settings."""
        return self.agent_class.config_class()

    @property
    def name(self) -> str:
        """Returns the name of the algorithm's table of settings, which a subclass may have inherited."""
        return self.config_class.algorithm


def find_algorithm(algo: AlgorithmLike) -> Algorithm:
    """Loads an algorithm that the user has named, and trusts it from then on. For a run's, see `stored_algorithm`."""
    if isinstance(algo, str | os.PathLike):
        agent_class, source = _load(os.fspath(algo))
    else:
        agent_class, source = algo, ""
    _require_algorithm(agent_class, algo)
    return Algorithm(agent_class, source if source in installed(GROUP) else source_of(agent_class, source))


def stored_algorithm(place: object, source: str) -> Algorithm:
    """Loads the algorithm that the run at `place` names, if it is installed or the user has named it before."""
    file = source.rpartition(":")[0]
    if source in installed(GROUP):
        return find_algorithm(source)
    if not source or (code.is_unnamed(source) and not code.is_trusted(source)):
        raise UsageError(
            f"{place} is of an algorithm that cannot be imported. Pass it as algo=, or name it with --algo."
        )
    if not file and not source.endswith(".py"):
        raise UsageError(
            f"{place} is of the algorithm {source!r}, which is not installed. Install it, or name its file with --algo."
        )
    if file.endswith(".py") and not Path(file).exists():
        raise UsageError(f"{place} is of the algorithm in {file}, which is not there. Say where it is now with --algo.")
    if not code.is_trusted(source):
        raise UsageError(
            f"{place} names an algorithm that you have not run here. If you trust it, add --algo {quoted(source)} "
            f"(in Python, algo=)"
        )
    return find_algorithm(source)


def source_of(agent_class: type[Agent], fallback: str = "") -> str:
    """Returns the text that a run stores for a class: its installed name if it has one, or else where it is defined."""
    value = code.source_of(agent_class) and f"{agent_class.__module__}:{agent_class.__name__}"
    names = [name for name, entry in installed(GROUP).items() if entry.value == value]
    return names[0] if names else code.trusted_name(agent_class, fallback)


def class_name_in(source: str) -> str:
    """Returns the name of the class that a stored source stands for, without importing it. It is empty if unknown."""
    entry = installed(GROUP).get(source)
    return (entry.value if entry else source).rpartition(":")[2] if entry or ":" in source else ""


def _load(text: str) -> tuple[Any, str]:
    """Returns what a name stands for, and that name in the form that holds from any working folder."""
    if entry := installed(GROUP).get(text):
        return entry.load(), text
    if code.is_unnamed(text):
        if not code.is_trusted(text):
            raise UsageError(f"The algorithm {class_name_in(text)} cannot be imported. Pass the class as algo=.")
        return code.function_at(text, "algorithm"), text
    place, _, name = (text, "", "") if text.endswith(".py") else text.rpartition(":")
    if not place or (code.looks_like_a_path(text) and not place.endswith(".py")):
        raise UsageError(
            unknown("algorithm", text, installed(GROUP)) + " Your own is named as FILE.py or module:Class."
        )
    module = code.module_at(place, "algorithm")
    own = _agent_classes_in(module)
    if not name and len(own) != 1:
        found = f"several algorithms ({', '.join(own)})" if own else "no subclass of simbridge.rl.Agent of its own"
        raise UsageError(f"{place} has {found}. Name the algorithm as {place}:CLASS.")
    name = name or own[0]
    if not hasattr(module, name):
        raise UsageError(unknown(f"algorithm in {place}", name, own))
    return getattr(module, name), code.source_in(module, name)


def _agent_classes_in(module: ModuleType) -> list[str]:
    """Lists the subclasses of `Agent` that a module defines itself. Abstract ones count only if there is no other."""
    names = {
        value: name
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Agent) and value.__module__ == module.__name__
    }
    return [name for value, name in names.items() if not inspect.isabstract(value)] or list(names.values())


def _require_algorithm(found: Any, given: object) -> None:
    """Raises unless `found` is a subclass of `Agent` that can be made and whose settings have a name."""
    if not (isinstance(found, type) and issubclass(found, Agent)):
        raise UsageError(f"An algorithm is a subclass of simbridge.rl.Agent, and {given!r} is not.")
    if inspect.isabstract(found):
        raise UsageError(f"The algorithm {found.__name__} must define {', '.join(sorted(found.__abstractmethods__))}.")
    found.config_class()  # which raises if the settings have no name
