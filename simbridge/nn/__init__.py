"""The compiled MLP, torch modules, and the optimiser that trains both."""
