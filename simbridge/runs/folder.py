"""Reads and writes a run's folder: run.json, config.toml, metrics.jsonl, checkpoints/, early/, middle/ and best/."""

import functools
import itertools
import json
import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from simbridge.core import checkpoint
from simbridge.core.errors import RunError, UsageError, unknown
from simbridge.core.files import write_atomically
from simbridge.core.origin import Origin
from simbridge.core.protocols import LearningAgent
from simbridge.core.state import State
from simbridge.rl.registry import Algorithm, AlgorithmLike, class_name_in, find_algorithm, stored_algorithm
from simbridge.runs import config as configs
from simbridge.runs.config import TrainConfig
from simbridge.runs.records import read_records, set_records_aside
from simbridge.runs.settings_dicts import read_file
from simbridge.runs.writing import LOCK, locked, writing
from simbridge.runtime.lineup import lineups_in

KEPT_CHECKPOINTS = 3
EARLY, MIDDLE, BEST = NAMED = "early", "middle", "best"
_PROGRESS = "training-state"  # no brain's name has a hyphen
_WAITING = ".waiting"  # a new file keeps this suffix for as long as a reader holds the one that it replaces

log = logging.getLogger("simbridge.runs")


class _Versioned(msgspec.Struct):
    """Holds the one key of run.json that every format has, and which is checked first."""

    format_version: int


class RunInfo(_Versioned):
    """Holds the contents of run.json."""

    game: str
    origin: Origin = Origin()
    job: str = ""
    """Names the torchrun job that made the run, which may restart and go on with it."""


