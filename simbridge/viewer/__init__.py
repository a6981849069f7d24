"""Windows, controls, overlays and video files."""

import os

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
