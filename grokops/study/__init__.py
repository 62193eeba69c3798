"""A study: its stages, standing, search, and their mirrors."""
