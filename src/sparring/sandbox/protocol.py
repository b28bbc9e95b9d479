"""What every sandbox offers. A failing command is a result; a dead sandbox raises `SandboxError`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, Self

from sparring.config import Limits
from sparring.trees import File

WORKSPACE = "/testbed"
HOME = "/home/user"

type Stop = Literal["time", "memory", "processes", "disk", "output"]


class Mount(NamedTuple):
    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Spec:
    """What a sandbox holds besides the system's programs and libraries."""

    limits: Limits = field(default_factory=Limits)
    mounts: Sequence[Mount] = ()
    masks: Sequence[str] = ()
    """Files and folders that appear empty."""
    scratch: Sequence[str] = ()
    """Empty writable folders, besides the workspace, the home folder and `/tmp`."""
    env: Mapping[str, str] = field(default_factory=dict)
    network: bool = False


@dataclass(frozen=True)
class Result:
    status: int | None
    """The exit status, or `None` if the process was stopped or is still running."""
    stdout: bytes
    stderr: bytes
    report: bytes
    """What was written to the pipe named by `$SPARRING_REPORT`, which nothing can rewrite."""
    stopped: Stop | None
    """The limit that ended the command."""
    seconds: float
    cpu_seconds: float

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def output(self) -> str:
        return (self.stdout + self.stderr).decode(errors="replace")


class Sandbox(Protocol):
    """One thread uses a sandbox at a time. Relative paths are in the workspace."""

    def write(self, files: Iterable[tuple[str, File | None]]) -> None:
        """Put files in place of whatever is in their way. `None` removes a file or a folder."""

    def changed(self, *folders: str) -> list[str]:
        """The absolute paths in these folders that are no longer as `write` left them, new folders included."""

    def read(self, paths: Iterable[str], max_bytes: int) -> dict[str, File]:
        """The files and links among these paths, smallest first, as far as they fit in `max_bytes`."""

    def run(
        self,
        argv: Sequence[str],
        *,
        timeout_s: float,
        stdin: bytes | int = b"",
        env: Mapping[str, str] | None = None,
        on_output: Callable[[str, bytes], None] | None = None,
    ) -> Result:
        """Run a command, then end whatever it started.

        `stdin` is bytes, or a host descriptor to copy from. With `on_output`, "stdout" and "stderr" are
        passed on as they come instead of being kept, and have no limit.
        """

    def spawn(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> int:
        """Start a process that outlives later commands, with its errors joined to its output."""

    def talk(self, process: int, text: bytes, *, until: bytes, timeout_s: float, sweep: bool = False) -> Result:
        """Send text to a spawned process, and read until a line with `until` ends or the process does.

        What the process started is ended at a limit, and with `sweep` in any case.
        """

    def kill(self, process: int) -> None:
        """End a spawned process and whatever it started."""

    def close(self) -> None: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception: object) -> None: ...
