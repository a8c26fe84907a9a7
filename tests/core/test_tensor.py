import gc

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as numpy_strategies

import hal
from arrays import ARRANGEMENTS, DTYPES, SEEDS, arranged, sample

SHAPES = numpy_strategies.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


@given(SHAPES, DTYPES, ARRANGEMENTS, SEEDS)
def test_array_survives_the_round_trip(device, shape, dtype, arrangement, random):
    array = sample(random, shape, dtype)
    np.testing.assert_array_equal(arranged(device, array, arrangement).numpy(), array, strict=True)


@settings(max_examples=300)
@given(SHAPES, st.data())
def test_indexing_is_numpys(device, shape, data):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    index = data.draw(numpy_strategies.basic_indices(shape, allow_newaxis=True))
    np.testing.assert_array_equal(device.tensor(array)[index].numpy(), array[index], strict=True)


@settings(max_examples=300)
@given(st.lists(st.integers(1, 4), max_size=4), st.data())
def test_reshape_is_a_view_exactly_when_numpys_is(shape, data):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    axes = data.draw(st.permutations(range(len(shape))))
    factors = data.draw(st.permutations([*shape, 1]))
    cut = data.draw(st.integers(0, len(factors)))
    target = (*factors[:cut], -1)
    tensor, expected = hal.device("reference").tensor(array), array.transpose(axes).reshape(target)
    reshaped = tensor.transpose(axes).reshape(target)
    np.testing.assert_array_equal(reshaped.numpy(), expected, strict=True)
    assert (reshaped.block is tensor.block) == np.shares_memory(expected, array)


def test_strides_are_in_bytes_and_keep_the_arrays_order(device):
    array = np.zeros((2, 4, 5, 3), "float32").transpose(0, 3, 1, 2)
    assert device.tensor(array).strides == array.strides
    assert device.empty(array.shape, order=hal.CHANNELS_LAST).strides == array.strides


def test_write_through_a_view_changes_only_its_elements(device):
    x = device.tensor(np.zeros(6, "int32"))
    x[::-2].write(np.int32([1, 2, 3]))
    assert np.asarray(x).tolist() == [0, 3, 0, 2, 0, 1]


def test_to_copies_between_devices(device):
    x = hal.device("reference").tensor([1.5, 2.5]).to(device)
    assert x.device is device
    assert x.to(device) is x
    assert x.numpy().tolist() == [1.5, 2.5]


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda d: d.tensor(np.zeros(2, complex)), hal.DTypeError, "complex128"),
        (lambda d: d.tensor([[1], [1, 2]]), hal.ArgumentError, "not an array"),
        (lambda d: d.empty((2, -1)), hal.ArgumentError, "at least 0"),
        (lambda d: d.empty((2**40, 2**40)), hal.ShapeError, "too large"),
        (lambda d: d.empty(2).numpy(), hal.StateError, "not initialized"),
        (lambda d: bool(d.tensor([0, 0])), hal.ArgumentError, "truth value"),
        (lambda d: hal.Tensor(d.new_block(8), (2,)), hal.ArgumentError, "Layout"),
        (lambda d: d.empty(2)[2], hal.BoundsError, "index 2"),
        (lambda d: d.empty(2)[0.5], hal.ArgumentError, "integer"),
        (lambda d: d.empty(6).reshape(4, -1), hal.ShapeError, "reshaped"),
        (lambda d: d.empty((2, 3)).transpose(0, 0), hal.ArgumentError, "once"),
        (lambda d: d.empty(2).write(np.zeros(3, "f")), hal.ShapeError, r"\(3,\)"),
        (lambda d: d.empty(2).write(np.zeros(2)), hal.DTypeError, "float64"),
        (lambda d: d.tensor([1]).freeze().write([2]), hal.StateError, "frozen"),
        (lambda d: hal.Tensor(d.new_block(7), hal.Layout.dense(2, "f")), hal.BoundsError, "has 7"),
        (
            lambda d: hal.Tensor(d.new_block(9).view(1, 8), hal.Layout.dense(2, "f")),
            hal.ArgumentError,
            "aligned",
        ),
    ],
)
def test_misuse_names_its_cause(device, act, error, message):
    with pytest.raises(error, match=message):
        act(device)


