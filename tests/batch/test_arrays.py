import sys

import dask
import dask.array as da
import numpy as np
import onnx
import pytest

import hal
from models import model, node
from photos import WEIGHTS, save_classifier, scores

X = np.random.default_rng(0).random((11, 3, 4, 6), np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_classifier("net.onnx")


def mapped(chunks=4, **options):
    return hal.map_model("net.onnx", {"x": da.from_array(X, chunks)}, "reference", **options)["y"]


@pytest.mark.parametrize("batch", ["batch", 1, 4])
@pytest.mark.parametrize("chunks", [11, (3, 2, 2, 6), ((10, 0, 1), 3, 4, 6)])
def test_any_chunks_suit_any_batch(batch, chunks):
    save_classifier("net.onnx", batch)
    y = mapped(chunks)
    assert (y.shape, y.dtype) == ((11, 7), np.float32)
    np.testing.assert_allclose(y.compute(), scores(X), atol=1e-5)
    np.testing.assert_allclose(y[9, 2:].compute(), scores(X)[9, 2:], atol=1e-5)


def test_several_inputs_and_outputs():
    nodes = [node("Add", "a b", "sum"), node("Mul", "sum k"), node("Relu", "t", "/t:0")]
    inputs = {"a": ["n", 6], "b": ["n", 6], "k": [6], "t": ["n"]}
    onnx.save(model(nodes, inputs, "y /t:0"), "many.onnx")
    a, b, k, t = X[:, 0, 0], X[:, 1, 0], X[0, 0, 1], X[:, 0, 0, 0] - 0.5
    feeds = {"a": da.from_array(a, 3), "b": da.from_array(b, 5), "k": k, "t": da.from_array(t, 2)}
    (outputs,) = dask.compute(hal.map_model("many.onnx", feeds, "reference", batch_size=2))
    np.testing.assert_allclose(outputs["y"], (a + b) * k, rtol=1e-6)
    np.testing.assert_array_equal(outputs["/t:0"], np.maximum(t, 0))


@pytest.mark.parametrize("kept", [0, 1, 2])
def test_filter_may_leave_empty_chunks_and_few_samples(kept):
    onnx.save(model([node("Add", "a b")], {"a": ["n", 6], "b": ["n", 6]}), "add.onnx")
    rows = X[:, 0, 0]
    a = da.from_array(rows, (4, 6))[da.arange(11, chunks=4) >= 11 - kept].compute_chunk_sizes()
    y = hal.map_model("add.onnx", {"a": a, "b": da.from_array(rows)[:kept]}, "reference")["y"]
    np.testing.assert_array_equal(y.compute(), rows[11 - kept :] + rows[:kept], strict=True)


def test_outputs_are_declared_as_plain_arrays_whatever_the_inputs_are():
    x = da.ma.masked_array(da.from_array(X, 4))
    y = hal.map_model("net.onnx", {"x": x}, "reference")["y"]
    assert type(da.utils.meta_from_array(y)) is type(y.compute()) is np.ndarray


def test_an_axis_that_only_looks_like_the_batch_is_not_divided():
    onnx.save(model([node("Transpose", "x")], {"x": ["n", 6]}), "turn.onnx")
    x = da.from_array(X[:, 0, 0], 6)
    with pytest.raises(hal.ShapeError, match="needs a batch size of 1"):
        hal.map_model("turn.onnx", {"x": x}, batch_size=6)
    y = hal.map_model("turn.onnx", {"x": x}, "reference", batch_size=1)["y"]
    np.testing.assert_array_equal(y.compute(), X[:, 0, 0, :, None])


def test_new_weights_at_the_same_path_are_never_mistaken_for_the_old():
    old = mapped()
    before = old.compute()
    save_classifier("net.onnx", weights=-WEIGHTS)
    np.testing.assert_array_equal(mapped().compute(), -before)
    hal.shutdown()
    with pytest.raises(hal.ModelError, match="has changed since"):
        old.compute()


def test_the_configured_device_is_never_replaced_by_another(monkeypatch):
    monkeypatch.setenv("HAL_DEVICE", "tpu")
    y = hal.map_model("net.onnx", {"x": da.from_array(X)})["y"]
    monkeypatch.delenv("HAL_DEVICE")
    with pytest.raises(hal.DeviceError, match="'tpu' is not present"):
        y.compute()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (lambda x: x, "takes a dict"),
        (lambda x: {"x": X}, "a Dask array"),
        (lambda x: {"image": x}, "no input 'image'"),
        (lambda x: {"x": x.astype(float)}, "is float64"),
        (lambda x: {"x": x.transpose(0, 2, 3, 1)}, "channels-last"),
        (lambda x: {"x": x[x[:, 0, 0, 0] > 0.5]}, "compute_chunk_sizes"),
        (lambda x: {"x": x.sum()}, "no axis"),
        (lambda x: {"x": x, "other": x[1:]}, "different numbers of samples"),
    ],
)
def test_bad_inputs_are_refused_before_anything_is_computed(inputs, message):
    with pytest.raises(hal.HalError, match=message):
        hal.map_model("net.onnx", inputs(da.from_array(X, 4)))


def test_what_belongs_to_this_process_is_refused():
    with pytest.raises(hal.ArgumentError, match="takes a path, and a spec"):
        hal.map_model("net.onnx", {"x": da.from_array(X)}, hal.device("reference"))


def test_without_dask_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask.array", None)
    with pytest.raises(hal.UnsupportedError, match=r"compute-hal\[dask\]"):
        hal.map_model("net.onnx", {})


@pytest.mark.parametrize("weights", [None, {"scales": np.float32([1, 1, 3, 3])}])
def test_shape_may_follow_from_an_input_that_is_not_batched(weights):
    inputs = {"x": ["n", 3, 4, 6], "scales": [4]}
    onnx.save(model([node("Resize", "x _ scales")], inputs, weights=weights), "resize.onnx")
    feeds = {"x": da.from_array(X, 4), "scales": np.float32([1, 1, 2, 1])}
    y = hal.map_model("resize.onnx", feeds, "reference")["y"]
    np.testing.assert_array_equal(y.compute(), X.repeat(2, axis=2))
