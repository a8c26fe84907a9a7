"""The `hal` command. Results go to stdout and messages to stderr."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from hal.cli import compare, demo, devices, inspect, profile, run, validate
from hal.cli.output import say_error
from hal.core.errors import HalError

_COMMANDS = {
    "demo": demo,
    "devices": devices,
    "inspect": inspect,
    "run": run,
    "profile": profile,
    "validate": validate,
    "compare": compare,
}
_BAD_INPUT, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """0 is success, 1 a failed check, and 2 bad usage or input."""
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = _COMMANDS[arguments.command].execute(arguments)
        print(end="", flush=True)
    except HalError as error:
        say_error(error)
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:  # Files are reported as HalErrors, which leaves the result's stream.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the flush at exit.
        if isinstance(error, BrokenPipeError):
            return _PIPE_CLOSED
        say_error(error)
        return _BAD_INPUT
    return status


def _parser() -> argparse.ArgumentParser:
    # With abbreviations, any new flag could make somebody's command ambiguous.
    parser = argparse.ArgumentParser(
        "hal", description="Run networks on any device.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=version("compute-hal"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser
