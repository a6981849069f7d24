"""The catalog finds a game by its name or its file, and decides whether its code is trusted."""
