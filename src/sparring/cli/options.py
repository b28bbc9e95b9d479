"""Options that several commands share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

import sparring
from sparring.errors import InputError

if TYPE_CHECKING:
    from sparring.config import Config

Json = Annotated[
    bool,
    Parameter(name="--json", help="Print JSON Lines on stdout, and everything else on stderr.", show_default=False),
]
Jobs = Annotated[
    int | None, Parameter(name=["--jobs", "-j"], help="How many sandboxes run at once. One for each core by default.")
]
TaskId = Annotated[str, Parameter(help="A task's id, or a unique prefix of it.")]
TaskIds = Annotated[str, Parameter(name="TASK", help="Ids or unique prefixes. By default, all that pass the filters.")]
PlaySeed = Annotated[int, Parameter(help="The same seed goes on with a run. Another plays anew.")]
Sources = Annotated[
    list[str], Parameter(name="SOURCE", help="Folders, git URLs (URL#REVISION) or pypi:NAME[==VERSION].")
]
SourceFilter = Annotated[str | None, Parameter(help="Any part of a source's name, or an environment's id.")]
StrategyName = Annotated[
    Literal["mixed", "removal", "history", "direct"], Parameter(help="mixed is removal and history.")
]
Refresh = Annotated[bool, Parameter(help="Download a URL or a package again.", show_default=False)]
ModelName = Annotated[str | None, Parameter(help="A model on the server at OPENAI_BASE_URL.")]
Since = Annotated[str | None, Parameter(help="Only changes from this date on, such as 2025-01-31.")]
Until = Annotated[str | None, Parameter(help="Only changes from before this date.")]
Revisions = Annotated[
    int | None, Parameter(help="How often a rejected artifact goes back to the model, with the reason. 0 by default.")
]


@Parameter(name="*", group="Filters")
@dataclass(frozen=True)
class TaskFilters:
    source: SourceFilter = None
    strategy: Annotated[str | None, Parameter(help="removal, history, direct, artifact, commit or pull_request.")] = (
        None
    )
    kind: Annotated[Literal["injected", "mined", "imported"] | None, Parameter(help="How it was made.")] = None
    order: Annotated[Literal[1, 2] | None, Parameter(help="2 for bugs that failed attempts left.")] = None
    min_solve_rate: Annotated[float | None, Parameter(help="From 0 to 1. Leaves out tasks with no attempts.")] = None
    max_solve_rate: Annotated[float | None, Parameter(help="From 0 to 1. Leaves out tasks with no attempts.")] = None
    solver: Annotated[str | None, Parameter(help="Count only this model's attempts in solve rates.")] = None
    since: Since = None
    until: Until = None
    min_words: Annotated[int | None, Parameter(help="In a mined task's statement.")] = None
    min_reach: Annotated[float | None, Parameter(help="The share of a mined fix that its tests run, 0 to 1.")] = None
    min_agreement: Annotated[int | None, Parameter(help="A model's rating of a mined task, 1 to 5.")] = None
    fair: Annotated[
        bool, Parameter(help="Those rated as neither leaking the fix nor testing more.", show_default=False)
    ] = False
    exceptions: Annotated[bool, Parameter(help="Those that `mark` has set aside.", show_default=False)] = False

    def choose(self, named: Sequence[str]) -> list[str] | None:
        """The named tasks, or those that pass. `None` stands for all."""
        if self == TaskFilters():
            return list(named) or None
        if named:
            raise InputError("Give either tasks or filters, not both.")
        if not (chosen := [task.id for task in sparring.tasks(**vars(self))]):
            raise InputError("No task passes these filters. `sparring tasks` takes the same ones.")
        return chosen


@Parameter(name="*", group="Model (docs/self-play.md has more settings)")
@dataclass(frozen=True)
class AgentOptions:
    tool_format: Annotated[
        Literal["native", "text"] | None, Parameter(help="text is for models without tool calls. native by default.")
    ] = None
    temperature: Annotated[float | None, Parameter(help="1 by default.")] = None
    max_turns: Annotated[int | None, Parameter(help="For one episode. 128 by default.")] = None
    max_run_cost: Annotated[float | None, Parameter(help="Start no episode once this much is spent.")] = None
    episodes: Annotated[int | None, Parameter(help="How many run at once. 16 by default.")] = None
    prompts: Annotated[Path | None, Parameter(help="A folder of templates. See `sparring prompts`.")] = None

    def config(self, **rules: object) -> Config:
        """`sparring.toml`, overridden by these options and by more of `[play]`."""
        player = {"tool_format": self.tool_format, "temperature": self.temperature, "max_turns": self.max_turns}
        rules |= {"max_run_cost": self.max_run_cost, "episodes": self.episodes, "prompts": self.prompts}
        return sparring.Config.load().overridden(injector=player, solver=player, builder=player, play=rules)
