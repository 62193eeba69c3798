"""The files of a store, and the lock on it. Nothing here imports MLflow."""
