"""Loops, evaluation and run folders, for any batched environment."""
