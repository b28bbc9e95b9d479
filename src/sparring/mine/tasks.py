"""From an observed change to a task."""

from sparring import patches
from sparring.languages import language_of
from sparring.languages.regions import changed_lines, functions_at
from sparring.languages.syntax import parse
from sparring.mine import interface, statements
from sparring.mine.pulls import Issue
from sparring.mine.sides import Observed
from sparring.records import Origin, Task
from sparring.referee import hiding
from sparring.referee.tasks import changed_functions, guard_files
from sparring.trees import short_hash


def id_of(observed: Observed) -> str:
    script = observed.oracle.script
    return short_hash(observed.sides.env.record.id, script.model_dump_json() if script else "")


def make_task(observed: Observed, issues: list[Issue]) -> Task:
    sides, oracle = observed.sides, observed.oracle
    env, change, start, buggy = sides.env, sides.candidate.change, sides.start, sides.buggy
    fixed = {path: sides.roles.with_tests_of(path, env.base.get(path), start.get(path)) for path in buggy.changes}
    whole, solution = patches.diffs((env.base, start.changes), (start, fixed))
    description, names = statements.describe(sides.candidate, issues), interface.needed(sides)
    origin = Origin(
        commit=change.commit,
        base=str(change.base),
        date=change.date,
        pull=change.number,
        statement_from=description.source,
        description=description.text,
        words=statements.words(description.text),
        interface=names,
        reach=_reach(observed),
    )
    return Task(
        id=id_of(observed),
        kind="mined",
        language=env.record.language,
        source=env.record.source,
        environment=env.record.id,
        strategy="pull_request" if change.pull else "commit",
        statement=statements.compose(description.text, names),
        fail_to_pass=observed.fail_to_pass,
        pass_to_pass=observed.pass_to_pass,
        hidden=_hidden(observed),
        protected=observed.protected,
        solution=solution,
        start=whole,
        oracle=oracle.model_copy(update={"guard_files": guard_files(env, buggy)}),
        files=sorted(buggy.changes),
        functions=changed_functions(env.base, buggy.changes),
        changed_lines=patches.changed_lines(solution),
        origin=origin,
    )


def _hidden(observed: Observed) -> list[str]:
    """All but the failing tests that the start tree already has, as they are."""
    env, start, roles = observed.sides.env, observed.sides.start, observed.sides.roles
    if observed.oracle.script or observed.sides.changes_support:
        return observed.fail_to_pass
    places = {test: hiding.definition_of(env, test) for test in observed.fail_to_pass}
    return [test for test, place in places.items() if not place or hiding.is_changed(roles, start, env.base, place)]


def _reach(observed: Observed) -> float | None:
    env, buggy = observed.sides.env, observed.sides.buggy
    failing = sum(1 << env.reach.index[test] for test in observed.oracle.watch if test in env.reach.index)
    reached = []
    for path, file in buggy.changes.items():
        if path in env.record.layout.code and (language := language_of(path)):
            source = parse(language, env.base[path].data)
            runs = changed_lines(source.data, file.data if file else b"")
            for name in functions_at(source, runs):
                lines = [line for run in runs for line in run if line in source.function_lines[name]]
                body = source.body(source.functions[name])
                # A change to a signature or a docstring has no line that runs, and counts as reached with its function.
                inside = [line for line in lines if body and line in source.line_numbers(body[0], body[-1])]
                reached.append(bool(env.reach.of(path, inside or source.function_lines[name]) & failing))
    return round(sum(reached) / len(reached), 2) if reached and failing else None
