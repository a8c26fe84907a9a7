"""A plugin whose devices each have one fault, for the conformance kit to find.

They run NumPy on queues that put work off for as long as the contract allows.
"""

import time
from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points

import numpy as np

import hal
from hal.backend import Backend, Candidate, HostDevice, hookimpl
from hal.ops.filters import windows
from hal.plugin.loading import Plugins
from hal.plugin.selection import Machine


class Sound(hal.Kernel):
    def __init__(self, problem):
        super().__init__(problem.inputs, problem.outputs)
        self.operator = problem.operator

    def enqueue(self, window, queue):
        queue.put(lambda: self.store(self.compute(*map(self.load, self.inputs)), window))

    def load(self, tensor):
        return self.device.view(tensor)

    def compute(self, *arrays):
        return self.operator.evaluate(*arrays)[0]

    def store(self, result, window):
        self.device.view(self.outputs[0])[window.slices] = result[window.slices]


class SwappedPadding(Sound):
    def compute(self, x, w, *bias):
        swapped = [sides[::-1] for sides in self.operator.geometry(w.shape).padding]
        return replace(self.operator, padding=swapped).evaluate(x, w, *bias)[0]


class NoDilation(Sound):
    def compute(self, *arrays):
        return replace(self.operator, dilation=1).evaluate(*arrays)[0]


class NoFilterStride(Sound):
    def compute(self, *arrays):
        return replace(self.operator, stride=1).evaluate(*arrays)[0]


class NoMemoryStrides(Sound):
    def load(self, tensor):
        return super().load(tensor.with_layout(hal.Layout.dense(tensor.shape, tensor.dtype)))


class NoLastTile(Sound):
    def store(self, result, window):
        filters = result.shape[1] // 32 * 32 or None
        out = self.device.view(self.outputs[0])
        before = out.copy()
        super().store(result, window)
        if filters:
            out[:, filters:] = before[:, filters:]


class OnePastTheEnd(Sound):
    def store(self, result, window):
        super().store(result, window)
        out = self.outputs[0]
        out.allocation.handle[out.bounds[1] :][: out.dtype.itemsize] = 0


class NoSubWindow(Sound):
    def store(self, result, window):
        super().store(result, self.window)


class NoBlockOffset(Sound):
    def load(self, tensor):
        return tensor.layout.view_of(tensor.allocation.handle)


class HalfSums(Sound):
    def compute(self, x, w, *bias):
        if x.dtype != np.float16 or self.operator.groups > 1:
            return super().compute(x, w, *bias)
        covered = windows(x, self.operator.geometry(w.shape))
        total = np.zeros(self.outputs[0].shape, np.float16)
        for channel, i, j in np.ndindex(w.shape[1:]):
            total += covered[:, None, channel, ..., i, j] * w[:, channel, i, j, None, None]
        return total + sum(one[:, None, None] for one in bias)


class NoNaN(Sound):
    def compute(self, *arrays):
        result = super().compute(*arrays)
        return np.where(np.isnan(result), 0, result)


class WrongWhenDense(Sound):
    def compute(self, x, *others):
        return super().compute(x, *others) + (x.flags.c_contiguous and x.shape[1] > 1)


class NoHalfBias(Sound):
    def compute(self, x, w, *bias):
        return super().compute(x, w, *(() if x.dtype == np.float16 else bias))


class AlignedOnly(Sound):
    """As on tensor cores."""

    def __init__(self, problem):
        x = problem.inputs[0]
        if x.layout.element_strides[1] != 1 or any(n % 16 for n in (x.offset, x.strides[3])):
            raise hal.UnsupportedError("its channels are not aligned")
        super().__init__(problem)


class WrongWhenAligned(AlignedOnly):
    def compute(self, *arrays):
        return super().compute(*arrays) + 1


class AssumesAlignment(Sound):
    def load(self, tensor):
        return tensor.layout.view_of(tensor.allocation.handle, tensor.block.offset // 16 * 16)


class ThousandChannelsOnly(Sound):
    def __init__(self, problem):
        if problem.inputs[0].shape[1] != 1000:
            raise hal.UnsupportedError("it has not 1,000 channels")
        super().__init__(problem)


class LateRefusal(Sound):
    def enqueue(self, window, queue):
        raise hal.UnsupportedError("not today")


class LazyQueue(hal.Queue):
    def __init__(self, device):
        super().__init__(device)
        self.pending = []
        device.queues.append(self)

    def put(self, work):
        self.pending.append(work)

    def step(self):
        self.pending.pop(0)()

    def record(self):
        return LazyEvent(self)

    def wait(self, event):
        if self.device.info.name != "no wait":
            self.put(event.synchronize)


class LazyEvent(hal.Event):
    def __init__(self, queue):
        self.queue, self.time = queue, None
        queue.put(lambda: setattr(self, "time", time.perf_counter()))

    @property
    def done(self):
        return self.time is not None

    def synchronize(self):
        while not self.done:
            self.queue.step()

    def seconds_since(self, earlier):
        earlier.synchronize()
        self.synchronize()
        return self.time - earlier.time


class LazyDevice(HostDevice):
    def __init__(self, info, registry):
        super().__init__(info, registry)
        self.queues = []

    def queue(self):
        return LazyQueue(self)

    def synchronize(self):
        for queue in self.queues:
            queue.synchronize()


CONVOLUTIONS = {
    "sound": Sound,
    "no wait": Sound,
    "no kernels": None,
    "swapped padding": SwappedPadding,
    "no dilation": NoDilation,
    "no filter stride": NoFilterStride,
    "no memory strides": NoMemoryStrides,
    "no last tile": NoLastTile,
    "one past the end": OnePastTheEnd,
    "no sub-window": NoSubWindow,
    "no block offset": NoBlockOffset,
    "half sums": HalfSums,
    "no NaN": NoNaN,
    "wrong when dense": WrongWhenDense,
    "no half bias": NoHalfBias,
    "late refusal": LateRefusal,
    "aligned only": AlignedOnly,
    "wrong when aligned": WrongWhenAligned,
    "assumes alignment": AssumesAlignment,
    "never reached": ThousandChannelsOnly,
}
"""By the device's name."""


class PlantedBackend(Backend):
    name, api_version = "planted", 1

    def devices(self):
        return [
            hal.DeviceInfo(backend=self.name, index=index, name=name, memory=1 << 30)
            for index, name in enumerate(CONVOLUTIONS)
        ]

    def open(self, info, registry):
        return LazyDevice(info, registry)


@hookimpl
def hal_backends():
    return [PlantedBackend()]


@hookimpl
def hal_kernels(device):
    if isinstance(device, LazyDevice) and (convolution := CONVOLUTIONS[device.info.name]):
        yield Candidate(operator="conv2d", name="planted", build=convolution)
        for name in ("add", "copy", "relu"):
            yield Candidate(operator=name, name="sound", build=Sound)


def planted_device(name):
    machine = Machine(Plugins([EntryPoint("planted", __name__, "hal"), *entry_points(group="hal")]))
    return machine.open(machine.find(f"planted:{name}"))
