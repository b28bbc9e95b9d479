"""Passes over a suite that outlast its hangs and crashes, and what they tell of each test."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from sparring.environment.environment import Environment
from sparring.environment.runs import Run
from sparring.environment.suite import Reach, Traced
from sparring.errors import printable
from sparring.languages import language_of
from sparring.trees import Tree

_RESTARTS = 20
_MAX_ID = 1000
_COMMENT = "a comment that changes nothing, and that any check of the code's text or style will notice  " * 2

type Runner = Callable[[Mapping[str, Any], float], Run]


@dataclass
class Pass:
    """One pass over some tests, which goes on after a test that hangs or kills the interpreter."""

    statuses: dict[str, str] = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)

    def all(self, key: str) -> list[Any]:
        return [value for run in self.runs for value in run.all(key)]

    def records(self, key: str) -> list[dict[str, Any]]:
        return [record for run in self.runs for record in run.records if key in record]

    @property
    def definitions(self) -> dict[str, Any]:
        """Every test that was collected, with the file and the name that it is written under."""
        return {test: place for found in self.all("definitions") for test, place in found.items()}

    @property
    def seconds(self) -> dict[str, float]:
        return {record["test"]: round(record["seconds"], 4) for record in self.records("test")}

    @property
    def opened(self) -> dict[str, bool]:
        """The files that a traced pass read, and whether a test did so itself."""
        opened: dict[str, bool] = {}
        for path, by_test in (item for found in self.all("opened") for item in found.items()):
            opened[path] = by_test or opened.get(path, False)
        return opened


def run_through(env: Environment, runner: Runner, request: Mapping[str, Any]) -> Pass:
    done, deadline = Pass(), time.monotonic() + env.limits.baseline_s
    for _ in range(_RESTARTS):
        settings = {"skip": list(done.statuses), "each_s": env.limits.test_s / 3}
        run = runner({**settings, **request}, max(1, deadline - time.monotonic()))
        done.runs.append(run)
        done.statuses |= run.native
        culprits = [test for test in run.all("started") if test not in run.native]
        done.statuses |= dict.fromkeys(culprits, "hangs or crashes")
        if run.finished or not culprits or time.monotonic() > deadline:
            break
    return done


def commented(env: Environment) -> Tree:
    """The base tree with a comment added to its code, which fails the tests that judge text."""
    changes = {}
    for path in env.record.layout.code:
        if language := language_of(path):
            file = env.base[path]
            changes[path] = file._replace(data=file.data + f"\n{language.comment}{_COMMENT}\n".encode())
    return Tree(env.base, changes)


def is_lasting(test: str) -> bool:
    """False for an id that holds the time, which runs close together agree on, or that cannot be stored."""
    now = datetime.now(UTC)
    moments = rf"{now:%Y-%m-%d}|{now:%Y%m%d}|\b{int(now.timestamp()) // 100_000}\d{{5}}|\b{now:%H:%M}:\d\d"
    return len(test) <= _MAX_ID and not re.search(moments, test) and printable(test) == test


def reach_of(traced: Pass, definitions: dict[str, Any]) -> Reach:
    tests: list[Traced] = []
    masks: dict[str, dict[int, int]] = {}
    for chunk in traced.records("traced"):
        for path, groups in chunk["reach"].items():
            lines = masks.setdefault(path, {})
            for mask, numbers in groups.items():
                shifted = int(mask, 16) << len(tests)
                lines |= {number: lines.get(number, 0) | shifted for number in numbers}
        for test in chunk["traced"]:
            name = printable(test["id"])
            tests.append(Traced(id=name, steps=test["steps"], flags=test["flags"], definition=definitions.get(name)))
    grouped: dict[str, dict[str, list[int]]] = {path: {} for path in masks}
    for path, lines in masks.items():
        for number, mask in lines.items():
            grouped[path].setdefault(f"{mask:x}", []).append(number)
    return Reach(tests=tests, lines=grouped)
