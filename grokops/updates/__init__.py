"""From a gradient to new weights: the learner, its optimisers, and what varies with the step."""
