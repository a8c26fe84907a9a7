"""Native extensions, which get OpenCL's own handles."""

from typing import Any

import hal
from hal.backend import NativeExtension


class OpenClExtension(NativeExtension):
    def buffer_pointer(self, handle: Any) -> int:
        return int(handle.int_ptr)

    def driver_pointers(self, queue: hal.Queue) -> tuple[int, int, int]:
        return (queue.native.int_ptr, queue.native.context.int_ptr, queue.native.device.int_ptr)
