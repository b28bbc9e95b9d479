"""Writing a file as a program in the sandbox would. `Sandbox.write` would count it as unchanged, and replace a link."""

import posixpath
import re
import secrets
from functools import partial

from sparring.sandbox import Sandbox
from sparring.sandbox.client import SYSTEM_PATH

TIMEOUT_S = 10
_PLAIN = {"PATH": SYSTEM_PATH, "LC_ALL": "C"}
_LOOP = """while read -r a b; do
    read -rN "$a" path; read -rN "$b" data
    printf %s "$data" >"$path"; echo "$0 $?"
done"""
_MOST_BYTES = 1 << 18
_SPECIAL_TO_BASH = re.compile(rb"[\0\x01\x7f]")


class Scribe:
    """Starting a process would be most of a tool call's cost, so a waiting bash writes what it can with builtins."""

    def __init__(self, box: Sandbox) -> None:
        self._box, self._marker = box, secrets.token_hex(8)
        self._process: int | None = None

    def write(self, path: str, data: bytes) -> str | None:
        """Returns what went wrong."""
        if len(data) <= _MOST_BYTES and not _SPECIAL_TO_BASH.search(path.encode() + data) and self._quickly(path, data):
            return None
        write = partial(self._box.run, ["dd", f"of={path}", "bs=64k"], stdin=data, env=_PLAIN, timeout_s=TIMEOUT_S)
        if not (result := write()).ok and b"No such file" in result.stderr:
            made = self._box.run(["mkdir", "-p", posixpath.dirname(path)], env=_PLAIN, timeout_s=TIMEOUT_S)
            result = write() if made.ok else made
        reason = result.output.partition("\n")[0].rpartition(": ")[2]
        return None if result.ok else reason or f"stopped at the {result.stopped} limit"

    def _quickly(self, path: str, data: bytes) -> bool:
        if self._process is None:
            self._process = self._box.spawn(["bash", "-c", _LOOP, self._marker], _PLAIN)
        request, marker = b"%d %d\n%s%s" % (len(path.encode()), len(data), path.encode(), data), self._marker.encode()
        if self._box.talk(self._process, request, until=marker, timeout_s=TIMEOUT_S).stdout == marker + b" 0\n":
            return True
        self._box.kill(self._process)
        self._process = None
        return False
