"""What the main operators must satisfy over geometry, dtype and strides, most by PyTorch."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import hal
from arrays import ARRANGEMENTS, DTYPES, FLOATS, SEEDS, arranged, assert_close, sample
from filters import filters

pytestmark = pytest.mark.many_kernels

# Nearly every example of these compiles, and `hal validate` covers the same kernels.
FEW_WHEN_QUICK = (
    settings(max_examples=8) if settings.get_current_profile_name() == "quick" else settings()
)
BATCHES, CHANNELS = st.integers(1, 3), st.sampled_from([1, 2, 3, 5, 17, 70])
FORMS = st.fixed_dictionaries(
    {"transposed": st.booleans(), "patch_order": st.sampled_from(["chw", "hwc"])}
)


def in_form(columns, channels, transposed, patch_order):
    """PyTorch's (N, K, L), rearranged."""
    if patch_order == "hwc":
        by_channel = columns.reshape(len(columns), channels, -1, columns.shape[-1])
        columns = by_channel.swapaxes(1, 2).reshape(columns.shape)
    return columns.swapaxes(1, 2) if transposed else columns


@FEW_WHEN_QUICK
@given(filters(), BATCHES, CHANNELS, DTYPES, ARRANGEMENTS, FORMS, st.booleans(), SEEDS)
def test_im2col_equals_unfold(
    device, shape, batch, channels, dtype, arrangement, form, bias, random
):
    x = sample(random, (batch, channels, *shape.image), dtype)
    expected = in_form(shape.unfold(x), channels, **form)
    if bias:
        last = ((0, 0), (0, not form["transposed"]), (0, form["transposed"]))
        expected = np.pad(expected, np.array(last, int), constant_values=1)
    tensor = arranged(device, x, arrangement)
    columns = hal.ops.im2col(tensor, shape.size, bias=bias, **shape.options, **form)
    np.testing.assert_array_equal(columns.numpy(), expected.astype(dtype), strict=True)
    assert columns.layout.is_contiguous


@given(filters(), BATCHES, CHANNELS, FLOATS | st.just("int32"), ARRANGEMENTS, FORMS, SEEDS)
def test_col2im_is_the_adjoint(device, shape, batch, channels, dtype, arrangement, form, random):
    # Small integers make both sides exact in every dtype.
    x = random.integers(-99, 99, (batch, channels, *shape.image))
    unfolded = in_form(shape.unfold(x), channels, **form)
    y = random.integers(-99, 99, unfolded.shape).astype(dtype)
    tensor = arranged(device, y, arrangement)
    folded = hal.ops.col2im(tensor, shape.image, shape.size, **shape.options, **form).numpy()
    assert (folded.shape, folded.dtype) == (x.shape, dtype)
    assert np.sum(folded.astype(float) * x) == np.sum(y.astype(float) * unfolded)


@FEW_WHEN_QUICK
@given(filters(), BATCHES, CHANNELS, CHANNELS, FLOATS, ARRANGEMENTS, FORMS, SEEDS)
def test_weights_times_columns_is_the_convolution(
    device, shape, batch, channels, count, dtype, arrangement, form, random
):
    shapes = (batch, channels, *shape.image), (count, channels, *shape.size), (count,)
    arrays = [sample(random, one, dtype) for one in shapes]
    x, w, bias = (arranged(device, array, arrangement) for array in arrays)
    weights = hal.ops.reshape_weights(w, bias, **form)
    columns = hal.ops.im2col(x, shape.size, bias=True, **shape.options, **form)
    if form["transposed"]:
        product = hal.ops.matmul(columns, weights).transpose(0, 2, 1)
    else:
        product = hal.ops.matmul(weights, columns)
    assert_close(product, shape.convolve(*arrays).reshape(batch, count, -1))


@st.composite
def convolutions(draw):
    """The geometry, the groups, and the arrays x, w and perhaps a bias."""
    shape, dtype, random = draw(filters()), draw(FLOATS), draw(SEEDS)
    groups, channels, count = draw(
        st.tuples(st.just(1), CHANNELS, CHANNELS | st.just(300))
        | st.tuples(st.integers(2, 3), CHANNELS, CHANNELS)
        | st.tuples(CHANNELS, st.just(1), st.just(1))
    )
    shapes = [
        (draw(BATCHES), groups * channels, *shape.image),
        (groups * count, channels, *shape.size),
        (groups * count,),
    ]
    return shape, groups, [sample(random, one, dtype) for one in shapes[: draw(st.integers(2, 3))]]


@FEW_WHEN_QUICK
@given(convolutions(), ARRANGEMENTS, ARRANGEMENTS, st.booleans())
def test_conv2d_equals_pytorch(device, case, of_x, of_w, frozen):
    shape, groups, (x, *weights) = case
    tensors = [arranged(device, array, of_w) for array in weights]
    tensors = [tensor.freeze() for tensor in tensors] if frozen else tensors
    exact = shape.convolve(x, *weights, groups=groups)
    for algorithm in (None, "im2col", "direct"):
        options = {"groups": groups, "algorithm": algorithm, **shape.options}
        assert_close(hal.ops.conv2d(arranged(device, x, of_x), *tensors, **options), exact)


