"""Finding the tests that pass reliably on the untouched tree, and what each of them reaches.

A test is kept if it passes in three runs with different hash seeds: as the project runs it, traced, and in reverse
order on code with a comment added. One that draws on chance or the clock must pass up to seven more, unless
it waits as well: that is too dear, and no task's script holds such a test.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sparring.config import MB
from sparring.environment.environment import BYTECODE, BYTECODE_FOLDER, Environment
from sparring.environment.log import Log
from sparring.environment.passes import Pass, Runner, commented, is_lasting, reach_of, run_through
from sparring.environment.runs import PASSED, Run, run_pytest, selection
from sparring.environment.suite import Reach, Suite, file_of
from sparring.environment.warm import Refused, Warm
from sparring.errors import printable
from sparring.progress import Progress
from sparring.trees import Snapshot, Tree
from sparring.workers import in_order

_CHANCE_RUNS = 7
_LEAST_REPEATED = 1000
_COMPILING = ("survey", "trace")
_STARTUP = re.compile(
    rb"pytest_(plugins|addhooks|cmdline|sessionstart|load_initial)|config\.option\.\w+ *=[^=]|import \*"
)


@dataclass(frozen=True)
class Baseline:
    suite: Suite
    reach: Reach
    loaded: list[str]
    """The files of all modules that the tests import."""
    opened: dict[str, bool]
    defining: set[str]
    output: str


def measure(env: Environment, paths: list[str], jobs: int, log: Log, progress: Progress) -> Baseline:
    progress.step("running the tests on the untouched tree, and tracing them")
    discovery = {"tests": None, "paths": paths}
    tracing = partial(
        run_through, env, partial(_cold, env, Tree(env.base), 102), discovery | {"trace": env.record.layout.code}
    )
    (first, suite), traced = _side_by_side(jobs, partial(_first_pass, env, discovery), tracing)
    progress.step(f"running {len(first.statuses)} tests again, in reverse order")
    reverse, suite = _reverse_pass(
        env, suite, [test for test, status in first.statuses.items() if status == PASSED], jobs
    )
    _keep_bytecode(env.folder)
    output = "\n".join(run.output(first.statuses) for run in first.runs)
    log.add("the tests on the untouched tree", output)
    definitions = first.definitions
    reach = reach_of(traced, definitions)
    flags = {test.id: test.flags for test in reach.tests}

    left_out = {record["uncollected"]: "cannot be collected" for record in first.records("uncollected")}
    for test in definitions:
        if (status := first.statuses.get(test, "was not reached in time")) != PASSED:
            left_out[test] = status
        elif "reads_source" in flags.get(test, ()):
            left_out[test] = "reads the source"
        elif not is_lasting(test) or traced.statuses.get(test) != PASSED or test not in reverse:
            left_out[test] = "unreliable"
    doubtful = [test for test in definitions if test not in left_out and flags.get(test) == ["chance"]]
    left_out |= dict.fromkeys(_unlucky(env, suite, doubtful, max(_LEAST_REPEATED, len(definitions))), "unreliable")
    log.add("left out", "\n".join(f"{reason}: {test}" for test, reason in left_out.items()))

    seconds = first.seconds
    tests = {test: seconds[test] for test in definitions if test not in left_out}
    left_out = {printable(test): reason for test, reason in left_out.items()}
    code = set(env.record.layout.code)
    defining = {
        file_of(test) for test in definitions if file_of(test) not in code or not env.record.layout.inline_tests
    }
    loaded = [path for survey in first.all("survey") for path in survey["files"]]
    return Baseline(
        suite.model_copy(update={"tests": tests, "left_out": left_out}), reach, loaded, traced.opened, defining, output
    )


def _side_by_side(jobs: int, *chores: Callable[[], Any]) -> list[Any]:
    with closing(in_order(lambda chore: chore(), chores, jobs)) as results:
        return [result.result() for _, result in results]


def _first_pass(env: Environment, discovery: dict[str, Any]) -> tuple[Pass, Suite]:
    """The tests as the project runs them, and as much of what they load as a fork's parent can safely hold."""
    first = run_through(env, partial(_cold, env, Tree(env.base), 101), discovery | {"explain": True, "survey": True})
    if env.record.recipe.services or not (surveys := first.all("survey")):
        return first, Suite()
    patterns = [(text, flags) for text, flags in surveys[-1]["patterns"] if printable(text) == text]
    suite = Suite(warm=True, late=_can_start_late(env), preload=surveys[-1]["modules"], patterns=patterns)
    while True:
        try:
            with Warm(env, suite) as warm:
                warm.start(103)
            return first, suite
        except Refused as refusal:
            rest = [name for name in suite.preload if name.partition(".")[0] != refusal.module]
            if refusal.module != "pytest":
                suite = suite.model_copy(update={"preload": rest})
            elif suite.late:
                suite = suite.model_copy(update={"late": False})
            else:
                return first, Suite()


def _reverse_pass(env: Environment, suite: Suite, tests: list[str], jobs: int) -> tuple[set[str], Suite]:
    """The tests that still pass in reverse order, and whether forks can be trusted after all."""
    tree, files = commented(env), [file_of(test) for test in tests]
    # Two halves that part no file, however many workers there are, so that the result is the same everywhere.
    middle = files.index(files[len(files) // 2]) if files else 0

    def passing(how: Suite) -> set[str]:
        def half(some: list[str]) -> Pass:
            with Warm(env, how) as warm:
                return run_through(env, _warm(warm, tree, 103), selection(some) | {"reverse": True})

        halves = _side_by_side(jobs, *(partial(half, some) for some in (tests[:middle], tests[middle:]) if some))
        return {test for done in halves for test, status in done.statuses.items() if status == PASSED}

    forked = passing(suite)
    if not suite.warm or len(forked) >= 0.9 * len(tests):
        return forked, suite
    cold = passing(Suite())  # Either the order or the fork did this. A cold run tells which.
    return (forked, suite) if len(cold) <= len(forked) else (cold, Suite())


def _unlucky(env: Environment, suite: Suite, tests: list[str], budget: int) -> set[str]:
    """Those of the tests that fail on a repeat. `budget` bounds the number of times that a test is run."""
    failed: set[str] = set()
    with Warm(env, suite) as warm:
        for _ in range(min(_CHANCE_RUNS, budget // len(tests)) if tests else 0):
            again = run_through(env, _warm(warm, Tree(env.base), 104), selection(tests))
            failed.update(test for test in tests if again.statuses.get(test) != PASSED)
    return failed


def _can_start_late(env: Environment) -> bool:
    """False if a conftest has a say in how pytest starts."""
    conftests = (env.base[path].data for path in env.base if path.rpartition("/")[2] == "conftest.py")
    return not any(map(_STARTUP.search, conftests))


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
