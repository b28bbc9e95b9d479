"""Commands about tasks that are made from real changes."""

import sys
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import sparring
from sparring.cli.options import AgentOptions, Jobs, Json, Since, TaskId, Until
from sparring.errors import InputError

if TYPE_CHECKING:
    from sparring.cli.terminal import Terminal


def mine(
    sources: Annotated[list[str], Parameter(name="SOURCE", help="Git repositories: folders, or URLs (URL#REVISION).")],
    /,
    *,
    n: Annotated[
        int, Parameter(name="-n", help="Stop once a source has given this many tasks, the newest first.")
    ] = 50,
    pulls: Annotated[
        str | None, Parameter(help="Take merged pull requests from github, github:OWNER/NAME or a JSON Lines file.")
    ] = None,
    since: Since = None,
    until: Until = None,
    path: Annotated[
        list[str] | None, Parameter(help="Only fixes in this folder, file or glob. May be repeated.")
    ] = None,
    max_lines: Annotated[int, Parameter(help="The most lines of code that a fix may change.")] = 1000,
    max_files: Annotated[int, Parameter(help="The most files of code that a fix may change.")] = 30,
    model: Annotated[str | None, Parameter(help="Let this model build what fails, and rate the tasks.")] = None,
    rounds: Annotated[int, Parameter(help="How often the model may submit for one change.")] = 5,
    agent: AgentOptions = AgentOptions(),
    jobs: Jobs = None,
    json: Json = False,
) -> int:
    """Make verified tasks from real commits or pull requests. No model is needed.

    Example: sparring mine . --since 2025-01-01
    """
    from sparring.cli.terminal import Terminal

    if not model and agent != AgentOptions():
        raise InputError("These options are for a model. Name it with --model.")
    with Terminal(json) as out:
        reports = sparring.mine(
            sources,
            n,
            pulls=pulls,
            since=since,
            until=until,
            paths=path or (),
            max_lines=max_lines,
            max_files=max_files,
            model=model,
            rounds=rounds,
            jobs=jobs,
            on_task=out.record,
            progress=out,
            config=agent.config(),
        )
        for report in reports:
            _conclude(out, report, bool(model))
        if first := next((report.tasks[0] for report in reports if report.tasks), None):
            out.say(f"Next: sparring show {first.id}")
    return max(report.error.exit_status if report.error else 0 for report in reports)


def _conclude(out: Terminal, report: sparring.Mined, has_model: bool) -> None:
    from sparring.cli.replay import spent
    from sparring.cli.terminal import count
    from sparring.mine.funnel import FOR_THE_BUILDER
    from sparring.mine.statements import THIN_WORDS

    if report.tasks or report.losses:
        earlier = len(report.tasks) - report.made
        also = f", and {earlier} from before" if earlier else ""
        out.say(f"{report.source}: {count(report.made, 'task')} made in {report.seconds:.1f} s{also}", "bold")
        for left, what, fell in report.funnel:
            why = ", ".join(f"{number} {words}" for words, number in fell.items())
            out.say(f"{left:7} {what}" + (f" ({why})" if why else ""))
    origins = [task.origin for task in report.tasks if task.origin]
    if report.log:
        out.say(f"  The reason for each is in {report.log}")
    if has_model:
        rated, rewritten = sum(bool(each.rating) for each in origins), sum(bool(each.rewritten_by) for each in origins)
        out.say(f"  {rated} rated and {rewritten} rewritten by the model; {spent(report.usage)}")
    else:
        if thin := sum(origin.words < THIN_WORDS for origin in origins):
            out.say(
                f"  {count(thin, 'statement')} under {THIN_WORDS} words: --pulls github finds longer ones, "
                "and --model rewrites them"
            )
        if unbuilt := sum(loss.reason in FOR_THE_BUILDER for loss in report.losses):
            out.say(f"  --model would try {count(unbuilt, 'more change')}")
    if report.error:
        out.error(report.error)


def mark(
    task: TaskId,
    reason: Annotated[str | None, Parameter(help="Why it should not be used.")] = None,
    /,
    *,
    clear: Annotated[bool, Parameter(help="Bring the task back.", show_default=False)] = False,
) -> None:
    """Set a task aside as a known exception. It is then used only when it is named.

    Example: sparring mark 3f2a "the tests need an exact message"
    """
    if clear == (reason is not None):
        raise InputError("Give either a reason or --clear.")
    found = sparring.mark(task, reason)
    said = "is back in use" if clear else "is set aside. `sparring tasks --exceptions` lists such tasks"
    print(f"Task {found.id} {said}.", file=sys.stderr)
