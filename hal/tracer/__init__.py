"""`hal.jit`: from a Python function of tensors to a graph, and to launches that are repeated."""
