import numpy as np
import pytest
from hypothesis import given, strategies as st

import hal
from arrays import ARRANGEMENTS, DTYPES, FLOATS, SEEDS, arranged, assert_close, sample
from hal.backend import Elementwise, Problem, Stage
from hal.kernels.portable import build_portable

blur = hal.portable_kernel(
    "blur",
    "out = scale * (src(i, j) + src(i, j + 1));",
    index=("i", "j"),
    inputs=("src",),
    scalars=("scale",),
    fill=0,
)
copy = hal.portable_kernel("copy", "out = x;", inputs=("x",))


@given(FLOATS, ARRANGEMENTS, ARRANGEMENTS, SEEDS)
def test_blur_on_any_dtype_and_strides(compiling_device, dtype, source, target, random):
    x = sample(random, (5, 37), dtype)
    y = arranged(compiling_device, np.zeros_like(x), target)
    blur(out=y, src=arranged(compiling_device, x, source), scale=0.5)
    assert_close(y, 0.5 * (x.astype(float) + np.pad(x[:, 1:], ((0, 0), (0, 1)))))


@given(st.integers(0, 7), DTYPES, ARRANGEMENTS, SEEDS)
@pytest.mark.many_kernels
def test_binder_takes_any_rank(compiling_device, rank, dtype, arrangement, random):
    x = sample(random, (3, 2, 1, 2, 3, 2, 5)[:rank], dtype)
    y = compiling_device.empty(x.shape, dtype)
    copy(out=y, x=arranged(compiling_device, x, arrangement))
    np.testing.assert_array_equal(y.numpy(), x, strict=True)


def test_fill_shape_and_loops(compiling_device):
    source = "for (int k = -1; k <= src_shape[1]; ++k) out += src(i, k);"
    total = hal.portable_kernel("total", source, index="i", inputs="src", fill=100)
    y = compiling_device.empty(3, "int32")
    total(out=y, src=compiling_device.tensor(np.int32([[1, 2], [3, 4]])))
    assert y.numpy().tolist() == [203, 207, 400]


def test_elementwise_body_broadcasts_to_several_outputs_of_their_own_dtypes(compiling_device):
    source = "sum = a + b; less = a < b;"
    both = hal.portable_kernel("both", source, inputs=("a", "b"), outputs=("sum", "less"))
    a, b = np.uint8([[1], [200]]), np.float32([0.5, 100.5])
    sums, less = compiling_device.empty((2, 2), "float64"), compiling_device.empty((2, 2), bool)
    both(a=compiling_device.tensor(a), b=compiling_device.tensor(b), sum=sums, less=less)
    np.testing.assert_array_equal(sums, a + b)
    np.testing.assert_array_equal(less, a < b)


def test_integers_stay_exact(compiling_device):
    shift = hal.portable_kernel("shift", "real y = x; out = y + n;", inputs="x", scalars="n")
    x = compiling_device.tensor([2**62 + 1])
    shift(out=x, x=x, n=2**53 + 1)
    assert x.numpy().tolist() == [2**62 + 2**53 + 2]


@pytest.mark.parametrize(("dtype", "size"), [("float16", 4), ("float32", 4), ("float64", 8)])
def test_real_is_the_compute_type(compiling_device, dtype, size):
    y = compiling_device.empty((), dtype)
    hal.portable_kernel("step", "out = sizeof(real) + sizeof(s);", scalars="s")(out=y, s=0.1)
    assert y.numpy() == 2 * size


def test_return_ends_one_point(compiling_device):
    y = compiling_device.empty(4, "int32")
    hal.portable_kernel("early", "out = 1; if (i % 2) return; out = 2;", index="i")(out=y)
    assert y.numpy().tolist() == [2, 1, 2, 1]


def test_every_half_widens_exactly(compiling_device):
    halves = np.arange(2**16, dtype="uint16").view("float16")
    floats = compiling_device.empty(halves.shape)
    copy(out=floats, x=compiling_device.tensor(halves))
    np.testing.assert_array_equal(floats, halves.astype("float32"))


def test_floats_round_to_the_nearest_even_half(compiling_device):
    exact = np.arange(0x7C00, dtype="uint16").view("float16").astype("float32")
    ties = np.append((exact[:-1] + exact[1:]) / 2, np.float32(65520))
    near = [np.nextafter(ties, np.float32(limit)) for limit in (0, np.inf)]
    floats = np.concatenate([exact, ties, *near, np.float32([1e-40, 1e30, np.inf, np.nan])])
    floats = np.concatenate([floats, -floats])
    halves = compiling_device.empty(floats.shape, "float16")
    copy(out=halves, x=compiling_device.tensor(floats))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(halves, floats.astype("float16"))


def test_subnormals_are_kept(compiling_device):
    x = compiling_device.tensor(np.float32([[1e-40, 1e-40]]))
    y = compiling_device.empty((1, 1))
    blur(out=y, src=x, scale=1.0)
    assert y.numpy() == np.float32(1e-40) * 2 != 0


def test_new_sizes_and_scalars_compile_nothing(compiling_device):
    def run(shape, scale):
        x = compiling_device.tensor(np.ones(shape, "float32"))
        blur(out=compiling_device.empty(shape), src=x, scale=scale)

    run((4, 5), 0.5)
    programs = compiling_device.program_count
    run((1, 300), 2.0)
    assert compiling_device.program_count == programs


