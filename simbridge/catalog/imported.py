"""Opens games that were not written for simbridge: Gymnasium's, PettingZoo's and plain Python ones."""

import copy
import functools
import inspect
import re
import weakref
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

import gymnasium

from simbridge.bridges.inbound import factories
from simbridge.bridges.inbound.from_vector_env import VectorEnvBatch
from simbridge.bridges.inbound.imported_batch import BrainProperties, with_properties
from simbridge.bridges.inbound.python_game import NPC, PythonGame, PythonGameBatch
from simbridge.bridges.inbound.trial import PLAYER, Trial, run_trial
from simbridge.bridges.inbound.workers import WorkerBatch, for_workers
from simbridge.catalog.games import GYM, PETTINGZOO, Game, GameSummary, Settings
from simbridge.core import checkpoint
from simbridge.core.errors import UsageError
from simbridge.core.port import BrainPort
from simbridge.core.protocols import BatchedEnv
from simbridge.core.python_batch import PythonBatch
from simbridge.jit.threads import thread_count
from simbridge.rl.policy_spec import PolicySpec
from simbridge.rl.registry import Algorithm
from simbridge.runs.folder import Run
from simbridge.runs.settings_dicts import SettingsDict, merged
from simbridge.runtime.lineup import LEARN, lineups_in

_SECONDS_FOR_WORKERS = 600e-6  # in a tick, to outweigh the messages
_OVERHEAD_SECONDS = 15e-6  # of a tick, however many worlds it has
MAX_WORLDS = 2**14
_SET_BY_SIMBRIDGE = "render_mode", "seed"
_SELF_PLAY = "learn", "learn,past", "learn,random"
_FEWER_EPISODES = {"eval": {"episodes": 16}}  # since a step takes far longer than in a compiled game


class ImportedGame(Game):
    """Opens a game whose worlds are Python objects, after a short trial that finds out what its brains are like."""

    most_worlds = 32
    _run: Run | None = None
    _shares_a_brain = True
    _maker: Callable[..., Any] | None = None
    """The user's own function or class, whose parameters are the game's settings."""

    def __init__(self, title: str, source: str, tuned: SettingsDict | None = None) -> None:
        self._title, self.source, self._tuned = title, source, tuned or {}

    def all_settings(self, given: Settings) -> dict[str, Any]:
        defaults = {
            name: parameter.default
            for name, parameter in self._parameters().items()
            if type(parameter.default) in (bool, int, float, str) and name not in _SET_BY_SIMBRIDGE
        }
        return {**defaults, **given}

    def takes(self, settings: Settings) -> Collection[str]:
        parameters = self._parameters()
        takes_any = not self._maker or any(one.kind is one.VAR_KEYWORD for one in parameters.values())
        return settings if takes_any else parameters.keys() & settings

    def with_brains(self, names: Collection[str]) -> Self:
        game = copy.copy(self)
        game._shares_a_brain = PLAYER in names
        return game

    def as_trained_in(self, run: Run) -> Self:
        game = self.with_brains(run.config.brains)
        game._run = run
        return game

    def summary(self, settings: Settings) -> GameSummary:
        trial = self._trial(settings)
        length, properties = getattr(trial.batch, "max_cycles", trial.batch.time_limit), self._properties(trial)
        ports = trial.batch.brains
        sides = {name: max(properties[name].sides, default=0) + 1 for name in ports}

        def defaults_for(algorithm: Algorithm) -> SettingsDict:
            brains = {name: _suiting(algorithm, port, sides[name], length) for name, port in ports.items()}
            return merged([_FEWER_EPISODES, algorithm.agent_class.imported_defaults, self._fixed(), {"brains": brains}])

        control = {name: _SELF_PLAY if sides[name] > 1 else (LEARN,) for name in ports}
        return GameSummary(self._title, control, self._tuned_in(self._tuned), defaults_for=defaults_for)

    def open(
        self, settings: Settings, num_envs: int, seed: int, *, threads: int | None = None, debug: bool = False,
        drawing: bool = False,
    ) -> BatchedEnv:  # fmt: skip
        if not 1 <= num_envs <= MAX_WORLDS:
            raise UsageError(f"An imported game takes from 1 to {MAX_WORLDS:,} worlds, not {num_envs:,}.")
        most_workers = 0 if debug or drawing else min(thread_count(threads), num_envs)
        env = self._batch(settings, num_envs, seed, most_workers, drawing)
        env.title = self._title
        try:
            env.start(seed)
        except BaseException:
            env.close()
            raise
        return env

    @abstractmethod
    def _trial(self, settings: Settings) -> Trial:
        """Returns what a trial of one world with these settings shows."""

    @abstractmethod
    def _batch(self, settings: Settings, num_envs: int, seed: int, most_workers: int, drawing: bool) -> PythonBatch:
        """Makes the worlds, in up to that many worker processes."""

    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self._maker).parameters if self._maker else {}

    def _fixed(self) -> SettingsDict:
        """Returns the training settings that the game itself decides."""
        return {}

    def _properties(self, trial: Trial) -> dict[str, BrainProperties]:
        """Returns what the trial found of each brain, overruled by what the run, if there is one, was trained with."""
        properties, run = dict(trial.properties), self._run
        for name in properties.keys() & run.trained_brains() if run else ():
            assert run
            file, seats = run.checkpoint_of(name), trial.batch.brains[name].per_world
            properties[name] = replace(
                properties[name], form=PolicySpec.stored_in(checkpoint.read(file), file).observation.form
            )
            # Format 1 gave each agent in a game of turns a side of its own, and its lineups need that many.
            if max(map(len, lineups_in(run.config.brains[name].control))) > max(properties[name].sides, default=0) + 1:
                properties[name] = replace(properties[name], sides=tuple(range(seats)))
        return properties


