"""All that can be settled and checked about a run before its weights are loaded."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sparring.config import Config
from sparring.environment.environment import Environment
from sparring.environment.shelf import Shelf
from sparring.environment.sources import Source
from sparring.errors import InputError
from sparring.play.overlap import Exposure
from sparring.records import Task
from sparring.train.chat import Chat
from sparring.train.checkpoints import Card, RunFolder
from sparring.train.demonstrations import Demonstrations, successes
from sparring.train.settings import SIDES, Selection, Stored, Training


@dataclass(frozen=True)
class Outline:
    settings: Training
    folder: RunFolder
    chat: Chat
    envs: list[Environment]
    pools: list[tuple[Stored, list[str]]]
    demonstrations: Demonstrations | None
    held_out: list[Task]
    exposure: Exposure


def with_format[Settings: Config](config: Settings, chat: Chat) -> Settings:
    """Native tool calls need a tokenizer that says how to read them. Others get the text format."""
    if chat.reads_calls:
        return config
    players = [config.player(role) for role in SIDES]
    if any(each.tool_format == "native" and "tool_format" in each.model_fields_set for each in players):
        raise InputError('The tokenizer has no `response_template` to read tool calls with. Set tool_format = "text".')
    return config.overridden(model={"tool_format": "text"})


def outline(
    shelf: Shelf, settings: Training, chat: Chat, select: Callable[[Selection], list[Task]], jobs: int
) -> Outline:
    (folder := RunFolder(settings.output)).check(settings)
    data, progress, envs = settings.data, shelf.progress, dict[str, Environment]()
    for spec in data.expanded_sources:
        progress.begin(Source(spec).label)
        env = shelf.for_source(spec, jobs)
        envs[env.record.id] = env
    progress.begin(str(settings.output))

    def chosen(selection: Selection, table: str) -> list[Task]:
        found = select(selection)
        fit = [task for task in found if task.protected or data.unprotected]
        if len(fit) < len(found):
            progress.note(f"{table} leaves out {len(found) - len(fit)} unprotected tasks; see `data.unprotected`")
        if not fit:
            raise InputError(f"No stored task passes the filters of {table}. `sparring tasks` takes the same ones.")
        return fit

    pools = [(stored, chosen(stored, "[[data.tasks]]")) for stored in data.tasks]
    held_out = chosen(settings.eval, "[eval]") if settings.eval else []
    if settings.eval and settings.eval.n:
        held_out = random.Random(0).sample(held_out, min(settings.eval.n, len(held_out)))
    stored = successes(shelf.store, settings)
    served = {task.environment for _, pool in pools for task in pool}
    for name in sorted(served | {task.environment for task in held_out}):
        shelf.get(name)  # Any installing happens now, and holds up no episode.
    exposure = Exposure.of(shelf, {*envs, *served, *(episode.environment for episode in stored)})
    for card in filter(None, map(Card.of, (Path(settings.policy.model), folder.path / "latest"))):
        exposure |= card.trained_on
    exposure.refuse(shelf, held_out)
    demonstrations = Demonstrations(shelf.store, stored, settings, chat) if settings.supervised else None
    named = [(each, [task.id for task in pool]) for each, pool in pools]
    return Outline(settings, folder, chat, list(envs.values()), named, demonstrations, held_out, exposure)
