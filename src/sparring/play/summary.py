"""What a set of episodes came to: which strategies and prompts work, and at what cost."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from statistics import fmean

from sparring.play.diversity import Spread, spread
from sparring.records import Episode, Record, Role, Task, Usage


class Standing(Record):
    """How one model did with one prompt. An errored episode counts only in `errors` and in what was spent."""

    role: Role
    model: str
    strategy: str | None
    prompt: str
    episodes: int
    errors: int
    success_rate: float | None
    """The share of valid artifacts, or of resolved attempts."""
    solve_rate: float | None
    """For an injector, the mean over its bugs."""
    mean_reward: float | None
    usage: Usage
    cost_per_success: float | None
    tokens_per_success: float | None
    stops: dict[str, int]
    failures: dict[str, int]
    """By failed check, or by the verdict's reason."""


class Summary(Record):
    standings: list[Standing]
    """Injectors, then solvers, each with the best first: by success rate, then the harder bugs, then cost."""
    usage: dict[str, Usage]
    """By role."""
    spread: list[Spread]


def summarise(episodes: Sequence[Episode], tasks: Iterable[Task]) -> Summary:
    standings = [_standing(group) for group in _grouped(episodes, lambda e: (e.role, e.model, e.prompt))]
    standings.sort(key=_rank)
    usage = {str(group[0].role): _spent(group) for group in _grouped(episodes, lambda episode: episode.role)}
    bugs = _grouped(
        (task for task in tasks if task.kind == "injected" and task.order == 1), lambda task: task.environment
    )
    return Summary(standings=standings, usage=usage, spread=[spread(group[0].source, group) for group in bugs])


def _rank(row: Standing) -> tuple[object, ...]:
    # Bugs that nobody solves are no better than those that everybody does.
    return (
        row.role,
        -(row.success_rate or 0),
        row.solve_rate or 1,
        row.cost_per_success or 0,
        row.tokens_per_success or 0,
    )


def _standing(episodes: list[Episode]) -> Standing:
    first, usage, judged = episodes[0], _spent(episodes), [episode for episode in episodes if episode.is_judged]
    failures = Counter(failure for episode in judged if (failure := failure_of(episode)))
    successes = len(judged) - failures.total()
    return Standing(
        role=first.role,
        model=first.model,
        strategy=first.strategy,
        prompt=first.prompt,
        episodes=len(judged),
        errors=sum(bool(episode.error) for episode in episodes),
        success_rate=successes / len(judged) if judged else None,
        solve_rate=_mean(episode.solve_rate for episode in judged),
        mean_reward=_mean(episode.reward for episode in judged),
        usage=usage,
        cost_per_success=usage.cost / successes if successes else None,
        tokens_per_success=(usage.prompt_tokens + usage.completion_tokens) / successes if successes else None,
        stops=dict(Counter(episode.stop for episode in judged).most_common()),
        failures=dict(failures.most_common()),
    )


def failure_of(episode: Episode) -> str | None:
    if episode.verdict and not episode.verdict.resolved:
        return episode.verdict.reason
    return episode.validation.failed_check if episode.validation else None


def _spent(episodes: Iterable[Episode]) -> Usage:
    return sum((episode.usage for episode in episodes), Usage())


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _grouped[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: defaultdict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
