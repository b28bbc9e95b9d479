"""A bash that lasts from one command to the next, and is replaced when it hangs or dies."""

import re
import secrets
import shlex
from dataclasses import dataclass

from sparring.sandbox import Sandbox
from sparring.sandbox.protocol import Stop

_STATE = "/dev/shm/.shell"
# What a new shell takes over from the last one is saved by builtins, which costs no process.
# The file is written over and never truncated, since the shell may be killed half-way.
_START = f"""\
exec 63>&1
__save() {{ {{ builtin export -p; builtin printf 'cd %q\\nreturn\\n' "$PWD"; }} 1<>{_STATE}; }} 2>/dev/null
[ -f {_STATE} ] && . {_STATE} </dev/null &>/dev/null
trap '{{ __save; }} 2>/dev/null' EXIT
"""


@dataclass(frozen=True)
class Ran:
    output: bytes
    status: int | None
    stopped: Stop | None = None
    lost_shell: bool = False


class Shell:
    def __init__(self, box: Sandbox) -> None:
        self._box = box
        self._process: int | None = None

    def run(self, command: str, timeout_s: float) -> Ran:
        start = ""
        if self._process is None:
            self._process, start = self._box.spawn(["bash", "--noprofile", "--norc"]), _START
        # `eval` keeps a syntax error, a read of stdin or a redirection from reaching the shell's own streams.
        # The marker is sent in halves, so that a shell that echoes its input does not print it.
        left, right = secrets.token_hex(8), secrets.token_hex(8)
        script = (
            f"{start}builtin eval -- {shlex.quote(command)} </dev/null >&63 2>&1 63>&-; "
            f"{{ builtin printf '%s%s %d\\n' {left} {right} $? >&63; builtin set +euxv; __save; }} 2>/dev/null\n"
        )
        marker = (left + right).encode()
        result = self._box.talk(self._process, script.encode(), until=marker, timeout_s=timeout_s)
        output, _, rest = result.stdout.partition(marker)
        if result.status is None and not result.stopped and (ending := re.match(rb" (\d+)\n", rest)):
            return Ran(output + rest[ending.end() :], int(ending[1]))
        # The shell itself may be what loops, and would otherwise go on with the rest of the command.
        self._box.kill(self._process)
        self._process = None
        return Ran(output, result.status, result.stopped, lost_shell=True)
