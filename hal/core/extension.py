"""Native code loaded at run time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from numpy.typing import ArrayLike

from hal.core.dtypes import Array
from hal.core.queue import Queue
from hal.core.tensor import Tensor


class Extension(ABC):
    """A library of named functions on one device, from `Device.load_extension`.

    Each load has its own state, and any thread may call it. The caller closes it.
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
