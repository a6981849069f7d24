"""Data-parallel PPO under torchrun. Rank 0 runs the session, and the others follow it from update to update."""

import argparse
import atexit
import math
import os
import socket
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import psutil
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch.distributed import PrefixStore  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous

from simbridge.core.errors import RankError
from simbridge.core.launch import set_leader_rank
from simbridge.core.state import State
from simbridge.loops.loop import AgentEnvLoop
from simbridge.runtime.interrupter import Interrupter
from simbridge.training.curriculum import Curriculum
from simbridge.training.practice import Practice
from simbridge.training.signals import noting_signals

_STOP, _RESTORE = -1, -2  # any other order is the lesson for the next rollout


class Ranks:
    """A `Team`. Gradients are on the host whatever the device, so gloo serves everywhere."""

    def __init__(self, holds_the_run: bool = False) -> None:
        """torchrun numbers machines by their names, so the ranks are counted anew from the one that is to lead."""
        given = self.rank = int(os.environ["RANK"])
        self.size = int(os.environ["WORLD_SIZE"])
        if not dist.is_initialized():
            with self._talking(), _starting_patient_threads():
                store, _, _ = next(rendezvous("env://"))
                # torchrun's store outlives a restart, and still holds the addresses of the processes before.
                own = PrefixStore(f"simbridge {os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
                dist.init_process_group("gloo", store=own, rank=given, world_size=self.size)
            atexit.register(dist.destroy_process_group)  # a second group in one job would hang as it starts
        claims = np.zeros(self.size, np.int64)
        claims[given] = 2 * holds_the_run + _is_at_the_endpoint()
        self.add_up(claims)
        self._leader = int(claims.argmax())
        self.rank = (given - self._leader) % self.size
        set_leader_rank(self._leader)

    def add_up(self, array: NDArray[Any]) -> None:
        with self._talking():
            dist.all_reduce(torch.from_numpy(array))

    def from_leader(self, value: Any = None) -> Any:
        box = [value]
        with self._talking():
            dist.broadcast_object_list(box, self._leader)
        return box[0]

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise RankError(
                f"Rank {self.rank} lost touch with another rank, which has probably died. The job can go on with "
                f"--resume, on any number of ranks. ({str(error).splitlines()[0][-160:]})"
            ) from None


def _is_at_the_endpoint() -> bool:
    """Says whether this is the machine named by torchrun's --rdzv-endpoint, which its processes are not told."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--rdzv-endpoint", "--rdzv_endpoint", default=os.environ.get("PET_RDZV_ENDPOINT", ""))
    endpoint = parser.parse_known_args(psutil.Process(os.getppid()).cmdline())[0].rdzv_endpoint
    try:
        family, *_, address = socket.getaddrinfo(urlsplit(f"//{endpoint}").hostname, 0)[0]
        with socket.socket(family) as trial:
            trial.bind(address)  # which works only for an address of this machine's own
    except OSError:
        return False
    return bool(endpoint)


@contextmanager
def _starting_patient_threads() -> Iterator[None]:
    """On a busy core, a gloo thread that wakes would push aside the one whose lock it needs, and spin.

    Threads that start in this block wait their turn, which makes an exchange three times as quick.
    """
    if not hasattr(os, "SCHED_BATCH") or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


class SharedPractice(Practice):
    """Only rank 0 looks at the clock, at signals and at the curriculum. It tells the rest before each rollout."""

    def __init__(self, loop: AgentEnvLoop, curriculum: Curriculum | None, ranks: Ranks) -> None:
        super().__init__(loop, curriculum)
        self._ranks = ranks
        for agent in self.agents.values():
            agent.join(ranks)

    def advance(self, until_steps: float, deadline: float, interrupter: Interrupter) -> None:
        while not interrupter.should_stop:
            self._roll_out(self._agree_on(self._curriculum.lesson if self._curriculum else 0))
            if (
                sum(agent.total_steps for agent in self.agents.values()) >= until_steps
                or time.perf_counter() > deadline
            ):
                break

    def follow(self, seed: int) -> Any:
        """For the other ranks. Returns what rank 0 dismisses them with."""
        with noting_signals(lambda: None):  # torchrun signals every rank, and rank 0 stops them all once it has saved
            while (order := self._agree_on(0)) != _STOP:
                if order == _RESTORE:
                    self._restore_together(None, seed)
                else:
                    self._roll_out(order)
            return self._ranks.from_leader()

    def dismiss(self, result: Any) -> None:
        self._agree_on(_STOP)
        self._ranks.from_leader(result)

    def state(self, *, mid_tick: bool = False) -> State:
        """Without the worlds, so that any number of ranks can take it up."""
        return super().state(mid_tick=True)

    def restore(self, state: State, agents: Mapping[str, State], seed: int) -> bool:
        self._agree_on(_RESTORE)
        self._restore_together((state | {"worlds": None}, agents), seed)
        return False

    def _restore_together(self, stored: Any, seed: int) -> None:
        state, agents = self._ranks.from_leader(stored)
        super().restore(state, agents, seed)
        self.loop.reseed_players(seed)
        for agent in self.agents.values():
            agent.join(self._ranks)

    def _agree_on(self, order: int) -> int:
        """Rank 0's order. Each rank adds a checksum of its weights, so that ranks which have drifted are found out."""
        words = np.zeros(1 + self._ranks.size, np.int64)
        words[0], words[1 + self._ranks.rank] = order, self._checksum()
        self._ranks.add_up(words)
        if len(set(words[1:].tolist())) > 1:
            raise RankError("The ranks' weights differ. They need the same processors and library versions.")
        return int(words[0])

    def _roll_out(self, lesson: int) -> None:
        if self._curriculum and self._curriculum.lesson != lesson:
            self._curriculum.go_to(lesson)
        super().advance(0, math.inf, Interrupter())

    def _checksum(self) -> int:
        return sum(zlib.crc32(agent.policy.network.parameters.data) for agent in self.agents.values())