class FactoryGame(ImportedGame):
    """Opens a game from a function that makes one environment. The first copy that it makes is played in a trial."""

    def __init__(self, factory: factories.Factory, title: str, source: str) -> None:
        super().__init__(title, source)
        self._factory = factory
        self._maker = None if source.startswith((GYM, PETTINGZOO)) else factory
        self._trials: dict[str, Trial] = {}
        # Closing a copy may shut down what all copies share, so a trial's copy stays open as long as the next batch.
        self._spares: dict[str, tuple[list[Any], ExitStack]] = {}

    def _trial(self, settings: Settings) -> Trial:
        if (key := _key_of(settings)) not in self._trials:
            with ExitStack() as closing:
                envs = factories.make_copies(self._factory, settings, False, 0, range(1), closing)
                self._trials[key] = run_trial(functools.partial(factories.batch_of, envs, 0))
                self._spares[key] = envs, closing.pop_all()
            weakref.finalize(self._trials[key], self._spares[key][1].close)
        return (self._shares_a_brain and self._trials[key].shared) or self._trials[key]

    def _batch(self, settings: Settings, num_envs: int, seed: int, most_workers: int, drawing: bool) -> PythonBatch:
        """Makes the worlds, in worker processes if the trial found them slow enough to gain by it."""
        trial = self._trial(settings)
        properties, (spare, closing_spare) = (
            self._properties(trial),
            self._spares.pop(_key_of(settings), ([], ExitStack())),
        )
        make = functools.partial(_batch_of_copies, self._factory, settings, drawing, seed, properties)
        is_slow = (trial.seconds_a_tick - _OVERHEAD_SECONDS) * num_envs > _SECONDS_FOR_WORKERS
        with closing_spare:
            if spare and num_envs == 1 and not drawing:  # some environments can exist only one at a time
                env = factories.batch_of(spare, 0, properties)
            elif most_workers > 1 and is_slow and (portable := for_workers(make)):
                ports = {
                    name: with_properties(port, properties[name], num_envs) for name, port in trial.batch.brains.items()
                }
                env = WorkerBatch(portable, ports, trial.batch.time_limit, most_workers)
            else:
                env = make(num_envs, 0)
            closing_spare.callback(env.closing.pop_all().close)
            env.closing.push(closing_spare.pop_all())
        return env


