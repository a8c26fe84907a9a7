"""A model that is compiled here, and run by the Python in EMULATED for the target in TARGET."""

import os
import subprocess

import numpy as np
import pytest

import hal
from compiling import classifier, compiled, encoder, images, tokens

SCRIPT = """
import hal, numpy
numpy.save("y.npy", hal.load("model.hal").evaluate(dict(numpy.load("feeds.npz")))["y"])
"""


@pytest.mark.parametrize(
    ("proto", "feeds", "extents"),
    [
        (classifier(), images(2, 3, 20, 31), "batch=2 height=20 width=16:40"),
        (encoder(), tokens(300), "length=1:512"),
    ],
)
def test_it_gives_the_references_answer(tmp_path, proto, feeds, extents):
    options = [f"--target {os.environ['TARGET']}", *(f"--extent {x}" for x in extents.split())]
    compiled(tmp_path, proto, " ".join(options))
    np.savez(tmp_path / "feeds.npz", **feeds)
    done = subprocess.run(
        [os.environ["EMULATED"], "-c", SCRIPT],
        cwd=tmp_path,
        input=b"",
        capture_output=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    exact = hal.load(proto, "reference").evaluate(feeds)["y"]
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), exact, atol=1e-5 * abs(exact).max())
