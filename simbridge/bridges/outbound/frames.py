"""Adds Gymnasium's `rgb_array_list` to the render modes."""

from typing import Any

from simbridge.bridges.outbound.rendering import RENDER_MODES, Rendering
from simbridge.core.arrays import Bools
from simbridge.engine.worlds import Worlds

_LIST_MODE = "rgb_array_list"


class Frames:
    """In the list mode, each world keeps the frames since its episode began or they were last taken."""

    def __init__(self, worlds: Worlds, mode: str | None, period: int) -> None:
        self._rendering = Rendering(worlds, "rgb_array" if mode == _LIST_MODE else mode, period)
        self.metadata = {**self._rendering.metadata, "render_modes": [*RENDER_MODES, _LIST_MODE]}
        self._lists: list[list[Any]] = [[] for _ in range(worlds.num_envs)] if mode == _LIST_MODE else []

    def after_reset(self, chosen: Bools) -> None:
        self._rendering.show()
        if self._lists:
            pictures: Any = self._rendering.pictures()
            for world in chosen.nonzero()[0].tolist():
                self._lists[world] = [pictures[world]]

    def after_step(self, are_final: Bools, have_restarted: Bools | None = None) -> None:
        self._rendering.show()
        if self._lists:
            for world, picture in enumerate(self._rendering.pictures(are_final) or ()):
                if have_restarted is not None and have_restarted[world]:
                    self._lists[world] = []
                self._lists[world].append(picture)

    def render(self, are_final: Bools) -> list[Any] | None:
        """Returns what `render` gives for each world. `are_final` says which show how their episode ended."""
        if not self._lists:
            return self._rendering.pictures(are_final)
        taken, self._lists = self._lists, [[] for _ in self._lists]
        return taken

    def close(self) -> None:
        self._rendering.close()
