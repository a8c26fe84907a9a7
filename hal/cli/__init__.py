"""The `hal` command. Results go to stdout and messages to stderr."""

import importlib
import io
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from hal.base import FileError, HalError
from hal.cli.options import parser as _parser
from hal.cli.output import say_error
from hal.loading import local_path

_BAD_INPUT, _SIGNALLED, _INTERRUPTED, _PIPE_CLOSED = 2, 128, 130, 141
_STDERR = 2
_ENDINGS = [one for one in signal.Signals if one.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]
_ECHO_SECONDS = 1  # `timeout` signals a process and then its group, and so sends each signal twice.


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return 0 for success, 1 for a failed check or 2 for bad usage or input."""
    _guard_streams()
    try:
        with _signals_interrupting():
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
        return _SIGNALLED + stop.args[0] if isinstance(stop, _Signalled) else _INTERRUPTED
    except OSError as error:  # Files are reported as HalErrors, which leaves the result's stream.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the flush at exit.
        if isinstance(error, BrokenPipeError):
            return _PIPE_CLOSED
        say_error(error)
        return _BAD_INPUT
    return 0 if passed else 1


class _Signalled(KeyboardInterrupt):
    """The argument is the number of the signal."""


class _Lossy(io.FileIO):
    """Drops what it cannot write."""

    def write(self, data: Any, /) -> int:
        with suppress(OSError):
            return super().write(data) or len(data)
        return len(data)


def _guard_streams() -> None:
    """Arrange the standard streams so that no message can end the run or land among its results."""
    # A file of results would get a closed stream's number, and with it what C libraries print.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STDERR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    # If it is closed both are None, which `print` takes for stdout.
    if sys.stderr is sys.__stderr__:
        sys.stderr = io.TextIOWrapper(
            io.BufferedWriter(_Lossy(_STDERR, "w", closefd=False)),
            getattr(sys.stderr, "encoding", None),
            "backslashreplace",
            line_buffering=True,
        )
    if isinstance(sys.stdout, io.TextIOWrapper):  # The encoding may lack a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")


@contextmanager
def _signals_interrupting() -> Iterator[None]:
    """A context in which SIGTERM and SIGHUP raise `_Signalled`, unless `nohup` ignores them."""
    last = -math.inf

    def interrupt(number: int, _: object) -> None:
        nonlocal last
        if time.monotonic() - last > _ECHO_SECONDS:
            last = time.monotonic()
            raise _Signalled(number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in _ENDINGS:
                if signal.getsignal(number) == signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.SIG_DFL)
                    signal.signal(number, interrupt)
        yield
