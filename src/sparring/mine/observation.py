"""The path with no model: running a change's tests on both sides of it.

The first commit of a set-up runs the whole suite. Later ones run only the test files that differ from any seen so far,
and take the rest of their guard from there: a guard test counts against a patch only after it has passed on that
task's own solution.
"""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from sparring.environment import layout, pytest_options
from sparring.environment.layout import Roles, is_test_module
from sparring.environment.manifests import Manifests
from sparring.environment.passes import Pass, commented, is_lasting, reach_of, run_through
from sparring.environment.project import BuildError
from sparring.environment.revisions import Revision
from sparring.environment.runs import PASSED, Run, run_pytest, selection
from sparring.environment.suite import Reach, Suite, file_of
from sparring.environment.warm import Refused, Warm
from sparring.errors import some
from sparring.mine.funnel import Dropped
from sparring.mine.split import Candidate
from sparring.records import Oracle
from sparring.referee import hiding
from sparring.trees import Tree, short_hash

_FIRST_SEED, _SECOND_SEED = 201, 202
_ROUNDS = 3
_CHANCE_RUNS = 6
_LEAST_S, _SLOWDOWN = 3, 10


@dataclass(frozen=True)
class Sides:
    """The trees of one candidate. The solved one is the environment's base."""

    env: Revision
    candidate: Candidate

    @property
    def start(self) -> Tree:
        return Tree(self.env.base, self.candidate.undoing)

    @property
    def roles(self) -> Roles:
        return Roles(self.env.record.layout, self.env.base)

    @property
    def buggy(self) -> Tree:
        """The code from before the change, with the tests from after it."""
        return self.roles.restored(self.start)


@dataclass(frozen=True)
class Observed:
    sides: Sides
    oracle: Oracle
    fail_to_pass: list[str]
    pass_to_pass: list[str]
    protected: bool = True


