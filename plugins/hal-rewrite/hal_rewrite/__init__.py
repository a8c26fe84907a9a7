"""The two ways to change a model's graph: a rewrite, and a delegate that takes over a region."""

import hal
from hal.backend import Delegate, HostDevice, Rewrite, hookimpl
from hal_rewrite.blas import BLAS
from hal_rewrite.padding import FOLD_PADDING


@hookimpl
def hal_rewrites(device: hal.Device) -> list[Rewrite | Delegate]:
    return [FOLD_PADDING, BLAS] if isinstance(device, HostDevice) else [FOLD_PADDING]
