"""Why a change makes no task."""

from collections import Counter
from typing import NamedTuple

from sparring.errors import printable
from sparring.records import Drop

_STEPS: dict[str, dict[Drop, str]] = {
    "have a parent": {"not_in_history": "were merged into another branch", "no_parent": "have no parent commit"},
    "change code and tests": {"no_test": "change no test", "no_code": "change no code"},
    "pass the filters": {
        "other_paths": "are outside --path",
        "too_large": "are over --max-lines or --max-files",
        "duplicate": "repeat another's fix",
    },
    "have tests that pass after the change": {
        "setup_failed": "do not install",
        "exposed": "have a copy of their code that cannot be hidden",
        "tests_skipped": "skip their tests",
        "fails_after": "fail their tests after the change",
        "builder_failed": "defeated the builder",
        "fault": "met a fault of the machine, and will be tried again",
    },
    "have a test that fails before it": {"no_failing_test": "have none"},
    "are tasks": {"unstable": "give unstable results", "check_failed": "fail a configured check"},
}
FOR_THE_BUILDER: set[Drop] = {"setup_failed", "tests_skipped", "fails_after"}


class Dropped(Exception):
    def __init__(self, reason: Drop, detail: str = "") -> None:
        super().__init__(detail)
        self.reason, self.detail = reason, printable(detail)


class Step(NamedTuple):
    left: int
    what: str
    fell: dict[str, int]
    """By the reason, in words."""


def steps(candidates: int, dropped: Counter[Drop]) -> list[Step]:
    found = [Step(candidates, "candidates", {})]
    for what, reasons in _STEPS.items():
        fell = {words: dropped[reason] for reason, words in reasons.items() if dropped[reason]}
        found.append(Step(found[-1].left - sum(fell.values()), what, fell))
    return found
