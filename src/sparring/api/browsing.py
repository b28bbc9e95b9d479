"""Verbs that show tasks, and what a solver sees of them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sparring.api.opening import Moment, Place, Settings, TaskRef, is_from, moment_of, opened, task_of
from sparring.config import Config
from sparring.errors import InputError
from sparring.mine.split import Filters
from sparring.play.curriculum import measured
from sparring.records import Origin, Task
from sparring.referee import artifacts
from sparring.referee import workspace as workspaces
from sparring.referee.states import States
from sparring.referee.workspace import Workspace
from sparring.sandbox import Result
from sparring.trees import write_folder


def tasks(
    *,
    source: str | None = None,
    strategy: str | None = None,
    kind: str | None = None,
    order: int | None = None,
    min_solve_rate: float | None = None,
    max_solve_rate: float | None = None,
    solver: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    min_words: int | None = None,
    min_reach: float | None = None,
    min_agreement: int | None = None,
    fair: bool = False,
    exceptions: bool = False,
    withdrawn: bool = False,
    home: Place | None = None,
) -> Iterator[Task]:
    """The stored tasks, oldest first. `source` is any part of a source's name, or an environment's id.

    Solve rates are those of the model named `solver`, or of all. A bound on them leaves out tasks with no attempts.
    The filters from `since` to `fair` are on a mined task's `origin`, and leave out tasks that have no such value.
    Known exceptions are listed only with `exceptions`.
    """
    low, high = min_solve_rate or 0, 1 if max_solve_rate is None else max_solve_rate
    if not 0 <= low <= high <= 1:
        raise InputError(f"Solve rates run from 0 to 1, the least first, so {low:g} to {high:g} is no range of them.")
    is_bounded = min_solve_rate is not None or max_solve_rate is not None
    dates = Filters(moment_of(since), moment_of(until))

    def has_quality(origin: Origin | None) -> bool:
        rating = origin.rating if origin else None
        floors = [
            (min_words, origin.words if origin else None),
            (min_reach, origin.reach if origin else None),
            (min_agreement, rating.agreement if rating else None),
        ]
        return (
            all(least is None or (value is not None and value >= least) for least, value in floors)
            and (not (since or until) or dates.is_in_time(origin.date if origin else None))
            and (not fair or bool(rating and not (rating.tests_demand_more or rating.gives_away_fix)))
        )

    with opened(home, Config()) as shelf:
        counts = shelf.store.solve_counts(solver)
        for task in (measured(each, counts) for each in shelf.store.tasks(withdrawn=withdrawn)):
            is_wanted = strategy in (None, task.strategy) and kind in (None, task.kind) and order in (None, task.order)
            is_in_range = not is_bounded or (task.solve_rate is not None and low <= task.solve_rate <= high)
            is_wanted = is_wanted and (withdrawn or bool(task.exception) == exceptions) and has_quality(task.origin)
            if is_wanted and is_in_range and is_from(source, task):
                yield task


def show(task: str, *, home: Place | None = None) -> Task:
    """The task whose id starts with `task`."""
    with opened(home, Config()) as shelf:
        return measured(shelf.store.task(task), shelf.store.solve_counts())


def checkout(task: TaskRef, folder: Place, *, home: Place | None = None, config: Settings = None) -> Path:
    """Write exactly what a solver sees into a new or empty folder."""
    with opened(home, config) as shelf:
        found = task_of(shelf, task)
        env = shelf.get(found.environment, installed=False)
        workspaces.checkout(env, States(env, found).start, Path(folder))
    return Path(folder)


def export_artifact(task: TaskRef, folder: Place, *, home: Place | None = None, config: Settings = None) -> Path:
    """Write a task's five files into a new or empty folder."""
    with opened(home, config) as shelf:
        found = task_of(shelf, task)
        files = artifacts.files_of(shelf.get(found.environment, installed=False), found)
        write_folder(workspaces.empty_folder(Path(folder)), files.items())
    return Path(folder)


@contextmanager
def workspace(task: TaskRef, *, home: Place | None = None, config: Settings = None) -> Iterator[Workspace]:
    """A solver's sandbox. Run commands with its `box`, and grade its `patch()`."""
    with opened(home, config) as shelf:
        found = task_of(shelf, task)
        env = shelf.get(found.environment)
    with workspaces.open_workspace(env, States(env, found).start) as space:
        yield space


def exec(
    task: TaskRef,
    command: Sequence[str],
    *,
    timeout_s: float | None = None,
    stdin: bytes | int = b"",
    on_output: Callable[[str, bytes], None] | None = None,
    home: Place | None = None,
    config: Settings = None,
) -> Result:
    """Run one command where a solver would, in a workspace that is then thrown away."""
    if isinstance(command, str) or not command:
        raise InputError("Give a command and its arguments, as in `sparring exec TASK -- python -m pytest`.")
    with workspace(task, home=home, config=config) as space:
        limit_s = timeout_s or space.env.limits.grade_s
        return space.box.run(command, timeout_s=limit_s, stdin=stdin, on_output=on_output)
