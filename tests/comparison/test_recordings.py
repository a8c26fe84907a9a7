import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import hal
from hal.cli import main
from processes import run_python
from skewed import install_skew


@pytest.fixture
def recording(network):
    assert main(["compare", "net.onnx", "--devices", "cpu", "--seed", "5", "--save", "r.npz"]) == 0
    return Path("r.npz")


def save_members(path, manifest, members):
    np.savez(path, **{**members, "manifest": np.frombuffer(json.dumps(manifest).encode(), "u1")})


def test_a_recording_stands_in_for_its_device(network, recording):
    def figures(comparison):
        nodes = [one for one in comparison.measurements if not one.is_fused]
        return [(one.excess, one.index, one.baseline_kernel, one.drift) for one in nodes]

    recorded = hal.compare(network, "reference", against=recording)
    assert recorded.baseline == "recorded cpu:0"
    assert figures(recorded) == figures(hal.compare(network, ["cpu", "reference"], seed=5))


def test_the_same_spec_on_another_machine_is_compared(recording, tmp_path):
    install_skew(tmp_path, "cpu", "problem.out.shape[1] == 7")
    arguments = ["compare", "net.onnx", "--devices", "cpu", "--against", recording, "--json"]
    (fault,) = json.loads(run_python(tmp_path, "-m", "hal", *arguments).stdout)["faults"]
    assert (fault["node_numbers"], fault["baseline"]) == ([2], "recorded cpu:0")


def test_external_weights_make_the_same_model(network, recording):
    onnx.save(network, "split.onnx", save_as_external_data=True, size_threshold=0)
    assert hal.compare("split.onnx", "cpu", against=recording)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "has version 2, and this hal reads 1"),
        ({"format": "other"}, "is not a recording"),
        ({"results": {}}, 'damaged: it has no "a"'),
        ({"methods": {}}, 'damaged: it lacks node "first"'),
        ({"inputs": {"x": "nowhere"}}, "damaged"),
        ({"outputs": None}, "damaged"),
    ],
)
def test_a_changed_manifest_is_refused(network, recording, change, message):
    with np.load(recording) as archive:
        members = dict(archive)
    save_members(recording, json.loads(members["manifest"].tobytes()) | change, members)
    with pytest.raises(hal.FileError, match=message):
        hal.compare(network, "cpu", against=recording)


def test_other_files_are_refused(network, recording):
    Path("cut.npz").write_bytes(recording.read_bytes()[:-100])
    np.savez("plain.npz", x=[1])
    np.savez("pickled.npz", manifest=np.array([{}]))
    for name, message in {"cut": "cannot read", "plain": "not a rec", "pickled": "pickle"}.items():
        with pytest.raises(hal.FileError, match=message):
            hal.compare(network, "cpu", against=f"{name}.npz")


def test_other_weights_and_other_inputs_are_refused(network, recording):
    with pytest.raises(hal.ArgumentError, match="brings its own inputs"):
        hal.compare(network, "cpu", {"x": np.zeros(1)}, against=recording)
    weights = network.graph.initializer[0]
    weights.raw_data = bytes(4) + weights.raw_data[4:]
    with pytest.raises(hal.FileError, match="recorded with another model"):
        hal.compare(network, "cpu", against=recording)
