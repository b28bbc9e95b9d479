"""Finding the tests that pass reliably on the untouched tree, and what each of them reaches.

A test is kept if it passes in three runs with different hash seeds: as the project runs it, traced, and in reverse
order on code with a comment added. One that draws on chance or the clock must pass seven more, unless it
waits as well: that is too dear, and no task's script holds such a test.
"""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from sparring.config import MB
from sparring.environment.environment import BYTECODE, BYTECODE_FOLDER, Environment
from sparring.environment.log import Log
from sparring.environment.runs import PASSED, Run, run_pytest, selection
from sparring.environment.suite import Reach, Suite, Traced, file_of
from sparring.environment.warm import Refused, Warm
from sparring.languages import language_of
from sparring.trees import Snapshot, Tree
from sparring.workers import in_order

_CHANCE_RUNS = 7
_RESTARTS = 20
_COMPILING = ("survey", "trace")
_MAX_ID = 1000
_STARTUP = re.compile(
    rb"pytest_(plugins|addhooks|cmdline|sessionstart|load_initial)|config\.option\.\w+ *=[^=]|import \*"
)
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


@dataclass(frozen=True)
class Baseline:
    suite: Suite
    reach: Reach
    loaded: list[str]
    """The files of all modules that the tests import."""
    opened: dict[str, bool]
    defining: set[str]
    output: str


def measure(env: Environment, paths: list[str], jobs: int, log: Log) -> Baseline:
    discovery = {"tests": None, "paths": paths}
    tracing = partial(
        _pass, env, partial(_cold, env, Tree(env.base), 102), discovery | {"trace": env.record.layout.code}
    )
    chores: list[Callable[[], Any]] = [partial(_plain_passes, env, discovery), tracing]
    (first, reverse, suite), traced = (future.result() for _, future in in_order(lambda chore: chore(), chores, jobs))
    _keep_bytecode(env.folder)
    output = "\n".join(run.output(first.statuses) for run in first.runs)
    log.add("the tests on the untouched tree", output)
    definitions = {test: place for found in first.all("definitions") for test, place in found.items()}
    reach = _reach(traced, definitions)
    flags = {test.id: test.flags for test in reach.tests}

    left_out = {record["uncollected"]: "cannot be collected" for record in first.records("uncollected")}
    for test in definitions:
        if (status := first.statuses.get(test, "was not reached in time")) != PASSED:
            left_out[test] = status
        elif "reads_source" in flags.get(test, ()):
            left_out[test] = "reads the source"
        elif not _is_lasting(test) or traced.statuses.get(test) != PASSED or reverse.statuses.get(test) != PASSED:
            left_out[test] = "unreliable"
    with Warm(env, suite) as warm:
        for repeat in range(_CHANCE_RUNS):
            if doubtful := [test for test in definitions if test not in left_out and flags.get(test) == ["chance"]]:
                again = _pass(env, _warm(warm, Tree(env.base), 104 + repeat % 2), selection(doubtful))
                left_out |= {test: "unreliable" for test in doubtful if again.statuses.get(test) != PASSED}
    log.add("left out", "\n".join(f"{reason}: {test}" for test, reason in left_out.items()))

    seconds = {record["test"]: round(record["seconds"], 4) for record in first.records("test")}
    tests = {test: seconds[test] for test in definitions if test not in left_out}
    left_out = {test.encode(errors="replace").decode(): reason for test, reason in left_out.items()}
    opened: dict[str, bool] = {}
    for path, by_test in (item for found in traced.all("opened") for item in found.items()):
        opened[path] = by_test or opened.get(path, False)
    code = set(env.record.layout.code)
    defining = {
        file_of(test) for test in definitions if file_of(test) not in code or not env.record.layout.inline_tests
    }
    loaded = [path for survey in first.all("survey") for path in survey["files"]]
    return Baseline(
        suite.model_copy(update={"tests": tests, "left_out": left_out}), reach, loaded, opened, defining, output
    )


