"""Resolve rates with their intervals. The task is the unit: attempts at one task are not independent."""

import math
from collections.abc import Iterable
from statistics import NormalDist, fmean, stdev

from sparring.records import Episode, Record
from sparring.referee.predictions import wilson

_Z = NormalDist().inv_cdf(0.975)


class Rate(Record):
    """With its 95% interval."""

    rate: float
    low: float
    high: float


class Evaluation(Record):
    model: str
    tasks: int
    resolved: Rate
    pass_at: dict[int, Rate]
    """The chance that one of k attempts resolves a task."""
    errors: int
    """Attempts that met a fault. They count in no rate."""
    counts: dict[str, tuple[int, int]]
    """For each task, how many attempts resolved it and how many were graded."""

    def gain_over(self, other: Evaluation) -> Rate:
        """The paired difference on the tasks that both have tried."""
        shared = self.counts.keys() & other.counts.keys()
        gains = [pass_at(1, *self.counts[task]) - pass_at(1, *other.counts[task]) for task in shared]
        if len(gains) < 2:
            return Rate(rate=sum(gains), low=-1, high=1)
        mean, margin = fmean(gains), _Z * stdev(gains) / math.sqrt(len(gains))
        return Rate(rate=mean, low=max(-1, mean - margin), high=min(1, mean + margin))


def pass_at(k: int, resolved: int, attempts: int) -> float:
    """The unbiased estimate: the share of the ways to choose k of the attempts that hold a success."""
    return 1 - math.comb(attempts - resolved, k) / math.comb(attempts, k)


def evaluated(model: str, episodes: Iterable[Episode]) -> Evaluation:
    counts, errors = dict[str, tuple[int, int]](), 0
    for episode in episodes:
        if episode.verdict:
            resolved, attempts = counts.get(episode.verdict.task, (0, 0))
            counts[episode.verdict.task] = resolved + episode.verdict.resolved, attempts + 1
        else:
            errors += 1

    def rate(k: int) -> Rate:
        # A task's mean varies no more than one attempt does, so Wilson's interval over tasks is on the safe side.
        values = [pass_at(k, *each) for each in counts.values() if each[1] >= k]
        low, high = wilson(sum(values), len(values))
        return Rate(rate=fmean(values or [0]), low=low, high=high)

    most = max((attempts for _, attempts in counts.values()), default=1)
    rates = {k: rate(k) for k in sorted({most, *(1 << power for power in range(most.bit_length()))})}
    ordered = dict(sorted(counts.items()))
    return Evaluation(model=model, tasks=len(counts), resolved=rates[1], pass_at=rates, errors=errors, counts=ordered)