class PlainGame(ImportedGame):
    """Opens a `PythonGame`, which declares all that a trial would find. It steps in workers wherever it can."""

    def __init__(self, rules: PythonGame, source: str) -> None:
        super().__init__(rules.title, source, rules.training)
        self._rules, self._maker = rules, rules.make

    def _trial(self, settings: Settings) -> Trial:
        batch = _python_batch(self._rules, settings, False, 1, 0)
        return Trial(batch, dict.fromkeys(batch.brains, BrainProperties()))

    def _batch(self, settings: Settings, num_envs: int, seed: int, most_workers: int, drawing: bool) -> PythonBatch:
        make = functools.partial(_python_batch, self._rules, settings, drawing)
        if most_workers and (portable := for_workers(make)):
            return WorkerBatch(portable, {NPC: self._rules.port(num_envs)}, self._rules.time_limit, most_workers)
        return make(num_envs, 0)


class ReadyVectorEnv(ImportedGame):
    """Wraps a `VectorEnv` that is made already, so it fixes the number of worlds and leaves none for evaluation."""

    def __init__(self, envs: gymnasium.vector.VectorEnv[Any, Any, Any]) -> None:
        super().__init__(envs.spec.id if envs.spec else "environment", "")
        self._envs, self.most_worlds = envs, envs.num_envs
        self._only_trial = run_trial(functools.partial(VectorEnvBatch, envs))

    def _trial(self, settings: Settings) -> Trial:
        return self._only_trial

    def _batch(self, settings: Settings, num_envs: int, seed: int, most_workers: int, drawing: bool) -> PythonBatch:
        if settings or num_envs > self._envs.num_envs:
            raise UsageError(
                "A VectorEnv is made already, so it takes no game settings and no num_envs. Pass a factory."
            )
        return VectorEnvBatch(self._envs, self._properties(self._only_trial))

    def _fixed(self) -> SettingsDict:
        return {"num_envs": self._envs.num_envs, "eval": {"episodes": 0}}


def imported_game(found: Any, source: str) -> Game:
    """Wraps a `PythonGame`, a `VectorEnv`, a `gym:` or `pettingzoo:` name, or a function that makes an environment."""
    if isinstance(found, PythonGame):
        return PlainGame(found, source)
    if isinstance(found, gymnasium.vector.VectorEnv):
        return ReadyVectorEnv(found)
    if isinstance(found, str) and found.startswith(GYM):
        return FactoryGame(factories.gymnasium_factory(found.removeprefix(GYM)), found.rpartition(":")[2], source)
    if isinstance(found, str):
        name = found.removeprefix(PETTINGZOO)
        return FactoryGame(
            factories.pettingzoo_factory(name), re.split(r"[./\\:]", name.removesuffix(".py"))[-1], source
        )
    if not callable(found):
        raise UsageError(f"{found!r} is not a game. To train on an environment, pass a function that makes one.")
    return FactoryGame(found, getattr(found, "__name__", "environment").strip("<>"), source)


def _suiting(algorithm: Algorithm, port: BrainPort, sides: int, episode_length: int) -> dict[str, Any]:
    """Returns the default settings that suit one brain of an imported game."""
    # Past the time limit a critic has nothing but its own guesses to learn from.
    gamma = {"gamma": round(1 - 1 / episode_length, 3)} if 1 < episode_length < 100 else {}
    settings = {algorithm.name: gamma | algorithm.agent_class.settings_for_imported(port.per_world, sides)}
    if port.encoder.spec.form and port.encoder.spec.form.has_pictures:
        settings["network"] = {"kind": "conv", "activation": "relu", "hidden": [256]}
    return settings


def _python_batch(game: PythonGame, settings: Settings, drawing: bool, count: int, first: int) -> PythonBatch:
    return PythonGameBatch(game, count, first, settings, drawing)


def _batch_of_copies(
    factory: factories.Factory, settings: Settings, drawing: bool, seed: int, properties: Mapping[str, BrainProperties],
    count: int, first: int,
) -> PythonBatch:  # fmt: skip
    with ExitStack() as closing:
        envs = factories.make_copies(factory, settings, drawing, seed, range(first, first + count), closing)
        batch = factories.batch_of(envs, first, properties)
        batch.closing.push(closing.pop_all())
    return batch


def _key_of(settings: Settings) -> str:
    return repr(sorted(settings.items()))
