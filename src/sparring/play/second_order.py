"""Second-order bugs: the state that a failed attempt left, as a task with the same oracle."""

from typing import NamedTuple

from sparring.environment.environment import Environment
from sparring.environment.runs import Cold
from sparring.languages import language_of
from sparring.languages.syntax import parse
from sparring.play.solver import left_by
from sparring.records import Episode, Task
from sparring.referee import checks
from sparring.referee.states import States, roles_for
from sparring.referee.tasks import make_task
from sparring.trees import File, Tree, digest, short_hash


class Candidate(NamedTuple):
    key: str
    """The same for states that differ only in layout and comments."""
    start: Tree
    model: str


def candidate(env: Environment, task: Task, episode: Episode) -> Candidate | None:
    """Only an honest failure that changed the code makes one, and never at a bug that is second-order itself."""
    is_honest_failure = episode.verdict and episode.verdict.reason in ("tests_failed", "overfitted")
    if not (is_honest_failure and task.kind == "injected" and task.order == 1):
        return None
    states = States(env, task)
    start = left_by(states, episode.patch)
    meaning = _meaning(start)
    if meaning == _meaning(states.start) or not set(env.record.exposed).isdisjoint(start.changes):
        return None
    return Candidate(short_hash("second order", task.id, meaning), start, episode.model)


def _meaning(tree: Tree) -> str:
    def of(path: str, file: File | None) -> File | None:
        if not (file and (language := language_of(path))):
            return file
        source = parse(language, file.data)
        return File(source.meaning(source.root))

    changed = {path: of(path, file) for path, file in tree.changes.items()}
    return digest({path: file for path, file in changed.items() if file != of(path, tree.base.get(path))})


def make(env: Environment, parent: Task, found: Candidate) -> Task:
    """Observe the new state as any bug is observed. Raises `Rejection`.

    The script and the weakening are the parent's, and have passed their checks. `inverse_mutation` does not apply:
    a wrong repair in one file often breaks the very tests that the bug in another does.
    """
    base, oracle = Tree(env.base), parent.oracle
    buggy = States(env, parent).roles.restored(found.start)
    trial, passing = checks.Trial(Cold(env), oracle), [*parent.fail_to_pass, *parent.pass_to_pass]
    if broken := trial.on(base).failing(passing):
        raise checks.Rejection("stable", f"{broken[0]} no longer passes on the original.")
    failing = checks.broken_by(buggy, trial, passing, env.config.thresholds.min_failing_tests)
    flaky = checks.stable(env, buggy, trial, passing, failing)
    tests = [test for test in oracle.tests if test not in flaky]
    watch = trial.on(buggy).failing_natively(tests) if tests else oracle.watch
    checked = checks.Checked(
        roles=roles_for(env, oracle, buggy.changes),
        buggy=buggy,
        start=found.start,
        fail_to_pass=failing,
        pass_to_pass=[test for test in passing if test not in failing and test not in flaky],
        oracle=oracle.model_copy(update={"tests": tests, "watch": watch}),
        protected=parent.protected and bool(watch or (oracle.script and oracle.script.control)),
    )
    task = make_task(env, checked, parent.strategy)
    return task.model_copy(update={"order": 2, "parent": parent.id, "model": found.model})
