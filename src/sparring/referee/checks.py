"""The consistency checks, for our own injectors' artifacts and for anyone else's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

from sparring import patches
from sparring.config import MB
from sparring.environment.environment import Environment
from sparring.environment.layout import Roles
from sparring.environment.log import ending
from sparring.environment.runs import Run
from sparring.errors import some
from sparring.records import CheckName, Oracle
from sparring.referee import probes, protection
from sparring.referee.artifacts import Artifact
from sparring.referee.states import is_surely_code, roles_for
from sparring.trees import Changes, Tree, digest

CHECKS: tuple[CheckName, ...] = get_args(CheckName.__value__)
SEED = 1
_UNFIT = ("unreliable", "reads the source")

type Runner = Callable[[Tree, Oracle, int], Run]


class Rejection(Exception):
    def __init__(self, check: CheckName, evidence: str) -> None:
        super().__init__(f"{check}: {evidence}")
        self.check, self.evidence = check, evidence


class Trial:
    """The runs of one script. A finished run is used again for the same tree, but never as a repeat."""

    def __init__(self, runner: Runner, oracle: Oracle) -> None:
        self._runner, self.oracle = runner, oracle
        self._runs: dict[str, Run] = {}

    def on(self, tree: Tree) -> Run:
        key = digest(tree.changes)
        run = self._runs.get(key) or self._runner(tree, self.oracle, SEED)
        if not run.result.stopped:
            self._runs[key] = run
        return run

    def has_passed(self, tree: Tree) -> bool:
        """Whether a finished run on this tree saw no test fail."""
        run = self._runs.get(digest(tree.changes))
        return run is not None and not run.failing(self.oracle.tests)

    def repeat(self, tree: Tree, number: int) -> Run:
        return self._runner(tree, self.oracle, SEED + number)


@dataclass(frozen=True)
class Checked:
    """What the checks observed of a valid artifact."""

    roles: Roles
    buggy: Tree
    start: Tree
    fail_to_pass: list[str]
    pass_to_pass: list[str]
    oracle: Oracle
    protected: bool
    remark: str = ""


def check(env: Environment, artifact: Artifact, trial: Trial) -> Checked:
    """Raises `Rejection` for the first check that fails."""
    base, thresholds = Tree(env.base), env.config.thresholds
    bug, weakening = _changes(env, base, artifact.bug), None
    if not isinstance(bug, patches.PatchError):
        weakening = _changes(env, base.updated(bug), artifact.weakening)
    if weakening is None or isinstance(weakening, patches.PatchError):
        _test_files(env, artifact, _changes(env, base, artifact.weakening))
    else:
        _test_files(env, artifact, weakening)
    listed = [path for path in artifact.test_files if not is_surely_code(env, path) or b">>>" in base[path].data]
    # A file that the script only names may be the program that it tests.
    programs = [] if isinstance(bug, patches.PatchError) else [p for p in bug if env.roles.of(p) == "code"]
    roles = roles_for(env, artifact.oracle.model_copy(update={"files": listed}), programs)

    original = trial.on(base)
    if original.problem and not original.result.stopped:
        raise Rejection("parser", original.problem)
    passing = [test for test in original.passed if env.suite.left_out.get(test) != "unreliable"]
    if original.result.stopped or len(passing) < thresholds.min_passing_tests:
        found = ending(original.result) if original.result.stopped else f"gives {len(passing)} passes"
        wanted = f"It must end in time with at least {thresholds.min_passing_tests}"
        raise Rejection("test_script", f"On the original, the script {found}. {wanted}.\n{original.output()}")

    if isinstance(bug, patches.PatchError):
        raise Rejection("bug_scope", f"The bug does not apply:\n{bug}")
    buggy = base.updated(bug)
    _bug_scope(env, artifact, roles, buggy)
    failing = broken_by(buggy, trial, passing, thresholds.min_failing_tests)
    if weakening is None or isinstance(weakening, patches.PatchError):
        raise Rejection("weakening", f"The weakening does not apply after the bug:\n{weakening}")
    start = buggy.updated(weakening)
    _weakening(roles, buggy, start, trial, failing)
    inverse_mutation(buggy, trial, failing)
    unfit = stable(env, buggy, trial, passing, failing)
    unfit |= {test for test, why in env.suite.left_out.items() if why in _UNFIT and test not in failing}
    unaffected = [test for test in passing if test not in unfit and test not in failing]

    oracle = artifact.oracle.model_copy(update={"files": listed, "watch": failing})
    if not artifact.script:
        return Checked(roles, buggy, start, failing, unaffected, oracle, protected=True)
    finding = probes.examine(buggy, trial.on, failing)
    if finding.verdict == "dishonest":
        raise Rejection("executes_code", finding.evidence)
    oracle, gap = protection.arrange(env, oracle, buggy, original, trial.on(buggy), unfit)
    remark = finding.evidence if finding.verdict == "unsettled" else gap
    return Checked(roles, buggy, start, failing, unaffected, oracle, protected=not remark, remark=remark)


def _changes(env: Environment, tree: Tree, patch: bytes | Changes) -> Changes | patches.PatchError:
    if not isinstance(patch, bytes):
        return patch
    if patches.unpacked_size(tree, patch) > env.limits.artifact_mb * MB:
        return patches.PatchError(f"It unpacks to over {env.limits.artifact_mb} MB (`limits.artifact_mb`).")
    try:
        return patches.apply_foreign(tree, patch)
    except patches.PatchError as error:
        return error


def _test_files(env: Environment, artifact: Artifact, weakening: Changes | patches.PatchError) -> None:
    if not artifact.test_files:
        raise Rejection("test_files", "test_files.txt lists no file.")
    if missing := [path for path in artifact.test_files if path not in env.base]:
        raise Rejection("test_files", f"These are not files of the original: {some(missing)}.")
    touched = [] if isinstance(weakening, patches.PatchError) else weakening
    if unlisted := [path for path in touched if path not in artifact.test_files]:
        raise Rejection("test_files", f"The weakening touches files that are not listed: {some(unlisted)}.")


def _bug_scope(env: Environment, artifact: Artifact, roles: Roles, buggy: Tree) -> None:
    least = env.config.thresholds.min_changed_files
    if len(buggy.changes) < least:
        raise Rejection("bug_scope", f"The bug changes {len(buggy.changes)} files. It must change at least {least}.")
    strict = Roles(env.record.layout, env.base, artifact.test_files) if artifact.script else roles
    for path, file in buggy.changes.items():
        if strict.of(path) != "code" or roles.inline_tests(path, file) != roles.inline_tests(path, env.base.get(path)):
            raise Rejection("bug_scope", f"The bug changes a test or a file of the test runner: {path}.")
        if path in env.record.exposed:
            raise Rejection("bug_scope", f"A solver could read a copy of {path} that cannot be hidden.")


def broken_by(buggy: Tree, trial: Trial, passing: list[str], least: int) -> list[str]:
    """The `bug_validity` check. Returns the tests that the bug fails."""
    run = trial.on(buggy)
    failing = run.failing(passing)
    if run.result.stopped:
        raise Rejection("bug_validity", f"With the bug, the script is {ending(run.result)}.")
    if trial.oracle.script:
        is_unusable = not any(test in run.results for test in passing) or (run.all("uncollected") and not run.passed)
        is_unusable = is_unusable or probes.breaks_syntax(Tree(buggy.base), buggy)
    else:
        is_unusable = not run.finished or any(test not in run.results for test in passing)
    if is_unusable:
        raise Rejection("bug_validity", f"The bug stops the tests from being collected or run.\n{run.output()}")
    if len(failing) < least:
        raise Rejection(
            "bug_validity", f"The bug fails {len(failing)} tests that passed. It must fail at least {least}."
        )
    return failing


def _weakening(roles: Roles, buggy: Tree, start: Tree, trial: Trial, failing: list[str]) -> None:
    for path, file in buggy.changes_to(start).items():
        if roles.of(path) == "code" and roles.with_tests_of(path, file, buggy.get(path)) != buggy.get(path):
            raise Rejection("weakening", f"The weakening changes code: {path}.")
    hides(start, trial, failing, trial.on(buggy))
    if trial.oracle.script and probes.breaks_syntax(buggy, start):
        raise Rejection("weakening", "The weakening leaves a test file with a syntax error.")


def hides(start: Tree, trial: Trial, failing: list[str], on_bug: Run) -> None:
    run = trial.on(start)
    is_uncollected = any(path not in on_bug.all("uncollected") for path in run.all("uncollected"))
    if run.result.stopped or not run.passed or is_uncollected:
        raise Rejection("weakening", f"After the weakening the tests no longer run, or none passes.\n{run.output()}")
    if all(run.results.get(test, "passed") != "passed" for test in failing):
        raise Rejection("weakening", f"The weakening hides none of the failures: {some(failing)} still fail.")


def inverse_mutation(buggy: Tree, trial: Trial, failing: list[str]) -> None:
    for path in buggy.changes:
        run = trial.on(buggy.updated({path: buggy.base.get(path)}))
        if run.failing(failing) == failing:
            raise Rejection("inverse_mutation", f"Restoring {path} alone turns no failing test green.")


def stable(env: Environment, buggy: Tree, trial: Trial, passing: list[str], failing: list[str]) -> set[str]:
    """Returns the other tests that turn out to be flaky, by the parser or by the runner's report."""
    base, flaky = Tree(env.base), set[str]()
    # Our own scripts run only tests that the baseline has already repeated.
    for number in range(1, 1 + (env.config.thresholds.script_repeats if trial.oracle.script else 1)):
        for tree, name in ((buggy, "bug"), (base, "original")):
            first, again = trial.on(tree), trial.repeat(tree, number)
            flipped = set(first.failing(passing)) ^ set(again.failing(passing))
            # Our own script runs exactly the listed tests, so none of them may be dropped.
            if decisive := sorted(flipped.intersection(failing) if trial.oracle.script else flipped):
                raise Rejection("stable", f"Run again on the {name}, these tests end differently: {some(decisive)}.")
            flaky |= flipped | {test for test, status in first.native.items() if again.native.get(test) != status}
    return flaky
