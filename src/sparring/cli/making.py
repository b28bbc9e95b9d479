"""Commands that make tasks."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import sparring
from sparring.cli.options import AgentOptions, Jobs, Json, Refresh, Revisions, Sources, StrategyName
from sparring.errors import InputError


def forge(
    sources: Sources,
    /,
    *,
    n: Annotated[int, Parameter(name="-n", help="How many tasks each source should have.")] = 50,
    seed: Annotated[int, Parameter(help="The same seed gives the same tasks.")] = 0,
    strategy: StrategyName = "mixed",
    model: Annotated[str | None, Parameter(help="Let this model inject the bugs. None is needed.")] = None,
    builder: Annotated[str | None, Parameter(help="Let this model set up a source whose recipe fails.")] = None,
    revisions: Revisions = None,
    agent: AgentOptions = AgentOptions(),
    refresh: Refresh = False,
    jobs: Jobs = None,
    json: Json = False,
) -> int:
    """Inject bugs until each source has N verified tasks.

    Example: sparring forge . pypi:sqlparse -n 50
    """
    from sparring.cli.terminal import Terminal, count

    if not (model or builder) and (revisions is not None or agent != AgentOptions()):
        raise InputError("These options are for an injector that is a model. Name it with --model.")
    episodes: list[sparring.Episode] = []
    with Terminal(json) as out:
        reports = sparring.forge(
            sources,
            n,
            seed=seed,
            strategy=strategy,
            model=model,
            builder=builder,
            jobs=jobs,
            refresh=refresh,
            on_task=out.record,
            on_episode=lambda episode: episodes.append(episode.brief()),
            progress=out,
            config=agent.config(revisions=revisions),
        )
        for report in reports:
            if report.environment:
                earlier = len(report.tasks) - report.made
                also = f", and {earlier} from before" if earlier else ""
                out.say(f"{report.source}: {count(report.made, 'task')} made in {report.seconds:.1f} s{also}", "bold")
            if report.rejected:
                reasons = ", ".join(f"{number} by {check}" for check, number in report.rejected.most_common())
                out.say(f"  {count(report.rejected.total(), 'candidate')} rejected: {reasons}")
            if report.possible_gaps:
                out.say(
                    f"  {count(report.possible_gaps, 'change')} went unnoticed; "
                    "`sparring gaps` lists those that no test catches"
                )
            if report.faults:
                out.say(
                    f"  {count(report.faults, 'candidate')} met a fault of the sandbox, "
                    "and will be tried again by a later run"
                )
            if report.error:
                out.error(report.error)
        if episodes:
            from sparring.cli.replay import spent

            out.say(f"{count(len(episodes), 'episode')}: {spent(sum((e.usage for e in episodes), sparring.Usage()))}")
        if first := next((report.tasks[0] for report in reports if report.tasks), None):
            out.say(f"Next: sparring show {first.id}")
    return max(report.error.exit_status if report.error else 0 for report in reports)


def validate(
    source: Annotated[str, Parameter(help="A folder, a git URL or pypi:NAME[==VERSION].")],
    folder: Annotated[Path, Parameter(name="DIR", help="The folder with the artifact's five files.")],
    /,
    *,
    json: Json = False,
) -> int:
    """Check an artifact, and store its task if it is valid.

    Example: sparring validate . my-bug/
    """
    from sparring.cli.terminal import Terminal

    with Terminal(json) as out:
        result = sparring.validate(source, folder, progress=out)
        out.record(result)
        if result.valid:
            out.say(f"Valid: task {result.task}", "bold green")
            if not result.protected:
                out.say(f"It is not protected against forged results. {result.evidence}", "yellow")
            out.say(f"Next: sparring show {result.task}")
        else:
            out.say(f"Not valid: it fails {result.failed_check}", "bold red")
            out.say(result.evidence)
    return 0 if result.valid else 1


def gaps(
    environment: Annotated[str | None, Parameter(help="Only this environment's.")] = None,
    /,
    *,
    diff: Annotated[bool, Parameter(help="Show each change.", show_default=False)] = False,
    jobs: Jobs = None,
    json: Json = False,
) -> None:
    """List changes to tested code that no test notices.

    forge finds them. This runs the whole suite on each new one first.
    """
    from sparring.cli.terminal import Terminal, count

    with Terminal(json) as out:
        found = sparring.gaps(environment, jobs=jobs, progress=out)
        for gap in found:
            out.record(gap)
            if not json:
                out.say(f"{gap.file}:{gap.line}  {gap.function}  ({gap.source})", "bold" if diff else "")
                if diff:
                    out.diff(gap.diff[gap.diff.find("@@") :] + "\n")
        advice = (
            "`sparring forge SOURCE --strategy direct` looks for more."
            if diff or not found
            else "--diff shows the changes."
        )
        out.say(f"{count(len(found), 'test gap')}. {advice}")
