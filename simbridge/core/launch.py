"""What torchrun tells a process about its place."""

import os


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0" or "WORLD_SIZE" not in os.environ
