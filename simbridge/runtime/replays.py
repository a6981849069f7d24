"""Stores a match as data: its game, its seed, every tick's actions, and checksums of what came of them."""

import os
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from simbridge.core import checkpoint
from simbridge.core.errors import RunError, SimbridgeError
from simbridge.core.origin import Origin
from simbridge.core.protocols import BatchedEnv

MACHINE, SCRIPT, PERSON = range(3)
"""These say who drove a slot at a tick."""

MAX_TAPE_BYTES = 2**30
_TICKS_BETWEEN_CHECKSUMS = 60


class Tape:
    """Holds each tick's actions and players, which is all that it takes to step some worlds through it again."""

    def __init__(self, env: BatchedEnv) -> None:
        self._env = env
        columns: list[tuple[str, str, tuple[int, ...]]] = []
        for name, port in env.brains.items():
            columns += [(f"{name} actions", "<f4", port.actions.shape), (f"{name} players", "u1", port.scripted.shape)]
        self.layout = np.dtype([("restarts", "?"), *columns])
        self.data = bytearray()
        self.first = 0
        """The ticks that have been dropped from its start."""
        self.runs_scripts = True
        """Whether the scripts run again. Otherwise their recorded actions stand in for them."""

    def __len__(self) -> int:
        return self.first + len(self.data) // self.layout.itemsize

    def __getitem__(self, tick: int) -> Any:
        start = (tick - self.first) * self.layout.itemsize
        return np.frombuffer(self.data[start : start + self.layout.itemsize], self.layout)[0]

    def append(self, restarted: bool, people: Collection[tuple[str, int]] = ()) -> None:
        """Adds the tick that has just been stepped. `restarted` says whether the worlds were reset before it."""
        row = np.zeros((), self.layout)
        row["restarts"] = restarted
        for name, port in self._env.brains.items():
            row[f"{name} actions"], row[f"{name} players"] = port.actions, port.scripted * SCRIPT
        for name, slot in people:
            row[f"{name} players"][slot] = PERSON
        self.data += row.tobytes()

    def prepare(self, tick: int) -> None:
        """Does all that came before that tick's step: any reset, and the writing of its actions."""
        row = self[tick]
        if row["restarts"]:
            self._env.reset()
        for name, port in self._env.brains.items():
            port.actions[...], port.scripted[...] = (
                row[f"{name} actions"],
                (row[f"{name} players"] == SCRIPT) & self.runs_scripts,
            )

    def drop_before(self, tick: int) -> None:
        """Frees the ticks before this one."""
        del self.data[: (tick - self.first) * self.layout.itemsize]
        self.first = tick


class Checksums:
    """Takes checksums of the state now and then. They cover all rewards too, since a reset wipes out the state."""

    def __init__(self, env: BatchedEnv) -> None:
        self._env, self._ticks, self._running = env, 0, 0
        self.values = [env.checksum()]

    def add_tick(self) -> None:
        """Takes in the tick that has just been stepped."""
        for port in self._env.brains.values():
            self._running = zlib.crc32(port.rewards.data, self._running)
        self._ticks += 1
        if self._ticks % _TICKS_BETWEEN_CHECKSUMS == 0:
            self.values.append(self.now())

    def now(self) -> int:
        """Returns the checksum of the present state and of all the rewards so far."""
        return self._running ^ self._env.checksum()


class ReplayHeader(msgspec.Struct):
    """Holds all that a replay file stores apart from its tape."""

    game: str
    settings: list[tuple[str, Any]]
    seed: int
    ticks: int
    actions: list[tuple[str, str]]
    """Each brain's seats and action spec, in words."""
    checksums: list[int]
    last_checksum: int | None
    """None if the recording was broken off in the middle of a tick."""
    origin: Origin = Origin()


