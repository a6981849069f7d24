"""Moves a game's settings on as the score passes thresholds."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from simbridge.core.protocols import BatchedEnv

_FEWEST_EPISODES = 100


class Lesson(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    game: dict[str, Any]
    """The settings that hold during the lesson, in place of the run's own."""
    until: float
    """The lesson ends when the mean of `measure` reaches this."""
    measure: str = "mean_return"
    """`mean_return`, `mean_length` or `win_rate` of the first learning brain, or one of the game's metrics."""


class Curriculum:
    """After the last lesson come the run's own settings, which are also what evaluation and play use."""

    def __init__(self, env: BatchedEnv, lessons: Sequence[Lesson], final_settings: Mapping[str, Any]) -> None:
        self._env = env
        self._lessons = lessons
        self._settings = [{**final_settings, **lesson.game} for lesson in lessons] + [dict(final_settings)]
        for settings in reversed(self._settings):  # so that a bad one is refused before training, not hours into it
            env.configure(settings)
        self.lesson = 0
        self._episodes = self._total = 0.0

    def consider(self, means: Mapping[str, float], episodes: float) -> None:
        if self.lesson == len(self._lessons) or (lesson := self._lessons[self.lesson]).measure not in means:
            return
        self._episodes += episodes
        self._total += episodes * means[lesson.measure]
        if self._episodes >= _FEWEST_EPISODES:
            if self._total / self._episodes >= lesson.until:
                self.lesson += 1
                self._env.configure(self._settings[self.lesson])
            self._episodes = self._total = 0.0
