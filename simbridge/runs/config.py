"""A run's settings, and how the game's own, a file's and the command line's combine."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec
import tomli_w

from simbridge.core.errors import UsageError, unknown
from simbridge.core.limits import COUNT, NOT_NEGATIVE, require_within
from simbridge.jit.threads import MAX_THREADS
from simbridge.nn.config import NetworkConfig
from simbridge.rl.configs import AgentConfig, DqnConfig, PpoConfig, SacConfig
from simbridge.runs.settings_dicts import SettingsDict, merge_into, nested
from simbridge.runtime.lineup import lineups_in

T = TypeVar("T")

ALGORITHMS = "ppo", "dqn", "sac"
_STEPS_WITH_NO_PLAN = 1_000_000

DEFAULTS: Mapping[str, SettingsDict] = {
    "ppo": {"num_envs": 256, "ppo": {"n_steps": 32, "batch_size": 512}},
    "dqn": {"steps": 300_000, "num_envs": 8, "network": {"activation": "relu"}, "self_play": {"snapshot_every": 2000}},
    "sac": {"steps": 100_000, "num_envs": 4, "network": {"activation": "relu"}, "self_play": {"snapshot_every": 2000}},
}
"""For a game that has no tuned settings, or has them for another algorithm."""

SUITING_ONE_ALGORITHM = "algo", "steps", "num_envs", "network", "self_play", "curriculum"


class SelfPlayConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pool_size: int = 8
    """The latest past selves, from which opponents are drawn."""
    snapshot_every: int = 20
    """Updates between one past self and the next."""

    def __post_init__(self) -> None:
        if self.pool_size < 1 or self.snapshot_every < 1:
            raise UsageError("self_play.pool_size and self_play.snapshot_every must be 1 or more.")


class Lesson(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    game: dict[str, Any]
    """The settings that hold during the lesson, in place of the run's own."""
    until: float
    """The lesson ends when the mean of `measure` reaches this."""
    measure: str = "mean_return"
    """`mean_return`, `mean_length` or `win_rate` of the first learning brain, or one of the game's metrics."""


class BrainConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    control: tuple[str, ...] = ("learn",)
    """Lineups, which take the worlds in turn. Each names, with commas, who drives each side."""
    network: NetworkConfig = NetworkConfig()
    ppo: PpoConfig = PpoConfig()
    dqn: DqnConfig = DqnConfig()
    sac: SacConfig = SacConfig()
    self_play: SelfPlayConfig = SelfPlayConfig()

    def of(self, algorithm: str) -> AgentConfig:
        config: AgentConfig = getattr(self, algorithm)
        return config

    def names(self) -> list[str]:
        """Lists the network's factory and the players, any of which may be a path."""
        return [self.network.factory, *(name for lineup in lineups_in(self.control) for name in lineup)]

    def naming(self, factory: str, lineups: Sequence[Sequence[str]]) -> "BrainConfig":
        """Returns a copy with other names for the network's factory and the players."""
        network = msgspec.structs.replace(self.network, factory=factory)
        return msgspec.structs.replace(self, network=network, control=tuple(map(",".join, lineups)))


class EvalConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    every: int = 0
    """Steps between evaluations. 0 means up to ten a run."""
    episodes: int = 64
    """0 for no evaluation."""
    share: float = 0.0
    """The most steps that evaluation may take, as a share of the run's. 0 for no limit."""
    worlds: int = 0
    """How many worlds play the episodes. 0 means as many as suit the share."""

    def __post_init__(self) -> None:
        require_within(
            self, "eval.", {"every": COUNT, "episodes": (0, 2**24), "share": NOT_NEGATIVE, "worlds": (0, 2**24)}
        )


class TrainConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    algo: str = "ppo"
    steps: int = 2_000_000
    """0 for no limit but `seconds`."""
    seconds: float = 0.0
    """0 for no limit but `steps`."""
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
        if self.algo not in ALGORITHMS:
            raise UsageError(unknown("algorithm", self.algo, ALGORITHMS))
        times = {"seconds": NOT_NEGATIVE, "checkpoint_seconds": NOT_NEGATIVE}
        require_within(self, "", {"steps": COUNT, "num_envs": (1, 2**24), "threads": (1, MAX_THREADS), **times})

    @property
    def planned_steps(self) -> int:
        """The run's steps or, if only seconds limit it, those that its schedules span."""
        scheduled = max((own.of(self.algo).schedule_steps for own in self.brains.values()), default=0)
        return self.steps or scheduled or _STEPS_WITH_NO_PLAN


