"""Commands that show tasks, and what a solver sees of them."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import sparring
from sparring.cli.options import Json, TaskFilters, TaskId
from sparring.errors import InputError

if TYPE_CHECKING:
    from sparring.records import Origin


def tasks(
    *,
    filters: TaskFilters = TaskFilters(),
    withdrawn: Annotated[bool, Parameter(help="Those that verify withdrew.", show_default=False)] = False,
    json: Json = False,
) -> None:
    """List the stored tasks."""
    from sparring.cli.terminal import Terminal, count

    out, rows, rates = Terminal(json), [], []
    for task in sparring.tasks(**vars(filters), withdrawn=withdrawn):
        out.record(task)
        if not json:
            places = [name.partition("::")[2] for name in task.functions] or sorted(task.files, key=_is_prose)
            where = places[0] + (f" +{len(places) - 1}" if len(places) > 1 else "")
            how = task.strategy + (", order 2" if task.order == 2 else "")
            where = f"{task.origin.date:%Y-%m-%d} {where}" if task.origin else where
            where = f"{where}: {task.exception}" if task.exception else where
            rows.append([task.id, task.source, how, task.changed_lines, len(task.fail_to_pass), where])
            rates.append("-" if task.solve_rate is None else f"{task.solve_rate:.0%} of {task.attempts}")
    if rows:
        headings = ["id", "source", "strategy", "lines>", "failing>", "bug in"]
        if set(rates) != {"-"}:
            headings, rows = [*headings, "solved>"], [[*row, rate] for row, rate in zip(rows, rates, strict=True)]
        out.table(headings, rows)
        out.say(count(len(rows), "task"))
    elif not json:
        out.say(
            "No tasks match."
            if filters != TaskFilters() or withdrawn
            else "No tasks yet. Try: sparring forge pypi:sqlparse -n 20"
        )


def _is_prose(path: str) -> bool:
    from sparring.mine.split import is_program

    return not is_program(path)


def show(
    task: Annotated[str, Parameter(help="A task's or an episode's id, or a unique prefix of it.")],
    /,
    *,
    solution: Annotated[bool, Parameter(help="Print only the solution, as a patch.", show_default=False)] = False,
    statement: Annotated[bool, Parameter(help="Print only what a solver is told.", show_default=False)] = False,
    json: Json = False,
) -> None:
    """Show a task: its statement, tests and solution. Or replay an episode."""
    from sparring.cli.replay import replay
    from sparring.cli.terminal import Terminal, count

    out, found = Terminal(json), sparring.show(task) if solution or statement else _task_or_episode(task)
    if json:
        out.record(found)
    elif isinstance(found, sparring.Episode):
        replay(out, found)
    elif solution or statement:
        sys.stdout.buffer.write((found.solution if solution else found.statement).encode())
    else:
        out.say(f"Task {found.id}", "bold")
        how = f"reverts {found.reverts[:10]}" if found.reverts else found.strategy
        how += f", by {found.model}" if found.model else ""
        how += f", left by an attempt at {found.parent}" if found.parent else ""
        size = f"{count(found.changed_lines, 'line')} in {count(len(found.files), 'file')}"
        out.say(f"{found.source}, {found.kind} ({how}), {size}, {'protected' if found.protected else 'not protected'}")
        if found.origin:
            out.say(_origin(found.origin))
        if found.exception:
            out.say(f"Set aside: {found.exception}", "yellow")
        if found.solve_rate is not None:
            out.say(f"Solved in {found.solve_rate:.0%} of {count(found.attempts, 'attempt')}")
        out.say("\nStatement", "bold underline")
        (out.say if found.origin else out.diff)(found.statement.rstrip("\n"))
        out.say("\nTests", "bold underline")
        out.listing("Failing, shown", [test for test in found.fail_to_pass if test not in found.hidden])
        out.listing("Failing, hidden", found.hidden)
        out.listing("Passing", found.pass_to_pass)
        out.say("\nSolution", "bold underline")
        out.diff(found.solution)
        out.say(f"\nNext: sparring checkout {found.id} work, fix it, then sparring grade {found.id} work")


def _origin(origin: Origin) -> str:
    pull = f", pull request {origin.pull}" if origin.pull else ""
    rewritten = f", rewritten by {origin.rewritten_by}" if origin.rewritten_by else ""
    reach = "" if origin.reach is None else f" Its tests reach {origin.reach:.0%} of the fix."
    text = (
        f"Commit {origin.commit[:10]} of {origin.date:%Y-%m-%d}{pull}. "
        f"Stated in {origin.words} words, from the {origin.statement_from.replace('_', ' ')}{rewritten}.{reach}"
    )
    if rating := origin.rating:
        faults = (
            ", the tests demand more" * rating.tests_demand_more + ", it gives the fix away" * rating.gives_away_fix
        )
        text += f"\nModel-labelled by {rating.labelled_by}: agreement {rating.agreement} of 5{faults}. {rating.reason}"
    return text


def _task_or_episode(prefix: str) -> sparring.Task | sparring.Episode:
    try:
        return sparring.show(prefix)
    except InputError:
        start = prefix.strip().lower()
        if start and not any(task.id.startswith(start) for task in sparring.tasks()):
            with suppress(InputError):
                return sparring.episode(prefix)
        raise


def checkout(
    task: TaskId,
    folder: Annotated[Path, Parameter(name="DIR", help="A new or empty folder.")],
    /,
    *,
    artifact: Annotated[bool, Parameter(help="Write the task's five files instead.", show_default=False)] = False,
) -> None:
    """Write exactly what a solver sees into a folder."""
    (sparring.export_artifact if artifact else sparring.checkout)(task, folder)
    advice = "" if artifact else f" Fix the bug there, then: sparring grade {task} {folder}"
    print(f"Wrote {folder}.{advice}", file=sys.stderr)


def exec(
    task: TaskId,
    /,
    *command: Annotated[str, Parameter(help="The command and its arguments, after --.", allow_leading_hyphen=True)],
    timeout: Annotated[float | None, Parameter(help="Seconds. `limits.grade_s` by default.")] = None,
) -> int:
    """Run a command where a solver would. Its output and status are passed on.

    Example: sparring exec 3f2a -- python -m pytest -q
    """

    def on_output(stream: str, data: bytes) -> None:
        target = (sys.stdout if stream == "stdout" else sys.stderr).buffer
        target.write(data)
        target.flush()

    result = sparring.exec(task, command, timeout_s=timeout, stdin=0, on_output=on_output)
    if result.status is None:
        print(f"The command was stopped at the {result.stopped} limit.", file=sys.stderr)
        return 124 if result.stopped == "time" else 137
    return result.status
