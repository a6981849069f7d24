"""The window, the keyboard and video files."""