def config_of_agents(agents: Mapping[str, Any], steps: int, seconds: float, eval_every: int) -> TrainConfig:
    """For a run around agents that their user made."""
    brains, algorithm = dict.fromkeys(agents, BrainConfig()), "ppo"
    for name, agent in agents.items():
        if isinstance(config := getattr(agent, "config", None), AgentConfig):
            algorithm = config.algorithm
            brains[name] = msgspec.structs.replace(BrainConfig(network=agent.policy.config), **{algorithm: config})
    return TrainConfig(algo=algorithm, steps=steps, seconds=seconds, eval=EvalConfig(every=eval_every), brains=brains)


def as_toml(config: TrainConfig) -> str:
    return tomli_w.dumps(as_table(config))


def as_table(config: TrainConfig) -> dict[str, Any]:
    """Without the tables of the algorithms that the run does not use."""
    table: dict[str, Any] = msgspec.to_builtins(config)
    for own in table["brains"].values():
        for unused in set(ALGORITHMS) - {config.algo}:
            del own[unused]
    return table


def for_algorithm(tuned: SettingsDict, algorithm: str) -> dict[str, Any]:
    """A game's tuned settings, without those that were tuned for another algorithm."""
    layer = nested(tuned)
    if layer.get("algo", "ppo") != algorithm:
        for table in layer, *layer.get("brains", {}).values():
            for key in SUITING_ONE_ALGORITHM:
                table.pop(key, None)
    return layer


def resolve(layers: Sequence[SettingsDict], brains: Iterable[str]) -> TrainConfig:
    """Later layers win. Within a layer, a key under `brains.NAME` wins over the same key for all brains."""
    result: dict[str, Any] = {"brains": {name: {} for name in brains}}
    scheduled_steps: float = TrainConfig().steps
    for layer in layers:
        layer = nested(layer)
        for key in layer.keys() & {"steps", "seconds"}:  # read below, and they may have been typed as text
            layer[key] = getattr(convert({key: layer[key]}, TrainConfig), key)
        for_all = {key: layer.pop(key) for key in BrainConfig.__struct_fields__ if key in layer}
        for_some = _table(layer.pop("brains", {}), "brains")
        for name in for_some.keys() - result["brains"].keys():
            raise UsageError(unknown("brain", name, result["brains"]))
        for name, config in result["brains"].items():
            merge_into(merge_into(config, for_all), _table(for_some.get(name, {}), f"brains.{name}"))
            for own in (config[algorithm] for algorithm in ALGORITHMS if isinstance(config.get(algorithm), dict)):
                if "steps" in layer and own.get("schedule_steps") == layer["steps"] and for_some:
                    del own["schedule_steps"]  # as in a run's config.toml: it spans the run, however long that is made
            if "n_envs" in _table(config.get("ppo", {}), "ppo"):
                layer.setdefault("num_envs", config["ppo"].pop("n_envs"))
        if layer.get("seconds") and "steps" not in layer:
            layer["steps"] = 0
        scheduled_steps = layer.get("steps") or scheduled_steps
        merge_into(result, layer)
    for config in result["brains"].values():
        for algorithm in ALGORITHMS:
            own = _table(config.setdefault(algorithm, {}), algorithm)
            own["schedule_steps"] = own.get("schedule_steps") or scheduled_steps
        config["ppo"]["n_envs"] = result.get("num_envs", 1)
        if isinstance(config.get("control"), str):
            config["control"] = [config["control"]]
    resolved = convert(result, TrainConfig)
    if not (resolved.steps or resolved.seconds):
        raise UsageError("A run needs steps or seconds above 0.")
    return resolved


def convert(table: SettingsDict, struct: type[T]) -> T:
    _refuse_unknown_keys(table, msgspec.inspect.type_info(struct), "")
    try:
        return msgspec.convert(table, struct, strict=False)  # lax, so that 1e6 is a whole number
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        if isinstance(error.__cause__, UsageError):
            raise error.__cause__ from None
        raise UsageError(f"{place.rstrip('`').removeprefix('brains[...].')}: {problem}.") from None


def _table(value: Any, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{key} is a table of settings, not {value!r}.")
    return value


def _refuse_unknown_keys(value: Any, info: Any, prefix: str) -> None:
    if isinstance(info, msgspec.inspect.StructType) and isinstance(value, Mapping):
        fields = {field.name: field.type for field in info.fields}
        for key in value:
            if key not in fields:
                known = [*fields, *BrainConfig.__struct_fields__] if info.cls is TrainConfig else fields
                raise UsageError(unknown("setting", prefix + key, [prefix + name for name in known]))
            _refuse_unknown_keys(value[key], fields[key], f"{prefix}{key}.")
    elif isinstance(info, msgspec.inspect.DictType) and isinstance(value, Mapping):
        for item in value.values():
            _refuse_unknown_keys(item, info.value_type, "")
