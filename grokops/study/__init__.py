"""Studies: their stages, the scheduling of their runs, and their mirror in Optuna."""
