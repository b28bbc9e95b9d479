"""One question to a model, answered as a record."""

import json
import re
from contextlib import suppress

from sparring.agent.loop import Agent
from sparring.agent.model import ContextFull
from sparring.records import Message, Record, Usage

_TRIES = 3


async def ask[Answer: Record](agent: Agent, prompt: str, kind: type[Answer]) -> tuple[Answer | None, Usage]:
    """There is no answer if the question is too long, or if the model keeps replying with something else."""
    messages, usage = [Message(role="user", content=prompt)], Usage()
    with suppress(ContextFull):
        for _ in range(_TRIES):
            reply = await agent.model.complete(messages, (), agent.settings.reply_tokens)
            usage += reply.usage
            if answer := last_record(reply.message.content, kind):
                return answer, usage
            again = f"Reply with one JSON object that has these keys, as described: {', '.join(kind.model_fields)}."
            messages += [reply.message, Message(role="user", content=again)]
    return None, usage


def last_record[Answer: Record](text: str, kind: type[Answer]) -> Answer | None:
    """Models put thinking, drafts and code fences around their JSON."""
    for opening in reversed(list(re.finditer(r'\{\s*"', text))[-100:]):
        with suppress(ValueError, RecursionError):
            return kind.model_validate(json.JSONDecoder(strict=False).raw_decode(text, opening.start())[0])
    return None
