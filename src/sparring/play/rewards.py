"""What each role is paid. The first three are the rewards of Self-play SWE-RL (arXiv 2512.18552)."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from sparring.config import Rules


class Attempt(NamedTuple):
    """What a graded attempt says of a bug's difficulty. All but `resolved` run from 0 to 1."""

    resolved: bool
    mended: float = 0
    """The share of the failing tests that pass."""
    closeness: float = 0
    """The share of the way to the solution's text that it went."""
    effort: float = 0
    """The share of its turns that it used."""


def solver_reward(resolved: bool) -> float:
    return 1.0 if resolved else -1.0


def consistency_reward(valid: bool) -> float:
    return 1.0 if valid else -1.0


def solve_rate_reward(s: float, alpha: float) -> float:
    """For a valid bug: the harder the better, as long as it can be solved."""
    return -alpha if s in (0, 1) else 1 - (1 + alpha) * s


def solve_rate(attempts: Sequence[Attempt]) -> float:
    return fmean(attempt.resolved for attempt in attempts)


def dense_rate(attempts: Sequence[Attempt]) -> float:
    """`s`, raised by failures that came near and lowered by successes that took long, by one attempt's worth at most.

    So it tells apart bugs with the same `s`, and near misses never add up to more than one success.
    """
    shifts = (-each.effort if each.resolved else (each.mended + each.closeness) / 2 for each in attempts)
    return solve_rate(attempts) + fmean(shifts) / len(attempts)


def dense_reward(attempts: Sequence[Attempt], alpha: float) -> float:
    """The straight lines through the paper's rewards for 0, 1, 2… successes, read at `dense_rate`."""
    rate, one = dense_rate(attempts), 1 / len(attempts)
    if rate >= one:
        return solve_rate_reward(rate, alpha)
    return -alpha + (solve_rate_reward(one, alpha) + alpha) * rate / one


def injector_reward(rules: Rules, valid: bool, attempts: Sequence[Attempt], duplicate: bool = False) -> float | None:
    """`attempts` are the graded ones only. With none, a valid bug's difficulty is unknown, and so is its reward."""
    if valid and duplicate and rules.duplicate_reward is not None:
        return rules.duplicate_reward
    if not valid or rules.reward == "consistency":
        return consistency_reward(valid)
    if not attempts:
        return None
    if rules.reward == "dense":
        return dense_reward(attempts, rules.alpha)
    return solve_rate_reward(solve_rate(attempts), rules.alpha)
