"""The built-in models, and how any run's model is built and called."""