@given(
    mutually_broadcastable_shapes(
        signature=np.matmul.signature, max_dims=2, max_side=4, min_side=0
    ),
    FLOATS | st.just("int64"),
    ARRANGEMENTS,
    SEEDS,
)
def test_matmul_follows_numpys_rule(device, shapes, dtype, arrangement, random):
    a, b = (sample(random, shape, dtype) for shape in shapes.input_shapes)
    product = hal.ops.matmul(arranged(device, a, arrangement), arranged(device, b, "dense"))
    assert product.dtype == dtype
    tolerance = 1e-18 if dtype == "int64" else None
    assert_close(product, a.astype(float) @ b.astype(float), tolerance)


@given(st.tuples(*[st.sampled_from([1, 7, 97, 300, 1100])] * 3), FLOATS, ARRANGEMENTS, SEEDS)
def test_matmul_across_block_edges(device, sizes, dtype, arrangement, random):
    a, b = sample(random, sizes[:2], dtype), sample(random, sizes[1:], dtype)
    product = hal.ops.matmul(*(arranged(device, one, arrangement) for one in (a, b)))
    assert_close(product, a.astype(float) @ b.astype(float))


@given(filters(), CHANNELS | st.just(300), FLOATS, ARRANGEMENTS, st.booleans(), SEEDS)
def test_mean_equals_the_references(device, shape, channels, dtype, arrangement, counts, random):
    x = sample(random, (2, channels, *shape.image), dtype)
    options = {"kernel_size": shape.size, "count_include_pad": counts, **shape.options}
    ours, exact = (
        result_of(one.kernel("average_pool2d", arranged(one, x, arrangement), **options))
        for one in (device, hal.device("reference"))
    )
    assert_close(ours, exact.astype(float))


def result_of(kernel):
    kernel.run()
    return kernel.outputs[0].numpy()


@pytest.mark.parametrize("arrangement", ["dense", "channels_last"])
@pytest.mark.parametrize(
    ("dtype", "highest"), [("float32", np.nan), ("int8", 127), ("uint64", 2**64 - 1)]
)
def test_maximum_over_a_large_filter(device, random, arrangement, dtype, highest):
    x = sample(random, (1, 20, 9, 300), dtype) - 100
    x[0, 3, 4, 250] = highest
    ours, exact = (
        result_of(one.kernel("max_pool2d", arranged(one, x, arrangement), kernel_size=7, padding=3))
        for one in (device, hal.device("reference"))
    )
    np.testing.assert_array_equal(ours, exact)


@st.composite
def calls(draw):
    """An operator's name, input arrays and options."""
    shape, groups, (x, w, *bias) = draw(convolutions())
    sliding, form = {"kernel_size": shape.size, **shape.options}, draw(FORMS)
    columns = in_form(shape.unfold(x), x.shape[1], **form).astype(x.dtype)
    algorithm = draw(st.sampled_from([None, "direct"]))
    by_name = {
        "conv2d": ([x, w, *bias], {"groups": groups, "algorithm": algorithm, **shape.options}),
        "im2col": ([x], {"bias": bool(bias), **sliding, **form}),
        "col2im": ([columns], {"output_size": shape.image, **sliding, **form}),
        "matmul": ([columns.swapaxes(1, 2)[:, :200], columns[0, :, :200]], {}),
        "reshape_weights": ([w, *bias], form),
        "max_pool2d": ([x], sliding),
        "average_pool2d": ([x], sliding),
        "copy": ([x], {}),
    }
    name = draw(st.sampled_from([*by_name, "conv2d", "conv2d"]))
    return name, *by_name[name]


@FEW_WHEN_QUICK
@given(calls(), ARRANGEMENTS, ARRANGEMENTS, st.data())
def test_any_split_gives_the_wholes_bits_and_writes_nothing_else(
    device, call, source, target, data
):
    name, arrays, options = call
    inputs = [arranged(device, array, source) for array in arrays]
    shape, dtype = device.kernel(name, *inputs, **options).outputs[0].shape, arrays[0].dtype
    # The output is the inside of a larger tensor, whose rim must stay as it is.
    poison = np.full([extent + 2 for extent in shape], 12345, dtype)
    framed, inside = arranged(device, poison, target), (slice(1, -1),) * len(shape)
    kernel = device.kernel(name, *inputs, out=framed[inside], **options)
    kernel.run()
    whole = framed.numpy()[inside]

    parts = [kernel.window]
    for axis in data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1, max_size=3)):
        count = data.draw(st.integers(2, 3))
        parts = [piece for part in parts for piece in part.split(axis, count)]
    framed.write(poison)
    expected = poison.copy()
    for part in data.draw(st.permutations(parts)):
        kernel.run(part)
        expected[inside][part.slices] = whole[part.slices]
        assert framed.numpy().tobytes() == expected.tobytes()
