"""The CUDA device on made-up cards. NVRTC is real, CuPy's runtime is imitated, and nothing runs."""

import contextlib
import itertools
from types import SimpleNamespace

import cupy
import pytest
from cupy.cuda import runtime
from cupy_backends.cuda.libs import nvrtc
from elftools.elf.elffile import ELFFile

import hal
from hal.backend import Launch
from hal.kernels.binder import Binding
from hal.plugin.loading import Plugins
from hal.plugin.selection import Machine, machine
from hal_cuda import CudaBackend, driver
from processes import run_python

CUDA_12_4 = (12, 4), (50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90)
CUDA_13_0 = (13, 0), (75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121)
INVALID_VALUE, CAPTURE_INVALIDATED = 1, 901


class Cards:
    """As in CUDA 12, choosing a card makes a context on it."""

    def __init__(self, monkeypatch, *architectures, shared_bytes=232_448):
        self.current, self.contexts, self.capture_errors, self.graph_launches = 0, set(), [], 0
        properties = [
            {
                "name": b"Card",
                "major": architecture // 10,
                "minor": architecture % 10,
                "totalGlobalMem": 1 << 30,
                "multiProcessorCount": 1,
                "sharedMemPerBlockOptin": shared_bytes,
            }
            for architecture in architectures
        ]
        library = SimpleNamespace(cuDeviceGet=self.get, cuDevicePrimaryCtxGetState=self.get_state)
        monkeypatch.setattr(driver, "_library", lambda: library)
        monkeypatch.setattr(runtime, "getDeviceCount", properties.__len__)
        monkeypatch.setattr(runtime, "getDeviceProperties", properties.__getitem__)
        monkeypatch.setattr(runtime, "getDevice", lambda: self.current)
        monkeypatch.setattr(runtime, "setDevice", self.choose)
        monkeypatch.setattr(cupy.cuda, "Stream", self.stream)
        monkeypatch.setattr(cupy, "RawModule", Module)

    def choose(self, index):
        self.current = index
        self.contexts.add(index)

    def get(self, card, index):
        card[0] = index

    def get_state(self, card, flags, is_active):
        is_active[0] = card.value in self.contexts

    def stream(self, non_blocking):
        return SimpleNamespace(begin_capture=lambda: None, end_capture=self.end_capture)

    def end_capture(self):
        if self.capture_errors:
            raise runtime.CUDARuntimeError(self.capture_errors.pop())
        return self

    def launch(self, stream):
        self.graph_launches += 1

    def open(self, index=0):
        backend = CudaBackend()
        device = backend.open(backend.devices()[index], hal.device("reference").registry)
        addresses = itertools.count(1 << 30, 1 << 30)
        device.allocate = lambda nbytes: SimpleNamespace(ptr=next(addresses))
        device.write = lambda handle, offset, data: None
        return device


class Module:
    """A cubin, from which its one kernel's declared shared memory is read."""

    max_threads_per_block, max_dynamic_shared_size_bytes = 128, 0

    def __init__(self, path):
        self.path = path

    def get_function(self, entry):
        with contextlib.closing(ELFFile.load_from_path(self.path)) as cubin:
            shared = cubin.get_section_by_name(f".nv.shared.{entry}")
            self.shared_size_bytes = shared["sh_size"] if shared else 0
        return self


def machine_with(monkeypatch, toolkit, *architectures):
    Cards(monkeypatch, *architectures)
    monkeypatch.setattr(nvrtc, "getVersion", lambda: toolkit[0])
    monkeypatch.setattr(nvrtc, "getSupportedArchs", lambda: toolkit[1])
    plugins = Plugins([])
    plugins.backends = {name: machine().plugins.backends[name] for name in ("cuda", "cpu")}
    return Machine(plugins)


