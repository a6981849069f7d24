"""Moves a game's settings on as the score passes thresholds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simbridge.core.protocols import BatchedEnv
from simbridge.core.state import State, copy_arrays
from simbridge.jit.tasks import Task
from simbridge.runs.config import Lesson
from simbridge.runtime.statistics import unflag_ended

_FEWEST_EPISODES = 100


class Curriculum:
    """Takes the worlds through the lessons, and then to the run's own settings, which evaluation and play use."""

    def __init__(self, env: BatchedEnv, lessons: Sequence[Lesson]) -> None:
        self._env = env
        self._lessons = lessons
        final_settings: dict[str, Any] = {}
        for lesson in lessons:  # a bad one is refused here, and not hours into training
            final_settings = {**env.configure(lesson.game), **final_settings}
        self._settings = [{**final_settings, **lesson.game} for lesson in lessons] + [final_settings]
        env.configure(self._settings[0])
        self.lesson = 0
        self._episodes = self._total = 0.0
        self._in_earlier_lesson = np.zeros(env.num_envs, np.bool_)
        self._figures_are_mixed = False

    def task(self) -> Task:
        """Returns the task that notes, after each step, which worlds have begun an episode of the present lesson."""
        return unflag_ended.task(lambda: (self._in_earlier_lesson, self._env.ended))

    def consider(self, *figures: Mapping[str, float]) -> None:
        """Moves on to the next lesson if the means since the last call pass this one's threshold.

        Each set of means comes with its `episodes`. Means that may include an earlier lesson's episodes don't count.
        """
        mixed, self._figures_are_mixed = self._figures_are_mixed, bool(self._in_earlier_lesson.any())
        if mixed or self.lesson == len(self._lessons):
            return
        lesson = self._lessons[self.lesson]
        means = next((means for means in figures if lesson.measure in means), {"episodes": 0, lesson.measure: 0})
        self._episodes += means["episodes"]
        self._total += means["episodes"] * means[lesson.measure]
        if self._episodes >= _FEWEST_EPISODES:
            if self._total / self._episodes >= lesson.until:
                self.go_to(self.lesson + 1)
            self._episodes = self._total = 0.0

    def go_to(self, lesson: int) -> None:
        """Gives each world this lesson's settings, from its next episode on."""
        self.lesson = lesson
        self._env.configure(self._settings[lesson])
        self._in_earlier_lesson[:] = self._figures_are_mixed = True

    def state(self) -> State:
        """Returns the lesson, and the progress towards its threshold."""
        numbers = [self.lesson, self._episodes, self._total, self._figures_are_mixed]
        return {"numbers": numbers, "in_earlier_lesson": self._in_earlier_lesson}

    def restore(self, state: State) -> None:
        """Takes up what `state` returned, and gives the worlds that lesson's settings."""
        self.lesson, self._episodes, self._total, self._figures_are_mixed = state["numbers"]
        copy_arrays(self.state(), state)
        self._env.configure(self._settings[self.lesson])
