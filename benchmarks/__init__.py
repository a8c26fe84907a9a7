"""Benchmarks: hal beside its peers, in one run."""
