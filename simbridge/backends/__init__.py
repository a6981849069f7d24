"""The back ends that come with simbridge. Each runs a game's program through the seam in engine/backend.py."""
