"""The batched engine for a GPU, which stacks many runs of one shape and trains them together."""
