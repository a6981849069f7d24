"""A run is a folder that holds the settings, metrics and checkpoints of one training."""
