"""From a gradient to new weights: our own AdamW on one vector, or any of torch's optimisers."""
