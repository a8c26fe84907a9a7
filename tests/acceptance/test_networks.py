import os

import numpy as np
import onnxruntime
import pytest

import hal

EGYPTIAN_CAT = 285


def top_five(logits):
    return np.argsort(-logits[0])[:5].tolist()


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("name", ["resnet18", "resnet50", "mobilenetv2"])
def test_network_agrees_with_onnx_runtime(device, exported, name, exporter):
    path, cat = exported(exporter) / f"{name}.onnx", np.load(exported(exporter) / "photo.npy")
    function, session = hal.load(path, device), onnxruntime.InferenceSession(path)
    for images in (cat, np.concatenate([cat, cat[..., ::-1], -cat])):
        ours = function.evaluate({"image": images})["logits"]
        (theirs,) = session.run(None, {"image": images})
        distance = np.abs(ours - theirs).max() / np.abs(theirs).max()
        print(f"{device.info.spec}, {name}, batch {len(images)}: {distance:.1e}")
        assert distance <= 1e-4
        assert top_five(ours) == top_five(theirs)
    # Different pictures give different scores, so agreeing on them means something.
    assert np.abs(ours[0] - ours[2]).max() > 0.01 * np.abs(ours).max()
    is_trained = name != "mobilenetv2" and os.environ.get("HF_HUB_OFFLINE") != "1"
    assert not is_trained or top_five(ours)[0] == EGYPTIAN_CAT
