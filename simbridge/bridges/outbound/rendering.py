"""The `rgb_array` and `human` render modes."""

from typing import Any

from simbridge.core.errors import UsageError, unknown
from simbridge.engine.worlds import Worlds

RENDER_MODES = ["human", "rgb_array"]


class Rendering:
    """pygame loads only if there is a mode."""

    def __init__(self, worlds: Worlds, mode: str | None, period: int = 1) -> None:
        if mode not in (None, *RENDER_MODES):
            raise UsageError(unknown("render_mode", str(mode), RENDER_MODES))
        self.mode, self._num_envs = mode, worlds.num_envs
        self.metadata: dict[str, Any] = {
            "render_modes": RENDER_MODES,
            "render_fps": max(1, round(worlds.tick_rate / period)),
        }
        if mode:
            from simbridge.viewer.painter import Painter
            from simbridge.viewer.screen import PlainScreen

            self._painter, self._screen = (
                Painter(worlds),
                PlainScreen(worlds.app.title, self.metadata["render_fps"]),
            )

    def pictures(self, are_final: Any = None) -> list[Any] | None:
        """`are_final` says which worlds show how their last episode ended, though the next has been set up."""
        if self.mode == "rgb_array":
            return [self._painter.pixels(w, are_final is not None and are_final[w]) for w in range(self._num_envs)]
        self.show()
        return None

    def show(self) -> None:
        if self.mode == "human":
            self._screen.show(self._painter.frame())

    def close(self) -> None:
        if self.mode:
            self._screen.close()
