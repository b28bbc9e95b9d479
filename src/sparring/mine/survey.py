"""Finding a commit's guard. Only the tests that have passed at no neighbouring commit are run.

That is safe because a guard test counts against a patch only after it has passed on the task's own solution.
"""

from dataclasses import dataclass, field

from sparring.environment import layout, pytest_options
from sparring.environment.layout import is_test_module
from sparring.environment.manifests import Manifests
from sparring.environment.passes import Pass, commented, is_lasting
from sparring.environment.runs import PASSED
from sparring.environment.suite import Reach, Suite, file_of
from sparring.mine.runner import Runner
from sparring.mine.sides import Sides
from sparring.trees import short_hash


@dataclass
class _Seen:
    """With one Python and one set of dependencies."""

    passing: dict[str, float] = field(default_factory=dict)
    """With their seconds."""
    listings: dict[str, list[str]] = field(default_factory=dict)
    """The tests in each version of a file."""
    opened: dict[str, bool] = field(default_factory=dict)


class Surveyor:
    """Threads may share it."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._seen = runner, dict[str, _Seen]()

    def survey(self, sides: Sides) -> Pass:
        """Complete the environment with its suite. The pass has collected at least the files that changed."""
        env, after, code = sides.env, sides.candidate.after, sides.candidate.code
        record, roles, changed = env.record, sides.roles, sides.start.changes
        conditions = record.python, record.recipe.model_dump_json(), *record.dependencies.pins, *record.pytest_args
        seen = self._seen.setdefault(short_hash(*conditions), _Seen())
        support = after.fingerprint(path for path in after if roles.of(path) == "test" and not is_test_module(path))
        versions = {path: support + after.fingerprint([path]) for path in after}
        unchanged = [] if sides.changes_support else [path for path in after if path not in changed]
        listed = {path: seen.listings[versions[path]] for path in unchanged if versions[path] in seen.listings}
        paths = pytest_options.plan(Manifests(env.base), record.layout, record.recipe)[1]
        passing = seen.passing.copy()
        request = {
            "tests": None,
            "paths": [path for path in paths if path not in listed],
            "ignore": list(listed),
            "known": [test for test in passing if file_of(test) not in listed],
            "explain": True,
            "trace": record.layout.code,
            "follow": False,
        }
        first = self._runner.through(env, commented(env), request)

        seconds, collected = first.seconds, dict[str, list[str]]()
        for test in first.definitions:
            collected.setdefault(file_of(test), []).append(test)
        passing |= {test: seconds[test] for test in fit_tests(first)}
        seen.passing |= passing
        seen.listings |= {versions[path]: tests for path, tests in collected.items() if path in versions}
        seen.opened |= first.opened
        listed |= collected
        env.suite = Suite(tests={t: passing[t] for path in sorted(listed) for t in listed[path] if t in passing})
        env.reach = Reach()
        defining = [path for path in listed if path not in record.layout.code or not record.layout.inline_tests]
        opened = {path: by_test for path, by_test in seen.opened.copy().items() if path not in code}
        found = layout.observed(record.layout, env.base, defining, opened)
        env.record = record.model_copy(update={"layout": found, "reliable_tests": len(env.suite.tests)})
        return first


def fit_tests(traced: Pass) -> set[str]:
    """Those that passed, and did not read the source."""
    tests = (test for chunk in traced.all("traced") for test in chunk if "reads_source" not in test["flags"])
    return {test["id"] for test in tests if traced.statuses.get(test["id"]) == PASSED and is_lasting(test["id"])}
