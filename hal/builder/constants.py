"""A function's constants, shared between its executables."""

from collections.abc import Callable, Hashable
from typing import Literal
from weakref import WeakKeyDictionary, WeakValueDictionary, ref

import numpy as np

from hal.base import Array, Lock, allocating
from hal.core import Block, Device, Layout, Operator, Tensor
from hal.core.pool import Allocation, Deferred
from hal.graph import Storage, Symbol
from hal.tuned.winners import Winners

_SMALLEST_NARROWED = 1024  # Elements. Fewer are not worth another program.


class Constants:
    """Folds and uploads each constant once, and keeps it while a graph or the model uses it.

    Weights that kernels read in a packed form stay on the device in that form alone.
    """

    def __init__(self, device: Device, winners: Winners | None = None) -> None:
        self.device, self.winners = device, winners
        """The tuned choices of kernels, for which the weights are then packed."""
        self._folded: WeakValueDictionary[Hashable, Storage] = WeakValueDictionary()
        self.origins = WeakKeyDictionary[Storage, tuple[Operator, tuple[Symbol, ...]]]()
        """The operator and the inputs that a constant was folded from."""
        self._uploaded: WeakKeyDictionary[Storage, _Upload] = WeakKeyDictionary()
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
        allocation = self.allocation(constant.storage)
        return Tensor(Block(allocation, 0, allocation.nbytes), constant.layout)

    def allocation(self, storage: Storage) -> Allocation:
        assert storage.contents is not None
        with self._uploading:
            if storage not in self._uploaded:
                self._uploaded[storage] = _Upload(self.device, storage.contents)
            return self._uploaded[storage].allocation()

    def keep_only_packed(self, storage: Storage) -> None:
        """Keep a packed constant's plain form only as long as some kernel reads that form."""
        with self._uploading:
            if upload := self._uploaded.get(storage):
                upload.keep_only_packed()


class _Upload:
    """A constant's plain form on a device, and the packed forms that may outlive it."""

    def __init__(self, device: Device, contents: Array) -> None:
        self._device, self._contents = device, contents
        plain = device.adopt(contents).allocation
        plain.fits = self._fits = _narrower_form(contents)
        self._kept: Allocation | None = plain
        self._plain, self._packed = ref(plain), plain.derived

    def allocation(self) -> Allocation:
        device, contents = self._device, self._contents
        if (plain := self._plain()) is None:
            plain = Deferred(device, contents.nbytes, lambda: device.adopt(contents).allocation)
            self._plain, plain.derived = ref(plain), self._packed
            plain.fits = self._fits
        self._kept = plain
        return plain

    def keep_only_packed(self) -> None:
        if self._packed and self._kept and not self._kept.is_borrowed:  # That costs no memory.
            self._kept = None


def _narrower_form(contents: Array) -> Literal["bfloat16", "7 bits"] | None:
    """The form with fewer bits that holds all of these weights exactly, if there is one.

    Most decoders were trained in bfloat16, and exported as float32. ONNX Runtime's quantiser
    writes int8 weights of 7 bits under its option `reduce_range`.
    """
    if contents.size < _SMALLEST_NARROWED:
        return None
    parts = (contents[:_SMALLEST_NARROWED], contents)  # Most that do not fit fail on the first.
    if contents.dtype == np.int8:
        return "7 bits" if all(x.min() >= -64 and x.max() <= 64 for x in parts) else None
    if contents.dtype == np.float32:
        low_halves = (np.bitwise_or.reduce(x.view(np.uint32)) & 0xFFFF for x in parts)
        return None if any(low_halves) else "bfloat16"
    return None
