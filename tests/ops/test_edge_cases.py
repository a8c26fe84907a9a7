"""The ways in which convolution libraries are known to break."""

import numpy as np
import pytest

import hal
from arrays import arranged, assert_close, sample
from filters import Filter


def ones(device, *shape, dtype="float32"):
    return device.tensor(np.ones(shape, dtype))


def test_empty_batch_launches_nothing(device):
    programs = device.program_count
    y = hal.ops.conv2d(ones(device, 0, 3, 8, 8), ones(device, 4, 3, 3, 3))
    assert y.numpy().shape == (0, 4, 6, 6)
    assert device.program_count == programs


def test_sum_over_no_channels_is_the_bias(device):
    y = hal.ops.conv2d(ones(device, 1, 0, 2, 2), ones(device, 3, 0, 1, 1), ones(device, 3))
    np.testing.assert_array_equal(y, np.ones((1, 3, 2, 2)))


VIEWS = {
    "every other": lambda a: a[..., ::2],
    "transposed": lambda a: a.transpose(),
    "reversed": lambda a: a[..., ::-1],
}


@pytest.mark.parametrize("kind", [*VIEWS, "broadcast", "big-endian"])
@pytest.mark.many_kernels
def test_strides_give_the_result_of_a_dense_copy(device, random, kind):
    array, w = sample(random, (4, 4, 4, 4)), sample(random, (2, 4, 2, 2))
    if kind in VIEWS:
        host, view = VIEWS[kind](array), VIEWS[kind](device.tensor(array))
    elif kind == "broadcast":
        host = np.broadcast_to(array[:1, :1], array.shape)
        view = device.tensor(array)[:1, :1].broadcast_to(array.shape)
    else:
        host = array.astype(">f4")
        view = device.tensor(host)
    shape = Filter((), (2, 2), (1, 1), (1, 1), ((0, 0), (0, 0)))
    for x in (view, device.tensor(host)):
        np.testing.assert_array_equal(hal.ops.im2col(x, 2), shape.unfold(host))
        assert_close(hal.ops.conv2d(x, device.tensor(w)), shape.convolve(host, w))


def test_output_that_aliases_the_input_is_refused(device):
    x = ones(device, 1, 2, 3, 3)
    with pytest.raises(hal.ArgumentError, match="overlaps"):
        hal.ops.im2col(x, 1, out=x.reshape(1, 2, 9))
    with pytest.raises(hal.ArgumentError, match="overlaps"):
        hal.ops.conv2d(x, ones(device, 2, 2, 1, 1), out=x)


@pytest.mark.parametrize(
    "shape", [(131072, 1, 2, 2), (1, 70000, 2, 2), (1, 1, 70000, 2), (1, 1, 2, 70000)]
)
@pytest.mark.many_kernels
def test_any_axis_may_exceed_65535(device, random, shape):
    x = random.integers(-2, 3, shape).astype("float32")
    w = random.integers(-2, 3, (2, shape[1], 2, 2)).astype("float32")
    geometry, tensor = Filter((), (2, 2), (1, 1), (1, 1), ((0, 0), (0, 0))), device.tensor(x)
    columns = hal.ops.im2col(tensor, 2)
    np.testing.assert_array_equal(columns, geometry.unfold(x))
    np.testing.assert_array_equal(hal.ops.conv2d(tensor, device.tensor(w)), geometry.convolve(x, w))
    folded = hal.ops.col2im(columns, shape[2:], 2).numpy()
    assert np.sum(folded * x, dtype=float) == np.sum(geometry.unfold(x) ** 2)


