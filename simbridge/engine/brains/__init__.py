"""Joins entities to their players: declares brains, and moves observations, actions and rewards through ports."""
