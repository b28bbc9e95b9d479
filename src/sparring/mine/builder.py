"""The builder: a model that sets a project up where the recipes fail, and is told what is wrong each round."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from sparring.agent.lanes import Lane
from sparring.agent.loop import Agent
from sparring.agent.model import ModelError
from sparring.agent.prompts import Prompts
from sparring.agent.tools import cut
from sparring.config import Recipe
from sparring.environment.environment import ARTIFACT_FOLDER, Environment
from sparring.errors import InputError, SandboxError, printable
from sparring.mine.desk import Desk, for_builder, recipe_in
from sparring.records import Episode, Validation
from sparring.referee.checks import Rejection
from sparring.store import Store
from sparring.trees import Tree, short_hash

ROUNDS = 5


@dataclass(frozen=True)
class Accepted[Made]:
    made: Made
    task: str | None = None
    remark: str = ""
    """What would make it better. The builder hears of it if it has a round left."""


@dataclass(frozen=True)
class Commission[Made]:
    """What a builder is asked for."""

    name: str
    template: str
    told: Mapping[str, Any]
    set_up: Callable[[Recipe], Environment]
    bug: Callable[[Environment], Tree] | None
    accept: Callable[[Lane, Recipe, Mapping[str, bytes]], Awaitable[Accepted[Made]]]
    """Raises `Rejection`. It never sees the builder's own sandbox."""


def try_prompts(prompts: Prompts) -> None:
    """Raises `InputError` for a user's template that asks for what it will not get."""
    common = ("artifact", "is_installed", "rounds", "test_s", "failure")
    judged = ("statement", "fix", "tests", "failing")
    variables = {
        "setup": (*common, "min_passing_tests"),
        "builder": (*common, "date", "diff"),
        "judge": judged,
        "rewrite": (*judged, "problem"),
        "review": ("script", "fix", "tests", "doubt"),
    }
    for template, names in variables.items():
        prompts.render(template, **{name: 1 if name in ("rounds", "test_s") else name for name in names})


async def build[Made](agent: Agent, job: Commission[Made], rounds: int, store: Store) -> tuple[Episode, Made | None]:
    """Returns the episode, which is stored, and the last submission that was accepted. A fault is raised."""
    best: Accepted[Made] | None = None
    judged: list[tuple[dict[str, bytes], Validation]] = []

    async def review() -> str | None:
        nonlocal best
        files = await lane.run(desk.files)
        if judged and judged[-1][0] == files:  # It gives up.
            return None
        try:
            try:
                best = await job.accept(lane, recipe_in(files), files)
            except InputError as error:
                raise Rejection("test_script", str(error)) from error
            found = Validation(valid=True, evidence=best.remark, task=best.task)
        except Rejection as rejection:
            evidence = printable(for_builder(rejection.evidence))
            found = Validation(valid=False, failed_check=rejection.check, evidence=evidence)
        judged.append((files, found))
        if not found.evidence or len(judged) >= rounds:
            return None
        evidence = cut(found.evidence, agent.settings.output_chars)
        choice = "Mend that and submit again, or submit the same files to give up"
        return f"Not accepted yet: {evidence}\n{choice}. Rounds left: {rounds - len(judged)}."

    async with Lane() as lane:
        desk = await lane.enter(Desk(job.set_up, job.bug, agent.settings.output_chars))
        told = {"artifact": ARTIFACT_FOLDER, "is_installed": desk.is_installed, "rounds": rounds, **job.told}
        prompt = agent.prompts.render(job.template, test_s=desk.env.limits.test_s, **told)
        talk = await agent.converse(prompt, desk, lane, review)
        if talk.error:
            raise (ModelError if talk.stop == "model_error" else SandboxError)(talk.error)
        await review()  # After a spent budget, what is there is judged.
    files, validation = next((each for each in reversed(judged) if each[1].valid), judged[-1])
    group = short_hash("builder", job.name, agent.model.name, agent.prompts.label(job.template))
    setup = desk.env.setup.record
    episode = Episode(
        **dict(talk),
        id=group,
        role="builder",
        group=group,
        task=validation.task,
        model=agent.model.name,
        prompt=agent.prompts.label(job.template),
        source=setup.source,
        environment=setup.id,
        artifact=files,
        revisions=len(judged) - 1,
        validation=validation,
    )
    store.add_environment(setup, setup.id)
    store.put_episode(episode)
    return episode, best.made if best else None
