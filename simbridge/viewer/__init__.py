"""Shows games to people: windows, controls, the overlay and video files."""

import os

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
