"""The compiled MLP and its optimiser."""
