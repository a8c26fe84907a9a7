"""Running Python in a process of its own, away from the checkout."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path


def run_python(folder, *arguments, timeout=300, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )


def install_plugin(folder, name, source):
    """Python that runs in this folder finds the plugin as an installed package."""
    (folder / f"{name}.py").write_text(textwrap.dedent(source))
    (metadata := folder / f"{name}-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[hal]\n{name} = {name}\n")


def run_script(folder, script, **environment):
    """What a script prints. It must succeed."""
    done = run_python(folder, "-c", textwrap.dedent(script), **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def cap_memory(gibibytes=3):
    """From now on, this process and each child may map only so much more than it has."""
    import resource  # Windows has none.

    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (gibibytes << 30),) * 2)
