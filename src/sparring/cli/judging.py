"""Commands that judge patches and tasks."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import sparring
from sparring.cli.options import Jobs, Json
from sparring.errors import InputError


def grade(
    task: Annotated[str | None, Parameter(help="A task's id, or a unique prefix of it.")] = None,
    patch: Annotated[
        str | None,
        Parameter(
            help="A diff against the checkout, - for stdin, or the checkout's folder.", allow_leading_hyphen=True
        ),
    ] = None,
    /,
    *,
    predictions: Annotated[
        Path | None, Parameter(help="A SWE-bench predictions file, instead of TASK and PATCH.")
    ] = None,
    jobs: Jobs = None,
    json: Json = False,
) -> int:
    """Judge a patch, or a file of predictions.

    Example: sparring grade 3f2a fix.diff
    """
    from sparring.cli.terminal import Terminal

    if predictions and not task:
        return _grade_predictions(predictions, jobs, json)
    if predictions or task is None or patch is None:
        raise InputError("Give either a task and a patch, or --predictions FILE.")
    with Terminal(json) as out:
        verdict = sparring.grade(task, Path("/dev/stdin" if patch == "-" else patch))
        out.record(verdict)
        if verdict.resolved:
            out.say(f"Resolved: task {verdict.task}", "bold green")
        else:
            out.say(f"Not resolved ({verdict.reason}): {verdict.detail}", "bold red")
        if not json:
            out.listing("Still failing", verdict.still_failing)
            out.listing("Newly failing", verdict.newly_failing)
            out.listing("Set aside as tests, runner files or strays", verdict.set_aside)
            if verdict.output:
                out.say(f"\n{verdict.output}", "dim")
    return 0 if verdict.resolved else 1


def _grade_predictions(file: Path, jobs: int | None, json: bool) -> int:
    from sparring.cli.terminal import Terminal, count

    with Terminal(json) as out:

        def on_result(result: sparring.Verdict | sparring.Problem) -> None:
            if isinstance(result, sparring.Problem):
                out.error(f"{file}, line {result.line}: {result.error}")
            else:
                out.record(result)

        scores = sparring.grade_predictions(file, jobs=jobs, on_result=on_result, progress=out)
        if total := len(scores.verdicts):
            low, high = scores.interval
            out.say(
                f"Resolved {scores.resolved} of {total}: {scores.resolved / total:.1%} (95% interval {low:.1%} to "
                f"{high:.1%})",
                "bold",
            )
            out.table(("reason", "patches>"), scores.reasons.most_common())
        if scores.problems:
            out.say(f"{count(len(scores.problems), 'prediction')} could not be graded, and the rate leaves them out.")
    if scores.problems:
        return 3 if any(problem.is_fault for problem in scores.problems) else 2
    return 0 if scores.resolved == total else 1


def verify(
    *tasks: Annotated[str, Parameter(name="TASK", help="Ids or unique prefixes. All tasks by default.")],
    jobs: Jobs = None,
    json: Json = False,
) -> int:
    """Repeat every claim cold, and withdraw a task on which that disagrees."""
    from sparring.cli.terminal import Terminal, count

    with Terminal(json) as out:
        results = sparring.verify(tasks, jobs=jobs, on_result=out.record, progress=out)
        disputed = [result for result in results if not result.ok]
        for result in disputed:
            out.listing(f"Withdrawn: task {result.task}", result.problems)
        out.say(f"{count(len(results) - len(disputed), 'task')} verified, {len(disputed)} withdrawn.", "bold")
    return 1 if disputed else 0
