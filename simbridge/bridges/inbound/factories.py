"""Makes copies of an imported environment, puts them in a batch, and closes them."""

import contextlib
import functools
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium

from simbridge.bridges.inbound.from_gymnasium import GymnasiumBatch
from simbridge.bridges.inbound.from_pettingzoo import PettingZooBatch
from simbridge.bridges.inbound.imported_batch import BrainProperties
from simbridge.bridges.inbound.pictures import RGB_ARRAY
from simbridge.core import code
from simbridge.core.env import Env
from simbridge.core.errors import UsageError, require_extra
from simbridge.core.global_random import private_random
from simbridge.core.python_batch import PythonBatch
from simbridge.core.python_worlds import batch_of_envs
from simbridge.core.validation import describe

Factory = Callable[..., Any]


def make_copies(
    factory: Factory,
    settings: Mapping[str, Any],
    drawing: bool,
    seed: int,
    places: range,
    closing: contextlib.ExitStack,
) -> list[Any]:
    """Makes an environment for each world whose number is in `places`. `closing` will close them."""
    was_running = _pygame_is_running()
    envs: list[Any] = []
    for place in places:
        with private_random(f"making world {place} of {seed}"):
            env = _make_for_drawing(factory, settings) if drawing else _make(factory, settings)
        if envs and env is envs[0]:
            raise UsageError("The function must make a new environment at each call, and it gave the same one again.")
        closing.callback(_close, env, was_running)
        envs.append(env)
    return envs


def batch_of(envs: Sequence[Any], first: int, properties: Mapping[str, BrainProperties]) -> PythonBatch:
    """Puts environments into the batch that suits their library. `first` is the number of the first world."""
    env = envs[0]
    if isinstance(env, Env):
        with private_random("first reset"):
            return batch_of_envs(envs, first)
    if hasattr(env, "possible_agents") or hasattr(env, "agent_iter"):
        return PettingZooBatch(envs, first, properties)
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise UsageError("The function made a VectorEnv. Pass the VectorEnv itself, or make a single environment.")
    if hasattr(env, "reset") and hasattr(env, "step"):
        return GymnasiumBatch(envs, first, properties)
    raise UsageError(f"Expected a Gymnasium, PettingZoo or simbridge Env, but the function made {describe(env)}.")


def gymnasium_factory(name: str) -> Factory:
    """Returns a function that makes the Gymnasium environment named `ID` or `module:ID`."""
    env_id = _after_importing(name, "Gymnasium environment")
    # A spawned worker may not have run the code that registered the id, so it gets the whole entry.
    return functools.partial(_make_gym, gymnasium.registry.get(env_id, env_id))


def pettingzoo_factory(name: str) -> Factory:
    """Returns a function that makes the PettingZoo environment named by a module, `ID` or `module:ID`."""
    require_extra("pettingzoo")
    if not name.endswith(".py") and re.search(r"[/:]|-v\d+$", name):
        return _registered_in_pettingzoo(_after_importing(name, "PettingZoo environment"))
    short = name.partition(".")[0] in ("atari", "butterfly", "classic", "sisl")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it prefers its registry to modules
        module = code.module_at("pettingzoo." * short + name, "PettingZoo environment")
    factory: Factory | None = getattr(module, "parallel_env", None) or getattr(module, "env", None)
    if not callable(factory):
        raise UsageError(f"The module {name} has neither a parallel_env nor an env function.")
    return factory


def _after_importing(name: str, what: str) -> str:
    """Imports the module in `module:ID`, if the name has one, and returns the ID."""
    module, _, env_id = name.rpartition(":")
    if module:
        code.module_at(module, what)
    return env_id


def _make_gym(entry: Any, **settings: Any) -> gymnasium.Env[Any, Any]:
    try:
        # Its checker would refuse the older signatures, and the batch checks every step anyway.
        return gymnasium.make(entry, **{"disable_env_checker": True, **settings})
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        env_id = getattr(entry, "id", entry)
        is_unknown = isinstance(error, gymnasium.error.UnregisteredEnv)
        advice = f" If a package or a file registers it, name that too: gym:MODULE:{env_id}" * is_unknown
        raise UsageError(f"Gymnasium cannot make {env_id!r}: {error}{advice}") from None


def _registered_in_pettingzoo(env_id: str) -> Factory:
    import pettingzoo
    from pettingzoo.env_registry.exceptions import PettingZooRegistryError

    for kind in "parallel", "aec":
        try:
            return functools.partial(_make_pettingzoo, kind, pettingzoo.spec(kind, env_id))
        except PettingZooRegistryError as error:
            reason = error
    raise UsageError(f"PettingZoo cannot make {env_id!r}: {reason} A package registers its own: pettingzoo:MODULE:ID")


def _make_pettingzoo(kind: str, entry: Any, **settings: Any) -> Any:
    import pettingzoo
    from pettingzoo.env_registry.exceptions import PettingZooRegistryError

    try:
        return pettingzoo.make(kind, entry, **settings)
    except PettingZooRegistryError as error:
        raise UsageError(f"PettingZoo cannot make {entry.id!r}: {error}") from None


def _make(factory: Factory, arguments: Mapping[str, Any]) -> Any:
    """Calls the factory, and turns a complaint about its arguments into a `UsageError` that gives the fix."""
    try:
        return factory(**arguments)
    except TypeError as error:
        reason = str(error).partition(" was raised")[0]
        trace = (error.__cause__ or error).__traceback__  # gymnasium.make raises it anew
        if trace and not trace.tb_next and (missing := re.search(r"missing \d+ required .*?: '(\w+)'", reason)):
            raise UsageError(f"{reason}. Give a value with --set game.{missing[1]}=...") from None
        if not arguments:
            raise
        raise UsageError(f"The environment cannot be made with {dict(arguments)}: {reason}") from None


def _make_for_drawing(factory: Factory, settings: Mapping[str, Any]) -> Any:
    """Makes an environment in the render mode rgb_array, even if its constructor takes no such argument."""
    with contextlib.suppress(Exception):  # any fault that the mode is not to blame for comes again below
        return factory(**{**settings, "render_mode": RGB_ARRAY})
    env = _make(factory, settings)
    with contextlib.suppress(AttributeError):
        getattr(env, "unwrapped", env).render_mode = RGB_ARRAY
    return env


def _close(env: Any, spares_pygame: bool) -> None:
    if hasattr(env, "close"):
        with private_random("closing"), _keeping_pygame() if spares_pygame else contextlib.nullcontext():
            env.close()


def _pygame_is_running() -> bool:
    pygame = sys.modules.get("pygame")
    return bool(pygame and (pygame.get_init() or pygame.display.get_init()))


@contextlib.contextmanager
def _keeping_pygame() -> Iterator[None]:
    """Makes `pygame.quit` do nothing for one block.

    Many environments call it in `close`. If a script started pygame once, at its top, no later copy could then run.
    """
    pygame: Any = sys.modules["pygame"]
    quits = pygame.quit, pygame.display.quit
    pygame.quit = pygame.display.quit = lambda: None
    try:
        yield
    finally:
        pygame.quit, pygame.display.quit = quits
