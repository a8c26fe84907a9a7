"""From a graph to launches: executables, and the instances that run them."""
