"""Kernels from source: binding arguments, portable bodies, and the compile cache."""
