"""Implements Gymnasium's render modes for compiled worlds."""

from typing import Any

import numpy as np

from simbridge.core.arrays import Bools
from simbridge.core.errors import UsageError, unknown
from simbridge.engine.worlds import Worlds

RENDER_MODES = ["human", "rgb_array", "rgb_array_list"]


class Rendering:
    """Draws the worlds as a render mode asks. pygame is loaded only if there is a mode.

    `human` shows every step in a window, and `rgb_array` draws when asked. In `rgb_array_list`, each world keeps its
    frames since its episode began or they were last taken. `period` is the number of ticks in a step.
    """

    def __init__(self, worlds: Worlds, mode: str | None, period: int) -> None:
        if mode not in (None, *RENDER_MODES):
            raise UsageError(unknown("render_mode", str(mode), RENDER_MODES))
        self._mode, frame_rate = mode, max(1, round(worlds.tick_rate / period))
        self.metadata: dict[str, Any] = {"render_modes": list(RENDER_MODES), "render_fps": frame_rate}
        self._lists: list[list[Any]] = [[] for _ in range(worlds.num_envs)] if mode == "rgb_array_list" else []
        if mode:
            from simbridge.viewer.painter import Painter
            from simbridge.viewer.screen import PlainScreen

            self._painter, self._screen = Painter(worlds), PlainScreen(worlds.app.title, frame_rate)

    def after_reset(self, chosen: Bools) -> None:
        """Shows the new episodes of the chosen worlds, or begins their lists of frames."""
        self._show()
        if self._lists:
            pictures = self._pictures(np.zeros_like(chosen))
            for world in chosen.nonzero()[0].tolist():
                self._lists[world] = [pictures[world]]

    def after_step(self, are_final: Bools, have_restarted: Bools | None = None) -> None:
        """Shows the step, or adds it to each world's list of frames. A world that has restarted begins a new list."""
        self._show()
        for world, picture in enumerate(self._pictures(are_final) if self._lists else ()):
            if have_restarted is not None and have_restarted[world]:
                self._lists[world] = []
            self._lists[world].append(picture)

    def render(self, are_final: Bools) -> list[Any] | None:
        """Returns what `render` gives for each world, or None in a mode that gives nothing.

        The worlds in `are_final` are drawn as their last episode ended, though the next has been set up.
        """
        if self._lists:
            taken, self._lists = self._lists, [[] for _ in self._lists]
            return taken
        self._show()
        return self._pictures(are_final) if self._mode == "rgb_array" else None

    def close(self) -> None:
        """Closes the window of the `human` mode."""
        if self._mode:
            self._screen.close()

    def _pictures(self, are_final: Bools) -> list[Any]:
        return [self._painter.pixels(world, is_final) for world, is_final in enumerate(are_final.tolist())]

    def _show(self) -> None:
        if self._mode == "human":
            self._screen.show(self._painter.frame())
