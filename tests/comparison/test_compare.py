import json
import shlex
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest

import hal
from hal.cli import main
from hal.reference import ReferenceKernel
from hal.runtime.plan import Plan
from models import model, node, onnx_runtime
from processes import run_python
from skewed import install_skew

FAULTY = "<script>alert(1)</script>"
SEVEN_FILTERS = "problem.out.shape[1] == 7"


def command(line):
    return run_python(Path.cwd(), "-m", "hal", *shlex.split(line))


@pytest.mark.many_kernels
def test_a_device_agrees_with_the_reference(compiling_device, network):
    comparison = hal.compare(network, ["reference", compiling_device])
    assert comparison
    nodes = [one for one in comparison.measurements if not one.is_fused]
    assert [one.node_numbers for one in nodes] == [(number,) for number in range(11)]
    assert 0 < max(one.excess for one in nodes) < 1
    assert (2, 4) in [one.node_numbers for one in comparison.measurements if one.is_fused]
    assert comparison.distances[compiling_device.info.spec]["y"] < 1e-5


def test_random_inputs_follow_the_seed(network):
    def worst(seed):
        return hal.compare(network, ["reference", "cpu"], seed=seed).measurements[0].value

    assert worst(1) == worst(1) != worst(2)


def test_nan_and_empty_inputs_raise_no_alarm(network):
    x = np.ones((1, 3, 12, 10), np.float32)
    x[0, 0, 0, :2] = np.nan, np.inf
    assert hal.compare(network, ["reference", "cpu"], {"x": x})
    assert hal.compare(network, ["reference", "cpu"], {"x": x[:0]})


@pytest.mark.parametrize(
    ("nodes", "x", "w"),
    [
        ([node("Mul", "x x", "t"), node("Div", "t w")], np.float16([300, 2]), np.float16(300)),
        ([node("Exp", "x", "t"), node("Mul", "t w")], np.float32([90, 1]), np.float32(1e-10)),
        ([node("MatMul", "x w")], np.float32([[3e38, 3e38, -3e38]]), np.ones((3, 1), "f")),
        ([node("MatMul", "x w")], np.full((1, 4096), 0.1, "f"), np.full((4096, 2), 0.02, "f")),
        ([node("AveragePool", "x", kernel_shape=[56, 56])], np.full((1, 1, 56, 56), 0.7, "f"), 0),
    ],
)
@pytest.mark.many_kernels
def test_overflow_on_the_way_and_equal_terms_raise_no_alarm(compiling_device, nodes, x, w):
    dtype = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    proto = model(nodes, {"x": x.shape}, weights={"w": w}, dtype=dtype)
    assert hal.compare(proto, ["reference", compiling_device], {"x": x})


def test_a_device_is_not_compared_with_itself(network):
    with pytest.raises(hal.ArgumentError, match="each of these devices is cpu:0"):
        hal.compare(network, ["cpu", hal.device("cpu")])


