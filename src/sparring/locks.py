"""Locks between commands that share a store. The kernel frees them when a holder dies."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sparring.progress import SILENT, Progress


@contextmanager
def locked(home: Path, name: str, progress: Progress = SILENT) -> Iterator[None]:
    (home / "locks").mkdir(exist_ok=True)
    with open(home / "locks" / name, "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress.step("waiting for another command that is doing the same work")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
