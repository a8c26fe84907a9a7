"""Packages that were written for ONNX Runtime, with `hal.ort` in its place."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

from processes import run_script

pytestmark = pytest.mark.slow
PACKAGES = "rapidocr-onnxruntime magika silero-vad opencv-python-headless pyclipper shapely six"
SCRIPTS = {
    "rapidocr": """
import rapidocr_onnxruntime, skimage
lines, _ = rapidocr_onnxruntime.RapidOCR()(skimage.data.page())
words, numbers = [text for _, text, _ in lines], [score for *_, score in lines]
""",
    "magika": """
import magika, pathlib, skimage
files = [json.__file__, sys.executable, pathlib.Path(skimage.data.__file__).with_name("page.png")]
found = magika.Magika().identify_paths([pathlib.Path(x).resolve() for x in files])
words, numbers = [x.output.label for x in found], [x.score for x in found]
""",
    "silero": """
import silero_vad, torch
voice = silero_vad.load_silero_vad(onnx=True)
sound = torch.from_numpy(numpy.load("speech.npy"))
words = silero_vad.get_speech_timestamps(sound, voice)
numbers = voice.audio_forward(sound, 16000)[0].tolist()
""",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, fetched, zoo):
    """With the packages, and two utterances around a pause."""
    folder = tmp_path_factory.mktemp("switching")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
    subprocess.run([*install, *PACKAGES.split()], check=True)
    voice = onnxruntime.InferenceSession(fetched("piper"))
    utterance = voice.run(None, zoo.phonemes(90))[0].ravel()
    np.save(folder / "speech.npy", np.concatenate([utterance, 0 * utterance, utterance]))
    return folder


@pytest.mark.parametrize("package", SCRIPTS)
def test_it_gives_its_usual_answers(folder, package):
    def answers(prologue):
        lines = ["import json, numpy, sys", prologue, SCRIPTS[package]]
        script = "\n".join([*lines, "print(json.dumps([words, list(map(float, numbers))]))"])
        return json.loads(run_script(folder, script, HAL_DEVICE="cpu").splitlines()[-1])

    words, numbers = answers("import hal.ort; sys.modules['onnxruntime'] = hal.ort")
    usual_words, usual_numbers = answers("")
    assert len(words) >= 2
    assert (words, numbers) == (usual_words, pytest.approx(usual_numbers, abs=1e-3))
