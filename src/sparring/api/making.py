"""Verbs that make tasks."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from sparring.api.mining import helper_of
from sparring.api.opening import Place, Settings, explained, opened, require_positive, require_strategy, specs_of
from sparring.api.playing import ModelRef, forge_with, game_of
from sparring.config import Recipe
from sparring.environment.environment import Environment
from sparring.environment.prepare import why_no_tests
from sparring.environment.runs import Cold
from sparring.environment.shelf import Shelf
from sparring.environment.sources import Source
from sparring.errors import InputError, SparringError
from sparring.forge import driver
from sparring.forge.candidates import Strategy
from sparring.forge.driver import Forged
from sparring.forge.gaps import is_unnoticed
from sparring.progress import SILENT, Progress
from sparring.records import Episode, Gap, Task, Validation
from sparring.referee import checks
from sparring.referee.artifacts import Artifact
from sparring.referee.tasks import make_task
from sparring.workers import in_order, retried, worker_count


def forge(
    sources: Place | Iterable[Place],
    n: int = 50,
    *,
    seed: int = 0,
    strategy: Strategy = "mixed",
    model: ModelRef = None,
    builder: ModelRef = None,
    jobs: int | None = None,
    refresh: bool = False,
    on_task: Callable[[Task], None] = lambda task: None,
    on_episode: Callable[[Episode], None] = lambda episode: None,
    progress: Progress = SILENT,
    home: Place | None = None,
    config: Settings = None,
) -> list[Forged]:
    """Inject bugs until each source has `n` tasks. With a `model`, it is the injector, and only its tasks count.

    A `builder` is a model that sets up a source whose own recipe fails.
    One bad source does not stop the others: its `Forged.error` says what went wrong.
    """
    require_positive(tasks=n)
    require_strategy(strategy)
    workers, reports = worker_count(jobs), []
    with opened(home, config, progress, create=True) as shelf, ExitStack() as stack:
        seats = stack.enter_context(game_of(shelf, {"injector": model}, seed, workers, on_episode)) if model else None
        for spec in specs_of(sources):
            report, started = Forged(Source(spec).label), time.monotonic()
            reports.append(report)
            progress.begin(report.source)
            try:
                with explained(shelf.store.home):
                    env = _environment(shelf, spec, workers, refresh, builder, needs_tests=not model)
                    report.environment = env.record.id
                    if seats:
                        forge_with(*seats, env, report, n, strategy, on_task)
                    else:
                        driver.forge(shelf.store, env, report, n, seed, strategy, workers, progress, on_task)
            except SparringError as error:
                report.error = error
            report.seconds = time.monotonic() - started
    return reports


def _environment(
    shelf: Shelf, spec: str, jobs: int, refresh: bool, builder: ModelRef, needs_tests: bool
) -> Environment:
    """By the source's own recipe, or else by one that a builder has worked out, now or earlier."""

    def by(recipe: Recipe | None) -> Environment:
        env = shelf.for_source(spec, jobs, refresh, recipe)
        if needs_tests and not env.record.reliable_tests:
            raise why_no_tests(env)
        return env

    try:
        return by(None)
    except InputError as failure:
        for plan in shelf.store.plans(Source(spec).address):
            with suppress(InputError):
                return by(plan.recipe)
        with helper_of(shelf, builder) as helper:
            if not helper:
                raise
            from sparring.mine.rescue import work_out

            return by(work_out(helper, Source(spec), failure).recipe)


def validate(
    source: Place, artifact: Place, *, progress: Progress = SILENT, home: Place | None = None, config: Settings = None
) -> Validation:
    """Check the artifact in a folder against a source, and store its task if it is valid."""
    with opened(home, config, progress, create=True) as shelf:
        submitted = Artifact.from_folder(Path(artifact), shelf.config.limits)
        env = shelf.for_source(os.fspath(source), worker_count(None))
        progress.step("checking the artifact")
        try:
            checked = retried(lambda each: checks.check(env, each, checks.Trial(Cold(env), each.oracle)), submitted)
        except checks.Rejection as rejection:
            return Validation(valid=False, failed_check=rejection.check, evidence=rejection.evidence)
        task = make_task(env, checked, "artifact")
        shelf.store.add_task(task)
        return Validation(valid=True, task=task.id, protected=task.protected, evidence=checked.remark)


def gaps(
    environment: str | None = None,
    *,
    jobs: int | None = None,
    progress: Progress = SILENT,
    home: Place | None = None,
    config: Settings = None,
) -> list[Gap]:
    """The changes to tested code that no reliable test notices, by file and line.

    The whole suite runs once on each change that `forge` has put aside since the last call.
    """
    found = []
    with opened(home, config, progress) as shelf:
        store = shelf.store
        for record in [store.environment(environment)] if environment else store.environments():
            if unsettled := store.gaps(record.id, None):
                progress.begin(record.source)
                progress.step("running the whole suite on each change", 0, len(unsettled))
                with closing(
                    in_order(partial(is_unnoticed, shelf.get(record.id)), unsettled, worker_count(jobs))
                ) as results:
                    for done, (gap, result) in enumerate(results, 1):
                        store.settle_gap(gap.id, result.result())
                        progress.step("running the whole suite on each change", done, len(unsettled))
            found += sorted(store.gaps(record.id, True), key=lambda gap: (gap.file, gap.line))
    return found
