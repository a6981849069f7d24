"""Joins entities to agents, and steps a batch of worlds in lockstep."""
