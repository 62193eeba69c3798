"""Turning a gradient into new weights: the learner, optimisers, schedules and periods."""
