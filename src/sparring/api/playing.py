"""Verbs in which a model plays, and those that look at what it did."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sparring.agent.model import Model
from sparring.api.opening import (
    Place,
    Settings,
    TaskRef,
    explained,
    is_from,
    opened,
    require_positive,
    require_strategy,
    specs_of,
    usable_task,
)
from sparring.config import Config
from sparring.environment.environment import Environment
from sparring.environment.shelf import Shelf
from sparring.environment.sources import Source
from sparring.errors import InputError, SparringError
from sparring.forge.candidates import Strategy
from sparring.forge.driver import Forged
from sparring.locks import locked
from sparring.play.summary import Summary, summarise
from sparring.progress import SILENT, Progress
from sparring.records import Episode, Role, Task
from sparring.referee.workspace import empty_folder
from sparring.workers import worker_count

if TYPE_CHECKING:
    from sparring.play.game import Game
    from sparring.play.table import Run

type ModelRef = Model | str | None
"""A `Model`, the name of one on the configured server, or `None` for the one that the configuration names."""


@dataclass(frozen=True)
class Played:
    """What `play` or `solve` did."""

    episodes: list[Episode]
    """In brief, with those that an earlier run had finished. One with an `error` has no reward."""
    tasks: list[Task]
    """The bugs that the episodes made."""
    summary: Summary
    reused: int
    unplayed: int
    """Episodes that were not started, because `max_run_cost` was reached."""
    errors: list[SparringError]
    """For the sources that could not be played."""


@contextmanager
def game_of(
    shelf: Shelf, models: Mapping[Role, ModelRef], seed: int, jobs: int, on_episode: Callable[[Episode], None]
) -> Iterator[tuple[Game, Run]]:
    # `openai` takes a second to import, which the other verbs should not pay.
    from sparring.play.game import Game
    from sparring.play.table import seated

    with seated(shelf.config, models, shelf.progress) as (run, agents):
        yield Game(shelf, agents, shelf.config.play, str(seed), jobs, on_episode), run


def play(
    sources: Place | Iterable[Place],
    model: ModelRef = None,
    *,
    rounds: int = 1,
    attempts: int = 8,
    strategy: Strategy = "mixed",
    injector: ModelRef = None,
    solver: ModelRef = None,
    seed: int = 0,
    jobs: int | None = None,
    refresh: bool = False,
    on_episode: Callable[[Episode], None] = lambda episode: None,
    progress: Progress = SILENT,
    home: Place | None = None,
    config: Settings = None,
) -> Played:
    """Self-play without weight updates: `rounds` injections on each source, and `attempts` at each valid bug.

    The same call again plays only what is missing; another `seed` plays anew. One bad source does not stop the others.
    """
    from sparring.play import rounds as plays

    require_positive(rounds=rounds, attempts=attempts)
    require_strategy(strategy)
    workers, envs, errors = worker_count(jobs), dict[str, Environment](), []
    models: dict[Role, ModelRef] = {"injector": injector or model, "solver": solver or model}
    with (
        opened(home, config, progress, create=True) as shelf,
        game_of(shelf, models, seed, workers, on_episode) as (game, run),
    ):
        for spec in specs_of(sources):
            try:
                progress.begin(Source(spec).label)
                with explained(shelf.store.home):
                    game.prepare(env := shelf.for_source(spec, workers, refresh), strategy)
                envs[env.record.id] = env
            except SparringError as error:
                errors.append(error)
        if len(envs) > 1:
            progress.begin(f"{len(envs)} sources")
        with locked(shelf.store.home, game.key("solver", "solver", *sorted(envs)), progress):
            run(plays.play(game, list(envs.values()), strategy, rounds, attempts, progress))
        return _played(game, errors)


def solve(
    tasks: TaskRef | Iterable[TaskRef] | None = None,
    model: ModelRef = None,
    *,
    attempts: int = 1,
    second_order: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    on_episode: Callable[[Episode], None] = lambda episode: None,
    progress: Progress = SILENT,
    home: Place | None = None,
    config: Settings = None,
) -> Played:
    """Make `attempts` at each of these tasks, or at all. With `second_order`, failed attempts become new tasks.

    The same call again plays only what is missing; another `seed` plays anew.
    """
    from sparring.play import rounds as plays

    require_positive(attempts=attempts)
    workers = worker_count(jobs)
    with opened(home, config, progress) as shelf:
        chosen = tasks_to_solve(shelf, tasks)
        with game_of(shelf, {"solver": model}, seed, workers, on_episode) as (game, run):
            for name in {task.environment for task in chosen}:
                shelf.get(name)  # Any installing happens now, and holds up no episode.
            with locked(shelf.store.home, game.key("solver", "solver", *sorted(task.id for task in chosen)), progress):
                run(plays.solve(game, chosen, attempts, second_order, progress))
            return _played(game, [])


def tasks_to_solve(shelf: Shelf, tasks: TaskRef | Iterable[TaskRef] | None) -> list[Task]:
    stored = (task for task in shelf.store.tasks() if not task.exception)
    refs = stored if tasks is None else [tasks] if isinstance(tasks, (str, Task)) else tasks
    if not (chosen := {task.id: task for task in [usable_task(shelf, ref) for ref in refs]}):
        raise InputError("There is no task to solve. Make some with `sparring forge SOURCE`.")
    return list(chosen.values())


def forge_with(
    game: Game, run: Run, env: Environment, report: Forged, n: int, strategy: str, on_task: Callable[[Task], None]
) -> None:
    """`forge` for one source, with a model as the injector."""
    from sparring.play import rounds as plays

    progress = game.shelf.progress
    with locked(game.store.home, game.key("injector", "injector", env.record.id), progress):
        game.prepare(env, strategy)
        run(plays.forge(game, env, report, n, strategy, progress, on_task))


def _played(game: Game, errors: list[SparringError]) -> Played:
    ledger = game.ledger
    made = list(ledger.tasks.values())
    totals = summarise([*ledger.episodes, *ledger.retried], made)
    return Played(ledger.episodes, made, totals, ledger.reused, ledger.unplayed, errors)


def episodes(
    *,
    source: str | None = None,
    task: str | None = None,
    role: Role | None = None,
    model: str | None = None,
    home: Place | None = None,
) -> Iterator[Episode]:
    """The stored episodes in brief, oldest first. `episode` gives one whole."""
    with opened(home, Config()) as shelf:
        name = shelf.store.task(task).id if task else None
        for each in shelf.store.episodes():
            is_wanted = name in (None, each.task) and role in (None, each.role) and model in (None, each.model)
            if is_wanted and is_from(source, each):
                yield each


def episode(episode: str, *, home: Place | None = None) -> Episode:
    """The episode whose id starts with `episode`, with its messages, its tokens, and its patch or artifact."""
    with opened(home, Config()) as shelf:
        return shelf.store.episode(episode)


def summary(*, source: str | None = None, home: Place | None = None) -> Summary:
    """Ranks the stored episodes' models and prompts, and measures the spread of the stored bugs."""
    with opened(home, Config()) as shelf:
        played = [each for each in shelf.store.episodes() if is_from(source, each)]
        return summarise(played, (task for task in shelf.store.tasks() if is_from(source, task)))


def export_prompts(folder: Place) -> Path:
    """Write the built-in templates into a new or empty folder, to edit and to give back as `play.prompts`."""
    from sparring.agent.prompts import BUILT_IN

    with explained(Path(folder)):
        shutil.copytree(BUILT_IN, empty_folder(Path(folder)), copy_function=shutil.copyfile, dirs_exist_ok=True)
    return Path(folder)
