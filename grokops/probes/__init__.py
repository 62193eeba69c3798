"""Probes, which measure a model at one step of its training."""
