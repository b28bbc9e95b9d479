"""Forging one source: the first valid candidates in the seeded order are kept, and each is saved as it finishes."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from sparring.environment.environment import Environment
from sparring.errors import InputError, SandboxError, SparringError
from sparring.forge.candidates import Candidate, Strategy, Tryout, ideas, realise
from sparring.forge.sites import Code
from sparring.locks import locked
from sparring.progress import Progress
from sparring.records import Task
from sparring.store import Store
from sparring.workers import in_order

_MOST_FAULTS = 3


@dataclass
class Forged:
    """What `forge` did for one source."""

    source: str
    environment: str | None = None
    tasks: list[Task] = field(default_factory=list)
    """All that count towards the number asked for, with those of earlier runs."""
    made: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    possible_gaps: int = 0
    faults: int = 0
    seconds: float = 0
    error: SparringError | None = None


def forge(
    store: Store,
    env: Environment,
    report: Forged,
    n: int,
    seed: int,
    strategy: Strategy,
    jobs: int,
    progress: Progress,
    on_task: Callable[[Task], None],
) -> None:
    name, cap = env.record.id, env.config.thresholds.tasks_per_function
    if strategy == "history" and not env.history:
        raise InputError(f"{report.source} has no git history to revert. Give its git URL, or another --strategy.")
    with locked(store.home, f"forge-{name}", progress):
        counted = ("removal", "history") if strategy == "mixed" else (strategy,)
        existing = list(store.tasks(name))
        load = Counter(function for task in existing for function in task.functions)
        report.tasks = [task for task in existing if task.strategy in counted and not task.model][:n]
        for earlier in report.tasks:
            on_task(earlier)
        if len(report.tasks) >= n:
            return

        def candidates() -> Iterator[Candidate]:
            code, seen = Code(env), set(store.candidates(name))
            for idea in ideas(code, strategy, seed):
                has_room = all(load[f"{site.path}::{each}"] < cap for site in idea.sites for each in site.functions)
                if has_room and (candidate := realise(code, idea)) and candidate.key not in seen:
                    seen.add(candidate.key)
                    yield candidate

        progress.step("forging", len(report.tasks), n)
        with Tryout(env) as job, closing(in_order(job, candidates(), jobs, lambda: n - len(report.tasks))) as results:
            for candidate, result in results:
                try:
                    outcome = result.result()
                except SandboxError:
                    report.faults += 1
                    if report.faults >= _MOST_FAULTS:
                        raise
                    continue
                task = outcome.task
                # Jobs run ahead of this loop, so a function may have filled up since this one began.
                if any(load[function] >= cap for function in candidate.functions):
                    continue
                with store.transaction():
                    store.add_candidate(name, candidate.key, outcome.failed_check or "task")
                    if task:
                        store.add_task(task)
                    elif outcome.gap:
                        store.add_gap(outcome.gap)
                if not task:
                    report.rejected[str(outcome.failed_check)] += 1
                    report.possible_gaps += bool(outcome.gap)
                    continue
                load.update(task.functions)
                report.tasks.append(task)
                report.made += 1
                on_task(task)
                progress.step("forging", len(report.tasks), n)
                if len(report.tasks) >= n:
                    return
    raise InputError(_too_little(env, report, n, strategy))


def _too_little(env: Environment, report: Forged, n: int, strategy: Strategy) -> str:
    thresholds = env.config.thresholds
    if env.record.reliable_tests < thresholds.min_passing_tests:
        return (
            f"{report.source} has {env.record.reliable_tests} reliable tests, and a task needs "
            f"{thresholds.min_passing_tests}. Add tests, or lower `thresholds.min_passing_tests` in sparring.toml."
        )
    if not env.reach.lines:
        return f"The tests of {report.source} reach none of its Python code. Name its files as `code` in sparring.toml."
    other = "" if strategy == "direct" else " try --strategy direct,"
    return (
        f"{report.source} has too little tested code for {n} tasks: it gave {len(report.tasks)}, which are saved. "
        f"Ask for fewer,{other} or raise `thresholds.tasks_per_function` in sparring.toml."
    )
