"""A function's constants, shared between its executables."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from hal.core.device import Device
from hal.core.dtypes import Array
from hal.core.errors import allocating
from hal.core.layout import Layout
from hal.core.locks import Lock
from hal.core.operator import Operator
from hal.core.pool import Allocation
from hal.core.symbol import Storage, Symbol
from hal.core.tensor import Tensor

if TYPE_CHECKING:
    from hal.tuned.winners import Winners


class Constants:
    """Folds and uploads each constant once, and keeps it while a graph or the model uses it."""

    def __init__(self, device: Device, winners: Winners | None = None) -> None:
        self.device, self.winners = device, winners
        """The tuned choices of kernels, for which the weights are then packed."""
        self._folded: WeakValueDictionary[Hashable, Storage] = WeakValueDictionary()
        self.origins: WeakKeyDictionary[Storage, tuple[Operator, tuple[Symbol, ...]]]
        self.origins = WeakKeyDictionary()
        """The operator and the inputs that a constant was folded from."""
        self._uploaded: WeakKeyDictionary[Storage, Tensor] = WeakKeyDictionary()
        self._uploading = Lock()

    def fold(self, recipe: Hashable, layout: Layout, compute: Callable[[], Array]) -> Symbol:
        """The constant of `layout`'s shape and dtype that `recipe` identifies."""
        storage = self._folded.get(recipe)
        if storage is None:
            with allocating("a constant"), np.errstate(all="ignore"):
                value = np.asarray(compute(), layout.dtype)
                storage = self._folded[recipe] = Symbol.constant(value).storage
        return Symbol(storage, Layout.dense(layout.shape, layout.dtype))

    def tensor(self, constant: Symbol) -> Tensor:
        return self._upload(constant.storage).with_layout(constant.layout)

    def allocation(self, storage: Storage) -> Allocation:
        return self._upload(storage).allocation

    def _upload(self, storage: Storage) -> Tensor:
        assert storage.contents is not None
        if storage not in self._uploaded:
            with self._uploading:
                if storage not in self._uploaded:
                    self._uploaded[storage] = self.device.adopt(storage.contents)
        return self._uploaded[storage]
