"""A run folder: run.json, config.toml, metrics.jsonl and checkpoints/STEPS/BRAIN.safetensors."""

import itertools
import os
import re
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from simbridge.core.errors import RunError, UsageError, unknown
from simbridge.core.protocols import LearningAgent
from simbridge.training import config as configs
from simbridge.training.config import TrainConfig

FORMAT_VERSION = 1
KEPT_CHECKPOINTS = 3


class _Versioned(msgspec.Struct):
    format_version: int


class RunInfo(_Versioned):
    game: str


class Run:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        try:
            text = (self.folder / "run.json").read_bytes()
            version = msgspec.json.decode(text, type=_Versioned).format_version
            if version != FORMAT_VERSION:
                raise RunError(f"{self.folder} has run format {version}, but this simbridge reads {FORMAT_VERSION}.")
            self.game = msgspec.json.decode(text, type=RunInfo).game
            self.config = configs.convert(configs.read_file(self.folder / "config.toml"), TrainConfig)
        except (OSError, msgspec.DecodeError, UsageError) as error:
            raise RunError(f"{self.folder} is not a run folder that can be read: {error}") from None

    @staticmethod
    def is_at(folder: str | os.PathLike[str]) -> bool:
        return (Path(folder) / "run.json").is_file()

    @classmethod
    def create(cls, folder: str | os.PathLike[str] | None, name: str, game: str, config: TrainConfig) -> "Run":
        """Without a folder, makes a new one under runs/. It never writes into one that holds anything."""
        try:
            path = _new_folder(name) if folder is None else Path(folder)
            refuse_used(path)
            path.mkdir(parents=True, exist_ok=True)
            with (path / "run.json").open("xb") as file:  # fails if another process was quicker
                file.write(msgspec.json.encode(RunInfo(FORMAT_VERSION, game)) + b"\n")
            (path / "config.toml").write_text(tomli_w.dumps(msgspec.to_builtins(config)), "utf-8")
            (path / "metrics.jsonl").touch()
        except OSError as error:
            raise RunError(f"Cannot make the run folder: {error}") from None
        return cls(path)

    def record(self, row: Mapping[str, Any]) -> None:
        with (self.folder / "metrics.jsonl").open("ab") as file:
            file.write(msgspec.json.encode(row) + b"\n")

    def save_checkpoint(self, steps: int, agents: Mapping[str, LearningAgent]) -> None:
        finished = self.folder / "checkpoints" / f"{steps:012d}"
        if finished.exists():
            return
        partial = finished.with_suffix(".partial")
        for name, agent in agents.items():
            agent.save(partial / f"{name}.safetensors")
        partial.rename(finished)
        for old in self.checkpoints()[:-KEPT_CHECKPOINTS]:
            shutil.rmtree(old)

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        whole = [path for path in self.folder.glob("checkpoints/*") if path.name.isdecimal()]
        return sorted(whole, key=lambda path: int(path.name))

    def trained_brains(self) -> list[str]:
        return [name for name in self.config.brains if (self._latest() / f"{name}.safetensors").exists()]

    def checkpoint_of(self, brain: str | None) -> Path:
        trained = self.trained_brains()
        if brain is None and len(trained) != 1:
            raise UsageError(f"{self.folder} trained the brains {', '.join(trained)}. Name one.")
        if brain is not None and brain not in trained:
            raise RunError(f"{self.folder}: {unknown('trained brain', brain, trained)}")
        return self._latest() / f"{brain or trained[0]}.safetensors"

    def _latest(self) -> Path:
        if not (found := self.checkpoints()):
            raise RunError(f"{self.folder} has no checkpoint yet.")
        return found[-1]


def refuse_used(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise RunError(f"{folder} exists already, and a run never overwrites anything. Choose another folder.")


def _new_folder(name: str) -> Path:
    stem = re.sub(r"[^\w-]", "_", name) + time.strftime("-%Y%m%d-%H%M%S")
    Path("runs").mkdir(exist_ok=True)
    for attempt in itertools.count(1):
        folder = Path("runs") / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder
    raise AssertionError
