"""Recognises the runs that a torchrun job made before torchrun started its processes again."""

import hashlib
import os
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from simbridge.core.errors import RunError
from simbridge.runs.folder import Run


class Job:
    """Names a job's runs by their number, since a script that is started again asks for them in the same order."""

    def __init__(self) -> None:
        self._runs = 0

    def name_next_run(self) -> str:
        """Returns the name to store in the next run, which is empty unless torchrun started this process."""
        name, self._runs = self._next_name(), self._runs + 1
        return name

    def next_run_among(self, places: Iterable[Path]) -> Path | None:
        """Returns the folder in which an earlier start of this job began the next run, if there is one."""
        for place in places if (name := self._next_name()) else ():
            with suppress(RunError):
                if Run(place).info.job == name:
                    return place
        return None

    def _next_name(self) -> str:
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return ""
        import psutil

        # That id is often a default, but the torchrun process lasts exactly as long as the job.
        torchrun = psutil.Process(os.getppid())
        name = f"{socket.gethostname()} {torchrun.pid} {torchrun.create_time():.0f} {self._runs}"
        return hashlib.sha256(name.encode()).hexdigest()[:16]


THIS_JOB = Job()
