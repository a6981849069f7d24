"""Connects simbridge to other libraries: their environments come in, and our games and brains go out."""
