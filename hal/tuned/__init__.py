"""What tuned kernels share between backends, and those of every device with work-groups."""
