"""List the devices that are present, and say why others are not."""

import argparse
from dataclasses import asdict

from hal.base import DeviceError
from hal.cli.output import print_json, print_table
from hal.plugin.selection import machine
from hal.terminal.text import quoted


def execute(arguments: argparse.Namespace) -> bool:
    here = machine()
    present = here.devices()
    try:
        default, no_default = here.find(None).spec, None
    except DeviceError as error:
        default, no_default = None, str(error)

    if arguments.json:
        print_json(
            default=default,
            devices=[
                {"spec": info.spec, **asdict(info), "dtypes": list(map(str, info.dtypes))}
                for info in present
            ],
            absent=[{"backend": name, "cause": cause} for name, cause in here.absent.items()],
            broken_plugins=[
                {"plugin": one.plugin, "cause": one.cause} for one in here.plugins.faults
            ],
        )
        return True
    rows = []
    for info in present:
        floats = " ".join(str(dtype.itemsize * 8) for dtype in info.dtypes if dtype.kind == "f")
        remark = "default" if info.spec == default else ""
        rows.append([info.spec, info.name, f"{info.memory / 2**30:.1f} GiB", floats, remark])
    print_table(["device", "name", "memory", "floats", ""], rows)
    remarks = [f"{name} is absent: {cause}" for name, cause in here.absent.items()]
    remarks += map(str, here.plugins.faults)
    remarks += [f"there is no default: {no_default}"] if no_default else []
    for remark in remarks:
        print(f"\n{quoted(remark)}")
    return True
