"""Keeps track of an on-policy learner's phases: collect a rollout, update on it, and again."""

import enum

import msgspec

from simbridge.core.errors import PhaseError
from simbridge.core.limits import COUNT, NOT_NEGATIVE, require_within
from simbridge.rl.rollout import Gae, RolloutBuffer


class Phase(enum.Enum):
    """Where a `RolloutTraining` stands."""

    COLLECTING = "collecting"
    UPDATING = "updating"
    DONE = "done"


class RolloutConfig(msgspec.Struct, frozen=True, kw_only=True):
    """The settings of a `RolloutTraining`."""

    rollouts: int = 0
    """Training is done after this many. With 0 it goes on until `finish`."""
    epochs: int = 1
    minibatches: int = 1
    """The minibatches in each epoch. A rollout gets `epochs * minibatches` gradient steps."""
    max_grad_norm: float = 0.5

    def __post_init__(self) -> None:
        some = 1, COUNT[1]
        require_within(
            self, "", {"rollouts": COUNT, "epochs": some, "minibatches": some, "max_grad_norm": NOT_NEGATIVE}
        )


class _Next(enum.Enum):
    """The call that is due next, in the words that an error uses."""

    BEGIN_ROLLOUT = "begin_rollout(buffer)"
    FINALIZE = "finalize_rollout(buffer, gae), once the buffer is full"
    FIRST_UPDATE = "begin_update(), or abort_rollout(buffer)"
    BEGIN_UPDATE = "begin_update()"
    END_UPDATE = "next_update(loss)"
    NOTHING = "nothing more"


_COLLECTING = _Next.BEGIN_ROLLOUT, _Next.FINALIZE


class RolloutPhases:
    """Checks the order of the calls. One in the wrong phase raises a `PhaseError`, and changes nothing."""

    def __init__(self, config: RolloutConfig) -> None:
        self.config = config
        self.rollout_index = 0
        """The number of rollouts whose updates are over."""
        self._updates = 0
        self._next = _Next.BEGIN_ROLLOUT

    @property
    def phase(self) -> Phase:
        """The present phase."""
        return Phase.DONE if self.is_done else Phase.COLLECTING if self._next in _COLLECTING else Phase.UPDATING

    @property
    def is_done(self) -> bool:
        """Whether training is over."""
        return self._next is _Next.NOTHING

    @property
    def update_epoch(self) -> int:
        """The number of epochs of this rollout that are over."""
        return self._updates // self.config.minibatches

    def begin_rollout(self, buffer: RolloutBuffer) -> None:
        """Empties the buffer, and starts collecting."""
        self._require("begin_rollout", *_COLLECTING)
        self._start_over(buffer)

    def finalize_rollout(self, buffer: RolloutBuffer, gae: Gae) -> None:
        """Records the full buffer's advantages and returns, and starts the update phase."""
        self._require("finalize_rollout", _Next.FINALIZE)
        if not (buffer.is_full and len(buffer)):
            raise PhaseError(
                f"finalize_rollout needs a full buffer, and it has {len(buffer)} of {buffer.capacity} rows. "
                "The phase is collecting: go on with buffer.add(...)."
            )
        buffer.record_advantages(gae)
        self._next = _Next.FIRST_UPDATE

    def abort_rollout(self, buffer: RolloutBuffer) -> None:
        """Drops the rollout, and collects a new one. It is too late once an update has begun."""
        self._require("abort_rollout", *_COLLECTING, _Next.FIRST_UPDATE)
        self._start_over(buffer)

    def _start_over(self, buffer: RolloutBuffer) -> None:
        buffer.clear()
        self._next, self._updates = _Next.FINALIZE, 0

    def _open_update(self) -> None:
        self._require("begin_update", _Next.FIRST_UPDATE, _Next.BEGIN_UPDATE)
        self._next = _Next.END_UPDATE

    def _close_update(self) -> None:
        self._require_open_update()
        self._updates += 1
        self._next = _Next.BEGIN_UPDATE
        if self.update_epoch == self.config.epochs:
            self.rollout_index, self._updates = self.rollout_index + 1, 0
            self._next = _Next.NOTHING if self.rollout_index == self.config.rollouts else _Next.BEGIN_ROLLOUT

    def finish(self) -> None:
        """Ends training."""
        self._require("finish", *(due for due in _Next if due is not _Next.END_UPDATE))
        self._next = _Next.NOTHING

    def _require_open_update(self) -> None:
        self._require("next_update", _Next.END_UPDATE)

    def _require(self, call: str, *allowed: _Next) -> None:
        if self._next not in allowed:
            home = Phase.COLLECTING if allowed[0] in _COLLECTING else Phase.UPDATING
            where = "" if home is self.phase else f", and it belongs to the {home.value} phase"
            raise PhaseError(f"{call} is out of turn{where}. The phase is {self.phase.value}: call {self._next.value}.")
