"""What a step's episodes say of each role, and whether the policy is still sound."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean, median

from sparring.records import Episode, Role, Step
from sparring.train.algorithm import generated, staleness
from sparring.train.settings import SIDES, Guard

_FIRST_STEPS = 3
_LEAST_ENTROPY = 0.1


def of_episodes(episodes: Sequence[Episode], dropped: Counter[tuple[Role, str]], version: int) -> dict[str, float]:
    found: dict[str, float] = {}
    for role in SIDES:
        if not (own := [episode for episode in episodes if episode.role == role]):
            continue
        judged = [each for each in own if each.is_judged and each.segments]
        valid = [each.validation for each in judged if each.validation and each.validation.valid]
        lists: dict[str, list[float]] = {
            "reward": [each.reward for each in judged if each.reward is not None],
            "resolved": [each.verdict.resolved for each in judged if each.verdict],
            "valid": [each.validation.valid for each in judged if each.validation],
            "solve_rate": [each.solve_rate for each in judged if each.solve_rate is not None],
            "duplicates": [bool(each.duplicate_of) for each in judged if each.validation and each.task],
            "unprotected": [not each.protected for each in valid],
            "turns": [each.turns for each in judged],
            "tokens": [generated(each) for each in judged],
            "staleness": [staleness(each, version) for each in judged],
        }
        values = {name: fmean(numbers) for name, numbers in lists.items() if numbers} | {"episodes": len(own)}
        if tokens := sum(map(generated, judged)):  # Of sampled tokens, the mean surprise estimates the entropy.
            values["entropy"] = -sum(sum(part.logprobs or ()) for each in judged for part in each.segments) / tokens
        values |= {f"stop/{stop}": number for stop, number in Counter(each.stop for each in own).items()}
        values |= {f"dropped/{why}": dropped[role, why] for why in ("errors", "unpaid", "stale", "gibberish")}
        found |= {f"{role}/{name}": value for name, value in values.items()}
    return found


def trouble(metrics: Mapping[str, float], earlier: Sequence[Step], guard: Guard) -> str | None:
    """What is wrong with the weights that sampled a step."""
    if not math.isfinite(metrics.get("update/grad_norm", 0)):
        return "the gradient is not finite"
    for role in SIDES:
        if (entropy := metrics.get(key := f"{role}/entropy")) is None:
            continue
        if (share := metrics[f"{role}/dropped/gibberish"] / metrics[f"{role}/episodes"]) > guard.max_gibberish:
            return f"{share:.0%} of the {role}'s episodes hold gibberish"
        first = median([step.metrics[key] for step in earlier if key in step.metrics][:_FIRST_STEPS] or [entropy])
        if entropy > guard.max_entropy_growth * max(first, _LEAST_ENTROPY) or entropy < guard.min_entropy:
            return f"the {role}'s entropy has gone from {first:.2f} to {entropy:.2f}"
    return None