@pytest.mark.parametrize("devices", ["reference,cpu", "cpu,reference"])
def test_the_node_that_causes_an_error_is_told_from_its_heirs(network, tmp_path, devices):
    install_skew(tmp_path, "cpu", SEVEN_FILTERS)
    done = command(f"compare net.onnx --devices {devices} --json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["passed"]) == (1, False)
    (fault,) = result["faults"]
    assert fault["nodes"] == [FAULTY]
    assert "conv2d.skewed" in (fault["kernel"], fault["baseline_kernel"])
    heir = next(one for one in result["measurements"] if one["nodes"] == ["third"])
    assert heir["error"] < 1e-5 < 1e-4 < heir["drift"]


def test_the_printed_command_reproduces_the_fault_alone(network, tmp_path):
    install_skew(tmp_path, "cpu", SEVEN_FILTERS)
    printed = command("compare net.onnx --devices cpu,reference").stdout
    assert f'The first fault is node "{FAULTY}" (Conv)' in printed
    assert "cpu:0 is further from the exact value" in printed
    alone = command(printed.splitlines()[-1].strip().removeprefix("hal "))
    assert alone.returncode == 1
    assert FAULTY in alone.stdout

    reproducer = onnx.load("net-reproducer/model.onnx")
    onnx.checker.check_model(reproducer, full_check=True)
    assert [one.name for one in reproducer.graph.node] == [FAULTY]
    with np.load("net-reproducer/inputs.npz") as inputs:
        assert onnx_runtime(reproducer, dict(inputs))["c"].shape == (1, 7, 12, 10)
        assert hal.compare(reproducer, ["reference", "cpu"], dict(inputs))  # Without the plugin.


def test_a_fault_of_the_fused_kernel_alone_is_found(network, tmp_path):
    install_skew(tmp_path, "cpu", f"{SEVEN_FILTERS} and problem.epilogue")
    for files in ("net.onnx --reproducer small", "small/model.onnx --input small/inputs.npz"):
        done = command(f"compare {files} --devices reference,cpu --json")
        (fault,) = json.loads(done.stdout)["faults"]
        assert (fault["is_fused"], fault["nodes"]) == (True, [FAULTY, "active"])


def test_a_replay_that_differs_from_its_kernels_is_found(monkeypatch, tmp_path):
    start = Plan.start

    def careless(plan, *arguments):
        start(plan, *arguments)
        out = plan.outputs["y"]
        out.write(out.numpy() * np.float32(1.001))

    monkeypatch.setattr(Plan, "start", careless)
    comparison = hal.compare(model([node("Exp", "x")], {"x": [3]}), "cpu")
    assert [one.kernel for one in comparison.faults] == ["the replay"]
    with pytest.raises(hal.ArgumentError, match="no faulty node"):
        comparison.write_reproducer(tmp_path)


@pytest.mark.parametrize("method", ["__init__", "enqueue"])
@pytest.mark.parametrize("option", ["--save", "--against"])
def test_a_kernel_that_raises_is_an_error_of_its_device(
    network, monkeypatch, capsys, option, method
):
    hal.compare(network, "reference").save("run.npz")
    monkeypatch.setattr(ReferenceKernel, method, lambda *_: 1 / 0)
    assert main(["compare", "net.onnx", "--devices", "reference", option, "run.npz"]) == 2
    message = 'hal: node "first" (Conv): reference:0 raised ZeroDivisionError: division by zero\n'
    assert capsys.readouterr().err == message


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_keeps_names_as_text(network, tmp_path):
    install_skew(tmp_path, "cpu", SEVEN_FILTERS)
    assert command("compare net.onnx --devices reference,cpu --report page.html").returncode == 1
    page = Page("page.html")
    assert "1 fault in" in page.text
    assert f'node "{FAULTY}" (Conv)' in page.text
    assert {"svg", "rect", "polyline"} <= page.tags
    assert "script" not in page.tags
    assert page.attributes.isdisjoint({"src", "href"})


@pytest.mark.parametrize("shape", [(), (3,), (0, 2)])
def test_the_report_takes_any_shape(tmp_path, shape):
    comparison = hal.compare(model([node("Exp", "x")], {"x": shape}), ["reference", "cpu"])
    comparison.write_report(tmp_path / "page.html")
    assert "No fault" in Page(tmp_path / "page.html").text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--devices cpu,CPU", "nothing to compare cpu:0 with"),
        ("--devices cpu,tpu", "'tpu' is not present"),
        ("--devices reference,cpu --seed -1", "seed"),
        ("--devices reference,cpu --report none/page.html", "cannot write"),
        ("--report .", "it is a folder"),
        ("--save ./net.onnx", "also reads it"),
        ("--against r.npz --report r.npz", "also reads it"),
        ("--input inputs.npz --reproducer .", "also reads it"),
        ("--save out --report out", "also writes another result to it"),
    ],
)
def test_bad_usage_exits_2(network, tmp_path, capsys, arguments, message):
    np.savez(tmp_path / "inputs.npz", x=np.zeros(1))
    assert main(["compare", "net.onnx", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
