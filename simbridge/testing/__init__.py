"""Helps to test agents and loops of your own, with a scripted agent and tiny environments whose answers are known."""

from simbridge.testing.agent import TestAgent
from simbridge.testing.probes import (
    BanditProbe,
    BothEndsProbe,
    ContinuousProbe,
    FewLegalProbe,
    MaskedFutureProbe,
    MemoryProbe,
    ReusedArrayProbe,
    ScaleProbe,
    TestEnv,
    TimeLimitProbe,
    UnevenProbe,
)

__all__ = [
    "BanditProbe", "BothEndsProbe", "ContinuousProbe", "FewLegalProbe", "MaskedFutureProbe", "MemoryProbe",
    "ReusedArrayProbe", "ScaleProbe", "TestAgent", "TestEnv", "TimeLimitProbe", "UnevenProbe",
]  # fmt: skip
