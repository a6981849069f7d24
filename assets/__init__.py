"""The trained brains that the bundled games ship with."""
