"""The command line parses its arguments, calls the API and prints the result."""
