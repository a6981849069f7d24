"""Holds what games and learners share: specs, encoders, mappers, experiences, errors and protocols."""
