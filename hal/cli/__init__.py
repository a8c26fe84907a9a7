"""The `hal` command. Results go to stdout and messages to stderr."""

import importlib
import os
import sys
from collections.abc import Sequence

from hal.base import FileError, HalError
from hal.cli.options import parser as _parser
from hal.cli.output import say_error
from hal.cli.process import Signalled, guard_streams, signals_interrupting
from hal.loading import local_path

_BAD_INPUT, _SIGNALLED, _INTERRUPTED, _PIPE_CLOSED = 2, 128, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return 0 for success, 1 for a failed check or 2 for bad usage or input."""
    guard_streams()
    try:
        with signals_interrupting():
            arguments = _parser().parse_args(argv)
            for name in ("model", "quantised"):  # As a `type=`, its errors would be hidden.
                if (text := getattr(arguments, name, None)) is not None:
                    setattr(arguments, name, local_path(text))
            # The other commands may be run for their exit code alone.
            needs_stdout = arguments.json or (arguments.command == "run" and not arguments.output)
            if needs_stdout and sys.stdout is None:
                raise FileError("cannot write the result: stdout is closed")
            passed = importlib.import_module(f"hal.cli.{arguments.command}").execute(arguments)
            print(end="", flush=True)
    except HalError as error:
        say_error(error)
        return _BAD_INPUT
    except KeyboardInterrupt as stop:
        return _SIGNALLED + stop.args[0] if isinstance(stop, Signalled) else _INTERRUPTED
    except OSError as error:  # Files are reported as HalErrors, which leaves the result's stream.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the flush at exit.
        if isinstance(error, BrokenPipeError):
            return _PIPE_CLOSED
        say_error(error)
        return _BAD_INPUT
    return 0 if passed else 1
