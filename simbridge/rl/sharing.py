"""Keeps one policy the same in all the processes of a team."""

import numpy as np

from simbridge.core.arrays import Floats
from simbridge.core.protocols import ProcessGroup
from simbridge.nn.normalizer import keep_invertible, set_moments
from simbridge.rl.policy import Policy


class Sharing:
    def __init__(self, team: ProcessGroup, policy: Policy) -> None:
        self._team, self._normalizers = team, (policy.observation_normalizer, policy.return_normalizer)
        for array in policy.arrays().values():
            array *= team.rank == 0
            team.add_up(array)
        self._agreed = [normalizer.moments[:3].copy() for normalizer in self._normalizers]

    def average(self, gradient: Floats) -> None:
        self._team.add_up(gradient)
        gradient /= self._team.size

    def gather(self, number: int) -> list[int]:
        numbers = np.zeros(self._team.size, np.int64)
        numbers[self._team.rank] = number
        self._team.add_up(numbers)
        return numbers.tolist()

    def merge_normalizers(self) -> None:
        """Each process has seen more since they last agreed. They add that up, as sums about the agreed mean."""
        for normalizer, agreed in zip(self._normalizers, self._agreed, strict=True):
            (count, mean, variance), (old_count, old_mean, old_variance) = normalizer.moments[:3], agreed
            shift = mean - old_mean
            news = np.array(
                [count - old_count, count * shift, count * (variance + shift**2) - old_count * old_variance]
            )
            self._team.add_up(news)
            if news[0].all():
                total = old_count + news[0]
                shift = news[1] / total
                agreed[:] = total, old_mean + shift, ((old_count * old_variance + news[2]) / total - shift**2).clip(0)
                set_moments(normalizer, agreed)
        keep_invertible(self._normalizers[1])
