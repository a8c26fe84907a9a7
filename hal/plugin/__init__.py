"""Finding plugins, and choosing a device among those that they offer."""
