"""A run's settings, and how the game's own, a file's and the command line's combine."""

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from simbridge.agents.ppo_config import PpoConfig
from simbridge.core.errors import UsageError, unknown
from simbridge.networks.mlp import NetworkConfig
from simbridge.training.curriculum import Lesson
from simbridge.training.self_play import SelfPlayConfig

T = TypeVar("T")
Layer = Mapping[str, Any]

DEFAULTS: Layer = {"num_envs": 256, "ppo": {"n_steps": 32, "batch_size": 512}}
"""For a game that has no tuned settings."""


class BrainConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    control: tuple[str, ...] = ("learn",)
    """Lineups, which take the worlds in turn. Each names, with commas, who drives each side."""
    network: NetworkConfig = NetworkConfig()
    ppo: PpoConfig = PpoConfig()
    self_play: SelfPlayConfig = SelfPlayConfig()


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
    game: dict[str, Any] = {}
    curriculum: tuple[Lesson, ...] = ()
    brains: dict[str, BrainConfig] = {}

    def __post_init__(self) -> None:
        if self.algo != "ppo":
            raise UsageError(unknown("algorithm", self.algo, ["ppo"]))
        if not (self.steps >= 0 and self.seconds >= 0 and (self.steps or self.seconds)):
            raise UsageError(
                f"A run needs steps or seconds above 0, not steps={self.steps} and seconds={self.seconds}."
            )


def resolve(layers: Sequence[Layer], brains: Iterable[str]) -> TrainConfig:
    """Later layers win. Within a layer, a key under `brains.NAME` wins over the same key for all brains."""
    merged: dict[str, Any] = {"brains": {name: {} for name in brains}}
    scheduled_steps: float = TrainConfig().steps
    for layer in layers:
        layer = nested(layer)
        for_all = {key: layer.pop(key) for key in BrainConfig.__struct_fields__ if key in layer}
        for_some = _table(layer.pop("brains", {}), "brains")
        for name in for_some.keys() - merged["brains"].keys():
            raise UsageError(unknown("brain", name, merged["brains"]))
        for name, config in merged["brains"].items():
            _merge(_merge(config, for_all), _table(for_some.get(name, {}), f"brains.{name}"))
            if "n_envs" in _table(config.get("ppo", {}), "ppo"):
                layer.setdefault("num_envs", config["ppo"].pop("n_envs"))
        if layer.get("seconds") and "steps" not in layer:
            layer["steps"] = 0
        scheduled_steps = (
            steps if isinstance(steps := layer.get("steps"), int | float) and steps > 0 else scheduled_steps
        )
        _merge(merged, layer)
    for config in merged["brains"].values():
        ppo = config.setdefault("ppo", {})
        ppo.update(n_envs=merged.get("num_envs", 1), schedule_steps=ppo.get("schedule_steps") or scheduled_steps)
        if isinstance(config.get("control"), str):
            config["control"] = [config["control"]]
    return convert(merged, TrainConfig)


def convert(table: Layer, struct: type[T]) -> T:
    _refuse_unknown_keys(table, msgspec.inspect.type_info(struct), "")
    try:
        return msgspec.convert(table, struct, strict=False)  # lax, so that 1e6 is a whole number
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        if isinstance(error.__cause__, UsageError):
            raise error.__cause__ from None
        raise UsageError(f"{place.rstrip('`').removeprefix('brains[...].')}: {problem}.") from None


def read_file(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read the config file {path}: {error}") from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Each is KEY=VALUE. A value is TOML, and a bare word is a string."""
    layer = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise UsageError(f"--set takes KEY=VALUE, not {assignment!r}.")
        try:
            layer[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            layer[key] = text
    return layer


def nested(layer: Layer) -> dict[str, Any]:
    """A copy, in which dotted keys have become tables."""
    result: dict[str, Any] = {}
    for key, value in layer.items():
        first, dot, rest = key.partition(".")
        value = {rest: value} if dot else value
        _merge(result, {first: nested(value) if isinstance(value, Mapping) else value})
    return result


def _merge(target: dict[str, Any], source: Layer) -> dict[str, Any]:
    for key, value in source.items():
        if isinstance(value, Mapping):
            target[key] = _merge(target[key] if isinstance(target.get(key), dict) else {}, value)
        else:
            target[key] = value
    return target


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
