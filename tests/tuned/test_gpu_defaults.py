"""A GPU's defaults are kernels that have passed on one."""

import numpy as np
import pytest

import hal
from arrays import sample
from hal.backend import HostDevice, WorkGroups


class Card(HostDevice):
    """It is offered a GPU's kernels, and builds none."""

    prelude, work_groups = "", WorkGroups(max_size=1024, local_bytes=48 << 10, units=132)

    def compile(self, source, entry):
        return self

    def launch(self, window, arguments, queue):
        pass


@pytest.fixture
def card():
    info = hal.DeviceInfo(backend="card", name="A card", memory=1 << 30, is_gpu=True)
    return Card(info, hal.device("reference").registry)


def dense_layer(card):
    return card.kernel("matmul", card.empty((1, 2048)), card.empty((2048, 1000)))


def choices(card):
    x = card.empty((1, 256, 28, 28), order=hal.CHANNELS_LAST)
    w = card.tensor(sample(np.random.default_rng(0), (64, 256, 3, 3))).freeze()
    kernels = [
        card.kernel("conv2d", x, w),
        card.kernel("conv2d", x, w, stride=2),
        card.kernel("conv2d", x, w, algorithm="split"),
        card.kernel("conv2d", x, w[:, :8], groups=32),
        dense_layer(card),
    ]
    return [kernel.name.partition(".")[2] for kernel in kernels]


@pytest.mark.parametrize(
    ("setting", "names"),
    [
        ("", ["tiled", "tiled", "tiled_split", "tiled", "tiled"]),
        ("1", ["tiled_winograd4", "tiled_split", "tiled_split", "grouped", "tiled_split"]),
    ],
)
def test_unproven_kernels_run_only_on_request(card, monkeypatch, setting, names):
    monkeypatch.setenv("HAL_UNPROVEN_KERNELS", setting)
    assert choices(card) == names


def test_a_dense_layer_at_batch_1_has_a_group_for_each_unit(card, monkeypatch):
    monkeypatch.setenv("HAL_UNPROVEN_KERNELS", "1")
    *_, products, _ = dense_layer(card).launches
    assert products.window.size // products.window[-1].size >= card.work_groups.units