class Run:
    """Opens a run's folder, which holds only data, and imports none of the code that it names.

    Its brains are those of its latest whole checkpoint, unless the path names another, as RUN/best does.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = _named_in_full(Path(path))
        self.folder = _folder_of(self.path)
        self.metrics_file = self.folder / "metrics.jsonl"
        self._lock: Any = None
        self._named_as_damaged: set[Path] = set()
        if not self.is_at(path) and (members := sorted(self.folder.glob("seed-*"))):
            raise RunError(f"{self.folder} is a group of runs. Name one of them, such as {members[0]}.")
        try:
            stored = json.loads((self.folder / "run.json").read_bytes())
            checkpoint.require_readable(self.folder, "run", msgspec.convert(stored, _Versioned).format_version)
            self.info = msgspec.convert(stored, RunInfo)
        except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
            raise RunError(
                f"{self.folder} is not a run folder that can be read, because of run.json: {error}"
            ) from None
        try:
            self._stored_config = configs.from_table(read_file(self.folder / "config.toml"))
            if not self._stored_config.brains:
                raise UsageError("It has no [brains] table.")
        except UsageError as error:
            raise RunError(f"{self.folder / 'config.toml'} does not hold the run's settings. {error}") from None

    @functools.cached_property
    def game(self) -> str:
        """Returns the name by which the run's game is found from where the run is now."""
        return self._follow(self.info.game)

    @functools.cached_property
    def config(self) -> TrainConfig:
        """Returns the run's settings, with its networks and opponents as they are found from where the run is now."""
        brains = {
            name: brain.with_names(
                self._follow(brain.network.factory, "--set network.factory"),
                [list(map(self._follow, one)) for one in lineups_in(brain.control, dict(self.info.origin.paths))],
            )
            for name, brain in self._stored_config.brains.items()
        }
        return msgspec.structs.replace(self._stored_config, brains=brains)

    def algorithm(self, given: AlgorithmLike | None = None) -> Algorithm:
        """Loads the run's algorithm, if it is trusted, to go on training. `given` names it again, or its new place."""
        stored = self._stored_config.algo
        found = (
            stored_algorithm(self.folder, self._follow(stored, "--algo")) if given is None else find_algorithm(given)
        )
        names = {brain.algorithm for brain in self._stored_config.brains.values()} - {"", found.name}
        if names or class_name_in(stored) not in ("", class_name_in(found.source)):
            was, now = (min(names), found.name) if names else (class_name_in(stored), class_name_in(found.source))
            raise UsageError(
                f"{self.folder} was trained with {was}, and cannot go on with {now}. Train a new run or, if you have "
                f"only renamed it, rename it in the run's config.toml too."
            )
        return found

    @staticmethod
    def is_at(path: str | os.PathLike[str]) -> bool:
        """Returns whether the path is a run's folder, or one of the checkpoints in it."""
        return os.path.isfile(_folder_of(_named_in_full(Path(path))) / "run.json")  # noqa: PTH113, since Path's raises for some names

    @classmethod
    def create(
        cls, folder: str | os.PathLike[str] | None, name: str, game: str, config: TrainConfig, job: str = ""
    ) -> "Run":
        """Makes a new run and claims it: in `folder`, which must be empty, or else as runs/NAME-TIME."""
        with writing(folder or "runs"):
            path = new_folder(name) if folder is None else Path(folder)
            refuse_used(path)
            path.mkdir(parents=True, exist_ok=True)
            lock = locked(path)
            refuse_used(path)
            _write_settings(path, game, config, job)
            (path / "metrics.jsonl").touch()
        run = cls(path)
        run._lock = lock
        return run

    def claim(self) -> None:
        """Makes this process the run's only writer, until `release` or its own end."""
        with writing(self.folder):
            self._lock = self._lock or locked(self.folder)

    def release(self) -> None:
        """Lets other processes write the run."""
        if self._lock:
            self._lock.release()
        self._lock = None

    def change(self, game: str, config: TrainConfig) -> None:
        """Stores the game and the settings with which the run goes on."""
        _write_settings(self.folder, game, config, self.info.job)
        self.game, self.config = game, config

    def rows(self) -> list[dict[str, Any]]:
        """Returns the records in metrics.jsonl, without any that are cut off or damaged."""
        return read_records(self.metrics_file)

    def save_checkpoint(self, steps: int, agents: Mapping[str, LearningAgent], progress: State | None = None) -> None:
        """Writes the agents and the rest of the training's state as a checkpoint, which appears whole or not at all."""
        finished = self.folder / "checkpoints" / f"{steps:012d}"
        partial = finished.with_suffix(".partial")
        with writing(finished):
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
            self._tidy()

    def save_named(self, name: str, brain: str, save: Callable[[Path], object]) -> None:
        """Has `save` write a brain's file in best/, early/ or middle/."""
        with writing(self.folder / name):
            (self.folder / name).mkdir(exist_ok=True)
            save(self.folder / name / f"{brain}{_WAITING}")
            self._tidy()

    def named_file(self, name: str, brain: str) -> Path:
        """Returns the path of a brain's file in best/, early/ or middle/."""
        return _file(self.folder / name, brain)

    def checkpoints(self) -> list[Path]:
        """Lists the folders of the finished checkpoints, oldest first."""
        whole = [path for path in self.folder.glob("checkpoints/*") if path.name.isdecimal()]
        return sorted(whole, key=lambda path: int(path.name))

    def trained_brains(self) -> list[str]:
        """Lists the brains of which the run has a checkpoint."""
        places = self._candidates()
        return [name for name in self.config.brains if any(_file(place, name).exists() for place in places)]

    def checkpoint_of(self, brain: str | None) -> Path:
        """Returns a brain's file in the latest whole checkpoint. None stands for the run's only trained brain."""
        trained = self.trained_brains()
        if brain is None and len(trained) != 1:
            raise UsageError(f"{self.path} trained the brains {', '.join(trained)}. Name one.")
        if brain is not None and brain not in trained:
            raise RunError(f"{self.path}: {unknown('trained brain', brain, trained)}")
        place, _ = self._latest_whole([brain or trained[0]])
        return _file(place, brain or trained[0])

    def to_resume(self, brains: list[str]) -> tuple[Path | None, dict[str, State], State]:
        """Returns the latest whole checkpoint's folder, its agents and its other state, all empty if there is none."""
        with writing(self.folder):
            for replaced in self.folder.glob("checkpoints/*.replaced"):  # a process died between its two renames
                replaced.rename(replaced.with_suffix(".old" if replaced.with_suffix("").exists() else ""))
        if not self.checkpoints():
            if self.rows() or (self.folder / BEST).exists():
                raise RunError(
                    f"{self.folder} has no checkpoint left to resume from, and starting again would replace its "
                    f"records and its best brain. To train a new run like it, give its config.toml to --config."
                )
            return None, {}, {}
        with_progress = [_PROGRESS] * any(_file(place, _PROGRESS).exists() for place in self.checkpoints())
        place, states = self._latest_whole([*brains, *with_progress])
        return place, states, states.pop(_PROGRESS, {})

    def rewind_to(self, place: Path | None, rows: int | None) -> None:
        """Sets aside the records past that many rows, and the damaged checkpoints after this one."""
        with writing(self.folder):
            for later in self.checkpoints():
                if place is None or int(later.name) > int(place.name):
                    later.rename(later.with_suffix(f".damaged-{time.time_ns()}"))
            for left_over in self.folder.glob("checkpoints/*.partial"):
                shutil.rmtree(left_over)
            for left_over in [*self.folder.glob("*/.*.partial"), *self.folder.glob("*/.tmp*")]:  # of a write cut short
                left_over.unlink()
            set_records_aside(self.metrics_file, rows)

    def _follow(self, name: str, option: str = "--game") -> str:
        return self.info.origin.follow(self.folder, name, option)

    def _tidy(self) -> None:
        """Moves waiting files into place, and removes old checkpoints.

        On Windows a file that a reader holds cannot be replaced or removed, so it is left until the next time.
        """
        for waiting in self.folder.glob(f"*/*{_WAITING}"):
            with suppress(PermissionError):
                waiting.replace(waiting.with_suffix(".safetensors"))
        for old in self.checkpoints()[:-KEPT_CHECKPOINTS]:
            with suppress(PermissionError):
                old.replace(old.with_suffix(".old"))
        for old in [*self.folder.glob("checkpoints/*.old"), *self.folder.glob("checkpoints/*.replaced")]:
            shutil.rmtree(old, ignore_errors=True)

    def _candidates(self) -> list[Path]:
        """Lists the folders from which brains may be read, the latest first."""
        places = [self.path] if self.path != self.folder else self.checkpoints()[::-1]
        if not places and (self.folder / BEST).is_dir():
            log.warning("%s has no checkpoints, so its best brains are used.", self.folder)
            self.path = self.folder / BEST
            places = [self.path]
        if not places or not places[0].exists():
            raise RunError(f"{self.path} has no checkpoint yet.")
        return places

    def _latest_whole(self, names: list[str]) -> tuple[Path, dict[str, State]]:
        """Reads these files from the latest checkpoint in which none of them is damaged."""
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
    """Raises if the folder holds anything, apart from what a process left when it died in making a run there."""
    if folder.exists():
        names = {path.name for path in folder.iterdir()} if folder.is_dir() else {"a file"}
        unfinished = {name for name in names if name in (LOCK, "config.toml") or name.endswith(".partial")}
        if names and (LOCK not in names or names != unfinished):
            raise RunError(f"{folder} exists already, and a run never overwrites anything. Choose another folder.")


