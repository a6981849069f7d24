"""Moves a game's settings on as the score passes thresholds."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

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
        self._in_earlier_lesson = np.zeros(env.num_envs, np.bool_)
        self._figures_are_mixed = False

    def after_tick(self) -> None:
        self._in_earlier_lesson &= ~self._env.ended

    def consider(self, *figures: Mapping[str, float]) -> None:
        """Takes the means since the last call, each set with its `episodes`. Those of an earlier lesson don't count."""
        mixed, self._figures_are_mixed = self._figures_are_mixed, bool(self._in_earlier_lesson.any())
        if mixed or self.lesson == len(self._lessons):
            return
        lesson = self._lessons[self.lesson]
        means = next((means for means in figures if lesson.measure in means), {"episodes": 0, lesson.measure: 0})
        self._episodes += means["episodes"]
        self._total += means["episodes"] * means[lesson.measure]
        if self._episodes >= _FEWEST_EPISODES:
            if self._total / self._episodes >= lesson.until:
                self.lesson += 1
                self._env.configure(self._settings[self.lesson])
                self._in_earlier_lesson[:] = self._figures_are_mixed = True
            self._episodes = self._total = 0.0
