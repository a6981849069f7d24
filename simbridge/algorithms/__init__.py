"""Each learning algorithm is one file here, and is found through the registry as anyone else's is."""
