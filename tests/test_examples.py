import numpy as np
import pytest
import torch

import hal
from programs import PROGRAMS, check, example


@pytest.mark.parametrize("name", PROGRAMS)
def test_example_agrees_with_numpy_or_scipy(compiling_device, name):
    check(name, compiling_device)


@pytest.mark.many_kernels
def test_layers_kernels_agree_with_autograd(compiling_device, random):
    layer, arrays = example("torch_layer"), random.uniform(0.5, 2, (3, 37))
    x, a, grad_y = map(compiling_device.tensor, arrays)
    y, grad_x, grad_a = (compiling_device.empty(37, np.float64) for _ in range(3))
    layer.forward(x=x, a=a, y=y)
    layer.backward(x=x, a=a, grad_y=grad_y, grad_x=grad_x, grad_a=grad_a)
    their_x, their_a = (torch.tensor(one, requires_grad=True) for one in arrays[:2])
    theirs = their_x + torch.sin(their_a * their_x) ** 2 / their_a
    theirs.backward(torch.tensor(arrays[2]))
    for ours, expected in [(y, theirs.detach()), (grad_x, their_x.grad), (grad_a, their_a.grad)]:
        np.testing.assert_allclose(ours, expected, rtol=1e-12, atol=1e-14)


def test_layer_learns():
    assert example("torch_layer").train(1) > 0.1
    assert example("torch_layer").train() < 1e-3


def test_layer_passes_opcheck():
    x, a = torch.randn(5, 3, requires_grad=True), torch.rand(3).add(0.5).requires_grad_()
    report = torch.library.opcheck(example("torch_layer").snake, (x, a))
    assert set(report.values()) == {"SUCCESS"}


def test_scattering_operator_shares_memory_and_has_a_gradient():
    common = {"index": "i", "scalars": "gain"}
    add = hal.portable_kernel(
        "add", "atomic_add(y(bin(i)), gain * x(i));", inputs=("x", "bin"), outputs="y", **common
    )
    take = hal.portable_kernel(
        "take",
        "grad_x = gain * grad_y(bin(i));",
        inputs=("grad_y", "bin"),
        outputs="grad_x",
        **common,
    )
    made = []

    def allocate(x, bin, gain):
        made.append(x.new_full((3,), torch.nan))
        return made[-1]

    pooled = hal.torch_operator("tests::pooled", add, backward=take, allocate=allocate)
    x, bins = torch.arange(8.0)[::2].requires_grad_(), torch.tensor([2, 0, 2, 2])
    y = pooled(x, bins, 0.5)
    assert (y.tolist(), y.data_ptr()) == ([1, 0, 5], made[0].data_ptr())
    y.backward(torch.tensor([10.0, 20.0, 30.0]))
    assert x.grad.tolist() == [15, 5, 15, 15]
    assert set(torch.library.opcheck(pooled, (x, bins, 0.5)).values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("name", "backward", "message"),
    [("plain", "grad_out", "namespace"), ("tests::bad", "grad", "has grad, where it may have")],
)
def test_operator_that_does_not_fit_is_refused(name, backward, message):
    forward = hal.portable_kernel("f", "out = x;", inputs="x")
    gradient = hal.portable_kernel("g", f"grad_x = {backward};", inputs=backward, outputs="grad_x")
    with pytest.raises(hal.ArgumentError, match=message):
        hal.torch_operator(name, forward, backward=gradient)


def test_argument_named_as_a_python_keyword_is_refused():
    kernel = hal.portable_kernel("f", "out = x * lambda;", inputs="x", scalars="lambda")
    with pytest.raises(hal.ArgumentError, match="'lambda'; rename it"):
        hal.torch_operator("tests::keyword", kernel)
