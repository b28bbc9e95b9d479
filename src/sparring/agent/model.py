"""What every model offers, and how the tokens of its turns join into segments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sparring.errors import MachineError
from sparring.records import Message, Segment, Usage

type ToolSchema = Mapping[str, Any]
"""A function's `name`, `description` and `parameters`, as the chat completions API has them."""


class ModelError(MachineError):
    """The model gave no answer, even when asked again."""


class ContextFull(Exception):
    """The conversation no longer fits in the model's context."""


@dataclass(frozen=True)
class Tokens:
    """One turn as the sampler saw it."""

    prompt: Sequence[int] | None
    generated: Sequence[int]
    logprobs: Sequence[float] | None = None
    policy_version: int | None = None


@dataclass(frozen=True)
class Reply:
    message: Message
    usage: Usage
    seconds: float = 0
    is_cut: bool = False
    """It ran into the limit on its length."""
    tokens: Tokens | None = None


class Model(Protocol):
    """A model has its sampling built in. Many episodes call it at once."""

    @property
    def name(self) -> str: ...

    async def complete(self, messages: Sequence[Message], tools: Sequence[ToolSchema], max_tokens: int) -> Reply:
        """The next turn. Raises `ContextFull`, `ModelError`, or `InputError` if no request could succeed."""


def extend(segments: list[Segment], turn: Tokens) -> None:
    """Add a turn to the last segment, or open a new one.

    A chat template may drop earlier thinking or tokenise a reply in another way. The turn's prompt then does not
    extend the last segment, and joining them would pair its tokens with a context that they were not sampled in.
    """
    prompt, last = list(turn.prompt or ()), segments[-1] if segments else None
    kind = (turn.policy_version, turn.logprobs is None, turn.prompt is not None)
    if not (
        last
        and last.has_prompt
        and (last.policy_version, last.logprobs is None, last.has_prompt) == kind
        and prompt[: len(last.ids)] == last.ids
    ):
        logprobs: list[float] | None = None if turn.logprobs is None else []
        last = Segment(ids=[], mask=[], logprobs=logprobs, policy_version=kind[0], has_prompt=kind[2])
        segments.append(last)
    given = prompt[len(last.ids) :]
    last.ids.extend([*given, *turn.generated])
    last.mask.extend([0] * len(given) + [1] * len(turn.generated))
    if last.logprobs is not None:
        last.logprobs.extend([*[0.0] * len(given), *(turn.logprobs or ())])
