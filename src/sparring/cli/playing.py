"""Commands in which a model plays, and those that look at what it did."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import sparring
from sparring.cli.options import (
    AgentOptions,
    Jobs,
    Json,
    ModelName,
    PlaySeed,
    Refresh,
    Revisions,
    SourceFilter,
    Sources,
    StrategyName,
    TaskFilters,
    TaskIds,
)


@Parameter(name="*", group="Rules")
@dataclass(frozen=True)
class RuleOptions:
    reward: Annotated[
        Literal["solve_rate", "consistency", "dense"] | None,
        Parameter(help="What the injector is paid for. solve_rate by default."),
    ] = None
    second_order: Annotated[
        int | None, Parameter(help="Second-order bugs that join each round. 2 by default; 0 makes none.")
    ] = None
    frontier: Annotated[
        int | None, Parameter(help="Stored tasks near the solver's frontier that join each round. 0 by default.")
    ] = None
    revisions: Revisions = None


def play(
    sources: Sources,
    /,
    *,
    model: ModelName = None,
    injector_model: Annotated[str | None, Parameter(help="Another model for the injector.")] = None,
    solver_model: Annotated[str | None, Parameter(help="Another model for the solver.")] = None,
    rounds: Annotated[int, Parameter(help="Injections on each source.")] = 1,
    attempts: Annotated[int, Parameter(help="Attempts at each bug.")] = 8,
    strategy: StrategyName = "mixed",
    seed: PlaySeed = 0,
    rules: RuleOptions = RuleOptions(),
    agent: AgentOptions = AgentOptions(),
    refresh: Refresh = False,
    jobs: Jobs = None,
    json: Json = False,
) -> int:
    """Self-play: a model injects bugs, tries to solve them, and is paid for both.

    Example: sparring play . --model qwen3-coder --rounds 10
    """
    from sparring.cli import replay
    from sparring.cli.terminal import Terminal

    with Terminal(json) as out:
        played = sparring.play(
            sources,
            model,
            injector=injector_model,
            solver=solver_model,
            rounds=rounds,
            attempts=attempts,
            strategy=strategy,
            seed=seed,
            jobs=jobs,
            refresh=refresh,
            on_episode=lambda episode: replay.announce(out, episode),
            progress=out,
            config=agent.config(**vars(rules)),
        )
        return replay.conclude(out, played)


def solve(
    *tasks: TaskIds,
    model: ModelName = None,
    attempts: Annotated[int, Parameter(help="Attempts at each task.")] = 1,
    second_order: Annotated[bool, Parameter(help="Make tasks from failed attempts.", show_default=False)] = False,
    seed: PlaySeed = 0,
    filters: TaskFilters = TaskFilters(),
    agent: AgentOptions = AgentOptions(),
    jobs: Jobs = None,
    json: Json = False,
) -> int:
    """Let a model try stored tasks, and grade what it leaves.

    Example: sparring solve 3f2a --model qwen3-coder --attempts 4
    """
    from sparring.cli import replay
    from sparring.cli.terminal import Terminal

    with Terminal(json) as out:
        played = sparring.solve(
            filters.choose(tasks),
            model,
            attempts=attempts,
            second_order=second_order,
            seed=seed,
            jobs=jobs,
            on_episode=lambda episode: replay.announce(out, episode),
            progress=out,
            config=agent.config(),
        )
        return replay.conclude(out, played)


def episodes(
    *,
    source: SourceFilter = None,
    task: Annotated[str | None, Parameter(help="Those that made or tried this task.")] = None,
    role: Annotated[Literal["injector", "solver", "builder"] | None, Parameter(help="Those of this role.")] = None,
    model: Annotated[str | None, Parameter(help="Those of this model.")] = None,
    json: Json = False,
) -> None:
    """List the stored episodes. `sparring show ID` replays one."""
    from sparring.cli import replay
    from sparring.cli.terminal import Terminal

    replay.listing(Terminal(json), sparring.episodes(source=source, task=task, role=role, model=model))


def summary(*, source: SourceFilter = None, json: Json = False) -> None:
    """Rank models, strategies and prompts, and show how widely the bugs are spread."""
    from sparring.cli import replay
    from sparring.cli.terminal import Terminal

    out, found = Terminal(json), sparring.summary(source=source)
    out.record(found)
    if not json:
        replay.summary(out, found)
        if not found.standings:
            out.say(replay.NO_EPISODES)


def prompts(folder: Annotated[Path, Parameter(name="DIR", help="A new or empty folder.")], /) -> None:
    """Write the prompt templates into a folder, for you to edit."""
    sparring.export_prompts(folder)
    print(f"Wrote {folder}. Edit the templates, then give --prompts {folder}", file=sys.stderr)
