"""The runtime steps worlds tick by tick with the players that drive them, and scores and records the play."""
