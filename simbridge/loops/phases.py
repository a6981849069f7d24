"""The life of an on-policy learner: collect a rollout, update on it, and again."""

import enum

import msgspec

from simbridge.core.errors import PhaseError
from simbridge.core.limits import COUNT, NOT_NEGATIVE, require_within
from simbridge.rl.rollout import Gae, RolloutBuffer


class Phase(enum.Enum):
    COLLECTING = "collecting"
    UPDATING = "updating"
    DONE = "done"


class RolloutConfig(msgspec.Struct, frozen=True, kw_only=True):
    rollouts: int = 0
    """Training is done after this many. With 0 it goes on until `finish`."""
    epochs: int = 1
    minibatches: int = 1
    """In each epoch. A rollout gets `epochs * minibatches` updates."""
    max_grad_norm: float = 0.5

    def __post_init__(self) -> None:
        some = 1, COUNT[1]
        require_within(
            self, "", {"rollouts": COUNT, "epochs": some, "minibatches": some, "max_grad_norm": NOT_NEGATIVE}
        )


class _Next(enum.Enum):
    """What is due, as errors say it."""

    BEGIN_ROLLOUT = "begin_rollout(buffer)"
    FINALIZE = "finalize_rollout(buffer, gae), once the buffer is full"
    FIRST_UPDATE = "begin_update(), or abort_rollout(buffer)"
    BEGIN_UPDATE = "begin_update()"
    END_UPDATE = "next_update(loss)"
    NOTHING = "nothing more"


_COLLECTING = _Next.BEGIN_ROLLOUT, _Next.FINALIZE


class RolloutPhases:
    """A call in the wrong phase raises a `PhaseError`, and changes nothing."""

    def __init__(self, config: RolloutConfig) -> None:
        self.config = config
        self.rollout_index = 0
        """The rollouts whose updates are over."""
        self._updates = 0
        self._next = _Next.BEGIN_ROLLOUT

    @property
    def phase(self) -> Phase:
        return Phase.DONE if self.is_done else Phase.COLLECTING if self._next in _COLLECTING else Phase.UPDATING

    @property
    def is_done(self) -> bool:
        return self._next is _Next.NOTHING

    @property
    def update_epoch(self) -> int:
        """The epochs of this rollout that are over."""
        return self._updates // self.config.minibatches

    def begin_rollout(self, buffer: RolloutBuffer) -> None:
        self._require("begin_rollout", *_COLLECTING)
        self.start_over(buffer)

    def finalize_rollout(self, buffer: RolloutBuffer, gae: Gae) -> None:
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
        self.start_over(buffer)

    def start_over(self, buffer: RolloutBuffer) -> None:
        """Collects a new rollout whatever the phase, for after an error."""
        buffer.clear()
        self._next, self._updates = _Next.FINALIZE, 0

    def open_update(self) -> None:
        self._require("begin_update", _Next.FIRST_UPDATE, _Next.BEGIN_UPDATE)
        self._next = _Next.END_UPDATE

    def close_update(self) -> None:
        self._require_open_update()
        self._updates += 1
        self._next = _Next.BEGIN_UPDATE
        if self.update_epoch == self.config.epochs:
            self.rollout_index, self._updates = self.rollout_index + 1, 0
            self._next = _Next.NOTHING if self.rollout_index == self.config.rollouts else _Next.BEGIN_ROLLOUT

    def finish(self) -> None:
        self._require("finish", *(due for due in _Next if due is not _Next.END_UPDATE))
        self._next = _Next.NOTHING

    def _require_open_update(self) -> None:
        self._require("next_update", _Next.END_UPDATE)

    def _require(self, call: str, *allowed: _Next) -> None:
        if self._next not in allowed:
            home = Phase.COLLECTING if allowed[0] in _COLLECTING else Phase.UPDATING
            where = "" if home is self.phase else f", and it belongs to the {home.value} phase"
            raise PhaseError(f"{call} is out of turn{where}. The phase is {self.phase.value}: call {self._next.value}.")
