"""Measures of a model at a step."""
