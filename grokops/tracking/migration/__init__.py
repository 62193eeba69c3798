"""From format 1 to format 2, and from an earlier MLflow's schema. Nothing else knows of those."""
