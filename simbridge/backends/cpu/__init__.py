"""Compiles a program of systems into one kernel over tiles of worlds."""
