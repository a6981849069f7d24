"""Games that were not written for simbridge: Gymnasium's, PettingZoo's and plain Python ones."""

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from simbridge.api.games import GYM, PETTINGZOO, Game, Outline, Settings
from simbridge.bridges.from_gymnasium import GymnasiumBatch
from simbridge.bridges.from_pettingzoo import PettingZooBatch
from simbridge.bridges.python_game import PythonGame, PythonGameBatch
from simbridge.bridges.workers import WorkerBatch, is_slow
from simbridge.core import code
from simbridge.core.env import Env
from simbridge.core.errors import UsageError, require_extra
from simbridge.core.port import BrainPort
from simbridge.core.protocols import BatchedEnv
from simbridge.core.seats import batched
from simbridge.jit.threads import thread_count
from simbridge.training.layers import Layer

MAX_WORLDS = 2**14

_EVALUATION = {"eval": {"episodes": 16}}
DEFAULTS: Mapping[str, Layer] = {
    "ppo": {
        "steps": 500_000,
        "num_envs": 16,
        "ppo": {"n_steps": 128, "n_epochs": 8, "batch_size": 256},
        **_EVALUATION,
    },
    "dqn": {"num_envs": 4, **_EVALUATION},
    "sac": {"steps": 50_000, "num_envs": 1, **_EVALUATION},
}
"""A step is dear here: few worlds, and more learning from each."""

MakeBatch = Callable[[Settings, bool, int, int], BatchedEnv]
"""From the settings, whether it will be drawn, the number of worlds and the place of the first."""


class ImportedGame(Game):
    most_worlds = 32

    def __init__(
        self, make: MakeBatch, title: str, source: str, tuned: Layer | None = None, in_workers: bool = False
    ) -> None:
        self._make, self._title, self.source, self._tuned, self._in_workers = (
            make,
            title,
            source,
            tuned or {},
            in_workers,
        )

    def outline(self, settings: Settings) -> Outline:
        with self._make(settings, False, 1, 0) as one:
            own = {
                name: _suiting(port, getattr(one, "max_cycles", one.time_limit)) for name, port in one.brains.items()
            }
        control = {name: table.pop("control", ("learn",)) for name, table in own.items()}
        defaults = {algorithm: {**layer, "brains": own} for algorithm, layer in DEFAULTS.items()}
        return Outline(self._title, control, self._tuned, defaults=defaults)

    def open(
        self, settings: Settings, num_envs: int, seed: int, *, threads: int | None = None, debug: bool = False,
        drawing: bool = False,
    ) -> BatchedEnv:  # fmt: skip
        if not 1 <= num_envs <= MAX_WORLDS:
            raise UsageError(f"An imported game takes from 1 to {MAX_WORLDS:,} worlds, not {num_envs:,}.")
        make, workers = functools.partial(self._make, settings, drawing), min(thread_count(threads), num_envs)
        in_workers = not (debug or drawing) and (self._in_workers or (workers > 1 and is_slow(make, num_envs)))
        env = WorkerBatch(make, num_envs, workers) if in_workers else make(num_envs, 0)
        env.title = self._title
        try:
            env.start(seed)
        except BaseException:
            env.close()
            raise
        return env


class ReadyVectorEnv(Game):
    """There is only the one, so it fixes the number of worlds, and training has none to evaluate on."""

    source = ""

    def __init__(self, envs: gymnasium.vector.VectorEnv[Any, Any, Any]) -> None:
        self._envs, self.most_worlds = envs, envs.num_envs

    def outline(self, settings: Settings) -> Outline:
        brains = {name: _suiting(port, 0) for name, port in GymnasiumBatch(self._envs).brains.items()}
        own = {"num_envs": self._envs.num_envs, "eval": {"episodes": 0}, "brains": brains}
        title = self._envs.spec.id if self._envs.spec else "environment"
        return Outline(
            title, {"agent": ("learn",)}, {}, defaults={name: {**layer, **own} for name, layer in DEFAULTS.items()}
        )

    def open(self, settings: Settings, num_envs: int, seed: int, **_: Any) -> BatchedEnv:
        if settings or num_envs > self._envs.num_envs:
            raise UsageError(
                "A VectorEnv is made already, so it takes no game settings and no num_envs. Pass a factory."
            )
        env = GymnasiumBatch(self._envs)
        env.start(seed)
        return env