@pytest.mark.many_kernels
def test_more_than_2_to_the_31_elements(device, random):
    x = random.integers(0, 256, 92681, "uint8")
    columns = hal.ops.im2col(device.tensor(x.reshape(1, 1, 1, -1)), (1, 46341))
    assert columns.size > 2**31
    for i in (0, 1, 23170, 46339, 46340):
        np.testing.assert_array_equal(columns[0, i], x[i : i + 46341])
    del columns
    device.trim()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padding": 2**62}, r"padding must be below 2\^31"),
        ({"stride": 2**62}, r"stride must be below 2\^31"),
        ({"padding": 2**31 - 1}, "too large"),
        ({"groups": 0}, "groups must be at least 1"),
        ({"groups": 3}, "4 filters cannot be divided"),
        ({"groups": 2}, "has 3 channels"),
        ({"dilation": 4}, "more than the image"),
        ({"stride": 0}, "stride must be at least 1"),
        ({"stride": 1.5}, "stride must be an integer"),
        ({"padding": -1}, "padding must be at least 0"),
        ({"padding": (1, 1, 1, 1)}, r"\(top, bottom\)"),
        ({"algorithm": "fft"}, "no algorithm 'fft'.*direct.*im2col"),
    ],
)
def test_bad_geometry_is_refused_before_any_launch(device, options, message):
    x, w, programs = ones(device, 1, 3, 8, 8), ones(device, 4, 3, 3, 3), device.program_count
    with pytest.raises(hal.ArgumentError, match=message):
        hal.ops.conv2d(x, w, **options)
    assert device.program_count == programs


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: hal.ops.im2col(x[0], 1), hal.ShapeError, r"\(N, C, H, W\), not \(3, 4, 4\)"),
        (lambda x: hal.ops.im2col(x.numpy(), 1), hal.ArgumentError, "not ndarray"),
        (lambda x: hal.ops.im2col(x, 1, patch_order="whc"), hal.ArgumentError, "patch_order"),
        (lambda x: hal.ops.im2col(x, 1, out=x.device.empty(3)), hal.ShapeError, r"\(2, 3, 16\)"),
        (
            lambda x: hal.ops.im2col(x, 1, out=x.device.empty((2, 3, 16), "int32")),
            hal.DTypeError,
            "out is int32",
        ),
        (lambda x: hal.ops.col2im(x[0], 3, 2, padding=1), hal.ShapeError, "L=16"),
        (lambda x: hal.ops.matmul(x, x[..., :3, :]), hal.ShapeError, "cannot multiply"),
        (lambda x: hal.ops.matmul(x, x[:, :2]), hal.ShapeError, "broadcast"),
        (lambda x: hal.ops.matmul(x, x.device.tensor(np.ones(4))), hal.DTypeError, "float64"),
        (lambda x: hal.ops.conv2d(x, x, x[0, 0, 0]), hal.ShapeError, r"bias of shape \(2,\)"),
        (lambda x: hal.ops.conv2d(*[x.device.tensor([[[[1]]]])] * 2), hal.DTypeError, "int64"),
        (lambda x: hal.ops.reshape_weights(x[0]), hal.ShapeError, r"\(M, K\)"),
    ],
)
def test_wrong_shape_or_dtype_names_its_cause(device, call, error, message):
    with pytest.raises(error, match=message):
        call(ones(device, 2, 3, 4, 4))


@pytest.mark.parametrize("algorithm", [None, "im2col", "direct", "columns"])
@pytest.mark.many_kernels
def test_float16_is_summed_in_float32(device, algorithm):
    x = ones(device, 1, 4096, 1, 1, dtype="float16")
    assert hal.ops.conv2d(x, x, algorithm=algorithm).numpy().item() == 4096


