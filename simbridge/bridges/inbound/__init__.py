"""Inbound bridges let simbridge train on Gymnasium, PettingZoo and plain Python games."""
