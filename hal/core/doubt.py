"""Errors that a device finds while it computes, and that the host learns of without a wait."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hal.base import BoundsError, ErrorBoundary

if TYPE_CHECKING:
    from hal.core.tensor import Tensor


class Doubt:
    """A flag that queued work sets if an index is out of range.

    What that work writes is in doubt, and so is whatever is computed from it. Reading any of it
    settles the doubt.
    """

    def __init__(self, flag: Tensor, message: str) -> None:
        self._flag: Tensor | None = flag
        self._message = message

    def settle(self) -> None:
        """Wait for the flag, and raise if it is set."""
        if (flag := self._flag) is not None:
            flag.allocation.synchronize()
            value = np.empty(flag.dtype.itemsize, np.uint8)  # `Tensor.numpy` is much slower.
            with ErrorBoundary(flag.device.info.spec):
                flag.device.read(flag.allocation.handle, flag.offset, value)
            if any(value.tobytes()):
                raise BoundsError(self._message)
        self._flag = None
