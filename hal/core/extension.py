"""Native code loaded at run time."""

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from numpy.typing import ArrayLike

from hal.base import Array
from hal.core.queue import Queue
from hal.core.tensor import Tensor


class Extension(ABC):
    """A library of named functions on one device, from `Device.load_extension`.

    Each load has its own state, and any thread may call it. The caller closes it, or else
    `hal.shutdown` does, or the end of the program.
    """

    @property
    @abstractmethod
    def functions(self) -> tuple[str, ...]:
        """The names of the functions, by index."""

    @abstractmethod
    def run(
        self,
        function: int | str,
        params: ArrayLike = (),
        tensors: Sequence[Tensor] = (),
        *,
        queue: Queue | None = None,
    ) -> Array:
        """Call a function, by default on the device's default queue.

        The result has the precision of `params`: float32 or float64. It is empty if the function
        gives none, and then its work may still be in the queue.
        """

    @abstractmethod
    def close(self) -> None:
        """Wait for running calls and the work they enqueued, and clean up. Later calls raise."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


_unclosed: dict[int, Extension] = {}
"""The open extensions by `id`, since a plugin's class need not be hashable."""


def hold_until_closed(extension: Extension) -> None:
    """Keep an extension for `take_unclosed`, so that it is cleaned up even if it is forgotten."""
    if id(extension) in _unclosed:
        return
    close = extension.close

    # Nothing in the interface says whether it is closed, nor that closing twice is fine.
    @functools.wraps(close)
    def close_and_forget() -> None:
        close()
        _unclosed.pop(id(extension), None)
        vars(extension).pop("close", None)

    vars(extension)["close"] = close_and_forget
    _unclosed[id(extension)] = extension


def take_unclosed() -> list[Extension]:
    """Remove and return the open extensions, oldest first. The caller must close them."""
    taken = (_unclosed.pop(key, None) for key in list(_unclosed))
    return [extension for extension in taken if extension is not None]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unclosed.clear)