def test_configured_kernel_runs_a_sub_window(compiling_device):
    y = compiling_device.tensor(np.zeros((2, 3), "float32"))
    kernel = blur.configure(out=y, src=compiling_device.tensor(np.ones((2, 3), "float32")), scale=1)
    kernel.run(hal.Window((1, 2, 1), (1, 3, 1)))
    assert kernel.name == "blur"
    assert y.numpy().tolist() == [[0, 0, 0], [0, 2, 1]]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda x: {"sclae": 1}, hal.ArgumentError, "takes out, src, scale"),
        (lambda x: {"scale": "1"}, hal.DTypeError, "scale must be a number"),
        (lambda x: {"src": np.ones((2, 2))}, hal.ArgumentError, "not ndarray"),
        (lambda x: {"out": x}, hal.ArgumentError, "overlaps"),
        (lambda x: {"out": x.device.empty(2)}, hal.ShapeError, "index"),
        (lambda x: {"src": x[0]}, hal.ShapeError, r"reads src with 2 indices.*\(2,\)"),
    ],
)
def test_bad_argument_is_refused(compiling_device, change, error, message):
    x = compiling_device.tensor(np.ones((2, 2), "float32"))
    with pytest.raises(error, match=message):
        blur(**{"out": compiling_device.empty((2, 2)), "src": x, "scale": 1, **change(x)})


@pytest.mark.parametrize(
    ("name", "message"),
    [("while", "reserved"), ("a b", "identifier"), ("hal_x", "hal_"), ("out", "twice")],
)
def test_name_that_c_would_reject_is_refused(name, message):
    with pytest.raises(hal.ArgumentError, match=message):
        hal.portable_kernel("bad", "out = 0;", inputs=[name])


@pytest.mark.parametrize("is_indexed", [False, True])
def test_names_may_be_those_of_a_compilers_functions_and_macros(compiling_device, is_indexed):
    inputs = ("mix", "step", "exp", "M_PI", "vload_half")
    scalars = ("length", "linux", "defined", "vec_step", "threadIdx")
    terms = [*(f"{name}(NULL)" if is_indexed else name for name in inputs), *scalars]
    source, index = f"dot = {' + '.join(terms)} + sqrt((real)4);", "NULL" if is_indexed else None
    total = hal.portable_kernel(
        "total", source, index=index, inputs=inputs, outputs="dot", scalars=scalars
    )
    x, y = compiling_device.tensor(np.float16([1, 2])), compiling_device.empty(2)
    total(dot=y, **dict.fromkeys(inputs, x), **dict.fromkeys(scalars, 10))
    assert y.numpy().tolist() == [57, 62]


def test_a_fused_bodys_names_hide_nothing_from_the_next(compiling_device):
    class Scale(Elementwise):
        name, inputs, source = "scale", ("exp", "M_PI"), "out = exp * M_PI;"

        def reference(self, x, factor):
            return x * factor

    x, y = compiling_device.tensor(np.float32([0, 1])), compiling_device.empty(2)
    sigmoid = compiling_device.registry.operators["sigmoid"]()
    stages = (Stage(Scale(), (None, x)), Stage(sigmoid, (None,)))
    build_portable(Problem(Scale(), (x, x), (y,), stages)).run()
    assert_close(y, 1 / (1 + np.exp([0, -1])))


def test_a_native_body_keeps_the_function_that_a_tensor_is_named_after(compiling_device):
    body = "HAL_FOR(0, i) args.out.data[i] = sqrt(args.sqrt.data[i]);"
    root = hal.native_kernel("root", {compiling_device.info.backend: body}, inputs="sqrt")
    y = compiling_device.empty(1)
    root(out=y, sqrt=compiling_device.tensor(np.float32([9])))
    assert_close(y, np.array([3.0]))


def test_fill_cannot_turn_the_bounds_check_off():
    with pytest.raises(hal.ArgumentError, match="fill must be a number"):
        hal.portable_kernel("edge", "out = x(i);", index="i", inputs="x", fill=None)


def test_fill_must_fit_an_integer_input(compiling_device):
    edge = hal.portable_kernel("edge", "out = x(i);", index="i", inputs="x", fill=-np.inf)
    with pytest.raises(hal.ArgumentError, match="fill=-inf"):
        edge(out=compiling_device.empty(1), x=compiling_device.tensor([1]))


def test_device_without_a_compiler_refuses_a_body():
    x = hal.device("reference").tensor([1.0])
    with pytest.raises(hal.UnsupportedError, match="reference:0 cannot compile"):
        copy(out=x, x=x)


@pytest.mark.parametrize("h", [0.25, np.float32(0.25), np.float16(0.25), None])
def test_real_is_a_float_beside_a_float_scalar_or_literal(compiling_device, h):
    out, scalars = compiling_device.empty(4, np.int32), {} if h is None else {"h": h}
    body = f"real x = i * {'h' if scalars else '(real)0.25f'}; out = x * 10;"
    hal.portable_kernel("ramp", body, index="i", scalars=tuple(scalars))(out=out, **scalars)
    assert out.numpy().tolist() == [0, 2, 5, 7]


def test_real_is_an_integer_beside_integers_alone(compiling_device):
    x = compiling_device.tensor(np.array([2**60 + 1]))
    body = "real y = x + n; out = y + 0x1e0; // Not 0.5 more."
    hal.portable_kernel("exact", body, inputs="x", scalars="n")(out=x, x=x, n=2)
    assert x.numpy().tolist() == [2**60 + 483]
