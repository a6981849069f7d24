"""The games that come with simbridge."""
