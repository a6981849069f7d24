"""Other libraries' environments in, and our games and brains out."""
