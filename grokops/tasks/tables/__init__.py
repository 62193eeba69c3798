"""A user's operation table, read from text into a form that depends on its content alone."""
