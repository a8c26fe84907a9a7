"""The user's `Function`, which leads a model through the other stages."""
