"""From paid episodes to weighted token sequences, as in Self-play SWE-RL (arXiv 2512.18552)."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from sparring.records import Episode, Role, Segment
from sparring.train.settings import Update


@dataclass(frozen=True)
class Sample:
    """One segment, whose generated tokens all have its episode's advantage."""

    role: Role
    segment: Segment
    advantage: float


def generated(episode: Episode) -> int:
    return sum(sum(segment.mask) for segment in episode.segments)


def groups(episodes: Iterable[Episode]) -> list[list[Episode]]:
    """The two roles never share a baseline."""
    found: dict[tuple[str, str], list[Episode]] = {}
    for episode in episodes:
        found.setdefault((episode.role, episode.group), []).append(episode)
    return list(found.values())


def advantages(rewards: Sequence[float], lengths: Sequence[int]) -> list[float]:
    """Each reward less the length-weighted mean, so that the advantages of a group's tokens add up to zero."""
    if len(set(rewards)) == 1:  # Exactly zero, whatever the rounding.
        return [0.0] * len(rewards)
    mean = fmean(rewards, lengths)
    return [reward - mean for reward in rewards]


def staleness(episode: Episode, version: int) -> int:
    """How many updates ago its oldest token was sampled."""
    return version - min(segment.policy_version or 0 for segment in episode.segments)


def is_gibberish(episode: Episode, vocabulary: int, rare_share: float) -> bool:
    """Whether it has a token that is both rare and far less likely than chance. BPE numbers rare tokens last."""
    first_rare, floor = vocabulary * (1 - rare_share), -math.log(vocabulary) - 2
    return any(
        token >= first_rare and logprob < floor
        for segment in episode.segments
        for token, logprob in zip(segment.ids, segment.logprobs or (), strict=False)
    )


def why_dropped(episode: Episode, version: int, vocabulary: int, settings: Update) -> str | None:
    """An episode that ran out of turns, tokens or context has a reward, and is kept."""
    if episode.error:
        return "errors"
    if episode.reward is None or not generated(episode):
        return "unpaid"
    if staleness(episode, version) > settings.max_staleness:
        return "stale"
    return "gibberish" if is_gibberish(episode, vocabulary, settings.rare_tokens) else None


def shuffled(episodes: Sequence[Episode], rng: random.Random) -> list[Episode]:
    """A control: each role's rewards, dealt out at random."""
    decks = {role: [each.reward for each in episodes if each.role == role] for role in {e.role for e in episodes}}
    for role in sorted(decks):
        rng.shuffle(decks[role])
    return [each.model_copy(update={"reward": decks[each.role].pop()}) for each in episodes]


def normalised(samples: Sequence[Sample]) -> list[Sample]:
    """Each role gets an equal share of the step's weight, however many tokens it has and however its rewards vary."""
    weights = dict.fromkeys((sample.role for sample in samples if sample.advantage), 0.0)
    for sample in samples:
        if sample.advantage:
            weights[sample.role] += abs(sample.advantage) * sum(sample.segment.mask)
    scales = {role: fmean(weights.values()) / weight for role, weight in weights.items()}
    return [replace(sample, advantage=sample.advantage * scales.get(sample.role, 0)) for sample in samples]


def samples_of(
    episodes: Sequence[Episode], version: int, vocabulary: int, settings: Update, rng: random.Random
) -> tuple[list[Sample], Counter[tuple[Role, str]]]:
    """Also counts the episodes that were dropped. They have no part in their group's mean."""
    reasons = [why_dropped(episode, version, vocabulary, settings) for episode in episodes]
    kept = [episode for episode, reason in zip(episodes, reasons, strict=True) if not reason]
    samples = [
        Sample(episode.role, segment, advantage)
        for group in groups(shuffled(kept, rng) if settings.shuffle_rewards else kept)
        for episode, advantage in zip(
            group, advantages([each.reward or 0 for each in group], [generated(each) for each in group]), strict=True
        )
        for segment in episode.segments
        if advantage or settings.kl
    ]
    dropped = Counter((episode.role, reason) for episode, reason in zip(episodes, reasons, strict=True) if reason)
    return normalised(samples) if settings.normalise_roles else samples, dropped


def batches(samples: Iterable[Sample], most_tokens: int) -> list[list[Sample]]:
    """Samples of one role and of like length, with at most so many tokens once padded. A longer one goes alone."""
    found: list[list[Sample]] = []
    for sample in sorted(samples, key=lambda each: (each.role, -len(each.segment.ids))):
        last = found[-1] if found else None
        if last and last[0].role == sample.role and (len(last) + 1) * len(last[0].segment.ids) <= most_tokens:
            last.append(sample)
        else:
            found.append([sample])
    return found
