"""Connects the processes of a data-parallel training under torchrun."""

import argparse
import atexit
import os
import socket
from collections.abc import Iterator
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


class Ranks:
    """Joins the processes of a torchrun job. It uses gloo, since gradients are on the host whatever the device."""

    def __init__(self, holds_the_run: bool = False) -> None:
        """Joins the other ranks. torchrun numbers machines by name, so ranks are counted anew from the one to lead."""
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
        """Replaces the array, on every rank, with the sum of all theirs."""
        with self._talking():
            dist.all_reduce(torch.from_numpy(array))

    def agree_on(self, order: int, checksum: int) -> int:
        """Returns rank 0's order, for which the others pass 0. It raises if the checksums of their weights differ."""
        words = np.zeros(1 + self.size, np.int64)
        words[0], words[1 + self.rank] = order, checksum
        self.add_up(words)
        if len(set(words[1:].tolist())) > 1:
            raise RankError("The ranks' weights differ. They need the same processors and library versions.")
        return int(words[0])

    def from_leader(self, value: Any = None) -> Any:
        """Returns, on every rank, the value that rank 0 passes."""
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
    """Has the threads that start in this block wait their turn when they wake, which makes an exchange thrice as quick.

    Otherwise, on a busy core, a gloo thread would push aside the one whose lock it needs, and spin.
    """
    if not hasattr(os, "SCHED_BATCH") or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
