"""Outbound bridges hand simbridge's games and trained brains to other libraries."""