def _plain_passes(env: Environment, discovery: dict[str, Any]) -> tuple[Pass, Pass, Suite]:
    request = discovery | {"explain": True, "survey": True}
    first = _pass(env, partial(_cold, env, Tree(env.base), 101), request)
    passed = [test for test, status in first.statuses.items() if status == PASSED]
    if not passed:
        return first, Pass(), Suite()
    survey: dict[str, Any] = next(reversed(first.all("survey")), {"modules": [], "patterns": []})
    patterns = [(text, flags) for text, flags in survey["patterns"] if text.encode(errors="replace").decode() == text]
    suite = Suite(
        warm=not env.record.recipe.services, late=_can_start_late(env), preload=survey["modules"], patterns=patterns
    )
    tree, request = _commented(env), selection(passed) | {"reverse": True}
    while suite.warm:
        try:
            with Warm(env, suite) as warm:
                reverse = _pass(env, _warm(warm, tree, 103), request)
        except Refused as refusal:
            rest = [name for name in suite.preload if name.partition(".")[0] != str(refusal)]
            suite = suite.model_copy(update={"preload": rest, "warm": str(refusal) != "pytest"})
        else:
            if _count(reverse) >= 0.9 * len(passed):
                return first, reverse, suite
            # Either the order or the fork did this. A cold run tells which.
            cold = _pass(env, partial(_cold, env, tree, 103), request)
            return (first, reverse, suite) if _count(cold) <= _count(reverse) else (first, cold, Suite())
    return first, _pass(env, partial(_cold, env, tree, 103), request), Suite()


def _can_start_late(env: Environment) -> bool:
    """False if a conftest has a say in how pytest starts."""
    conftests = (env.base[path].data for path in env.base if path.rpartition("/")[2] == "conftest.py")
    return not any(map(_STARTUP.search, conftests))


def _count(done: Pass) -> int:
    return sum(status == PASSED for status in done.statuses.values())


def _cold(env: Environment, tree: Tree, seed: int, request: Mapping[str, Any], timeout_s: float) -> Run:
    with env.sandbox(tree, cached=False) as box:
        run = run_pytest(env, box, request, seed, timeout_s)
        # One of these passes rewrites assertions, as grading does, and the other does not.
        if run.finished and (name := next((name for name in _COMPILING if name in request), None)):
            Snapshot.write(env.folder / name, box.read(box.changed(BYTECODE_FOLDER), 256 * MB).items())
        return run


def _keep_bytecode(folder: Path) -> None:
    parts = [folder / name for name in _COMPILING if (folder / name).exists()]
    Snapshot.write(folder / BYTECODE, (entry for part in parts for entry in Snapshot(part).items()))
    for part in parts:
        part.unlink()


def _warm(warm: Warm, tree: Tree, seed: int) -> Runner:
    if warm.env.record.recipe.services:
        return partial(_cold, warm.env, tree, seed)
    return lambda request, timeout_s: warm.run(tree, request, seed, timeout_s)


def _pass(env: Environment, runner: Runner, request: Mapping[str, Any]) -> Pass:
    done, deadline = Pass(), time.monotonic() + env.limits.baseline_s
    for _ in range(_RESTARTS):
        settings = {"skip": list(done.statuses), "each_s": env.limits.test_s / 3}
        run = runner({**request, **settings}, max(1, deadline - time.monotonic()))
        done.runs.append(run)
        done.statuses |= run.native
        culprits = [test for test in run.all("started") if test not in run.native]
        done.statuses |= dict.fromkeys(culprits, "hangs or crashes")
        if run.finished or not culprits or time.monotonic() > deadline:
            break
    return done


def _commented(env: Environment) -> Tree:
    changes = {}
    for path in env.record.layout.code:
        if language := language_of(path):
            file = env.base[path]
            changes[path] = file._replace(data=file.data + f"\n{language.comment}{_COMMENT}\n".encode())
    return Tree(env.base, changes)


def _is_lasting(test: str) -> bool:
    """False for an id that holds the time, which runs close together agree on, or that cannot be stored."""
    now = datetime.now(UTC)
    moments = rf"{now:%Y-%m-%d}|{now:%Y%m%d}|\b{int(now.timestamp()) // 100_000}\d{{5}}|\b{now:%H:%M}:\d\d"
    return len(test) <= _MAX_ID and not re.search(moments, test) and test.encode(errors="replace").decode() == test


def _reach(traced: Pass, definitions: dict[str, Any]) -> Reach:
    tests: list[Traced] = []
    masks: dict[str, dict[int, int]] = {}
    for chunk in traced.records("traced"):
        for path, groups in chunk["reach"].items():
            lines = masks.setdefault(path, {})
            for mask, numbers in groups.items():
                shifted = int(mask, 16) << len(tests)
                lines |= {number: lines.get(number, 0) | shifted for number in numbers}
        for test in chunk["traced"]:
            name = test["id"].encode(errors="replace").decode()
            tests.append(Traced(id=name, steps=test["steps"], flags=test["flags"], definition=definitions.get(name)))
    grouped: dict[str, dict[str, list[int]]] = {path: {} for path in masks}
    for path, lines in masks.items():
        for number, mask in lines.items():
            grouped[path].setdefault(f"{mask:x}", []).append(number)
    return Reach(tests=tests, lines=grouped)
