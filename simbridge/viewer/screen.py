"""Opens and resizes the display, and explains what is wrong when there is none."""

import contextlib
import os
import sys

import pygame

from simbridge.core.errors import NoDisplayError, UsageError


def require_pygame_ce() -> None:
    """Raises a `UsageError` if plain pygame has been installed in the place of pygame-ce.

    Only drawing checks this, so that a game whose file imports pygame still trains with either.
    """
    if not getattr(pygame, "IS_CE", False):
        raise UsageError(
            "Drawing needs pygame-ce, and the package pygame has been installed in its place. Mend it with:\n"
            "  pip uninstall -y pygame pygame-ce\n"
            "  pip install pygame-ce\n"
            "Programs written for pygame run on pygame-ce unchanged."
        )


def require_display(command: str) -> None:
    """Raises a `NoDisplayError` that names the command, unless a window that a person can see could open."""
    require_pygame_ce()
    # Asked to look for a display that is not there, SDL prints errors of its own.
    visible = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")))
    try:
        if visible:
            pygame.display.init()
            visible = pygame.display.get_driver() not in ("dummy", "offscreen")
    except pygame.error:
        visible = False
    if not visible:
        pygame.display.quit()
        raise NoDisplayError(
            f"{command} needs a display, and there is none. `simbridge watch --out FILE.gif` works without."
        )


def open_screen(size: tuple[int, int], title: str) -> pygame.Surface:
    """Opens a resizable window of this size, or as large as fits the desktop."""
    pygame.display.init()
    whole, desktop = pygame.Rect((0, 0), size), pygame.Rect((0, 0), pygame.display.get_desktop_sizes()[0])
    pygame.display.set_caption(title)
    place = whole if desktop.contains(whole) else whole.fit(desktop)
    try:
        return pygame.display.set_mode(place.size, pygame.RESIZABLE)
    except pygame.error as error:  # as in a remote shell on Windows, which has a video driver and no desktop
        raise NoDisplayError(f"A window needs a display, and none could be opened: {error}") from None


def widened(screen: pygame.Surface, growth: int) -> pygame.Surface:
    """Makes the window wider or narrower, so that a panel opens beside the game, and returns its surface.

    A window that fills the desktop, or that would no longer fit it, keeps its size.
    """
    desktop = pygame.display.get_desktop_sizes()[0][0]
    if max(screen.width, screen.width + growth) >= desktop or screen.width + growth < 1:
        return screen
    screen = pygame.display.set_mode((screen.width + growth, screen.height), pygame.RESIZABLE)
    left, top = pygame.display.get_window_position()
    if left < desktop < left + screen.width:
        with contextlib.suppress(pygame.error):  # Wayland places windows itself
            pygame.display.set_window_position((desktop - screen.width, top))
    return screen


def blit_to_fit(screen: pygame.Surface, picture: pygame.Surface, area: pygame.Rect) -> pygame.Rect:
    """Draws a picture as large as fits the area, in its own proportions, and returns where it went."""
    place = picture.get_rect().fit(area)
    screen.blit(
        picture if place.size == picture.get_size() else pygame.transform.smoothscale(picture, place.size), place
    )
    return place


class PlainScreen:
    """A window for Gymnasium's `human` mode, in which the caller runs the loop. It opens at the first picture."""

    def __init__(self, title: str, frame_rate: float) -> None:
        self._title, self._frame_rate, self._clock = title, frame_rate, pygame.time.Clock()
        self._screen: pygame.Surface | None = None

    def show(self, picture: pygame.Surface) -> None:
        """Shows a picture, and waits as long as it takes to keep to the frame rate."""
        if self._screen is None or not pygame.display.get_init():
            self._screen = open_screen(picture.get_size(), self._title)
        pygame.event.pump()
        blit_to_fit(self._screen, picture, self._screen.get_rect())
        pygame.display.flip()
        self._clock.tick(self._frame_rate)

    def close(self) -> None:
        """Closes the window, if it is open."""
        if self._screen is not None:
            self._screen = None
            pygame.display.quit()
