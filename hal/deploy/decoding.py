"""Running executables that are stored, in a .hal file or in the compile cache."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cache, partial
from itertools import starmap
from typing import Any
from weakref import WeakValueDictionary

from hal.base import Array, page_out
from hal.core import Device, Layout, Program
from hal.core.pool import Allocation, Deferred
from hal.deploy.executables import decode
from hal.deploy.host import StoredDevice
from hal.graph.interface import UndecidedError
from hal.runtime.arguments import Arguments, Shaped
from hal.runtime.executable import Entry, Executable
from hal.runtime.plan import Plan
from hal.runtime.runner import Only, Runner


class DecodingRunner(Runner[Plan]):
    """Decodes an executable, loads a program and uploads weights when each is first needed.

    `blob` gives the bytes under a key, and `first` is the name of the model's first entry.
    """

    def __init__(
        self, device: Device, caches: Mapping[str, int], blob: Callable[[Any], Array], first: Any
    ) -> None:
        super().__init__(device, Plan, caches)
        self.blob, self._decoded = blob, dict[Hashable, Executable]()
        self._entries, self._programs = dict[Hashable, Entry](), dict[str, Callable[[], Program]]()
        self._weights: WeakValueDictionary[Any, Allocation] = WeakValueDictionary()
        self._whole = self.entry(first, 0)

    @abstractmethod
    def _listed(self) -> Iterable[Any]:
        """What `Encoding.add` gave for each executable."""

    @abstractmethod
    def _refusal(self, entry: Entry, arguments: Arguments) -> Exception: ...

    def entry(self, name: Hashable, depth: int) -> Entry:
        return self._entries.setdefault(name, Entry(depth, name))

    def weights(self, key: Hashable) -> Allocation:
        if (known := self._weights.get(key)) is None:
            upload = partial(_upload, self.device, content := self.blob(key))
            known = self._weights.setdefault(key, Deferred(self.device, content.size, upload))
        return known

    def program(self, stored: Any) -> Callable[[], Program]:
        """`stored` is a name in the file's machine code, or source's blob and entry point."""
        if (key := str(stored)) not in self._programs:
            device = self.device
            self._programs[key] = cache(
                partial(device.stored_program, stored)
                if isinstance(device, StoredDevice)
                else partial(device.compile, self.blob(stored[0]).tobytes().decode(), stored[1])
            )
        return self._programs[key]

    def results(self, inputs: Mapping[str, Shaped], only: Only = None) -> dict[str, Layout]:
        executable, registers = self._find(self._whole, Arguments.of_all(inputs, self.caches), {})
        if executable.following:
            raise UndecidedError("its shape follows from values; evaluate the model first")
        views = {**executable.inputs, **executable.outputs} if only else executable.outputs
        return {name: view.layout(registers) for name, view in views.items()}

    def _entry(self, only: Only) -> Entry:
        return self._whole

    def _missing(
        self, entry: Entry, arguments: Arguments, earlier: Mapping[str, Any]
    ) -> Iterator[Executable]:
        for name, constants, blob in self._listed():
            pairs = zip(constants, arguments.numbers, strict=False)
            if name == entry.name and all(starmap(_may_be, pairs)):
                if blob not in self._decoded:
                    self._decoded[blob] = self._decode(self.blob(blob).tobytes())
                yield self._decoded[blob]
        raise self._refusal(entry, arguments)

    def _decode(self, text: bytes) -> Executable:
        return decode(text, self)


def _may_be(constant: int | None, number: Any) -> bool:
    """Whether an argument fits an executable, which has None where it takes a variable."""
    return number not in (-1, 0, 1) if constant is None else bool(number == constant)


def _upload(device: Device, content: Array) -> Allocation:
    if not (uploaded := device.adopt(content).allocation).is_borrowed:
        page_out(content)
    return uploaded
