"""Native extensions, which get device addresses and a stream."""

import hal
from hal.backend import NativeExtension


class CudaExtension(NativeExtension):
    def driver_pointers(self, queue: hal.Queue) -> tuple[int, int, int]:
        return (queue.native.ptr, 0, 0)
