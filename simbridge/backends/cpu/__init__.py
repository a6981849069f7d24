"""Compiles a game's program into one kernel, and runs it over tiles of worlds on the processor's cores."""
