"""The built-in ops. Each subclass of `Op` in this folder is found by its name, as in `ops.Dense`."""

import functools
import importlib
import pkgutil
from typing import Any

from simbridge.core.errors import unknown
from simbridge.nn.op import Op


@functools.cache
def built_in() -> dict[str, type[Op]]:
    """Returns the ops that this folder's files define, by the names of their classes."""
    modules = [importlib.import_module(f"{__name__}.{file.name}") for file in pkgutil.iter_modules(__path__)]
    return {
        name: value
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Op) and value.__module__ == module.__name__
    }


def activations() -> dict[str, type[Op]]:
    """Returns the ops that `network.activation` can name, by their names in lower case."""
    return {name.lower(): kind for name, kind in built_in().items() if kind.is_activation}


def __getattr__(name: str) -> Any:
    if not name[0].isupper() or name not in built_in():
        raise AttributeError(unknown("op", name, built_in() if name[0].isupper() else ()))
    return built_in()[name]
