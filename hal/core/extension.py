"""Native code loaded at run time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from numpy.typing import ArrayLike

from hal.core.dtypes import Array
from hal.core.tensor import Tensor


class Extension(ABC):
    """A library of named functions on one device, from `Device.load_extension`.

    The caller owns the extension and closes it. Each load has its own state. Any thread may call
    it, and `close` waits for running calls.
    """

    @property
    @abstractmethod
    def functions(self) -> tuple[str, ...]:
        """The names of the functions, by index."""

    @abstractmethod
    def run(self, function: int | str, params: ArrayLike, tensors: Sequence[Tensor] = ()) -> Array:
        """Call a function. The result has the precision of `params`: float32 or float64."""

    @abstractmethod
    def close(self) -> None:
        """Wait for calls and queued work, then unload. Later calls of `run` raise."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
