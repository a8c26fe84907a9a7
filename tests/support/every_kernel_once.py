"""Runs every candidate of every operator on a device, for a sanitizer to watch.

python every_kernel_once.py DEVICE [DTYPE...]
"""

import sys

import numpy as np

import hal
from arrays import arranged
from cases import CASES, arrays_for, every_kernel
from hal.core import pool

# Buffers are as large as asked and never reused, so that the first stray byte is out of bounds.
pool._round_up = lambda nbytes: max(nbytes, 1)

device, names = hal.device(sys.argv[1]), set()
for dtype in sys.argv[2:] or ["float16", "float32", "float64"]:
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
