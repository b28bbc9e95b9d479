"""What the baseline learned about a project's tests."""

from collections.abc import Iterable
from functools import cached_property

from sparring.records import Record


def file_of(test: str) -> str:
    return test.partition("::")[0]


class Suite(Record):
    tests: dict[str, float] = {}
    """The tests that pass reliably, in order, with their seconds."""
    left_out: dict[str, str] = {}
    """The other tests, and the files that could not be collected, with the reason."""
    warm: bool = False
    """Whether a forked run gives a cold run's results."""
    late: bool = False
    """Whether the fork can wait until pytest has started its session."""
    preload: list[str] = []
    patterns: list[tuple[str, int]] = []

    @cached_property
    def seconds(self) -> float:
        return sum(self.tests.values())


class Traced(Record):
    id: str
    steps: int
    flags: list[str]
    definition: tuple[str, str] | None
    """The file and the dotted name of the function or docstring that holds the test."""


class Reach(Record):
    """Which tests reach which lines. A set of tests is an integer with a bit for each of `tests`."""

    tests: list[Traced] = []
    lines: dict[str, dict[str, list[int]]] = {}
    """For each file, the lines that each set of tests reaches. The sets are in hexadecimal."""

    @cached_property
    def _masks(self) -> dict[str, dict[int, int]]:
        return {}

    def of(self, path: str, lines: Iterable[int]) -> int:
        """The tests that reach any of these lines."""
        if path not in self._masks:
            groups = ((int(mask, 16), numbers) for mask, numbers in self.lines.get(path, {}).items())
            self._masks[path] = {number: mask for mask, numbers in groups for number in numbers}
        found = 0
        for line in lines:
            found |= self._masks[path].get(line, 0)
        return found

    @cached_property
    def index(self) -> dict[str, int]:
        return {test.id: number for number, test in enumerate(self.tests)}
