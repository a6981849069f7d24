"""Keeps a match's past, so that a person who watches can go back and forth in it."""

import contextlib

from simbridge.core.state import State
from simbridge.runtime.replays import Tape
from simbridge.viewer.match import Match

_TICKS_BETWEEN_SNAPSHOTS, _MOST_SNAPSHOTS = 300, 60


class Timeline:
    """Steps a live match or a replay, and can jump to any tick that it has kept.

    A jump restores the nearest snapshot, and plays the recorded actions from there. Past the last recorded tick, a live
    match goes on and a replay stops.
    """

    def __init__(self, match: Match, replay: Tape | None = None, seed: int = 0) -> None:
        self._match, self._env, self._seed, self.is_replay = match, match.env, seed, replay is not None
        self.tape = Tape(match.env) if replay is None else replay
        self.position = 0
        self._snapshots: dict[int, State] = {}
        self._spacing = max(_TICKS_BETWEEN_SNAPSHOTS, len(self.tape) // _MOST_SNAPSHOTS + 1)
        self._keep_snapshot()
        self.can_go_back = self.is_replay or bool(self._snapshots)

    @property
    def is_over(self) -> bool:
        """Whether this is a replay that has reached its end."""
        return self.is_replay and self.position == len(self.tape)

    def tick(self) -> None:
        """Advances one tick, from the recorded actions if there are any, and otherwise live."""
        if self.position < len(self.tape):
            self._match.before_step()
            self.tape.prepare(self.position)
            self._env.step()
        elif self.is_replay:
            return
        else:
            self._match.tick()
            self.tape.append(False)
            if not self.can_go_back:
                self.tape.drop_before(len(self.tape))
        self.position += 1
        if self.position % self._spacing == 0:
            self._keep_snapshot()

    def seek(self, tick: int) -> None:
        """Jumps to a tick, or to the nearest one that has been kept."""
        tick = min(max(tick, self.tape.first), len(self.tape))
        start = max((kept for kept in self._snapshots if kept <= tick), default=0)
        if not start <= self.position <= tick:
            if start in self._snapshots:
                self._env.restore(self._snapshots[start])
            else:
                self._env.start(self._seed)
            self.position = start
        with drawing.skipping() if (drawing := self._match.painter.drawing) else contextlib.nullcontext():
            while self.position < tick:
                self.tick()
        self._match.after_jump()

    def _keep_snapshot(self) -> None:
        if self.position not in self._snapshots and (snapshot := self._env.snapshot()):
            self._snapshots[self.position] = snapshot
        if len(self._snapshots) > _MOST_SNAPSHOTS and not self.is_replay:
            del self._snapshots[min(self._snapshots)]
            self.tape.drop_before(min(self._snapshots))