class Observer:
    """Threads may share it. Each keeps a warm sandbox for the set-up that it last worked in."""

    def __init__(self) -> None:
        self._warm: dict[int, Warm] = {}
        self._passing: dict[str, dict[str, dict[str, float]]] = {}
        """By what tests depend on, and then by a test file's contents: its passing tests, with their seconds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for warm in self._warm.values():
            warm.close()

    def observe(self, sides: Sides) -> Observed:
        """Raises `Dropped`."""
        env, first = sides.env, self.survey(sides)
        changed, roles = sides.start.changes, sides.roles
        touched = [
            test for test, at in first.definitions.items() if file_of(test) in changed or (at and at[0] in changed)
        ]
        # A fixture, a helper or a data file may matter to any test.
        has_support = any(roles.of(path) == "test" and not is_test_module(path) for path in changed)
        tests = [test for test in (first.definitions if has_support else touched) if test in env.suite.tests]
        each_s = _LEAST_S + _SLOWDOWN * max((env.suite.tests[test] for test in tests), default=0)
        before = self._through(env, sides.buggy, selection(tests) | {"each_s": each_s}) if tests else Pass()
        # One that hangs or crashes before the fix would take the others' results with it, so it only guards.
        fatal = [test for test in tests if before.statuses.get(test) == "hangs or crashes"]
        failing = {test for test in tests if before.statuses.get(test) != PASSED} - set(fatal)
        if not failing:
            raise _why_none(sides, first, touched, fatal)
        files = {file_of(test) for test in (*touched, *failing)}
        tests = self._stable(sides, [t for t in tests if file_of(t) in files and t not in fatal], failing)
        watch = [test for test in tests if test in failing]
        oracle = Oracle(files=sorted({file_of(test) for test in tests}), tests=tests, watch=watch)
        return Observed(sides, oracle, watch, [test for test in tests if test not in failing])

    def survey(self, sides: Sides) -> Pass:
        """Run the tests that are new to us, after the change, and complete the environment with what that shows."""
        env, after = sides.env, sides.candidate.after
        record, roles = env.record, sides.roles
        support = after.fingerprint(path for path in after if roles.of(path) == "test" and not is_test_module(path))
        known = self._passing.setdefault(short_hash(record.dependencies.key, *record.pytest_args, support), {})
        # A changed fixture is not news if a neighbouring commit has it, but its tests must still run.
        is_plain = all(is_test_module(path) or roles.of(path) != "test" for path in sides.start.changes)
        unchanged = {path: after.fingerprint([path]) for path in after if is_plain and path not in sides.start.changes}
        inherited = {path: known[version] for path, version in unchanged.items() if version in known}
        paths = [
            p for p in pytest_options.plan(Manifests(env.base), record.layout, record.recipe)[1] if p not in inherited
        ]
        request = {
            "tests": None,
            "paths": paths,
            "ignore": list(inherited),
            "explain": True,
            "trace": record.layout.code,
        }
        first = self._through(env, commented(env), request)

        reach, seconds = reach_of(first, first.definitions), first.seconds
        fit = {test.id for test in reach.tests if "reads_source" not in test.flags and is_lasting(test.id)}
        by_file: dict[str, dict[str, float]] = {file_of(test): {} for test in first.definitions}
        for test in first.definitions:
            if test in fit and first.statuses.get(test) == PASSED:
                by_file[file_of(test)][test] = seconds[test]
        known |= {after.fingerprint([path]): tests for path, tests in by_file.items()}
        by_file |= inherited
        env.suite = Suite(tests={test: spent for path in sorted(by_file) for test, spent in by_file[path].items()})
        env.reach = Reach(tests=reach.tests, lines={p: v for p, v in reach.lines.items() if p in sides.candidate.code})
        defining = [path for path in by_file if path not in record.layout.code or not record.layout.inline_tests]
        opened = {path: by_test for path, by_test in first.opened.items() if path not in sides.candidate.code}
        found = layout.observed(record.layout, env.base, defining, opened)
        env.record = record.model_copy(update={"layout": found, "reliable_tests": len(env.suite.tests)})
        return first

    def _stable(self, sides: Sides, tests: list[str], failing: set[str]) -> list[str]:
        """Those of the tests that end the same way again, run exactly as the task will run them."""
        env, solved = sides.env, Tree(sides.env.base)
        by_chance = [test for test in tests if env.reach.tests[env.reach.index[test]].flags == ["chance"]]
        unstable: set[str] = set()
        for _ in range(_CHANCE_RUNS if by_chance else 0):
            unstable.update(self._run(env, solved, _SECOND_SEED, selection(by_chance)).failing(by_chance))
        for _ in range(_ROUNDS):
            tests = [test for test in tests if test not in unstable]
            if failing.isdisjoint(tests):
                break
            after, before = (self._run(env, tree, _SECOND_SEED, selection(tests)) for tree in (solved, sides.buggy))
            flipped = set(after.failing(tests)) | (set(before.failing(tests)) ^ failing.intersection(tests))
            if not (flipped or before.result.stopped):
                steady = {test: seconds for test, seconds in env.suite.tests.items() if test not in unstable}
                env.suite = Suite(tests=steady)
                return tests
            unstable |= flipped
        raise Dropped("unstable", f"Run again, these tests end differently: {some(sorted(unstable))}.")

    def _through(self, env: Revision, tree: Tree, request: Mapping[str, Any]) -> Pass:
        return run_through(env, partial(self._run, env, tree, _FIRST_SEED), request)

    def _run(self, env: Revision, tree: Tree, seed: int, request: Mapping[str, Any], timeout_s: float = 0) -> Run:
        timeout_s, recipe = timeout_s or env.limits.grade_s, env.record.recipe
        if env.record.compiled or recipe.build or recipe.services:  # These have state that a tree does not hold.
            try:
                with env.sandbox(tree) as box:
                    return run_pytest(env, box, request, seed, timeout_s)
            except BuildError as error:
                return Run(error.result)
        thread = threading.get_ident()
        if (warm := self._warm.get(thread)) is None or warm.env is not env.setup:
            if warm:
                warm.close()
            warm = self._warm[thread] = Warm(env.setup, Suite(warm=True))
        try:
            return warm.run(env.on_setup(tree), request, seed, timeout_s)
        except Refused:  # pytest imports the project.
            warm.suite = Suite()
            return warm.run(env.on_setup(tree), request, seed, timeout_s)


def _why_none(sides: Sides, first: Pass, touched: list[str], fatal: list[str]) -> Dropped:
    """Whether the change has no failing test, or its tests do not work here."""
    env, roles, start, places = sides.env, sides.roles, sides.start, first.definitions
    written = [t for t in touched if not places[t] or hiding.is_changed(roles, start, env.base, tuple(places[t]))]
    broken = [test for test in written if first.statuses.get(test) not in (PASSED, "skipped")]
    uncollected = [path for path in first.all("uncollected") if path in start.changes]
    if broken or uncollected or not env.suite.tests:
        return Dropped("fails_after", "\n".join(run.output(broken) for run in first.runs) or "No test was found.")
    if skipped := [test for test in written or touched if first.statuses.get(test) == "skipped"]:
        return Dropped("tests_skipped", first.runs[0].output(skipped))
    if fatal:
        return Dropped("unstable", f"Before the change, these tests hang or end the interpreter: {some(fatal)}.")
    return Dropped(
        "no_failing_test", "Its tests pass without its code." if touched else "No test that it changes is run."
    )
