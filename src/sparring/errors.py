"""What can go wrong. A wrong patch or an invalid artifact is an answer, never an exception."""


class SparringError(Exception):
    """A failure whose message names the cause and the fix."""

    exit_status = 3


class InputError(SparringError):
    """What the user gave cannot be used as it is."""

    exit_status = 2


class MachineError(SparringError):
    """This machine or a service failed. It says nothing about a patch, and is never a reward."""


class SandboxError(MachineError):
    """A sandbox could not start, or stopped answering."""


def tail(text: str, lines: int = 20, chars: int = 4000) -> str:
    """The end of some output, short enough to quote in a message."""
    return "\n".join(text[-chars:].rstrip().splitlines()[-lines:])


def printable(text: str) -> str:
    """Text that can be stored and shown: a byte that was never UTF-8 becomes a question mark."""
    return text.encode(errors="replace").decode()


def some(names: list[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
