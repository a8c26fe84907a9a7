"""Cancellable threads that are bound to a device, and shutting them down."""
