"""The catalog finds a game by its name or its file, decides whether its code is trusted, and works out its settings."""
