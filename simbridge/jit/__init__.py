"""Turns plain Python functions into cached machine code, and runs it on threads."""
