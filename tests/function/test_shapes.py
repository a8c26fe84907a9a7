"""One executable serves many shapes, and a result never depends on those seen before."""

import gc

import numpy as np
import onnx
import pytest

import hal
from arrays import assert_close, sample
from memory import in_use
from models import FLOAT, model, node, onnx_runtime

pytestmark = pytest.mark.many_kernels

WIDTH, HEADS = 24, 3


def layer_norm(x, y):
    return [
        node("ReduceMean", x, f"{y}_mean", axes=[-1]),
        node("Sub", f"{x} {y}_mean", f"{y}_centred"),
        node("Pow", f"{y}_centred two", f"{y}_square"),
        node("ReduceMean", f"{y}_square", f"{y}_variance", axes=[-1]),
        node("Add", f"{y}_variance half", f"{y}_safe"),
        node("Sqrt", f"{y}_safe", f"{y}_spread"),
        node("Div", f"{y}_centred {y}_spread", y),
    ]


@pytest.fixture
def encoder(random):
    """A transformer's layer, as PyTorch exports it."""
    nodes = [
        node("Shape", "x", "leading", end=2),
        node("Concat", "leading heads", "by_head", axis=0),
        node("Shape", "x", "shape"),
    ]
    for name, order in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items():
        nodes += [
            node("MatMul", f"x w{name}", f"{name}0"),
            node("Add", f"{name}0 bias", f"{name}1"),
            node("Reshape", f"{name}1 by_head", f"{name}2"),
            node("Transpose", f"{name}2", name, perm=order),
        ]
    nodes += [
        node("MatMul", "q k", "scores"),
        node("Div", "scores two", "scaled"),
        node("Softmax", "scaled", "attention"),
        node("MatMul", "attention v", "mixed"),
        node("Transpose", "mixed", "by_token", perm=[0, 2, 1, 3]),
        node("Reshape", "by_token shape", "joined"),
        node("MatMul", "joined wq", "projected"),
        node("Add", "projected x", "attended"),
        *layer_norm("attended", "middle"),
        node("MatMul", "middle wk", "wide"),
        node("Div", "wide two", "narrowed"),
        node("Erf", "narrowed", "erf"),
        node("Add", "erf half", "gate"),
        node("Mul", "wide gate", "gelu"),
        node("MatMul", "gelu wv", "narrow"),
        node("Add", "narrow middle", "fed"),
        *layer_norm("fed", "y"),
    ]
    weights = {f"w{name}": sample(random, (WIDTH, WIDTH)) / 4 for name in "qkv"}
    weights |= {"bias": sample(random, WIDTH), "heads": [HEADS, WIDTH // HEADS]}
    weights |= {"two": np.float32(2), "half": np.float32(0.5)}
    return model(nodes, {"x": ["batch", "length", WIDTH]}, weights=weights)


def test_new_lengths_are_bound_and_not_compiled(compiling_device, encoder, random, monkeypatch):
    function = hal.load(encoder, compiling_device)
    # A device with work-groups has other kernels for a few rows, and for a few queries.
    for length in (9, 3, 7) if compiling_device.work_groups else (9,):
        function.evaluate({"x": sample(random, (1, length, WIDTH))})
    programs = compiling_device.program_count
    monkeypatch.setattr("hal.function.compiling.Compiler.compile", None)
    monkeypatch.setattr(compiling_device, "configure", None)
    for length in (HEADS, WIDTH // HEADS, WIDTH, 2, 31):
        feeds = {"x": sample(random, (1, length, WIDTH))}
        assert_close(function.evaluate(feeds)["y"], onnx_runtime(encoder, feeds)["y"])
    assert compiling_device.program_count == programs


def test_a_transformers_layer_is_nine_launches(encoder, random):
    with hal.load(encoder, "cpu")._executor.acquire({"x": sample(random, (1, 9, WIDTH))}) as plan:
        assert sum(len(kernel.launches) for kernel in plan.kernels) == 9


@pytest.mark.parametrize("names", [("a", "b"), ("a", "a"), (None, None)])
def test_extents_that_are_equal_at_first_may_differ_later(device, random, names):
    nodes = [node("Transpose", "x", "t"), node("MatMul", "x t", "g"), node("Softmax", "g", axis=0)]
    function = hal.load(model(nodes, {"x": names}), device)
    for shape in [(4, 4), (4, 6), (6, 4), (1, 1), (5, 1), (0, 3), (3, 3)]:
        feeds, proto = {"x": sample(random, shape)}, model(nodes, {"x": shape})
        assert_close(function.evaluate(feeds)["y"], onnx_runtime(proto, feeds)["y"])


def test_an_extent_of_one_broadcasts_after_one_that_did_not(device):
    function = hal.load(model([node("Add", "a b")], {"a": ["m"], "b": ["n"]}), device)

    def add(a, b):
        return function.evaluate({"a": a, "b": b})["y"].tolist()

    assert add([1, 2], [10, 20]) == [11, 22]
    assert add([1, 2], [10]) == [11, 12]
    with pytest.raises(hal.ShapeError, match=r"\(2,\) and \(3,\) cannot be broadcast"):
        add([1, 2], [10, 20, 30])
    assert add([1, 2, 3], [10, 20, 30]) == [11, 22, 33]


def test_memory_stays_flat_over_many_shapes(random):
    nodes = [node("Softmax", "x", "s"), node("Transpose", "s", "t"), node("MatMul", "s t")]
    function = hal.load(model(nodes, {"x": ["rows", "columns"]}), "cpu")
    ones, shapes = np.ones((102, 102), "f"), random.permutation(list(np.ndindex(100, 100))) + 2

    def held_after(some):
        for rows, columns in some:
            function.evaluate({"x": ones[:rows, :columns]})
        return in_use(function.device), len(gc.get_objects())

    early, late = held_after([ones.shape, *shapes[:3000]]), held_after(shapes[3000:])
    assert late[0] == early[0]
    assert late[1] < early[1] + 100


def test_precision_leaves_arithmetic_on_a_mask_in_float32(device):
    ones = onnx.numpy_helper.from_array(np.float32([1]))
    nodes = [node("Shape", "x", "s"), node("ConstantOfShape", "s", "mask", value=ones)]
    nodes += [node("Sub", "one mask", "hidden"), node("Mul", "hidden low", "bias")]
    weights = {"one": np.float32(1), "low": np.float32(-1e9)}
    proto = model([*nodes, node("Add", "x bias")], {"x": ["n"]}, weights=weights)
    y = hal.load(proto, device, precision="float16").evaluate({"x": [1, 2]})["y"]
    assert y.tolist() == [1, 2]


def test_a_long_chain_on_a_shape_and_a_range_of_floats_serve_every_size(monkeypatch):
    nodes = [node("Size", "x", "size"), node("Cast", "size", "t0", to=FLOAT)]
    nodes += [node("Add", f"t{k} zero", f"t{k + 1}") for k in range(600)]
    nodes += [node("Range", "zero t600 one", "positions"), node("Add", "x positions")]
    proto = model(nodes, {"x": ["n"]}, weights={"zero": np.float32(0), "one": np.float32(1)})
    function = hal.load(proto, "reference")
    assert function.evaluate({"x": [5, 5]})["y"].tolist() == [5, 6]
    monkeypatch.setattr("hal.function.compiling.Compiler.compile", None)
    assert function.evaluate({"x": [5, 5, 5]})["y"].tolist() == [5, 6, 7]


def test_no_order_among_extents_is_assumed(encoder, random, monkeypatch):
    function = hal.load(encoder, "reference")
    function.evaluate({"x": sample(random, (2, 9, WIDTH))})
    monkeypatch.setattr("hal.function.compiling.Compiler.compile", None)
    for sizes in [(9, 2), (HEADS, HEADS), (WIDTH, 5), (30, WIDTH)]:
        feeds = {"x": sample(random, (*sizes, WIDTH))}
        assert_close(function.evaluate(feeds)["y"], onnx_runtime(encoder, feeds)["y"])


def test_layers_that_are_alike_keep_their_own_weights_and_algorithms(compiling_device, random):
    weights = {f"w{k}": sample(random, (16, 16, 3, 3)) / 12 for k in range(3)}
    weights |= {"w3": np.ones((16, 16, 3, 3), "f")}
    weights |= {f"w{k}": sample(random, (16, 16, 1, 1)) / 4 for k in range(4, 8)}
    nodes = [node("Conv", f"t{k} w{k}", f"t{k + 1}", auto_pad="SAME_UPPER") for k in range(8)]
    proto = model(nodes, {"t0": [1, 16, "h", 16]}, "t8", weights)
    function, feeds = hal.load(proto, compiling_device), {"t0": sample(random, (1, 16, 16, 16))}
    assert_close(function.evaluate(feeds)["t8"], onnx_runtime(proto, feeds)["t8"])
    with function._executor.acquire(feeds) as plan:
        for variant, kernel in zip(
            plan.lowered.variants_for(plan.sizes), plan.kernels, strict=True
        ):
            assert [x.program for x in variant.launches] == [x.program for x in kernel.launches]
