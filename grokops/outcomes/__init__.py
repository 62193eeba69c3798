"""A run's curve, and the outcomes that follow from it, such as the grok step."""
