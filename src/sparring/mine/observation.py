"""The path with no model: running a change's tests on both sides of it."""

from collections.abc import Collection, Iterable
from functools import cache, partial

from sparring.environment.passes import Pass, commented, reach_of
from sparring.environment.runs import PASSED, selection
from sparring.environment.suite import Reach, Suite, file_of
from sparring.errors import some
from sparring.mine.funnel import Dropped
from sparring.mine.runner import SECOND_SEED, Runner
from sparring.mine.sides import Observed, Sides
from sparring.mine.survey import Surveyor, fit_tests
from sparring.records import Oracle
from sparring.referee import hiding
from sparring.trees import Tree

_ROUNDS = 3
_CHANCE_RUNS = 6
_NEIGHBOURS = 20
_LEAST_S, _SLOWDOWN = 3, 10


class Observer:
    """Threads may share it."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._surveyor = runner, Surveyor(runner)

    def observe(self, sides: Sides) -> Observed:
        """Tries the tests that the change wrote, then the rest of their files, then all. Raises `Dropped`."""
        env, after, changed = sides.env, self._surveyor.survey(sides), sides.start.changes
        places, before = after.definitions, dict[str, str]()
        touched = [test for test, at in places.items() if file_of(test) in changed or (at and at[0] in changed)]
        is_written = cache(partial(hiding.is_changed, sides.roles, sides.start, env.base))
        written = [test for test in touched if not places[test] or is_written(tuple(places[test]))]
        for circle in (_around(written, touched), touched, places if sides.changes_support else ()):
            if not (tests := [test for test in circle if test in env.suite.tests and test not in before]):
                continue
            each_s = _LEAST_S + _SLOWDOWN * max(env.suite.tests[test] for test in tests)
            found = self._runner.through(env, sides.buggy, selection(tests) | {"each_s": each_s}).statuses
            before |= {test: found.get(test, "failed") for test in tests}
            # One that hangs or crashes before the fix would take the others' results with it, so it only guards.
            tried = [test for test in places if before.get(test, "hangs or crashes") != "hangs or crashes"]
            if failing := {test for test in tests if before[test] not in (PASSED, "hangs or crashes")}:
                tests = self._traced(sides, _around([*failing, *written], tried), after)
                if not failing.isdisjoint(tests):
                    tests = self._stable(sides, tests, failing)
                    watch = [test for test in tests if test in failing]
                    oracle = Oracle(files=sorted({file_of(test) for test in tests}), tests=tests, watch=watch)
                    return Observed(sides, oracle, watch, [test for test in tests if test not in failing])
        raise _why_none(sides, after, touched, written, [t for t in before if before[t] == "hangs or crashes"])

    def _traced(self, sides: Sides, tests: list[str], after: Pass) -> list[str]:
        """Those of the tests that pass at this very commit. The environment learns what they reach."""
        env = sides.env
        request = selection(tests) | {"explain": True, "trace": env.record.layout.code}
        traced = self._runner.through(env, commented(env), request)
        after.statuses |= traced.statuses
        after.runs += traced.runs
        reach, unfit = reach_of(traced, traced.definitions), set(tests) - fit_tests(traced)
        env.reach = Reach(tests=reach.tests, lines={p: v for p, v in reach.lines.items() if p in sides.candidate.code})
        env.suite = Suite(tests={test: seconds for test, seconds in env.suite.tests.items() if test not in unfit})
        return [test for test in tests if test not in unfit]

    def _stable(self, sides: Sides, tests: list[str], failing: set[str]) -> list[str]:
        """Those of the tests that end the same way again, run exactly as the task will run them."""
        env, solved = sides.env, Tree(sides.env.base)
        by_chance = [test for test in tests if env.reach.tests[env.reach.index[test]].flags == ["chance"]]
        # One that passes either way is not worth the repeats, and only guards.
        tests = [test for test in tests if test in failing or test not in by_chance]
        by_chance, unstable = [test for test in by_chance if test in failing], set[str]()
        for _ in range(_CHANCE_RUNS if by_chance else 0):
            unstable.update(self._runner.run(env, solved, SECOND_SEED, selection(by_chance)).failing(by_chance))
        for _ in range(_ROUNDS):
            tests = [test for test in tests if test not in unstable]
            if failing.isdisjoint(tests):
                break
            after, before = (
                self._runner.run(env, each, SECOND_SEED, selection(tests)) for each in (solved, sides.buggy)
            )
            flipped = set(after.failing(tests)) | (set(before.failing(tests)) ^ failing.intersection(tests))
            if not (flipped or before.result.stopped):
                steady = {test: seconds for test, seconds in env.suite.tests.items() if test not in unstable}
                env.suite = Suite(tests=steady)
                return tests
            unstable |= flipped
        raise Dropped("unstable", f"Run again, these tests end differently: {some(sorted(unstable))}.")


def _around(chosen: Iterable[str], tests: Collection[str]) -> list[str]:
    """The chosen among `tests`, and the few others of their files that stand nearest to them, in order."""
    wanted, order = set(chosen), list(tests)
    places = [at for at, test in enumerate(order) if test in wanted]
    near = (
        order[other]
        for distance in range(1, _NEIGHBOURS + 1)
        for at in places
        for other in (at - distance, at + distance)
        if 0 <= other < len(order) and order[other] not in wanted and file_of(order[other]) == file_of(order[at])
    )
    wanted.update(list(dict.fromkeys(near))[:_NEIGHBOURS])
    return [test for test in order if test in wanted]


def _why_none(sides: Sides, after: Pass, touched: list[str], written: list[str], fatal: list[str]) -> Dropped:
    """Whether the change has no failing test, or its tests do not work here."""
    suite = sides.env.suite
    broken = [t for t in written if t not in suite.tests and after.statuses.get(t) not in (PASSED, "skipped")]
    uncollected = [path for path in after.all("uncollected") if path in sides.start.changes]
    if broken or uncollected or not suite.tests:
        output = "\n".join(run.output([*broken, *uncollected]) for run in after.runs)
        return Dropped("fails_after", output or "No test was found.")
    if skipped := [test for test in written or touched if after.statuses.get(test) == "skipped"]:
        return Dropped("tests_skipped", after.runs[0].output(skipped))
    if fatal:
        return Dropped("unstable", f"Before the change, these tests hang or end the interpreter: {some(fatal)}.")
    return Dropped(
        "no_failing_test", "Its tests pass without its code." if touched else "No test that it changes is run."
    )