def imported_game(found: Any, source: str) -> Game:
    if isinstance(found, PythonGame):
        return ImportedGame(
            functools.partial(_python_batch, found), found.title, source, found.training, in_workers=True
        )
    if isinstance(found, gymnasium.vector.VectorEnv):
        return ReadyVectorEnv(found)
    if isinstance(found, str):
        is_gym = found.startswith(GYM)
        name = found.removeprefix(GYM if is_gym else PETTINGZOO)
        factory = functools.partial(_make_gym, name) if is_gym else _pettingzoo_factory(name)
        return ImportedGame(functools.partial(_batch, factory), name.rpartition(":" if is_gym else ".")[2], source)
    if not callable(found):
        raise UsageError(f"{found!r} is not a game. To train on an environment, pass a function that makes one.")
    return ImportedGame(functools.partial(_batch, found), getattr(found, "__name__", "environment").strip("<>"), source)


def _suiting(port: BrainPort, episode_length: int) -> dict[str, Any]:
    # Past the time limit a critic has nothing but its own guesses to learn from.
    gamma = {"gamma": round(1 - 1 / episode_length, 3)} if 1 < episode_length < 100 else {}
    settings: dict[str, Any] = {algorithm: dict(gamma) for algorithm in DEFAULTS}
    if port.per_world > port.side_count:  # they all fill the same rollout
        settings["ppo"]["n_steps"] = max(32, DEFAULTS["ppo"]["ppo"]["n_steps"] // port.per_world)
    if port.side_count > 1:  # with little entropy, self-play narrows to a few openings and is lost outside them
        settings["control"], settings["ppo"]["entropy_coef"] = ("learn", "learn,past", "learn,random"), 0.1
    if port.encoder.spec.form and port.encoder.spec.form.has_pictures:
        settings["network"] = {"kind": "conv", "activation": "relu", "hidden": [256]}
    return settings


def _python_batch(game: PythonGame, settings: Settings, drawing: bool, count: int, first: int) -> BatchedEnv:
    return PythonGameBatch(game, count, first, settings, drawing)


def _batch(factory: Callable[..., Any], settings: Settings, drawing: bool, count: int, first: int) -> BatchedEnv:
    arguments = {**settings, **({"render_mode": "rgb_array"} if drawing else {})}
    try:
        envs = [factory(**arguments) for _ in range(count)]
    except TypeError as error:
        if not arguments:
            raise
        raise UsageError(
            f"The environment cannot be made with {arguments}: {str(error).partition(' was raised')[0]}"
        ) from None
    if len(set(map(id, envs))) < count:
        raise UsageError("The function must make a new environment at each call, and it gave the same one again.")
    if isinstance(envs[0], gymnasium.Env):
        return GymnasiumBatch.of(envs, first)
    if isinstance(envs[0], Env):
        return batched(envs, first)
    if hasattr(envs[0], "possible_agents") or hasattr(envs[0], "agent_iter"):
        return PettingZooBatch(envs, first)
    raise UsageError(
        f"Expected a Gymnasium, PettingZoo or simbridge Env, but the function made {type(envs[0]).__name__}."
    )


def _make_gym(env_id: str, **settings: Any) -> gymnasium.Env[Any, Any]:
    try:
        return gymnasium.make(env_id, **settings)
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        raise UsageError(f"Gymnasium cannot make {env_id!r}: {error}") from None


def _pettingzoo_factory(name: str) -> Callable[..., Any]:
    require_extra("pettingzoo")
    short = name.partition(".")[0] in ("atari", "butterfly", "classic", "sisl")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it prefers its registry to modules
        module = code.module_at("pettingzoo." * short + name, "PettingZoo environment")
    factory: Callable[..., Any] | None = getattr(module, "parallel_env", None) or getattr(module, "env", None)
    if not callable(factory):
        raise UsageError(f"The module {name} has neither a parallel_env nor an env function.")
    return factory
