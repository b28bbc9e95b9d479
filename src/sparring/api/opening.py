"""What every verb does first: open the store, and put the machine's errors into words."""

import errno
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime
from pathlib import Path
from typing import get_args

from sparring.config import Config
from sparring.environment.shelf import Shelf
from sparring.errors import InputError, MachineError
from sparring.forge.candidates import Strategy
from sparring.progress import SILENT, Progress
from sparring.records import Episode, Task
from sparring.store import Store, default_home

type Place = str | os.PathLike[str]
type Settings = Config | Place | None
type TaskRef = Task | str
type Moment = datetime | date | str
"""Without a zone it is in UTC. A day stands for its start."""


def config_of(config: Settings) -> Config:
    return config if isinstance(config, Config) else Config.load(None if config is None else Path(config))


@contextmanager
def opened(home: Place | None, config: Settings, progress: Progress = SILENT, create: bool = False) -> Iterator[Shelf]:
    folder = default_home() if home is None else Path(home)
    settings = config_of(config)
    with explained(folder), Store(folder, create) as store:
        yield Shelf(store, settings, progress)


@contextmanager
def explained(home: Path) -> Iterator[None]:
    full = (
        f"The disk is full. Free some space for {home} and the temporary folder (`sparring env` shows what can go), "
        "then run the same command again. Finished work is saved."
    )
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise MachineError(full) from error
        is_users = isinstance(
            error, (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)
        )
        kind = InputError if is_users else MachineError
        raise kind(f"Cannot use {error.filename or home}: {error.strerror or error}.") from error
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            raise MachineError(full) from error
        raise MachineError(
            f"The store in {home} cannot be used: {error}. Check its permissions, or set SPARRING_HOME."
        ) from error


def task_of(shelf: Shelf, task: TaskRef) -> Task:
    return task if isinstance(task, Task) else shelf.store.task(task)


def usable_task(shelf: Shelf, ref: TaskRef) -> Task:
    task = task_of(shelf, ref)
    if problems := shelf.store.withdrawal(task.id):
        raise InputError(
            f"Task {task.id} was withdrawn: {problems[0]} If that is mended, "
            f"`sparring verify {task.id}` brings it back."
        )
    return task


def specs_of(sources: Place | Iterable[Place]) -> list[str]:
    return [str(sources)] if isinstance(sources, (str, os.PathLike)) else list(map(str, sources))


def is_from(source: str | None, record: Task | Episode) -> bool:
    """`source` is any part of a source's name, or the start of an environment's id."""
    return not source or source in record.source or record.environment.startswith(source)


def moment_of(value: Moment | None) -> datetime | None:
    if value is None:
        return None
    try:
        found = datetime.fromisoformat(str(value).strip())
    except ValueError as error:
        raise InputError(f"{value!r} is not a date. Write it as 2025-01-31, or 2025-01-31T12:00Z.") from error
    return found.replace(tzinfo=found.tzinfo or UTC)


def require_positive(**numbers: int) -> None:
    for name, number in numbers.items():
        if number < 1:
            raise InputError(f"The number of {name} must be at least 1, not {number}.")


def require_strategy(strategy: str) -> None:
    if strategy not in get_args(Strategy.__value__):
        raise InputError(f"There is no strategy {strategy!r}. Choose from {', '.join(get_args(Strategy.__value__))}.")
