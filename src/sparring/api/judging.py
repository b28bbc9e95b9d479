"""Verbs that judge patches and tasks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from sparring.api.opening import Place, Settings, TaskRef, opened, task_of, usable_task
from sparring.config import MB
from sparring.environment.environment import Environment
from sparring.environment.shelf import Shelf
from sparring.errors import InputError, MachineError, some
from sparring.progress import SILENT, Progress
from sparring.records import Task, Verdict, Verification
from sparring.referee import predictions, verification
from sparring.referee.grading import Referee, verdict_key
from sparring.referee.predictions import Prediction, Problem, Scores
from sparring.referee.workspace import changes_in
from sparring.workers import in_order, retried, worker_count


def grade(task: TaskRef, patch: str | bytes | Path, *, home: Place | None = None, config: Settings = None) -> Verdict:
    """Judge a patch made against the task's checkout: its text, the `Path` of its file, or that of the checkout.

    A wrong patch is a verdict. A fault of the machine raises `MachineError`. Threads may call this side by side.
    """
    with opened(home, config) as shelf:
        found = usable_task(shelf, task)
        referee = Referee(shelf.get(found.environment), found)
        if isinstance(patch, Path) and patch.is_dir():
            return retried(referee.grade_changes, changes_in(referee.env, referee.states.start, patch))
        if isinstance(patch, Path):
            with patch.open("rb") as file:
                patch = file.read(shelf.config.limits.patch_mb * MB + 1)
        return retried(referee.grade, _encoded(patch))


def _encoded(patch: str | bytes) -> bytes:
    try:
        return patch if isinstance(patch, bytes) else patch.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return str(patch).encode(errors="replace")


class _Attempt(NamedTuple):
    line: int
    key: str
    env: Environment
    task: Task
    patch: bytes
    known: Verdict | None


def grade_predictions(
    file: Place,
    *,
    jobs: int | None = None,
    on_result: Callable[[Verdict | Problem], None] = lambda result: None,
    progress: Progress = SILENT,
    home: Place | None = None,
    config: Settings = None,
) -> Scores:
    """Judge a predictions file. Verdicts are saved as they finish, so a second call grades only what is new."""
    scores = Scores(verdicts=[], problems=[])

    def report(problem: Problem) -> None:
        scores.problems.append(problem)
        on_result(problem)

    def job(attempt: _Attempt) -> Verdict:
        return attempt.known or Referee(attempt.env, attempt.task).grade(attempt.patch)

    with opened(home, config, progress) as shelf:
        rows = list(predictions.read(Path(file)))
        if not rows:
            raise InputError(f"{file} has no predictions. Each needs `instance_id` and `model_patch`.")
        progress.step("grading", 0, len(rows))
        with closing(in_order(job, _attempts(shelf, rows, report), worker_count(jobs))) as results:
            for attempt, result in results:
                try:
                    scores.verdicts.append(verdict := result.result())
                except MachineError as error:
                    report(Problem(line=attempt.line, task=attempt.task.id, error=str(error), is_fault=True))
                else:
                    shelf.store.add_verdict(attempt.key, verdict)
                    on_result(verdict)
                progress.step("grading", len(scores.verdicts) + len(scores.problems), len(rows))
    return scores


def _attempts(shelf: Shelf, rows: list[Prediction | Problem], report: Callable[[Problem], None]) -> Iterator[_Attempt]:
    lines: dict[str, int] = {}
    for row in rows:
        if isinstance(row, Problem):
            report(row)
            continue
        try:
            task = usable_task(shelf, row.task)
            if task.id in lines:
                raise InputError(f"repeats task {task.id} of line {lines[task.id]}")
            lines[task.id] = row.line
            env, patch = shelf.get(task.environment), _encoded(row.patch)
        except (InputError, MachineError) as error:
            report(Problem(line=row.line, task=row.task, error=str(error), is_fault=isinstance(error, MachineError)))
        else:
            key = verdict_key(task, patch, env.limits)
            yield _Attempt(row.line, key, env, task, patch, shelf.store.verdict(key))


def verify(
    tasks: TaskRef | Iterable[TaskRef] = (),
    *,
    jobs: int | None = None,
    on_result: Callable[[Verification], None] = lambda result: None,
    progress: Progress = SILENT,
    home: Place | None = None,
    config: Settings = None,
) -> list[Verification]:
    """Repeat every claim of these tasks, or of all, cold. A task is withdrawn while it is disputed."""
    found = []
    with opened(home, config, progress) as shelf:
        named = [task_of(shelf, task) for task in ([tasks] if isinstance(tasks, (str, Task)) else tasks)]
        chosen = named or list(shelf.store.tasks())
        progress.step("verifying", 0, len(chosen))
        requests = ((shelf.get(task.environment), task) for task in chosen)
        with closing(in_order(lambda request: verification.verify(*request), requests, worker_count(jobs))) as results:
            for _, result in results:
                found.append(result.result())
                shelf.store.set_withdrawal(found[-1].task, found[-1].problems)
                on_result(found[-1])
                progress.step("verifying", len(found), len(chosen))
        names = dict.fromkeys(task.environment for task in chosen)
        progress.step("running the guard", 0, len(names))
        with closing(in_order(verification.failing_guard, map(shelf.get, names), worker_count(jobs))) as guards:
            for done, (env, failing) in enumerate(guards, 1):
                progress.step("running the guard", done, len(names))
                if failing.result():
                    progress.note(
                        f"{env.record.source}: these guard tests fail on the solution, and so decide no verdict: "
                        f"{some(failing.result())}"
                    )
    return found
