"""Running Python in a process of its own, away from the checkout."""

import os
import subprocess
import sys
import textwrap


def run_python(folder, *arguments, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


def run_script(folder, script, **environment):
    """What a script prints. It must succeed."""
    done = run_python(folder, "-c", textwrap.dedent(script), **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