@pytest.mark.parametrize(
    ("toolkit", "architecture", "remedy"),
    [
        (CUDA_13_0, 61, r"NVRTC 13\.0 .* capability 6\.1\. Uninstall cupy-cuda13x.*\[cuda12\]"),
        (CUDA_12_4, 120, r"NVRTC 12\.4 .* capability 12\.0\. Upgrade NVRTC"),
        (CUDA_12_4, 35, "through OpenCL"),
    ],
)
def test_card_that_nvrtc_does_not_know_is_absent_with_the_remedy(
    monkeypatch, toolkit, architecture, remedy
):
    here = machine_with(monkeypatch, toolkit, architecture)
    assert here.find(None).spec == "cpu:0"
    with pytest.raises(hal.DeviceError, match=remedy):
        here.find("cuda")


def test_newer_card_beside_it_keeps_its_number(monkeypatch):
    here = machine_with(monkeypatch, CUDA_13_0, 61, 86)
    assert here.find(None).spec == here.find("cuda").spec == "cuda:1"
    assert list(here.absent) == ["cuda:0"]


def test_installed_nvrtc_knows_hopper_and_nothing_as_old_as_kepler(monkeypatch):
    Cards(monkeypatch, 90, 30)
    assert [bool(info.dtypes) for info in CudaBackend().devices()] == [True, False]


@pytest.mark.slow
def test_cache_of_cupy_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    done = run_python(tmp_path, "-m", "hal", "devices", CUPY_CACHE_DIR=tmp_path / "file/cache")
    assert "Set CUPY_CACHE_DIR to a writable folder" in done.stdout


def test_second_card_makes_no_context_on_the_first(monkeypatch):
    cards = Cards(monkeypatch, 90, 90)
    cards.open(1).queue()
    assert cards.contexts == {1}


def test_card_that_the_caller_uses_is_current_again(monkeypatch):
    cards = Cards(monkeypatch, 90, 90)
    cards.choose(0)
    with driver.current(cards.open(1)):
        assert cards.current == 1
    assert cards.current == 0


@pytest.mark.parametrize(("spoilt", "graphs", "plain"), [(0, 1, 0), (2, 1, 0), (99, 0, 1)])
def test_spoilt_capture_is_tried_again_and_then_done_without(
    monkeypatch, caplog, spoilt, graphs, plain
):
    cards, queues = Cards(monkeypatch, 90), []
    cards.capture_errors = [CAPTURE_INVALIDATED] * spoilt
    device, program = cards.open(), SimpleNamespace(launch=lambda *given: queues.append(given[-1]))
    device.record([Launch(program, None, None)])(queue := device.queue())
    assert (cards.graph_launches, queues.count(queue)) == (graphs, plain)
    assert caplog.text.count("one by one") == plain


def test_other_error_in_a_capture_is_raised(monkeypatch):
    cards = Cards(monkeypatch, 90)
    cards.capture_errors = [INVALID_VALUE]
    with pytest.raises(hal.DeviceError, match="cudaErrorInvalidValue"):
        cards.open().record([])


@pytest.mark.parametrize(
    ("architecture", "allowed", "index_bits", "filters"),
    [(86, 101_376, 32, 128), (86, 101_376, 64, 64), (80, 166_912, 64, 128)],
)
def test_tile_is_the_largest_whose_shared_memory_the_card_has(
    monkeypatch, architecture, allowed, index_bits, filters
):
    monkeypatch.setenv("HAL_CUDA_KERNELS", "tensor")
    monkeypatch.setattr(Binding, "_index_bits", index_bits)
    device = Cards(monkeypatch, architecture, shared_bytes=allowed).open()
    x = device.empty((1, 32, 40, 40), "float16", order=hal.CHANNELS_LAST)
    kernel = device.kernel("conv2d", x, device.empty((128, 32, 3, 3), "float16"))
    loaded = kernel.launches[-1].program._kernel
    assert kernel.name == "conv2d.tensor"
    assert loaded.max_dynamic_shared_size_bytes == 3 * (128 + filters) * 128
    assert loaded.max_dynamic_shared_size_bytes + loaded.shared_size_bytes <= allowed


def test_too_many_parameters_are_unsupported_and_no_fault_of_the_source(monkeypatch):
    source = "struct many { char bytes[40000]; }; __global__ void f(many values) {}"
    with pytest.raises(hal.UnsupportedError, match="too many arguments"):
        Cards(monkeypatch, 90).open().compile(source, "f")
