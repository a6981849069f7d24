"""Learning agents and the policies that they produce."""
