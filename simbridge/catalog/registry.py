"""Lists the installed games, and gives them Gymnasium ids. It imports little, since it loads with the package."""

import functools
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING, Any

from simbridge.core.entry_points import installed

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


@functools.cache
def installed_games() -> "dict[str, EntryPoint]":
    """Returns the entry points of the installed games, by name."""
    return installed("simbridge.games")


def register_with_gymnasium() -> None:
    """Gives each installed game a Gymnasium id: now if Gymnasium is loaded, and otherwise as soon as it is.

    Importing Gymnasium here would slow every start, and it has no entry points through which it would find us.
    """
    if "gymnasium" in sys.modules:
        _register(sys.modules["gymnasium"])
    else:
        sys.meta_path.insert(0, _AfterGymnasium())


class _AfterGymnasium:
    """Hooks into `import`, to register the games right after Gymnasium has loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Returns Gymnasium's own spec with the registration added to its loading, and None for any other module."""
        spec: Any = PathFinder.find_spec(name) if name == "gymnasium" else None
        if spec and spec.origin:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: [step(module) for step in (execute, _register)]
            return spec  # type: ignore[no-any-return]
        return None


def _register(gymnasium: Any) -> None:
    makers = {
        "entry_point": "simbridge.api.adapters:gym_env",
        "vector_entry_point": "simbridge.api.adapters:vector_env",
    }
    for name, entry in installed_games().items():
        if name.replace("-", "_").isidentifier():  # an id that Gymnasium cannot parse would spoil its import
            gymnasium.register(f"simbridge/{name}-v0", **makers, kwargs={"game": entry.value})
