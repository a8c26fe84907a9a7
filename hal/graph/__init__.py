"""The graph of a model, and the passes that make it faster."""
