"""The engine says what a game is: components, systems, brains, and the worlds that they run in."""
