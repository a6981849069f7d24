"""Runs the command line, for `python -m simbridge`."""

from simbridge.cli.main import main

main()