class Replay:
    """Reads a replay file."""

    def __init__(self, file: str | os.PathLike[str]) -> None:
        self.file = Path(file)
        stored = checkpoint.part_of(self.file, "replay")
        self.format_version = checkpoint.format_of(self.file)
        try:
            self.about = msgspec.convert(stored.get("about"), ReplayHeader)
            self._data = bytearray(zlib.decompressobj().decompress(stored["tape"].tobytes(), MAX_TAPE_BYTES))
        except (msgspec.ValidationError, zlib.error, LookupError, AttributeError) as error:
            raise RunError(f"Cannot read the replay {file}: {error}") from None

    @property
    def game(self) -> str:
        """The name by which the replay's game is found from where the replay is now."""
        return self.about.origin.follow(self.file.parent, self.about.game)

    def tape_for(self, env: BatchedEnv) -> Tape:
        """Returns the tape, for one world that has just been opened with the replay's seed.

        It first plays the tape to its end, to check that the rules are the same, and then starts the world again.
        """
        for (_, then), now in zip(self.about.actions, described_actions(env), strict=False):
            if then != now[1]:
                raise self._changed(f"It had the actions `{then}`, which are now `{now[1]}`")
        tape = Tape(env)
        tape.data = self._data
        if len(self._data) != self.about.ticks * tape.layout.itemsize or self.about.actions != described_actions(env):
            raise self._changed(f"It had the brains {', '.join(name for name, _ in self.about.actions)}")
        # A script may have been improved since, or may keep notes in fields of its own.
        ticks_alike = []
        for tape.runs_scripts in False, True:
            ticks_alike.append(self._first_difference(env, tape))
            env.start(self.about.seed)
            if ticks_alike[-1] is None:
                return tape
        raise self._changed(f"The same actions lead elsewhere by tick {max(filter(None, ticks_alike), default=0):,}")

    def _first_difference(self, env: BatchedEnv, tape: Tape) -> int | None:
        checksums = Checksums(env)
        for tick in range(len(tape)):
            latest = len(checksums.values) - 1
            if self.about.checksums[latest : latest + 1] not in (checksums.values[latest:], []):
                return tick
            tape.prepare(tick)
            try:
                env.step()
            except SimbridgeError:
                return tick
            checksums.add_tick()
        return None if self.about.last_checksum in (checksums.now(), None) else len(tape)

    def _changed(self, how: str) -> RunError:
        return RunError(f"The game's rules have changed since {self.file} was recorded. {how}.")


def described_actions(env: BatchedEnv) -> list[tuple[str, str]]:
    """Returns each brain's name with its seats and actions in words, by which a replay sees that they have changed."""
    return [(name, f"{port.per_world} × {port.action_mapper.spec}") for name, port in env.brains.items()]


class Recording:
    """Records a match tick by tick, to save it as a replay."""

    def __init__(self, env: BatchedEnv, game: str, settings: Any, seed: int) -> None:
        self.tape, self._checksums, self._checked_at = Tape(env), Checksums(env), 0
        self._header = ReplayHeader(
            game, list(settings.items()), seed, 0, described_actions(env), self._checksums.values, self._checksums.now()
        )

    def add_tick(self, restarted: bool, people: Collection[tuple[str, int]]) -> None:
        """Adds the tick that has just been stepped, with the brain and seat of each person who played in it."""
        self.tape.append(restarted, people)
        self._checksums.add_tick()

    def before_restart(self) -> None:
        """Takes the last checksum while the worlds are as the latest tick left them, since no other may follow."""
        if self._checked_at != len(self.tape):
            self._header.last_checksum, self._checked_at = self._checksums.now(), len(self.tape)

    def save(self, file: Path, *, mid_tick: bool = False) -> None:
        """Writes the replay. `mid_tick` says that an error broke off a tick, so the last checksum is unknown."""
        self.before_restart()
        self._header.ticks, self._header.last_checksum = (
            len(self.tape),
            None if mid_tick else self._header.last_checksum,
        )
        self._header.origin = Origin.of(file.parent, [self._header.game])
        tape = np.frombuffer(zlib.compress(self.tape.data), np.uint8)
        checkpoint.write(file, {"replay": {"about": msgspec.to_builtins(self._header), "tape": tape}})
