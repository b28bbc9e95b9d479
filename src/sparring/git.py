"""Calling git on the host."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from sparring.errors import MachineError, tail

AUTHOR = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "sparring"), ("EMAIL", "sparring@localhost"), ("DATE", "2020-01-01T00:00:00Z"))
}


class GitError(MachineError):
    def __init__(self, command: str, reason: str) -> None:
        super().__init__(f"git {command} failed: {reason}")
        self.reason = reason


def git(
    *args: str | Path,
    cwd: Path,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    ok: tuple[int, ...] = (0,),
    as_user: bool = False,
) -> bytes:
    """Run git and return its output.

    It reads no configuration and looks for no repository above `cwd`, so its answers are the same everywhere.
    `as_user` is for reaching the user's own repositories, which needs their credentials and settings.
    """
    if as_user:
        local = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
        variables = {name: value for name, value in os.environ.items() if name not in local}
        variables |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
    else:
        variables = {
            "PATH": os.environ.get("PATH", os.defpath),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "GIT_CEILING_DIRECTORIES": str(cwd.absolute().parent),
            **AUTHOR,
        }
    command = ["git", "-c", "core.fsmonitor=false", *args]
    try:
        done = subprocess.run(command, cwd=cwd, input=stdin, env={**variables, **(env or {})}, capture_output=True)
    except FileNotFoundError as error:
        raise MachineError("git is not installed. Install it with your system's package manager.") from error
    if done.returncode not in ok:
        reason = tail(done.stderr.decode(errors="replace"), 8)
        if "No space left on device" in reason:
            raise OSError(28, os.strerror(28))
        raise GitError(str(args[0]), reason)
    return done.stdout
