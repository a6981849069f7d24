"""The routine that moves bodies for the physics plugin. It knows nothing of entities, and is compiled only once."""