@pytest.mark.parametrize("groups", [1, 20])
@pytest.mark.parametrize("arrangement", ["dense", "channels_last"])
def test_nan_and_infinity_reach_only_the_pixels_that_read_them(device, random, groups, arrangement):
    x, w = sample(random, (1, 20, 9, 9)), sample(random, (20, 20 // groups, 3, 3))
    x[0, 3, 1, 1], x[0, 19, 7, 7] = np.nan, np.inf
    shape = Filter((), (3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
    y = hal.ops.conv2d(arranged(device, x, arrangement), device.tensor(w), padding=1, groups=groups)
    assert_close(y, shape.convolve(x, w, groups=groups))


@pytest.mark.parametrize("shape", [(3, 40, 9, 11), (1, 600, 3, 200), (80, 8, 1, 1), (2, 8, 40, 1)])
@pytest.mark.parametrize("arrangement", ["dense", "channels_last"])
@pytest.mark.many_kernels
def test_pointwise_convolution_in_every_split(device, random, shape, arrangement):
    x, w = sample(random, shape), sample(random, (70, shape[1], 1, 1))
    exact = np.einsum("nchw,mc->nmhw", x.astype(float), w[:, :, 0, 0])
    for axis in range(4):
        kernel = device.kernel("conv2d", arranged(device, x, arrangement), device.tensor(w))
        for part in kernel.window.split(axis, 2):
            kernel.run(part)
        assert_close(kernel.outputs[0], exact)


@pytest.mark.parametrize("count_include_pad", [False, True])
def test_average_of_nothing_but_padding(device, count_include_pad):
    options = {"kernel_size": 2, "padding": 1, "count_include_pad": count_include_pad}
    kernel = device.kernel("average_pool2d", ones(device, 1, 1, 0, 1), **options)
    kernel.run()
    expected = np.full((1, 1, 1, 2), 0 if count_include_pad else np.nan)
    np.testing.assert_array_equal(kernel.outputs[0], expected)


def test_result_keeps_the_inputs_layout(device):
    x = arranged(device, np.ones((1, 3, 4, 4), "float32"), "channels_last")
    assert hal.ops.conv2d(x, ones(device, 2, 3, 1, 1)).layout.order == hal.CHANNELS_LAST


def test_reshape_weights_takes_a_dense_layer(device):
    w, bias = device.tensor([[1, 2], [3, 4]]), device.tensor([5, 6])
    assert hal.ops.reshape_weights(w, bias).numpy().tolist() == [[1, 2, 5], [3, 4, 6]]
    assert hal.ops.reshape_weights(w, transposed=True).numpy().tolist() == [[1, 3], [2, 4]]


def test_repeated_call_uses_its_own_tensors(device, random):
    arrays = [sample(random, (2, 3, 5, 5)) for _ in range(3)]
    results = [hal.ops.im2col(device.tensor(x)[1:], 1) for x in arrays]
    for x, result in zip(arrays, results, strict=True):
        np.testing.assert_array_equal(result, x[1:].reshape(1, 3, 25))
    a, b = device.tensor([[1, 2], [3, 4]]), device.tensor([[0, 1], [1, 0]])
    assert hal.ops.matmul(a, a).numpy().tolist() == [[7, 10], [15, 22]]
    assert hal.ops.matmul(a, b).numpy().tolist() == [[2, 1], [4, 3]]


def test_option_that_is_a_switch_takes_no_tensor(device):
    x = ones(device, 1, 1, 2, 2)
    with pytest.raises(hal.ArgumentError, match="bias of im2col is True or False"):
        hal.ops.im2col(x, 1, bias=x)


@pytest.mark.parametrize("image", [(1 << 20, 1), (1, 1 << 20), (1, 65_537), (1024, 1024)])
def test_long_mean_keeps_its_accuracy(device, image):
    x = device.tensor(np.full((2, *image), 1.1, "float32"))
    x[1, 0, 0, ...].write(np.float32(np.inf))
    kernel = device.kernel("reduce_mean", x, axes=(1, 2))
    kernel.run()
    np.testing.assert_allclose(kernel.outputs[0].numpy().ravel(), [1.1, np.inf], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integer_division_truncates_and_never_traps(device, dtype):
    lowest = np.iinfo(dtype).min
    arrays = np.array([[7, -7, 7, 7, lowest], [2, 2, -2, 0, -1]], dtype)
    kernel = device.kernel("div", *map(device.tensor, arrays))
    kernel.run()
    assert kernel.outputs[0].numpy().tolist() == [3, -3, -3, 0, lowest]
