"""These loops are for people who drive the environment or the training themselves."""
