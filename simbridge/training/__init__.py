"""Training runs agents to a budget, with self-play, curricula, periodic evaluation and checkpoints."""
