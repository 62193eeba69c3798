"""Migrating a store from format 1 to format 2, and from the schema of an earlier MLflow."""
