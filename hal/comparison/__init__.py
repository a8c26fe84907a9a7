"""Comparing devices on a model, node by node."""
