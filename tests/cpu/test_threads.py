import os

import pytest

import hal
from hal.core.processors import thread_count
from processes import run_script

linux_only = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")

CONVOLVE = """
    import hashlib, os, threading
    import hal, numpy as np

    cpu, random = hal.device("cpu"), np.random.default_rng(0)
    x, w = (cpu.tensor(random.normal(size=s)) for s in [(2, 16, 30, 30), (70, 16, 3, 3)])

    def convolve():
        return hashlib.sha256(hal.ops.conv2d(x, w).numpy().tobytes()).hexdigest()

    def threads():
        return len(os.listdir("/proc/self/task"))
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A file system to put control groups in, on a machine with 16 processors."""
    monkeypatch.delenv("HAL_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16), raising=False)
    return tmp_path


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "800000 100000"}, 2),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        (
            "3:cpu,cpuacct:/x",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            1,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_container_limit_is_respected(root, membership, files, expected):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": membership, **contents}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    assert thread_count(root) == expected


def test_variable_overrides_every_limit(root, monkeypatch):
    monkeypatch.setenv("HAL_NUM_THREADS", " 40 ")
    assert thread_count(root) == 40
    for bad in ("0", "-1", "many"):
        monkeypatch.setenv("HAL_NUM_THREADS", bad)
        with pytest.raises(hal.ConfigError, match=f"HAL_NUM_THREADS.*'{bad}'"):
            thread_count(root)


@linux_only
def test_affinity_is_respected(tmp_path):
    script = """
        import os, hal
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(hal.device("cpu").threads)
    """
    assert run_script(tmp_path, script, HAL_NUM_THREADS="") == "1"


@linux_only
def test_number_of_threads_changes_no_bit(tmp_path):
    script = f"""{CONVOLVE}
    before = threads()
    (digest,) = {{convolve() for _ in range(50)}}
    print(threads() - before, digest)
    """
    runs = [run_script(tmp_path, script, HAL_NUM_THREADS=count).split() for count in (1, 2, 7)]
    assert [started for started, _ in runs] == ["0", "1", "6"]
    assert len({digest for _, digest in runs}) == 1


@linux_only
def test_child_forked_in_the_middle_of_a_run_starts_its_own_workers(tmp_path):
    script = f"""{CONVOLVE}
    expected, stop = convolve(), threading.Event()

    def keep_busy():
        while not stop.is_set():
            convolve()

    threading.Thread(target=keep_busy).start()
    statuses = set()
    for _ in range(20):
        if not os.fork():
            os._exit(0 if convolve() == expected and threads() == 3 else 1)
        statuses.add(os.wait()[1])
    stop.set()
    print(statuses)
    """
    assert run_script(tmp_path, script, HAL_NUM_THREADS=3) == "{0}"


def test_caller_with_a_small_stack_runs_a_convolution(tmp_path):
    script = f"""{CONVOLVE}
    expected = convolve()
    threading.stack_size(128 * 1024)
    threading.Thread(target=lambda: print(convolve() == expected)).start()
    """
    assert run_script(tmp_path, script, HAL_NUM_THREADS=1) == "True"