def test_dlpack_shares_host_memory_both_ways():
    cpu, source = hal.device("cpu"), torch.arange(6.0).reshape(2, 3)
    shared = cpu.from_dlpack(source.T)
    cpu.kernel("add", shared, shared, out=shared).run()
    assert source.tolist() == [[0, 2, 4], [6, 8, 10]]
    assert torch.from_dlpack(shared).data_ptr() == source.data_ptr()


def test_export_holds_the_memory():
    cpu = hal.device("cpu")
    exported = np.from_dlpack(cpu.tensor(np.arange(4)))
    gc.collect()
    cpu.tensor(np.full(4, -1))
    assert exported.tolist() == [0, 1, 2, 3]


def test_any_device_exports_to_the_host_on_request(device):
    x = device.tensor(np.arange(6).reshape(2, 3))
    assert np.from_dlpack(x[:, ::-2], device="cpu").tolist() == [[2, 0], [5, 3]]
    np.from_dlpack(x, device="cpu", copy=True).fill(9)
    assert x.numpy().max() == 5
    if device.dlpack_device != hal.device("cpu").dlpack_device:
        with pytest.raises(BufferError, match="by a copy"):
            np.from_dlpack(x, device="cpu", copy=False)


@pytest.mark.parametrize("consumer", [np.from_dlpack, torch.from_dlpack])
def test_refused_export_is_a_buffer_error(monkeypatch, consumer):
    cpu = hal.device("cpu")
    monkeypatch.setattr(type(cpu), "dlpack_device", None)
    monkeypatch.setattr(type(cpu), "to_dlpack", hal.Device.to_dlpack)
    with pytest.raises(BufferError, match="has no DLPack") as refusal:
        consumer(cpu.tensor([1]))
    assert isinstance(refusal.value, hal.UnsupportedError)


def test_export_that_shares_nothing_is_no_write():
    unwritten = hal.device("cpu").empty(3)
    with pytest.raises(BufferError):
        unwritten.__dlpack__(dl_device=(2, 0))
    with pytest.raises(hal.StateError, match="not initialized"):
        np.from_dlpack(unwritten, copy=True)


def test_import_never_takes_a_copy_for_shared_memory():
    class Copying:
        def __dlpack__(self, *, copy=None, **options):
            if copy is False:
                raise ValueError("it can only copy")
            return np.ones(2).__dlpack__(**options)

    with pytest.raises(hal.ArgumentError, match="it can only copy"):
        hal.device("cpu").from_dlpack(Copying())


def test_import_takes_a_producer_from_before_dlpack_had_versions():
    class Old:
        def __dlpack__(self, stream=None):
            return source.__dlpack__()

    source = np.zeros(2)
    shared = hal.device("cpu").from_dlpack(Old())
    source += 1
    assert shared.numpy().tolist() == [1, 1]


def test_read_only_memory_is_never_written():
    cpu, source = hal.device("cpu"), np.frombuffer(bytes(8), "float32")
    with pytest.raises(hal.StateError, match="read-only"):
        cpu.kernel("relu", cpu.tensor(source), out=cpu.from_dlpack(source))


def test_views_follow_numpy_or_refuse(device):
    x = device.tensor(np.arange(6).reshape(2, 3))
    assert np.transpose(x).shape == (3, 2)
    assert hal.Layout((4,), np.float32, (1,)).nbytes == 16
    with pytest.raises(hal.ShapeError, match="so many axes"):
        device.kernel("add", device.empty((1,) * 40, x.dtype), x)


def test_a_view_that_is_made_again_is_of_its_own_tensor(device):
    for values in np.arange(48).reshape(2, 4, 6):
        x = device.tensor(values)
        for _ in range(2):
            np.testing.assert_array_equal(x[1:, ::2].T, values[1:, ::2].T)
            np.testing.assert_array_equal(x[1:][1:].reshape(-1), values[2:].ravel())
            np.testing.assert_array_equal(x.T.reshape(-1), values.T.ravel())
            assert (x[1].shape, x[1, 2].item()) == ((6,), values[1, 2])
            assert x[True].shape == (1, 4, 6)
            with pytest.raises(hal.ArgumentError):
                x[1.0]
