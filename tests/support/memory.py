import gc


def in_use(device):
    """The device's bytes in use, once all that was dropped has come back."""
    gc.collect()
    device.synchronize()
    device.memory_stats()  # This marks the queues, and the memory is back once they pass the marks.
    device.synchronize()
    return device.memory_stats().in_use
