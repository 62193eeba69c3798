"""Tables, statistics and figures, made from a store alone."""
