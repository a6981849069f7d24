"""Reads the CPU quota that Linux control groups, and so containers, put on this process."""

import math
from contextlib import suppress
from pathlib import Path, PurePosixPath


def cpu_quota(root: Path = Path("/")) -> float:
    """Returns how many cores' worth of time the process may use, which is infinite if nothing limits it."""
    quota = math.inf
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text("utf-8", "surrogateescape").splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                # Every ancestor's limit applies. A container may have its own group mounted as the root.
                path = PurePosixPath(group.lstrip("/"))
                for folder in path, *path.parents:
                    quota = min(quota, _quota_in(root / "sys/fs/cgroup" / controllers / folder, bool(controllers)))
    return quota


def _quota_in(folder: Path, is_version_1: bool) -> float:
    files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if is_version_1 else ("cpu.max",)
    try:
        allowed, period = (int(word) for name in files for word in (folder / name).read_bytes().split())
    except (OSError, ValueError):  # Version 2 writes "max" for no limit, and version 1 writes -1.
        return math.inf
    return allowed / period if allowed > 0 else math.inf
