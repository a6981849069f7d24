"""A back end runs a game's program of stages, as machine code or as ordinary Python."""
