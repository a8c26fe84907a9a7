import ctypes.util
import os
import platform

import pytest

import hal
from containers import QUOTAS, enter
from hal.base import parallel as threads
from hal.base.processors import processor_count, thread_count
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


@pytest.mark.parametrize(("membership", "files", "expected"), QUOTAS)
def test_container_limit_is_respected(root, monkeypatch, membership, files, expected):
    enter(monkeypatch, root, membership, files)
    assert thread_count() == expected


@pytest.mark.parametrize(("mask", "quota", "expected"), [(1, "max", 1), (16, "300000", 3)])
def test_compilers_keep_to_the_mask_and_the_quota(root, monkeypatch, mask, quota, expected):
    enter(monkeypatch, root, "0::/", {"cpu.max": f"{quota} 100000"})
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(mask))
    started = []
    monkeypatch.setattr(threads, "start_new_thread", lambda *job: started.append(job))
    assert threads.in_parallel([int] * 40) == [0] * 40
    assert 1 + len(started) == expected


def test_variable_overrides_every_limit(root, monkeypatch):
    monkeypatch.setenv("HAL_NUM_THREADS", " 40 ")
    assert thread_count() == 40
    for bad in ("0", "-1", "many"):
        monkeypatch.setenv("HAL_NUM_THREADS", bad)
        with pytest.raises(hal.ConfigError, match=f"HAL_NUM_THREADS.*'{bad}'"):
            thread_count()


@linux_only
def test_affinity_is_respected(tmp_path):
    script = """
        import os, hal
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(hal.device("cpu").threads)
    """
    assert run_script(tmp_path, script, HAL_NUM_THREADS="") == "1"


@linux_only
@pytest.mark.parametrize("is_opened_first", [False, True])
def test_openmp_that_binds_the_main_thread_leaves_us_every_processor(tmp_path, is_opened_first):
    runtime, everyone = ctypes.util.find_library("gomp"), os.sched_getaffinity(0)
    if not runtime or len(everyone) < 2 or processor_count() < len(everyone):
        pytest.skip("it needs GCC's OpenMP, two processors and no quota")
    script = f"""
    import ctypes, hal
    if {is_opened_first}:
        hal.device("cpu")
    ctypes.CDLL({runtime!r})  # As importing PyTorch does.
    {CONVOLVE}
    import contextlib, time
    before = set(os.listdir("/proc/self/task"))
    convolve()
    workers = set(os.listdir("/proc/self/task")) - before
    for _ in range(1000):  # A worker moves once it has been given its first turn.
        masks = set()
        for worker in workers:
            with contextlib.suppress(ProcessLookupError):  # That one only helped to compile.
                masks.add(len(os.sched_getaffinity(int(worker))))
        if masks == {{cpu.threads}}:
            break
        time.sleep(0.01)
    print(len(os.sched_getaffinity(0)), cpu.threads, *masks)
    """
    printed = run_script(tmp_path, script, OMP_PROC_BIND="true", HAL_NUM_THREADS="")
    assert printed == f"1 {len(everyone)} {len(everyone)}"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sets x86-64's mode")
def test_caller_that_flushes_subnormals_changes_no_result_and_keeps_its_mode(tmp_path):
    script = """
        import ctypes, hal, numpy as np
        from hal_cpu.compiler import Compiler

        source = "void flush(void) { __builtin_ia32_ldmxcsr(0x9fc0); }"  # As PyTorch can.
        x = hal.device("cpu").tensor((tiny := np.ones(1 << 18, np.uint32)).view(np.float32))
        ctypes.CDLL(Compiler.find().build(source)).flush()
        print(*np.unique([(x * 2).numpy().view(np.uint32) for _ in range(20)]))
        print(*np.unique((tiny.view(np.float32) * 2).view(np.uint32)))
    """
    assert run_script(tmp_path, script, HAL_NUM_THREADS=3).split() == ["2", "0"]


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
