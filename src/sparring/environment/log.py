"""The record of what an environment's set-up ran, which error messages point to."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sparring.environment.index import without_credentials
from sparring.errors import tail
from sparring.sandbox import Result


@dataclass(frozen=True)
class Log:
    path: Path

    def add(self, title: str, text: str) -> None:
        self.path.parent.mkdir(exist_ok=True)
        with self.path.open("a", errors="backslashreplace") as file:
            file.write(without_credentials(f"== {title}\n{text.rstrip()}\n\n"))

    def command(self, argv: Sequence[str], result: Result) -> Result:
        self.add(f"{' '.join(argv)} ({ending(result)})", result.output[-200_000:])
        return result

    def quote(self, output: str) -> str:
        """The end of some output and where the rest is, for a message."""
        lines = "".join(f"  {line}\n" for line in tail(without_credentials(output), 8, 1200).splitlines())
        return f"\n{lines}The log is {self.path}."


def ending(result: Result) -> str:
    return f"stopped at the {result.stopped} limit" if result.stopped else f"exit status {result.status}"
