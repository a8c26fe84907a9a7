"""Work for a sanitizer to watch, and faults for it to find.

python sanitized.py DEVICE WORK [ARGUMENT...]
"""

import ctypes
import runpy
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import hal
from arrays import arranged
from cases import CASES, arrays_for, every_kernel
from hal.backend import HostDevice
from hal.cli.demo_network import INPUT_SHAPE, build_network
from hal.core import pool
from programs import PROGRAMS, check

EXAMPLE = str(Path(__file__).parents[2] / "examples/nms/run.py")
ON_A_GPU = {
    "overrun": "args.out.data[HAL_ITEM_ID + 1] = 0;",
    "race": "HAL_LOCAL int t[64]; t[HAL_LOCAL_ID] = 1; args.out.data[HAL_ITEM_ID] = t[0];",
}
ON_A_PROCESSOR = {
    "overrun": "HAL_FOR(0, i) args.out.data[i + 1] = 0;",
    "local_overrun": "int t[4] = {0}; HAL_FOR(0, i) args.out.data[i] = t[i % 5];",
    "race": "HAL_FOR(0, i) ++args.out.data[i % 2];",
}


def kernels(device, *dtypes):
    """Every candidate of every operator, whole and in parts."""
    names = set()
    for dtype in dtypes or ["float16", "float32", "float64"]:
        for name, inputs, options in CASES:
            tensors = [arranged(device, x, "channels_last") for x in arrays_for(inputs, dtype)]
            for kernel in every_kernel(device, name, tensors, options):
                kernel.run()
                whole = kernel.outputs[0].numpy()
                if kernel.is_parallelisable and len(kernel.window) > 2:
                    for part in kernel.window.split(2, 2):
                        kernel.run(part)
                    np.testing.assert_array_equal(kernel.outputs[0], whole)
                names.add(kernel.name)
            device.trim()
    print(*sorted(names))


def examples(device):
    """With atomics of each kind that meet on few elements."""
    for name in PROGRAMS:
        check(name, device)
    body = "atomic_add(out(0), x); atomic_min(out(1), x); atomic_cas(out(2), 0, 7);"
    for dtype in ("int32", "float32", "int64"):
        x, out = (device.tensor(np.array(one, dtype)) for one in ([-1] * 4096, [0] * 3))
        hal.portable_kernel("meet", body, inputs="x")(x=x, out=out)
        assert out.numpy().tolist() == [-4096, -1, 7]


def conformance(device):
    validation = hal.validate(device)
    assert validation, validation.failures


def callers(device):
    """Threads that share a function, and so contend for the device's own threads."""
    function = hal.load(build_network(), device)
    feeds = {"image": np.random.default_rng(0).normal(size=INPUT_SHAPE).astype(np.float32)}
    (alone,) = function.evaluate(feeds).values()
    with ThreadPoolExecutor(3) as threads:
        for (scores,) in map(dict.values, threads.map(function.evaluate, [feeds] * 30)):
            np.testing.assert_array_equal(scores, alone)


def extension(device):
    with hal.Worker(lambda _: runpy.run_path(EXAMPLE, run_name="__main__"), device) as worker:
        worker.result()


def planted(device, fault):
    on_a_gpu = device.work_groups is not None
    body = (ON_A_GPU if on_a_gpu else ON_A_PROCESSOR)[fault]
    out = device.tensor(np.zeros(64 if on_a_gpu else 1 << 22, np.int32))
    kernel = hal.native_kernel("planted", {device.info.backend: body}, group_size=64)
    for _ in range(1 if on_a_gpu else 10):  # Until two threads take parts at the same time.
        kernel(out=out)
    out.numpy()


def allocate_exactly(device, nbytes):
    libc, address = ctypes.CDLL(None), ctypes.c_void_p()
    assert libc.posix_memalign(ctypes.byref(address), 64, ctypes.c_size_t(nbytes)) == 0
    memory = (ctypes.c_uint8 * nbytes).from_address(address.value)
    weakref.finalize(memory, libc.free, address).atexit = False
    return np.frombuffer(memory, np.uint8)


if __name__ == "__main__":
    # Buffers are as large as asked, so that the first stray byte is out of bounds.
    pool._round_up = lambda nbytes: max(nbytes, 1)
    HostDevice.allocate = allocate_exactly
    spec, work, *arguments = sys.argv[1:]
    globals()[work](hal.device(spec), *arguments)
