"""Real networks on the simulated card, with default settings."""

import json
import math

import numpy as np
import onnx
import pytest

import hal
from processes import run_python

pytestmark = pytest.mark.slow
simulated_card = pytest.importorskip("cards", exc_type=ImportError).simulated_card

PRODUCTS = ("conv2d", "matmul", "hal_integer_conv2d", "hal_packed_matmul", "hal_attention")
REDUCTIONS = ("reduce_", "hal_row_fusion", "arg_max", "hal_cumulative")
LARGE = 4096  # Elements that one thread would read.


def slow_steps(folder, path, feeds, precision="float32"):
    """What `hal inspect --plan` shows on a kernel that leaves the card idle."""
    np.savez(inputs := folder / "inputs.npz", **feeds)
    command = ["-m", "hal", "inspect", path, "--plan", "--json", "--input", inputs]
    options = ["--device", "cuda", "--precision", precision]
    done = run_python(folder, *command, *options, HAL_CUDA_SIMULATE="sm_90")
    assert done.returncode == 0, done.stderr
    steps = json.loads(done.stdout)["plan"]["steps"]
    assert any(step["operator"] in PRODUCTS for step in steps)

    def is_slow(step):
        is_plain = step["kernel"].endswith((".portable", ".columns", ".loops", ".terms"))
        if not is_plain or not step["operator"].startswith(REDUCTIONS):
            return is_plain and step["operator"] in PRODUCTS
        extents = [n for x in step["reads"] for n in x["shape"]]
        return not all(isinstance(n, int) for n in extents) or math.prod(extents) >= LARGE

    return [(step["kernel"], step["nodes"]) for step in steps if is_slow(step)]


def relative_error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.mark.parametrize("form", ["float32", "float16", "int8"])
@pytest.mark.parametrize("network", ["resnet18", "mobilenetv2", "minilm"])
def test_network_agrees_with_cpu_on_tuned_kernels(zoo, fetched, tmp_path, network, form):
    is_text = network == "minilm"
    feeds = zoo.typed_tokens(2, 24) if is_text else zoo.photographs("rocket")[0]
    path = fetched(network + ("-dynamic" if is_text else "-qdq") * (form == "int8"))
    precision = "float16" if form == "float16" else "float32"

    def result(path, device, precision="float32"):
        with hal.load(path, device, precision=precision) as function:
            return function.evaluate(feeds)[function.outputs[0].name]

    ours, theirs = (result(path, one, precision) for one in (simulated_card("sm_90"), "cpu"))
    error = relative_error(ours, theirs)
    # Two orders of sums round to float16 independently, and so may be √2 of their error apart.
    own = relative_error(theirs, result(fetched(network), "cpu"))
    print(f"{network} in {form}: {error:.2g} from cpu, which is {own:.2g} from float32")
    assert error <= max(1e-5, own * (1.5 if form == "float16" else 0.01))
    assert not slow_steps(tmp_path, path, feeds, precision)


@pytest.mark.parametrize("name", ["smollm2", "smollm2-4bit"])
def test_four_tokens_agree_with_cpu_on_tuned_kernels(zoo, fetched, tmp_path, name):
    # Rounding to int8 would turn a difference in the last bit into a whole level.
    nodes = onnx.load(fetched(name)).graph.node
    unrounded = [node.name for node in nodes if node.op_type == "MatMulNBits"]

    def generate(device):
        words, seen, logits = np.array([[504, 3575, 282, 4649, 314, 260, 2240, 282, 28]]), 0, []
        with hal.load(fetched(name), device, state=zoo.CACHE, keep_float32=unrounded) as decoder:
            for _ in range(4):
                outputs = decoder.evaluate(zoo.continuation(words, seen), outputs=["logits"])
                logits.append(outputs["logits"][0, -1])
                seen, words = seen + words.shape[1], logits[-1].argmax().reshape(1, 1)
        return np.array(logits)

    ours, theirs = generate(simulated_card("sm_90")), generate("cpu")
    print(f"{name}: {relative_error(ours, theirs):.2g} from cpu")
    np.testing.assert_array_equal(ours.argmax(-1), theirs.argmax(-1))
    assert relative_error(ours, theirs) < 1e-5
    cache = {name: np.zeros((1, 3, 200, 64), "f") for name in zoo.CACHE.values()}
    step = zoo.continuation(np.array([[1]]), 200) | cache
    assert not slow_steps(tmp_path, fetched(name), step)
