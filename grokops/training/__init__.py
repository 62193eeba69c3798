"""Training as pure segments: a state goes in, a later state and its evaluations come out."""
