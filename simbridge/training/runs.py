"""A run folder: run.json, config.toml, metrics.jsonl, checkpoints/STEPS/, early/, middle/ and best/."""

import itertools
import logging
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from simbridge.agents import checkpoint
from simbridge.core.errors import RunError, UsageError, unknown
from simbridge.core.files import write_atomically
from simbridge.core.protocols import LearningAgent
from simbridge.core.state import State
from simbridge.training import config as configs
from simbridge.training.config import TrainConfig
from simbridge.training.layers import read_file

KEPT_CHECKPOINTS = 3
EARLY, MIDDLE, BEST = NAMED = "early", "middle", "best"
_PROGRESS, _LOCK = "training-state", ".lock"  # no brain's name has a hyphen

log = logging.getLogger("simbridge.runs")


class _Versioned(msgspec.Struct):
    format_version: int


class RunInfo(_Versioned):
    game: str


class Run:
    """Its brains are those of its latest whole checkpoint, unless the path names another, as RUN/best does."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.folder = _home_of(self.path)
        self.metrics_file = self.folder / "metrics.jsonl"
        self._lock: Any = None
        self._named_as_damaged: set[Path] = set()
        if not self.is_at(path) and (members := sorted(self.folder.glob("seed-*"))):
            raise RunError(f"{self.folder} is a group of runs. Name one of them, such as {members[0]}.")
        try:
            text = (self.folder / "run.json").read_bytes()
            version = msgspec.json.decode(text, type=_Versioned).format_version
            checkpoint.require_readable(self.folder, "run", version)
            self.game = msgspec.json.decode(text, type=RunInfo).game
            self.config = configs.convert(read_file(self.folder / "config.toml"), TrainConfig)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise RunError(f"{self.folder} is not a run folder that can be read: {error}") from None

    @staticmethod
    def is_at(path: str | os.PathLike[str]) -> bool:
        return (_home_of(Path(path)) / "run.json").is_file()

    @classmethod
    def create(cls, folder: str | os.PathLike[str] | None, name: str, game: str, config: TrainConfig) -> "Run":
        """Without a folder, makes a new one under runs/. It never writes into one that holds anything."""
        with _writing(folder or "runs"):
            path = new_folder(name) if folder is None else Path(folder)
            refuse_used(path)
            path.mkdir(parents=True, exist_ok=True)
            lock = _locked(path)
            refuse_used(path)
            write_atomically(path / "config.toml", configs.as_toml(config).encode())
            write_atomically(path / "run.json", msgspec.json.encode(RunInfo(checkpoint.FORMAT_VERSION, game)) + b"\n")
            (path / "metrics.jsonl").touch()
        run = cls(path)
        run._lock = lock
        return run

    def claim(self) -> None:
        """Makes this process the run's only writer, until `release` or its own end."""
        with _writing(self.folder):
            self._lock = self._lock or _locked(self.folder)

    def release(self) -> None:
        if self._lock:
            self._lock.release()
        self._lock = None

    def change_config(self, config: TrainConfig) -> None:
        write_atomically(self.folder / "config.toml", configs.as_toml(config).encode())
        self.config = config

    def rows(self) -> list[dict[str, Any]]:
        """Of the metrics. A last row that was cut off is left out."""
        try:
            lines = self.metrics_file.read_bytes().splitlines(keepends=True) if self.metrics_file.exists() else []
            return [
                msgspec.json.decode(line, type=dict[str, Any])
                for line in lines
                if line.endswith(b"\n") and line.strip()
            ]
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise RunError(f"Cannot read {self.metrics_file}: {error}") from None

    def save_checkpoint(self, steps: int, agents: Mapping[str, LearningAgent], progress: State | None = None) -> None:
        finished = self.folder / "checkpoints" / f"{steps:012d}"
        partial = finished.with_suffix(".partial")
        with _writing(finished):
            try:
                with self.metrics_file.open("ab") as metrics:
                    os.fsync(metrics.fileno())
                partial.mkdir(parents=True, exist_ok=True)
                for name, agent in agents.items():
                    agent.save(_file(partial, name))
                if progress is not None:
                    checkpoint.write(_file(partial, _PROGRESS), progress)
                if finished.exists():  # later ticks with no new steps, or the same moment reported
                    finished.replace(finished.with_suffix(".replaced"))
                partial.rename(finished)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            for old in self.checkpoints()[:-KEPT_CHECKPOINTS]:
                old.replace(old.with_suffix(".old"))
            for old in [*finished.parent.glob("*.old"), *finished.parent.glob("*.replaced")]:
                shutil.rmtree(old)

    def save_named(self, name: str, brain: str, agent: LearningAgent) -> None:
        with _writing(self.folder / name):
            (self.folder / name).mkdir(exist_ok=True)
            agent.save(_file(self.folder / name, brain))

    def has_named(self, name: str, brain: str) -> bool:
        return _file(self.folder / name, brain).exists()

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        whole = [path for path in self.folder.glob("checkpoints/*") if path.name.isdecimal()]
        return sorted(whole, key=lambda path: int(path.name))

    def trained_brains(self) -> list[str]:
        places = self._candidates()
        return [name for name in self.config.brains if any(_file(place, name).exists() for place in places)]

    def checkpoint_of(self, brain: str | None) -> Path:
        trained = self.trained_brains()
        if brain is None and len(trained) != 1:
            raise UsageError(f"{self.path} trained the brains {', '.join(trained)}. Name one.")
        if brain is not None and brain not in trained:
            raise RunError(f"{self.path}: {unknown('trained brain', brain, trained)}")
        place, _ = self._latest_whole([brain or trained[0]])
        return _file(place, brain or trained[0])

    def to_resume(self, brains: list[str]) -> tuple[Path | None, dict[str, State], State]:
        """The latest whole checkpoint, its agents and the rest of its state. Empty if there is none yet."""
        with _writing(self.folder):
            for replaced in self.folder.glob("checkpoints/*.replaced"):  # a process died between its two renames
                replaced.rename(replaced.with_suffix(".old" if replaced.with_suffix("").exists() else ""))
        if not self.checkpoints():
            return None, {}, {}
        with_progress = [_PROGRESS] * any(_file(place, _PROGRESS).exists() for place in self.checkpoints())
        place, states = self._latest_whole([*brains, *with_progress])
        return place, states, states.pop(_PROGRESS, {})

    def rewind_to(self, place: Path | None, rows: int | None) -> None:
        """Drops the metrics past that many rows, and sets aside the damaged checkpoints after this one."""
        with _writing(self.folder):
            for later in self.checkpoints():
                if place is None or int(later.name) > int(place.name):
                    later.rename(later.with_suffix(f".damaged-{time.time_ns()}"))
            for left_over in [*self.folder.glob("checkpoints/*.partial"), *self.folder.glob("checkpoints/*.old")]:
                shutil.rmtree(left_over)
            with self.metrics_file.open("ab+") as file:
                file.seek(0)
                file.truncate(sum(len(line) for line in file.readlines()[:rows] if line.endswith(b"\n")))

    def _candidates(self) -> list[Path]:
        places = [self.path] if self.path != self.folder else self.checkpoints()[::-1]
        if not places or not places[0].exists():
            raise RunError(f"{self.path} has no checkpoint yet.")
        return places

    def _latest_whole(self, names: list[str]) -> tuple[Path, dict[str, State]]:
        *later, oldest = self._candidates()
        for place in later:
            try:
                return place, {name: checkpoint.read(_file(place, name)) for name in names}
            except RunError as error:
                if place not in self._named_as_damaged:
                    self._named_as_damaged.add(place)
                    log.warning("%s Using the checkpoint before it.", str(error).rstrip(".") + ".")
        return oldest, {name: checkpoint.read(_file(oldest, name)) for name in names}


def refuse_used(folder: Path) -> None:
    if folder.exists():
        names = {path.name for path in folder.iterdir()} if folder.is_dir() else {"a file"}
        # A process that died while it made the folder leaves these.
        unfinished = {name for name in names if name in (_LOCK, "config.toml") or name.endswith(".partial")}
        if names and (_LOCK not in names or names != unfinished):
            raise RunError(f"{folder} exists already, and a run never overwrites anything. Choose another folder.")


def new_folder(name: str) -> Path:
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


def _home_of(path: Path) -> Path:
    if not (path / "run.json").exists():
        if path.name in NAMED:
            return path.parent
        if path.name.isdecimal() and path.parent.name == "checkpoints":
            return path.parent.parent
    return path


def _file(place: Path, name: str) -> Path:
    return place / f"{name}.safetensors"


def _locked(folder: Path) -> Any:
    import filelock  # only writers need it

    lock = filelock.FileLock(folder / _LOCK, blocking=False, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise RunError(f"Another process is writing {folder}.") from None
    return lock


@contextmanager
def _writing(place: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {place}: {error.strerror}.") from None
