"""Against worker processes on localhost. One test, so that xdist starts only one cluster."""

import os
from pathlib import Path
from unittest import mock

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import hal
from hal.cli import main
from photos import read_results, save_classifier, save_images, scores


@pytest.fixture
def client(tmp_path):
    with (
        mock.patch.dict(os.environ),  # Dask sets its workers' variables in this process.
        LocalCluster(
            n_workers=2,
            threads_per_worker=3,
            processes=True,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=tmp_path / "dask",
            memory_limit=None,
            preload="watched_worker",
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def loaders(model):
    return sorted(map(int, Path(f"{model}.loads").read_text().split()))


@pytest.mark.slow
def test_cluster_gives_the_local_results_though_a_worker_dies(
    client, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)  # Which is not the workers' folder.
    save_classifier("net.onnx")
    samples = save_images("photos", 1000)
    Path("photos/0333 broken.png").write_text("not an image")
    command = ["run", "net.onnx", "--input", "photos", "--device", "cpu", "--output"]
    on_cluster = ["--scheduler", client.scheduler.address]
    assert main([*command, "here.jsonl"]) == 1
    values = [one["outputs"][0]["values"] for one in read_results("here.jsonl")]
    np.testing.assert_allclose(values, scores(samples), atol=1e-5)
    capsys.readouterr()

    first = set(client.run(os.getpid).values())
    assert main([*command, "there.jsonl", *on_cluster]) == 1
    assert "0333 broken.png: it is damaged" in capsys.readouterr().err
    assert Path("there.jsonl").read_text() == Path("here.jsonl").read_text()
    assert loaders("net.onnx") == sorted(first)

    whole = Path("here.jsonl").read_text()
    Path("resumed.jsonl.partial").write_text(whole[: len(whole) * 9 // 10])
    Path("photos/0100.png.fatal").touch()
    assert main([*command, "resumed.jsonl", "--resume", *on_cluster]) == 1
    Path("photos/0100.png.fatal").unlink()  # No worker has read that image again.
    assert Path("resumed.jsonl").read_text() == whole

    Path("photos/0500.png.fatal").touch()
    assert main([*command, "killed.jsonl", *on_cluster]) == 1
    assert not Path("photos/0500.png.fatal").exists()
    assert Path("killed.jsonl").read_text() == Path("here.jsonl").read_text()

    # The worker that took the dead one's place loads the model, and the other still has it.
    client.wait_for_workers(2, timeout=120)
    last = client.run(os.getpid)
    assert len(set(last.values()) - first) == 1
    for address, rows in zip(last, [90, 110], strict=True):  # So that they share no task.
        y = hal.map_model("net.onnx", {"x": da.from_array(samples, (rows, 3, 4, 6))}, "cpu")["y"]
        np.testing.assert_array_equal(y.compute(workers=[address]), np.float32(values))
    assert loaders("net.onnx") == sorted({*first, *last.values()})

    capsys.readouterr()
    assert main([*command, "here.jsonl", *on_cluster, "--device", "tpu"]) == 2
    assert "on a worker: the device 'tpu' is not present" in capsys.readouterr().err
    assert len(read_results("here.jsonl")) == 1000
