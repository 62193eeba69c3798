"""The torch engine for a GPU: many runs of one shape, stacked and advanced as one."""
