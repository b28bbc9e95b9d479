"""From a checked artifact to a task."""

from sparring import patches
from sparring.environment.environment import Environment
from sparring.environment.suite import file_of
from sparring.languages import language_of
from sparring.languages.regions import changed_lines, functions_at
from sparring.languages.syntax import parse
from sparring.records import Task
from sparring.referee import hiding
from sparring.referee.checks import Checked
from sparring.trees import Changes, Files, Tree, digest, short_hash

_STATEMENT = """\
The code in this repository has a bug, or lacks some behaviour. The diff below adds or changes tests so that they expose
that. It has not been applied yet. Fix the code so that these tests pass. The repository's other tests must pass too,
and so must further tests of the same behaviour that you cannot see. Changes to tests or to the test runner's
configuration are discarded.

"""


def make_task(env: Environment, checked: Checked, strategy: str, reverts: str | None = None) -> Task:
    buggy, start, roles = checked.buggy, checked.start, checked.roles
    shown, hidden = hiding.split(env, roles, buggy, start, checked.fail_to_pass)
    fixed = {path: roles.with_tests_of(path, env.base.get(path), start.get(path)) for path in buggy.changes}
    whole, solution, statement = patches.diffs(
        (env.base, start.changes), (start, fixed), (start, start.changes_to(shown))
    )
    oracle = checked.oracle.model_copy(update={"guard_files": guard_files(env, buggy)})
    return Task(
        id=short_hash(env.record.id, digest(start.changes), oracle.script.model_dump_json() if oracle.script else ""),
        language=env.record.language,
        source=env.record.source,
        environment=env.record.id,
        strategy=strategy,
        statement=_STATEMENT + statement,
        fail_to_pass=checked.fail_to_pass,
        pass_to_pass=checked.pass_to_pass,
        hidden=hidden,
        protected=checked.protected,
        solution=solution,
        start=whole,
        oracle=oracle,
        files=sorted(buggy.changes),
        functions=changed_functions(env.base, buggy.changes),
        changed_lines=patches.changed_lines(solution),
        reverts=reverts,
    )


def changed_functions(base: Files, changes: Changes) -> list[str]:
    names = []
    for path, file in sorted(changes.items()):
        if path in base and (language := language_of(path)):
            runs = changed_lines(base[path].data, file.data if file else b"")
            names += [f"{path}::{name}" for name in functions_at(parse(language, base[path].data), runs)]
    return names


def guard_files(env: Environment, buggy: Tree) -> list[str] | None:
    """For a suite that would take over a third of the grading budget: the files that fit, nearest to the bug first."""
    budget_s = env.limits.grade_s / 3
    if env.suite.seconds <= budget_s:
        return None
    seconds: dict[str, float] = {}
    for test, spent in env.suite.tests.items():
        seconds[file_of(test)] = seconds.get(file_of(test), 0) + spent
    near = 0
    for path in buggy.changes:
        near |= env.reach.of(path, [line for lines in env.reach.lines.get(path, {}).values() for line in lines])
    reaching = {file_of(test.id) for number, test in enumerate(env.reach.tests) if near >> number & 1}
    chosen = []
    for path in sorted(seconds, key=lambda path: (path not in reaching, seconds[path])):
        if seconds[path] <= budget_s:
            chosen.append(path)
            budget_s -= seconds[path]
    return sorted(chosen)
