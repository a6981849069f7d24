"""The API has a function for each thing that the command line does, and for each adapter to another library."""
