"""Declares a run's settings, and converts them to and from the tables of its config.toml."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import msgspec
import tomli_w

from simbridge.core.errors import UsageError, unknown
from simbridge.core.limits import COUNT, NOT_NEGATIVE, require_within
from simbridge.core.port import BrainPort
from simbridge.jit.threads import MAX_THREADS
from simbridge.nn.config import NetworkConfig
from simbridge.rl import registry
from simbridge.rl.agent import Agent
from simbridge.rl.config import AgentConfig
from simbridge.rl.policy import Policy
from simbridge.runs.settings_dicts import SettingsDict, require_table
from simbridge.runtime.lineup import lineups_in

T = TypeVar("T")

_STEPS_WITH_NO_PLAN = 1_000_000


class SelfPlayConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Says how many past selves a brain trains against, and how often one is added."""

    pool_size: int = 8
    """The latest past selves, from which opponents are drawn."""
    snapshot_every: int = 20
    """Updates between one past self and the next."""

    def __post_init__(self) -> None:
        if self.pool_size < 1 or self.snapshot_every < 1:
            raise UsageError("self_play.pool_size and self_play.snapshot_every must be 1 or more.")


class Lesson(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Describes one stretch of a curriculum: easier settings of the game, and the score that ends them."""

    game: dict[str, Any]
    """The settings that hold during the lesson, in place of the run's own."""
    until: float
    """The lesson ends when the mean of `measure` reaches this."""
    measure: str = "mean_return"
    """`mean_return`, `mean_length` or `win_rate` of the first learning brain, or one of the game's metrics."""


class BrainConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Holds the settings that may differ from one brain of a run to another."""

    control: tuple[str, ...] = ("learn",)
    """Lineups, which take the worlds in turn. Each names, with commas, who drives each side."""
    network: NetworkConfig = NetworkConfig()
    self_play: SelfPlayConfig = SelfPlayConfig()
    algorithm: str = ""
    """The name of the table in config.toml that holds the `hyperparameters`."""
    hyperparameters: dict[str, Any] = {}
    """The algorithm's settings. They are plain data, so that opening a run imports no algorithm."""

    def agent_config(self, config_class: type[AgentConfig]) -> AgentConfig:
        """Checks the hyperparameters against an algorithm's config class, and returns them as one."""
        if unset := [key for key, value in self.hyperparameters.items() if value is None]:
            raise UsageError(f"Settings have no None. Leave {unset[0]} out to get its default.")
        return _convert(self.hyperparameters, config_class, f"{config_class.algorithm}.")

    def with_agent_config(self, config: AgentConfig) -> "BrainConfig":
        """Returns a copy that holds an agent's config as its hyperparameters, less any None, which TOML lacks."""
        require_free_name(config.algorithm)
        values = {key: value for key, value in msgspec.to_builtins(config, enc_hook=repr).items() if value is not None}
        return msgspec.structs.replace(self, algorithm=config.algorithm, hyperparameters=values)

    def new_agent(
        self,
        algorithm: registry.Algorithm,
        port: BrainPort,
        *,
        device: str = "cpu",
        seed: int = 0,
        threads: int,
        slots: int,
    ) -> Agent:
        """Makes an untrained agent with these settings, for that many of a port's slots."""
        make: Any = algorithm.agent_class
        config = self.agent_config(algorithm.config_class)
        agent: Agent = make(
            port.encoder, port.action_mapper, config, device, seed, network=self.network, threads=threads, slots=slots
        )
        return agent

    def names(self) -> list[str]:
        """Lists the network's factory and the players, any of which may be a path."""
        return [self.network.factory, *(name for lineup in lineups_in(self.control) for name in lineup)]

    def with_names(self, factory: str, lineups: Sequence[Sequence[str]]) -> "BrainConfig":
        """Returns a copy with other names for the network's factory and the players."""
        network = msgspec.structs.replace(self.network, factory=factory)
        return msgspec.structs.replace(self, network=network, control=tuple(map(",".join, lineups)))


class EvalConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Says how often and how thoroughly brains are scored during training."""

    every: int = 0
    """Steps between evaluations. 0 means up to ten a run."""
    episodes: int = 64
    """The episodes of one evaluation. 0 turns evaluation off."""
    share: float = 0.0
    """The most steps that evaluation may take, as a share of the run's. 0 for no limit."""
    worlds: int = 0
    """How many worlds play the episodes. 0 means as many as suit the share."""

    def __post_init__(self) -> None:
        require_within(
            self, "eval.", {"every": COUNT, "episodes": (0, 2**24), "share": NOT_NEGATIVE, "worlds": (0, 2**24)}
        )


class TrainConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Holds all the settings of a run. docs/settings.md explains each."""

    algo: str = registry.DEFAULT_ALGORITHM
    """The algorithm's source: an installed name, `FILE.py:Class` or `module:Class`."""
    steps: int = 2_000_000
    """The steps to train for. 0 leaves `seconds` as the only limit."""
    seconds: float = 0.0
    """The time to train for. 0 leaves `steps` as the only limit."""
    num_envs: int = 1
    seed: int = 0
    threads: int = 1
    device: str = "cpu"
    checkpoint_seconds: float = 30.0
    tensorboard: bool = False
    eval: EvalConfig = EvalConfig()
    game: dict[str, Any] = {}
    curriculum: tuple[Lesson, ...] = ()
    brains: dict[str, BrainConfig] = {}

    def __post_init__(self) -> None:
        times = {"seconds": NOT_NEGATIVE, "checkpoint_seconds": NOT_NEGATIVE}
        require_within(self, "", {"steps": COUNT, "num_envs": (1, 2**24), "threads": (1, MAX_THREADS), **times})

    @property
    def planned_steps(self) -> int:
        """Returns the run's steps or, if only seconds limit it, those that its schedules span."""
        scheduled = max((brain.hyperparameters.get("schedule_steps", 0) for brain in self.brains.values()), default=0)
        return self.steps or scheduled or _STEPS_WITH_NO_PLAN

    def with_algorithm(self, algorithm: registry.Algorithm) -> "TrainConfig":
        """Returns a copy that names the algorithm, with each brain's hyperparameters checked and filled in."""
        brains = {
            name: brain.with_agent_config(brain.agent_config(algorithm.config_class))
            for name, brain in self.brains.items()
        }
        return msgspec.structs.replace(self, algo=algorithm.source, brains=brains)


RUN_KEYS = TrainConfig.__struct_fields__
BRAIN_KEYS = "control", "network", "self_play"
"""The keys that may be given for one brain or for all, as the algorithm's table may too."""


def require_free_name(name: str) -> None:
    """Raises unless an algorithm's name can be the key of its table of settings."""
    if name in (*RUN_KEYS, *BRAIN_KEYS) or not name.replace("-", "_").isidentifier():
        raise UsageError(
            f"An algorithm cannot be called {name!r}: its name is one word that no other setting has. "
            f"Change `algorithm` in its config class."
        )


def config_of_agents(agents: Mapping[str, Any], steps: int, seconds: float, eval_every: int) -> TrainConfig:
    """Returns the settings of a run around agents that their user made, which may be of any class."""
    brains, source = {}, ""
    for name, agent in agents.items():
        policy, config = getattr(agent, "policy", None), getattr(agent, "config", None)
        brains[name] = BrainConfig(network=policy.config) if isinstance(policy, Policy) else BrainConfig()
        if isinstance(config, AgentConfig) and config.algorithm:
            brains[name] = brains[name].with_agent_config(config)
        if isinstance(agent, Agent):
            source = registry.source_of(type(agent))
    return TrainConfig(algo=source, steps=steps, seconds=seconds, eval=EvalConfig(every=eval_every), brains=brains)


def as_toml(config: TrainConfig) -> str:
    """Returns the text of config.toml."""
    return tomli_w.dumps(as_table(config))


def as_table(config: TrainConfig) -> dict[str, Any]:
    """Returns the settings as config.toml holds them, with each brain's hyperparameters under its algorithm's name."""
    table: dict[str, Any] = msgspec.to_builtins(config)
    for brain in table["brains"].values():
        name, hyperparameters, self_play = (brain.pop(key) for key in ("algorithm", "hyperparameters", "self_play"))
        brain |= ({name: hyperparameters} if name else {}) | {"self_play": self_play}
    return table


def from_table(table: SettingsDict) -> TrainConfig:
    """Reads what `as_table` returns. It checks all but the hyperparameters, which only their algorithm can."""
    brains = {}
    for name, brain in require_table(table.get("brains", {}), "brains").items():
        others = [key for key in require_table(brain, f"brains.{name}") if key not in BRAIN_KEYS]
        brains[name] = {key: brain[key] for key in BRAIN_KEYS if key in brain}
        if others:
            key = table["algo"] if table.get("algo") in others else others[0]
            if stray := [other for other in others if other != key and not isinstance(brain[other], dict)]:
                raise UsageError(unknown("setting", stray[0], [*BRAIN_KEYS, key]))
            brains[name] |= {"algorithm": key, "hyperparameters": require_table(brain[key], key)}
    return _convert({**table, "brains": brains}, TrainConfig)


def _convert(table: SettingsDict, struct: type[T], prefix: str = "") -> T:
    """Converts a table to a struct. Errors name the key as the user writes it, after `prefix`."""
    _refuse_unknown_keys(table, msgspec.inspect.type_info(struct), prefix)
    try:
        return msgspec.convert(table, struct, strict=False)  # lax, so that 1e6 is a whole number
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, UsageError):
            raise error.__cause__ from None
        problem, _, place = str(error).partition(" - at `$.")
        key = prefix + place.rstrip("`").removeprefix("brains[...].")
        raise UsageError(f"{key.rstrip('.')}: {problem.rstrip('.')}.") from None


def _refuse_unknown_keys(value: Any, info: Any, prefix: str) -> None:
    if isinstance(info, msgspec.inspect.StructType) and isinstance(value, Mapping):
        fields = {field.name: field.type for field in info.fields}
        for key in value:
            if key not in fields:
                raise UsageError(unknown("setting", prefix + key, [prefix + name for name in fields]))
            _refuse_unknown_keys(value[key], fields[key], f"{prefix}{key}.")
    elif isinstance(info, msgspec.inspect.DictType) and isinstance(value, Mapping):
        for item in value.values():
            _refuse_unknown_keys(item, info.value_type, "")
