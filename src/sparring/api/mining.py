"""Verbs about tasks that are made from real changes."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sparring.api.opening import (
    Moment,
    Place,
    Settings,
    TaskRef,
    explained,
    moment_of,
    opened,
    require_positive,
    specs_of,
)
from sparring.api.playing import ModelRef
from sparring.config import Config
from sparring.environment.shelf import Shelf
from sparring.environment.sources import Source
from sparring.errors import InputError, SparringError, printable
from sparring.mine import driver
from sparring.mine.driver import Mined, Order
from sparring.mine.split import Filters
from sparring.progress import SILENT, Progress
from sparring.records import Task, Usage
from sparring.workers import worker_count

if TYPE_CHECKING:
    from sparring.mine.helper import Helper


@contextmanager
def helper_of(shelf: Shelf, model: ModelRef, rounds: int = 5) -> Iterator[Helper | None]:
    if not model:
        yield None
        return
    from sparring.mine.helper import Helper
    from sparring.play.table import seated

    with seated(shelf.config, {"builder": model}, shelf.progress) as (run, agents):
        yield Helper(shelf, agents["builder"], run, rounds)


def mine(
    sources: Place | Iterable[Place],
    n: int = 50,
    *,
    pulls: Place | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    paths: str | Iterable[str] = (),
    max_lines: int = Filters.max_lines,
    max_files: int = Filters.max_files,
    model: ModelRef = None,
    rounds: int = 5,
    jobs: int | None = None,
    on_task: Callable[[Task], None] = lambda task: None,
    progress: Progress = SILENT,
    home: Place | None = None,
    config: Settings = None,
) -> list[Mined]:
    """Make tasks from each source's newest changes, until `n` are tasks or none is left.

    `pulls` is `"github"`, `"github:OWNER/NAME"` or a JSON Lines file. Without it, the changes are the history's commits
    and merges. A `model` builds what the recipes cannot, in up to `rounds` submissions, and rates every task.
    One bad source does not stop the others: its `Mined.error` says what went wrong.
    """
    require_positive(tasks=n, rounds=rounds, lines=max_lines, files=max_files)
    globs = (paths,) if isinstance(paths, str) else tuple(paths)
    filters = Filters(moment_of(since), moment_of(until), globs, max_lines, max_files)
    order = Order(n, filters, None if pulls is None else os.fspath(pulls), worker_count(jobs))
    specs, reports = specs_of(sources), []
    if len(specs) > 1 and order.pulls not in (None, "github"):
        raise InputError(f"{order.pulls} has the pull requests of one repository. Give one source with it.")
    with opened(home, config, progress, create=True) as shelf, helper_of(shelf, model, rounds) as helper:
        for source in map(Source, specs):
            report, started, spent = Mined(source.label), time.monotonic(), helper.usage if helper else Usage()
            reports.append(report)
            progress.begin(report.source)
            try:
                with explained(shelf.store.home):
                    driver.mine(shelf, source, order, helper, report, on_task)
            except SparringError as error:
                report.error = error
            report.seconds, report.usage = time.monotonic() - started, helper.usage - spent if helper else spent
    return reports


def mark(task: TaskRef, reason: str | None, *, home: Place | None = None) -> Task:
    """Set a task aside as a known exception, so that it is used only when it is named. `None` brings it back."""
    if reason is not None and not reason.strip():
        raise InputError("Say why the task is an exception.")
    with opened(home, Config()) as shelf, shelf.store.transaction():
        found = shelf.store.task(task.id if isinstance(task, Task) else task)
        shelf.store.update_task(found := found.model_copy(update={"exception": reason and printable(reason.strip())}))
        return found
