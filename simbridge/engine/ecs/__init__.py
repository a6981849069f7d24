"""What a game is written in: components, kinds, queries, schedules and the app."""