def new_folder(name: str) -> Path:
    """Makes a folder under runs/ that is called after `name` and the time, and returns it."""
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


def _named_in_full(path: Path) -> Path:
    """Resolves `.` or a link that leads to a checkpoint, whose run is found by its place."""
    is_a_short_cut = os.path.islink(path) or path.name in ("", "..")  # noqa: PTH114
    return path.resolve() if is_a_short_cut and not (path / "run.json").exists() else path


def _folder_of(path: Path) -> Path:
    """Returns the run's folder for a path that is either that, or one of its checkpoints."""
    if not os.path.exists(path / "run.json"):  # noqa: PTH110
        if path.name in NAMED:
            return path.parent
        if path.name.isdecimal() and path.parent.name == "checkpoints":
            return path.parent.parent
    return path


def _file(place: Path, name: str) -> Path:
    waiting = place / f"{name}{_WAITING}"
    return waiting if waiting.exists() else place / f"{name}.safetensors"


def _write_settings(folder: Path, game: str, config: TrainConfig, job: str) -> None:
    """Writes config.toml and run.json."""
    names = [game, config.algo, *(name for brain in config.brains.values() for name in brain.names())]
    info = RunInfo(checkpoint.FORMAT_VERSION, game, Origin.of(folder, names), job)
    write_atomically(folder / "config.toml", configs.as_toml(config).encode(errors="replace"))
    write_atomically(folder / "run.json", json.dumps(msgspec.to_builtins(info)).encode() + b"\n")
