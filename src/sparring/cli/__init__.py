"""The command line: thin commands over the Python API, which they import only when they run."""

import os
import signal
import sys
from importlib import import_module

from sparring.cli.commands import COMMANDS, overview
from sparring.errors import SparringError


def _run(arguments: list[str]) -> int:
    if arguments in ([], ["-h"], ["--help"], ["help"]):
        print(overview())
        return 0
    from cyclopts import App, CycloptsError, Parameter

    app = App(
        name="sparring",
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for module, names in COMMANDS.items():
        for name in names:
            app.command(getattr(import_module(f"sparring.cli.{module}"), name))
    try:
        return app(arguments, exit_on_error=False) or 0
    except CycloptsError:
        return 2


def main() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        status = _run(sys.argv[1:])
        sys.stdout.flush()
    except SparringError as error:
        print(f"error: {error}", file=sys.stderr)
        status = error.exit_status
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 128 + signal.SIGPIPE
    if status == 128 + signal.SIGINT:
        print("Interrupted. Finished work is saved, and the same command goes on from there.", file=sys.stderr)
    sys.exit(status)
