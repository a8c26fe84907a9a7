"""What every device promises about its blocks, windows, queues and prelude."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hal.base import BFLOAT16, Array, BoundsError, DType, HalError, OutOfMemoryError, StateError
from hal.core import Device, Kernel, Layout, Queue, Tensor, Window
from hal.kernels.user import portable_kernel
from hal.runtime.commands import CommandList
from hal.validation.expectation import Expectation
from hal.validation.experiment import Configure, Experiment
from hal.validation.outcomes import Fault, require

_LONG_COPY, _COPIES = 1 << 20, 24  # Enough to keep a queue busy while the host goes on.
_CONVERT = portable_kernel("convert", "out = x;", inputs="x")


class Contract(NamedTuple):
    subject: str
    name: str
    check: Callable[[Device], None]
    needs: tuple["Contract", ...]
    """The contracts whose faults would make this one fail too."""


CONTRACTS: list[Contract] = []
"""All contracts, each after those that it needs."""


def _contract(subject: str, *needs: Contract) -> Callable[[Callable[[Device], None]], Contract]:
    def register(check: Callable[[Device], None]) -> Contract:
        name = check.__name__.strip("_").replace("_", " ")
        CONTRACTS.append(Contract(subject, name, check, needs))
        return CONTRACTS[-1]

    return register


@_contract("blocks")
def _bytes_survive_a_round_trip(device: Device) -> None:
    for size in (1, 255, 4097, 1 << 20):
        block, sent = device.new_block(size), _noise(size)
        device.write(block.mutable_data(), 0, sent)
        require(_read(device, block.data(), 0, size) == sent.tobytes(), f"{size} bytes changed")


@_contract("blocks", _bytes_survive_a_round_trip)
def _transfers_respect_an_offset(device: Device) -> None:
    block, whole = device.new_block(1000), _noise(1000)
    device.write(block.mutable_data(), 0, whole)
    seen = _read(device, block.data(), 333, 100)
    require(seen == whole[333:433].tobytes(), "a read ignores a block's offset")
    whole[501:508] ^= 0xFF
    device.write(block.mutable_data(), 501, whole[501:508])
    seen = _read(device, block.data(), 0, 1000)
    require(seen == whole.tobytes(), "a write ignores a block's offset, or its length")


@_contract("blocks", _bytes_survive_a_round_trip)
def _live_blocks_are_distinct(device: Device) -> None:
    tensors = [device.tensor(np.full(64 << number % 4, number, np.float32)) for number in range(16)]
    intact = all((x.numpy() == number).all() for number, x in enumerate(tensors))
    require(intact, "writing one block changed another")


@_contract("blocks", _live_blocks_are_distinct)
def _a_view_outlives_its_block(device: Device) -> None:
    block = device.tensor(np.array([1, 2, 3], np.float32)).block
    view = Tensor(block.view(0, 8), Layout.dense(2, np.float32))
    require((block.retain(), block.release(), block.release()) == (2, 1, 0), "it miscounts")
    _refuses(StateError, block.data, "using a released block")
    device.tensor(np.array([7, 8, 9], np.float32))
    require(view.numpy().tolist() == [1, 2], "memory was reused while a view held it")


@_contract("blocks")
def _misuse_is_refused(device: Device) -> None:
    _refuses(StateError, device.new_block(4).data, "reading an unwritten block")
    _refuses(BoundsError, lambda: device.new_block(4).view(2, 3), "a view past the end")
    _refuses(OutOfMemoryError, lambda: device.new_block(device.info.memory + 1), "a huge block")
    empty = device.tensor(np.empty(0, np.float32))
    require(empty.numpy().size == 0, "an empty tensor has elements")


@_contract("prelude", _live_blocks_are_distinct)
def _a_portable_kernel_runs(device: Device) -> None:
    _check_copy(device, lambda x, out: _CONVERT.configure(x=x[0], out=out[0]))


@_contract("prelude", _a_portable_kernel_runs)
def _scalars_of_every_width_arrive(device: Device) -> None:
    scalars = {"a": np.int8(-3), "b": 2**40, "c": np.uint16(60000), "d": True, "e": 0.5}
    body = "out = a + (b >> 30) + c + d + e;"
    out = device.empty(1, np.float32)
    portable_kernel("scalars", body, scalars=tuple(scalars))(out=out, **scalars)
    require(out.numpy()[0] == 61022.5, f"their sum is {out.numpy()[0]}, not 61022.5")


@_contract("prelude", _a_portable_kernel_runs)
def _float16_converts_exactly(device: Device) -> None:
    _check_conversions(device, np.dtype(np.float16))


@_contract("prelude", _a_portable_kernel_runs)
def _bfloat16_converts_exactly(device: Device) -> None:
    _check_conversions(device, BFLOAT16)


def _check_conversions(device: Device, half: DType) -> None:
    every = np.arange(1 << 16, dtype=np.uint16).view(half).reshape(256, 256)
    with np.errstate(all="ignore"):
        following = np.nextafter(every, half.type(np.inf))
        ties = ((every.astype(float) + following.astype(float)) / 2).astype(np.float32)
        pairs: list[Any] = [(every, every.astype(np.float32)), (ties, ties.astype(half))]
    for source, expected in pairs:
        out = device.empty(source.shape, expected.dtype)
        _CONVERT(out=out, x=device.tensor(source))
        is_right = np.array_equal(out.numpy(), expected, equal_nan=True)
        require(is_right, f"{source.dtype} to {expected.dtype} does not round to nearest, even")


@_contract("windows", _a_portable_kernel_runs)
def _a_short_copy_is_right(device: Device) -> None:
    _check_copy(device, lambda x, out: device.kernel("copy", *x, out=out[0]))


@_contract("windows", _a_short_copy_is_right)
def _an_axis_may_be_long(device: Device) -> None:
    for shape in [(131073, 2, 1), (2, 131073, 1), (2, 1, 131073)]:
        array = np.arange(2 * 131073, dtype=np.float32).reshape(shape)
        out = device.tensor(np.full(shape, -1, np.float32))
        device.kernel("copy", device.tensor(array), out=out).run()
        if (wrong := np.argwhere(out.numpy() != array)).size:
            raise Fault(f"a copy of {shape} is wrong from {wrong[0].tolist()} on")


@_contract("windows", _a_short_copy_is_right)
def _a_window_that_reaches_outside_is_refused(device: Device) -> None:
    kernel = device.kernel("copy", device.tensor(np.ones(4, np.float32)))
    _refuses(BoundsError, lambda: kernel.run(Window((0, 5))), "a window that is too long")


@_contract("queues", _an_axis_may_be_long)
def _work_runs_in_order(device: Device) -> None:
    relay = _Relay(device)
    relay.run(device.queue())
    require(relay.has_arrived, "a kernel did not see the result of an earlier one")


@_contract("queues", _work_runs_in_order)
def _a_queue_waits_for_the_event_of_another(device: Device) -> None:
    relay, first, second = _Relay(device), device.queue(), device.queue()
    *early, last = relay.kernels
    for kernel in early:
        kernel.run(queue=first)
    second.wait(first.record())
    last.run(queue=second)
    second.synchronize()
    require(relay.has_arrived, "a wait between queues is missing: the second ran too early")


@_contract("queues", _work_runs_in_order)
def _an_event_follows_the_work_before_it(device: Device) -> None:
    relay, queue = _Relay(device), device.queue()
    start = queue.record()
    relay.run(queue)
    end = queue.record()
    end.synchronize()
    require(relay.has_arrived_unawaited, "an event was reached before the work in front of it")
    require(start.done and end.done, "an event that was reached is not done")
    require(end.seconds_since(start) >= 0, "a later event has an earlier time")


@_contract("queues", _work_runs_in_order)
def _the_device_waits_for_every_queue(device: Device) -> None:
    relay = _Relay(device)
    relay.run(device.queue())
    device.synchronize()
    require(relay.has_arrived_unawaited, "synchronize returned before a queue had finished")


@_contract("queues", _work_runs_in_order)
def _queued_work_holds_its_memory(device: Device) -> None:
    relay = _Relay(device)
    relay.run(device.queue())
    relay.kernels.clear()
    others = [device.tensor(np.zeros(_LONG_COPY, np.float32)) for _ in range(3)]
    require(relay.has_arrived, "memory was reused while queued work needed it")
    require(not any(x.numpy().any() for x in others), "queued work wrote to a new block")


@_contract("queues", _a_short_copy_is_right)
def _a_recording_replays_on_new_data(device: Device) -> None:
    x = device.tensor(np.zeros(5, np.float32))
    first = device.kernel("copy", x)
    second = device.kernel("copy", first.outputs[0])
    recording = CommandList([first, second], device.queue())
    for value in (1, 2):
        x.write(np.full(5, value, np.float32))
        recording.replay()
        require((second.outputs[0].numpy() == value).all(), f"replay number {value} is wrong")


FOR_KERNELS = (_live_blocks_are_distinct, _scalars_of_every_width_arrive)
FOR_DTYPES = {np.dtype(np.float16): _float16_converts_exactly, BFLOAT16: _bfloat16_converts_exactly}
"""What the operators' cases need."""


def _check_copy(device: Device, configure: Configure) -> None:
    x = np.arange(2 * 3 * 37, dtype=np.float32).reshape(2, 3, 37)
    expected = [Expectation(x, np.zeros(x.shape))]
    Experiment(device, configure, [x], [Layout.like(x)], lambda: expected).check("gapped")


class _Relay:
    """Copies that pass ones along. Only when all have run in order is there a 1 at the end."""

    def __init__(self, device: Device) -> None:
        ones = device.tensor(np.ones(_LONG_COPY, np.float32))
        between, before = (device.tensor(np.zeros(_LONG_COPY, np.float32)) for _ in range(2))
        self._end = device.tensor(np.zeros(1, np.float32))
        self.kernels: list[Kernel] = [
            *[device.kernel("copy", ones, out=between)] * _COPIES,
            device.kernel("copy", between, out=before),
            device.kernel("copy", before[-1:], out=self._end),
        ]

    def run(self, queue: Queue) -> None:
        for kernel in self.kernels:
            kernel.run(queue=queue)

    @property
    def has_arrived(self) -> bool:
        self._end.allocation.synchronize()
        return self.has_arrived_unawaited

    @property
    def has_arrived_unawaited(self) -> bool:
        return _read(self._end.device, self._end.block.data(), 0, 4) == np.float32(1).tobytes()


def _noise(size: int) -> Array:
    return np.random.default_rng(size).integers(0, 256, size, np.uint8)


def _read(device: Device, handle: object, offset: int, size: int) -> bytes:
    memory = np.empty(size, np.uint8)
    device.read(handle, offset, memory)
    return memory.tobytes()


def _refuses(error: type[HalError], attempt: Callable[[], object], what: str) -> None:
    try:
        attempt()
    except error:
        return
    raise Fault(f"{what} does not raise {error.__name__}")
