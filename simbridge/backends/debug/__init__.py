"""Runs a game's systems as ordinary Python, for `--debug`."""
