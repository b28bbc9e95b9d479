"""Stopping worker threads that are waiting on a sandbox."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_thread = threading.local()


class Interrupted(BaseException):
    """Nobody wants this job's answer any more."""


def interrupt_fd() -> int | None:
    """A descriptor that becomes readable when this thread should stop."""
    return getattr(_thread, "fd", None)


@contextmanager
def interruptible() -> Iterator[tuple[Callable[[], None], Callable[[], object]]]:
    """Two functions: one enrols the calling thread, and the other interrupts all that are enrolled."""
    reader, writer = os.pipe()
    try:
        yield (lambda: setattr(_thread, "fd", reader)), (lambda: os.write(writer, b"!"))
    finally:
        os.close(reader)
        os.close(writer)
