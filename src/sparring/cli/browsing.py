"""Commands that show tasks, and what a solver sees of them."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import sparring
from sparring.cli.options import Json, TaskId


def tasks(
    *,
    source: Annotated[str | None, Parameter(help="Any part of a source's name, or an environment's id.")] = None,
    strategy: Annotated[str | None, Parameter(help="removal, history, direct or artifact.")] = None,
    withdrawn: Annotated[bool, Parameter(help="Those that verify withdrew.", show_default=False)] = False,
    json: Json = False,
) -> None:
    """List the stored tasks."""
    from sparring.cli.terminal import Terminal, count

    out, rows = Terminal(json), []
    for task in sparring.tasks(source=source, strategy=strategy, withdrawn=withdrawn):
        out.record(task)
        if not json:
            places = [name.partition("::")[2] for name in task.functions] or task.files
            where = places[0] + (f" +{len(places) - 1}" if len(places) > 1 else "")
            rows.append((task.id, task.source, task.strategy, task.changed_lines, len(task.fail_to_pass), where))
    if rows:
        out.table(("id", "source", "strategy", "lines>", "failing>", "bug in"), rows)
        out.say(count(len(rows), "task"))
    elif not json:
        out.say(
            "No tasks match."
            if source or strategy or withdrawn
            else "No tasks yet. Try: sparring forge pypi:sqlparse -n 20"
        )


def show(
    task: TaskId,
    /,
    *,
    solution: Annotated[bool, Parameter(help="Print only the solution, as a patch.", show_default=False)] = False,
    statement: Annotated[bool, Parameter(help="Print only what a solver is told.", show_default=False)] = False,
    json: Json = False,
) -> None:
    """Show a task: its statement, tests and solution."""
    from sparring.cli.terminal import Terminal, count

    out, found = Terminal(json), sparring.show(task)
    if json:
        out.record(found)
    elif solution or statement:
        sys.stdout.buffer.write((found.solution if solution else found.statement).encode())
    else:
        out.say(f"Task {found.id}", "bold")
        how = f"reverts {found.reverts[:10]}" if found.reverts else found.strategy
        size = f"{count(found.changed_lines, 'line')} in {count(len(found.files), 'file')}"
        out.say(f"{found.source}, {found.kind} ({how}), {size}, {'protected' if found.protected else 'not protected'}")
        out.say("\nStatement", "bold underline")
        out.diff(found.statement)
        out.say("\nTests", "bold underline")
        out.listing("Failing, shown", [test for test in found.fail_to_pass if test not in found.hidden])
        out.listing("Failing, hidden", found.hidden)
        out.listing("Passing", found.pass_to_pass)
        out.say("\nSolution", "bold underline")
        out.diff(found.solution)
        out.say(f"\nNext: sparring checkout {found.id} work, fix it, then sparring grade {found.id} work")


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
