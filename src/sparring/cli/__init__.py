"""The command line: thin commands over the Python API, which they import only when they run."""

import os
import signal
import sys
from collections.abc import Callable

from cyclopts import App, CycloptsError, Parameter

from sparring.cli import browsing, judging, machine, making, playing
from sparring.errors import SparringError

app = App(
    name="sparring",
    help="Turn a repository into verified bug-fixing tasks, and referee the patches.",
    help_epilogue="Start with: sparring forge pypi:sqlparse -n 20",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
_COMMANDS: tuple[Callable[..., int | None], ...] = (
    *(making.forge, making.validate, making.gaps),
    *(browsing.tasks, browsing.show, browsing.checkout, browsing.exec),
    *(judging.grade, judging.verify),
    *(playing.play, playing.solve, playing.episodes, playing.summary, playing.prompts),
    *(machine.env, machine.doctor),
)
for position, command in enumerate(_COMMANDS):
    app.command(command, sort_key=position)


def main() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        status = app(exit_on_error=False) or 0
        sys.stdout.flush()
    except CycloptsError:
        status = 2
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
