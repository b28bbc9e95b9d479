"""Choosing stored tasks by how hard they have proved."""

import random
from collections.abc import Iterable, Mapping

from sparring.records import Task

type SolveCounts = Mapping[str, tuple[int, int]]
"""For each task, how many attempts resolved it and how many there were."""


def measured(task: Task, counts: SolveCounts) -> Task:
    if task.id not in counts:
        return task
    solved, attempts = counts[task.id]
    return task.model_copy(update={"attempts": attempts, "solve_rate": solved / attempts})


def frontier(tasks: Iterable[str], counts: SolveCounts, n: int, rng: random.Random) -> list[str]:
    """The `n` tasks likeliest to be solved half of the time, which is where a group of attempts teaches the most.

    Each rate is drawn from its Beta posterior, so a task with few attempts or none gets its turn.
    """

    def gap(task: str) -> float:
        solved, attempts = counts.get(task, (0, 0))
        return abs(rng.betavariate(1 + solved, 1 + attempts - solved) - 0.5)

    return sorted(tasks, key=gap)[:n]
