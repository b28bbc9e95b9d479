"""Commands about this machine."""

from typing import Annotated, Literal

from cyclopts import Parameter

import sparring
from sparring.cli.options import Json
from sparring.errors import InputError


def env(
    action: Annotated[Literal["list", "remove"], Parameter(help="What to do.")] = "list",
    /,
    *environments: Annotated[str, Parameter(name="ID", help="The environments to remove.")],
    tasks: Annotated[bool, Parameter(help="Remove their tasks too.", show_default=False)] = False,
    json: Json = False,
) -> None:
    """List environments with their disk use, or remove some.

    An environment that has tasks loses only its dependencies, which are installed again when needed,
    unless --tasks is given.
    """
    from rich.filesize import decimal

    from sparring.cli.terminal import Terminal

    out = Terminal(json)
    if action == "remove":
        if not environments:
            raise InputError("Name the environments to remove. `sparring env` lists their ids.")
        for name in environments:
            is_gone = sparring.remove_env(name, with_tasks=tasks)
            out.say(
                f"Removed {name}."
                if is_gone
                else f"Removed the dependencies of {name}. Its tasks stay; --tasks removes them too."
            )
        return
    found = sparring.env()
    for each in found:
        out.record(each)
    if found and not json:
        rows = [
            (
                e.id,
                f"{e.source} {e.version or ''}",
                e.python,
                e.reliable_tests,
                e.tasks,
                decimal(e.own_bytes),
                decimal(e.dependency_bytes),
            )
            for e in found
        ]
        out.table(("id", "source", "python", "tests>", "tasks>", "tree>", "dependencies>"), rows)
    elif not json:
        out.say("No environments yet. `sparring forge SOURCE` makes one.")


def doctor(*, json: Json = False) -> int:
    """Say what this machine lacks, and how to fix it."""
    from sparring.cli.terminal import Terminal

    out, found = Terminal(json), sparring.doctor()
    for each in found:
        out.record(each)
        mark, style = ("ok     ", "") if each.ok else ("FAILED ", "red") if each.required else ("absent ", "yellow")
        out.say(f"{mark} {each.check}: {each.detail}", style)
    return 0 if all(each.ok or not each.required for each in found) else 3
