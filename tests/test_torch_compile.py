"""`torch.compile(backend="hal")`, and PyTorch's programs given to `hal.load`."""

import copy
import gc
import io
import logging
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import hal
from hal.pytorch import backend
from models import model, node
from processes import run_script

pytestmark = pytest.mark.usefixtures("inference")
slow = pytest.mark.slow


@pytest.fixture
def inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def built(monkeypatch):
    """A weak reference to each function that the backend makes."""
    functions = []

    def noting(*arguments, **options):
        functions.append(weakref.ref(function := hal.Function(*arguments, **options)))
        return function

    monkeypatch.setattr(backend, "Function", noting)
    return functions


def compiled(module, device="cpu", **options):
    return torch.compile(module, backend="hal", options={"device": device}, **options)


def agree(function, module, *inputs):
    """Each side gets its own inputs, which must also end up equal."""
    ours, theirs = copy.deepcopy(inputs), copy.deepcopy(inputs)
    torch.testing.assert_close((function(*ours), ours), (module(*theirs), theirs))


def network():
    layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
    layers[1].running_mean.normal_()
    return layers.eval()


def test_module_runs_quietly_on_each_device(device, capfd, caplog):
    module, level = network(), logging.getLogger("torch.onnx").level
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", UserWarning)
        agree(compiled(module, device), module, torch.randn(2, 3, 8, 8))
    assert [x for x in caught if "onnx" in x.filename] == []
    assert [x for x in caplog.records if x.levelno > logging.DEBUG] == []
    assert capfd.readouterr() == ("", "")
    assert logging.getLogger("torch.onnx").level == level


@pytest.mark.parametrize(
    ("how", "graphs"),
    [("dynamic", 1), pytest.param("marked", 1, marks=slow), pytest.param("found", 2, marks=slow)],
)
def test_one_graph_serves_all_sizes(built, how, graphs):
    def f(x, count):
        return x.reshape(x.shape[0] * 2, -1) * torch.tensor([1.0, 2]) + count, x.shape[0] + 1

    function = compiled(f, dynamic=how == "dynamic" or None, fullgraph=True)
    for rows in (3, 5, 9):
        x, count = torch.randn(rows, 4), 7 if how == "marked" else -rows
        if how == "marked":
            torch._dynamo.mark_dynamic(x, 0)
        torch.testing.assert_close(function(x, count), f(x, count))
        assert type(function(x, count)[1]) is int
    assert len(built) == graphs


@slow
def test_sizes_that_the_exporter_assumes_are_guarded():
    def f(x, scale):
        return functional.adaptive_avg_pool2d(x, 2) * scale

    function = compiled(f, dynamic=True)
    for side in (4, 6, 5):
        agree(function, f, torch.randn(2, 3, side, side), side / 7)


def test_changed_weights_are_noticed(built):
    module, x = network(), torch.randn(1, 3, 5, 5)
    function, (convolution, norm, _) = compiled(module), module
    changes = [
        lambda: convolution.weight.mul_(2),
        lambda: convolution.weight.data[1, 2, 0].fill_(3),
        lambda: norm.running_var.add_(1),
        lambda: setattr(convolution.bias, "data", torch.ones(4)),
        lambda: setattr(norm, "bias", nn.Parameter(torch.ones(4))),
        lambda: module.load_state_dict(network().state_dict()),
        lambda: module.load_state_dict(network().state_dict(), assign=True),
    ]
    for count, change in enumerate([lambda: None, *changes], start=1):
        change()
        agree(function, module, x)
        agree(function, module, x)
        assert len(built) == count

    shared = convolution.weight.detach().numpy()
    for value in (1, 2):
        shared[0, 0, 0, 0] = value
        agree(function, module, x)


def test_unchanged_weights_are_not_read_again(monkeypatch):
    module, x = network(), torch.randn(1, 3, 5, 5)
    expected = (function := compiled(module))(x)
    monkeypatch.setattr(backend, "xxh3_128_digest", None)
    assert torch.equal(function(x), expected)


def test_instances_share_a_graph_and_free_their_own_functions(built):
    modules, x = [network(), network()], torch.randn(1, 3, 5, 5)
    for k in (0, 1, 0, 1):
        agree(compiled(modules[k]), modules[k], x)
    assert len(built) == 2
    modules.pop()
    gc.collect()
    assert [one() is None for one in built] == [False, True]


@slow
def test_weight_that_two_graphs_read_is_noticed_by_both():
    with torch.inference_mode():  # Its tensors have no versions.
        module, inputs = nn.Linear(3, 3), [torch.randn(3), torch.randn(2, 3)]
        function = compiled(module)
        for _ in range(2):
            for x in inputs:
                agree(function, module, x)
            module.weight.neg_()


def test_inputs_and_buffers_are_mutated_and_aliases_kept():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.zeros(3))

        def forward(self, x):
            self.total += x.sum(0)
            y = (x.mul_(2) + self.total).T
            return x[0], y, y[1], None

    module, twin = Counter(), Counter()
    function = compiled(module)
    for _ in range(2):
        agree(function, twin, torch.randn(2, 3))
    torch.testing.assert_close(module.total, twin.total)
    row, y, part, _ = function(x := torch.randn(2, 3))
    assert (row.data_ptr(), part.data_ptr()) == (x.data_ptr(), y[1].data_ptr())


def test_strides_are_those_of_eager():
    def f(x, y):
        z = x + 1
        return z, z[:, 1], z.split(2, 2)[1], y * 2, y[1]

    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    y = torch.randn(4, 6)[1:, ::2]
    torch.testing.assert_close(compiled(f)(x, y), f(x, y), check_stride=True)


