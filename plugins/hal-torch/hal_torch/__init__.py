"""A backend with no compiler. Its memory and its kernels are PyTorch's, on the processor."""

from importlib.metadata import version

import hal
from hal.backend import Backend, Candidate, Registry, hookimpl, host_memory


class TorchBackend(Backend):
    name = "torch"
    api_version = 1

    def devices(self) -> list[hal.DeviceInfo]:
        name = f"PyTorch {version('torch')}"
        return [hal.DeviceInfo(backend=self.name, name=name, memory=host_memory())]

    def open(self, info: hal.DeviceInfo, registry: Registry) -> hal.Device:
        from hal_torch.device import TorchDevice  # Importing PyTorch takes seconds.

        return TorchDevice(info, registry)


@hookimpl
def hal_backends() -> list[Backend]:
    return [TorchBackend()]


@hookimpl
def hal_kernels(device: hal.Device) -> list[Candidate]:
    if device.info.backend != TorchBackend.name:
        return []
    from hal_torch.kernels import candidates

    return candidates()
