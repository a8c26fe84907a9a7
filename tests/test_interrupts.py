"""Wherever Ctrl-C lands in a call, any thread can go on with right values, and close."""

from pathlib import Path

import pytest

import hal
from processes import run_python, run_script

TESTS = Path(__file__).parent


@pytest.mark.parametrize(
    ("scene", "tries"),
    [
        ("evaluating", 1000),
        ("counting", 500),
        *(
            pytest.param(scene, 5000, marks=pytest.mark.slow)
            for scene in ("evaluating", "counting", "planning", "extending")
        ),
    ],
)
def test_signals_at_random_moments_leave_nothing_broken(tmp_path, scene, tries):
    if scene == "extending":
        hal.build_extension(TESTS / "extension/probe.c", tmp_path / "probe.so", backend="cpu")
    done = run_python(tmp_path, TESTS / "support/interrupts.py", scene, tries, HAL_DEVICE="cpu")
    assert (done.returncode, done.stdout) == (0, f"{tries}\n"), done.stderr[-5000:]


def test_forked_child_keeps_its_own_locks_and_finds_the_others_free(tmp_path):
    script = """
        import os, threading
        from hal.backend import Lock
        ours, theirs, taken = Lock(), Lock(), threading.Event()

        def hold():
            with theirs:
                taken.set()
                threading.Event().wait()

        threading.Thread(target=hold, daemon=True).start()
        taken.wait()
        with ours:
            child = os.fork()
        if child:
            raise SystemExit(os.wait()[1] != 0)
        print(ours.acquire(blocking=False), theirs.acquire(blocking=False))
    """
    assert run_script(tmp_path, script) == "True True"


def test_signal_leaves_a_lock_held_as_often_as_it_was_before(tmp_path):
    script = """
        import random, signal, pytest
        from hal.backend import Lock
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        free, held = Lock(), Lock()

        def spin():
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-4))
            while True:
                with free, held:
                    pass

        with held:
            for _ in range(2000):
                pytest.raises(KeyboardInterrupt, spin)
        for lock in (free, held):
            print(pytest.raises(RuntimeError, lock.release).value)
    """
    assert run_script(tmp_path, script).splitlines() == ["cannot release un-acquired lock"] * 2
