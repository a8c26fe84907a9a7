import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
import skimage
from PIL import Image

import hal
from processes import run_python
from skewed import install_skew

NETWORKS = ["resnet18", "resnet50", "mobilenetv2"]
EGYPTIAN_CAT = 285


def top_five(logits):
    return np.argsort(-logits[0])[:5].tolist()


@pytest.mark.parametrize(
    "exporter", ["dynamo", pytest.param("torchscript", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x != "resnet18")) for x in NETWORKS]
)
def test_network_agrees_with_onnx_runtime(device, exported, name, exporter):
    folder = exported(exporter, name)
    path, cat = folder / f"{name}.onnx", np.load(folder / "photo.npy")
    function, session = hal.load(path, device), onnxruntime.InferenceSession(path)
    for images in (cat, np.concatenate([cat, cat[..., ::-1], -cat])):
        ours = function.evaluate({"image": images})["logits"]
        (theirs,) = session.run(None, {"image": images})
        distance = np.abs(ours - theirs).max() / np.abs(theirs).max()
        print(f"{device.info.spec}, {name}, batch {len(images)}: {distance:.1e}")
        assert distance <= 1e-4
        assert top_five(ours) == top_five(theirs)
    # Different images give different scores, so agreeing on them means something.
    assert np.abs(ours[0] - ours[2]).max() > 0.01 * np.abs(ours).max()
    is_trained = name != "mobilenetv2" and os.environ.get("HF_HUB_OFFLINE") != "1"
    assert not is_trained or top_five(ours)[0] == EGYPTIAN_CAT


@pytest.mark.skipif(os.environ.get("HF_HUB_OFFLINE") == "1", reason="the weights are seeded")
def test_photographs_are_classified_with_the_imagenet_preset(compiling_device, exported, tmp_path):
    for name in ("cat.jpg", "cat.png"):
        Image.fromarray(skimage.data.chelsea()).save(tmp_path / name)
    command = ["-m", "hal", "run", exported("dynamo") / "resnet18.onnx", "--preset", "imagenet"]
    options = ["--input", ".", "--json", "--device", compiling_device.info.spec]
    done = run_python(tmp_path, *command, *options)
    assert done.returncode == 0, done.stderr
    best = [json.loads(line)["outputs"][0]["top"][0]["index"] for line in done.stdout.splitlines()]
    assert best == [EGYPTIAN_CAT] * 2


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_compare_raises_no_alarm(compiling_device, exported, name):
    folder = exported("dynamo", name)
    baseline = "reference" if compiling_device.info.backend == "cpu" else "cpu"
    inputs = {"image": np.load(folder / "photo.npy")}
    comparison = hal.compare(folder / f"{name}.onnx", [baseline, compiling_device], inputs)
    worst = max(comparison.measurements, key=lambda one: one.excess)
    print(
        f"{compiling_device.info.spec}, {name}: {worst.excess:.2f} of the tolerance, {worst.kernel}"
    )
    assert comparison
    assert sum("conv2d" in one.kernel for one in comparison.measurements) >= 3 * 20


@pytest.mark.slow
def test_compare_names_a_planted_error_and_no_other(compiling_device, exported, tmp_path):
    spec, backend = compiling_device.info.spec, compiling_device.info.backend
    path, shape = exported("dynamo") / "resnet18.onnx", (256, 128, 3, 3)
    graph = onnx.load(path, load_external_data=False).graph
    (weights,) = [one.name for one in graph.initializer if tuple(one.dims) == shape]
    (culprit,) = [one.name for one in graph.node if weights in one.input]
    install_skew(tmp_path, backend, f"problem.inputs[1].shape == {shape}")

    devices = ["--devices", f"{'reference' if backend == 'cpu' else 'cpu'},{spec}"]
    for files in ([path, "--reproducer", "one"], ["one/model.onnx", "--input", "one/inputs.npz"]):
        done = run_python(tmp_path, "-m", "hal", "compare", *files, *devices, "--json")
        assert done.returncode == 1, done.stderr
        assert [fault["nodes"] for fault in json.loads(done.stdout)["faults"]] == [[culprit]]
    assert len(onnx.load(tmp_path / "one/model.onnx").graph.node) == 1


def test_eight_threads_get_the_bits_of_a_serial_run(compiling_device, exported, random):
    batches = [random.standard_normal((1 + k % 3, 3, 224, 224), np.float32) for k in range(8)]
    together = threading.Barrier(8)

    def evaluate(images):
        return function.evaluate({"image": images})["logits"].tobytes()

    def serve(images):
        together.wait()
        return {evaluate(images) for _ in range(3)}

    with hal.load(exported("dynamo") / "resnet18.onnx", compiling_device) as function:
        with ThreadPoolExecutor(8) as threads:
            concurrent = list(threads.map(serve, batches))
        assert concurrent == [{evaluate(images)} for images in batches]
    assert len(set.union(*concurrent)) == 8