def test_dtypes_and_empty_tensors():
    def f(tensors):
        return [x * x for x in tensors]

    names = ("float64", "float16", "bfloat16", "int64", "int32", "uint8", "bool")
    tensors = [torch.arange(5).to(getattr(torch, name)) for name in names]
    agree(compiled(f), f, [*tensors, torch.ones(0, 3), torch.tensor(3.0)])


@slow
def test_graph_breaks():
    def f(x):
        y = x.exp()
        return y + 1 if y.sum() > 5 else y[: int(y.argmax())] - 1

    function = compiled(f)
    for x in (torch.ones(3), torch.tensor([-1.0, -2, 0]), torch.tensor([0.0, -2, -1])):
        agree(function, f, x)


@slow
def test_graph_without_results():
    assert compiled(lambda x: (x.sum(), None)[1])(torch.ones(2)) is None


@slow
def test_batch_norm_learns_in_training_mode():
    module = network().train()
    function, twin = compiled(module), copy.deepcopy(module)
    for _ in range(2):
        agree(function, twin, torch.randn(2, 3, 5, 5))
    torch.testing.assert_close(module.state_dict(), twin.state_dict())


@slow
def test_transformer_layer_with_padding():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, activation="gelu").eval()
    function = compiled(layer, dynamic=True, fullgraph=True)
    for length in (5, 7):
        padding = torch.arange(length) >= torch.tensor([[length], [2]])
        agree(function, layer, torch.randn(2, length, 16), None, padding)


@slow
@pytest.mark.parametrize("key_heads", [4, 2])
def test_attention_with_a_row_that_is_all_masked(key_heads):
    def f(query, key, mask):
        return functional.scaled_dot_product_attention(query, key, key, mask, enable_gqa=True)

    mask = torch.ones(3, 3, dtype=torch.bool).tril(-1)
    agree(compiled(f), f, torch.randn(1, 4, 3, 8), torch.randn(1, key_heads, 3, 8), mask)


def test_threads_share_a_module():
    module, inputs = network(), torch.randn(16, 1, 3, 5, 5).unbind()
    function = torch.no_grad()(compiled(module))
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(function, inputs)), list(map(module, inputs)))


def test_precision_is_an_option():
    module, x = nn.Linear(64, 64), torch.randn(8, 64)
    options = {"device": "reference", "precision": "float16"}
    y = torch.compile(module, backend="hal", options=options)(x)
    assert 1e-5 < (y - module(x)).abs().max() < 1e-2


def test_gradients_are_refused_even_after_a_call_without_them():
    function = compiled(nn.Linear(2, 2))
    function(torch.ones(2))
    with torch.enable_grad(), pytest.raises(RuntimeError, match=r"no gradients.*torch\.no_grad"):
        function(torch.ones(2))


@pytest.mark.parametrize(
    ("f", "options", "message"),
    [
        (nn.Dropout(), {}, r"random numbers.*\.eval\(\)"),
        (nn.AvgPool2d(2, divisor_override=3), {}, "divisor_override"),
        (lambda x: torch.fft.rfft(x + 1), {}, "no complex tensors"),
        (lambda x: (x.mT + 1).as_strided((2,), (1,)) * 2, {}, "contiguous"),
        (lambda x: torch.linalg.qr(x)[0], {}, "cannot export this.*linalg_qr"),
        (nn.ReLU(), {"devise": "cpu"}, "'devise'"),
        (nn.ReLU(), {"device": "abacus"}, "abacus"),
    ],
)
def test_refusals_say_why(f, options, message):
    with pytest.raises(RuntimeError, match=message):
        torch.compile(f, backend="hal", options=options)(torch.ones(1, 3, 3))


def test_load_takes_pytorchs_programs():
    module, x = network(), torch.randn(5, 3, 6, 6)
    program = torch.export.export(module, (x[:2],), dynamic_shapes=({0: torch.export.Dim("n")},))
    for source in (program, torch.onnx.export(program, verbose=False)):
        (y,) = hal.load(source, "cpu").evaluate({"input": x.numpy()}).values()
        torch.testing.assert_close(torch.from_numpy(y), module(x))
    with pytest.raises(hal.ArgumentError, match=r"torch\.export\.export, not Sequential"):
        hal.load(module)


def test_load_refuses_a_program_whose_writes_would_be_lost():
    program = torch.export.export(network().train(), (torch.randn(2, 3, 6, 6),))
    with pytest.raises(hal.UnsupportedError, match=r"writes to.*running_mean"):
        hal.load(program)


def test_missing_exporter_names_the_extra(monkeypatch):
    for name in [x for x in sys.modules if x.startswith("torch.onnx._internal.exporter")]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(hal.UnsupportedError, match=r"compute-hal\[torch\]"):
        hal.load(torch.export.export(nn.ReLU(), (torch.ones(2),)))


def test_load_takes_an_open_file_and_imports_no_torch(tmp_path):
    content = model([node("Neg", "x")], {"x": [1]}).SerializeToString()
    assert hal.load(io.BytesIO(content), "reference").evaluate({"x": [1]})["y"] == np.float32(-1)
    (tmp_path / "m.onnx").write_bytes(content)
    with (tmp_path / "m.onnx").open() as text, pytest.raises(hal.ArgumentError, match="'rb'"):
        hal.load(text)
    script = "import sys, hal; hal.load(open('m.onnx', 'rb')); print('torch' in sys.modules)"
    assert run_script(tmp_path, script) == "False"
