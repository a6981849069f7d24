"""Keeps one policy the same in all the ranks of a training."""

import numpy as np

from simbridge.core.arrays import Floats
from simbridge.core.protocols import ProcessGroup
from simbridge.rl.normalizer import keep_invertible, set_moments
from simbridge.rl.policy import Policy


class RankSync:
    """Gives every rank the first rank's policy, and then keeps their gradients and normalisers the same."""

    def __init__(self, group: ProcessGroup, policy: Policy) -> None:
        self._group, self._normalizers = group, (policy.observation_normalizer, policy.return_normalizer)
        for array in policy.arrays().values():
            array *= group.rank == 0
            group.add_up(array)
        self._agreed = [normalizer.moments[:3].copy() for normalizer in self._normalizers]

    def average(self, gradient: Floats) -> None:
        """Replaces a gradient with its mean over all ranks."""
        self._group.add_up(gradient)
        gradient /= self._group.size

    def gather(self, number: int) -> list[int]:
        """Returns the number that each rank gave."""
        numbers = np.zeros(self._group.size, np.int64)
        numbers[self._group.rank] = number
        self._group.add_up(numbers)
        return numbers.tolist()

    def merge_normalizers(self) -> None:
        """Adds up what each rank's normalisers have seen since they last agreed, as sums about the agreed mean."""
        for normalizer, agreed in zip(self._normalizers, self._agreed, strict=True):
            (count, mean, variance), (old_count, old_mean, old_variance) = normalizer.moments[:3], agreed
            shift = mean - old_mean
            news = np.array(
                [count - old_count, count * shift, count * (variance + shift**2) - old_count * old_variance]
            )
            self._group.add_up(news)
            if news[0].all():
                total = old_count + news[0]
                shift = news[1] / total
                agreed[:] = total, old_mean + shift, ((old_count * old_variance + news[2]) / total - shift**2).clip(0)
                set_moments(normalizer, agreed)
        keep_invertible(self._normalizers[1])
