"""What a warm start imitates: stored episodes that succeeded, and conversations in files."""

import json
import random
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from sparring.agent.formats import Text
from sparring.agent.prompts import Prompts
from sparring.agent.tools import SCHEMAS
from sparring.errors import InputError
from sparring.records import Episode, Message, Record, ToolCall
from sparring.store import Store
from sparring.train.algorithm import Sample
from sparring.train.chat import Chat
from sparring.train.settings import Side, Training


class Demonstration(Record):
    role: Side = "solver"
    messages: list[Message]


def successes(store: Store, settings: Training) -> list[Episode]:
    """In brief."""
    wanted = settings.supervised

    def has_succeeded(episode: Episode) -> bool:
        if not episode.task or not (episode.verdict.resolved if episode.verdict else episode.validation):
            return False
        task = store.task(episode.task)
        return (task.protected or settings.data.unprotected) and not (task.exception or store.withdrawal(task.id))

    return [
        each
        for each in (store.episodes() if wanted and wanted.stored else ())
        if wanted and wanted.model in (None, each.model) and (wanted.source or "") in each.source
        if each.role in settings.data.roles and has_succeeded(each)
    ]


def read(path: Path) -> Iterator[Demonstration]:
    """JSON Lines with `messages`, as the chat completions API or `sparring show EPISODE --json` has them."""

    def call(given: dict[str, Any]) -> ToolCall:
        arguments = (function := given.get("function", given))["arguments"]
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        return ToolCall(id=given.get("id", ""), name=function["name"], arguments=text)

    def message(given: dict[str, Any]) -> Message:
        calls = [call(each) for each in given.get("tool_calls") or ()]
        return Message(**given | {"content": given.get("content") or "", "tool_calls": calls})

    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if text := line.decode("utf-8-sig").strip():
                    row = json.loads(text)
                    found = Demonstration(**row | {"messages": [message(each) for each in row["messages"]]})
                    if not any(each.role == "assistant" for each in found.messages[1:]):
                        raise ValueError("it has no reply")
                    yield found
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise InputError(
                    f"Line {number} of {path} is no conversation ({' '.join(str(error).split())[:200]}). Each line "
                    'should be JSON in UTF-8, like {"messages": [{"role": "user", "content": "…"}, …]}.'
                ) from error


class Demonstrations:
    def __init__(self, store: Store, stored: Sequence[Episode], settings: Training, chat: Chat) -> None:
        assert settings.supervised
        self._store, self._settings, self._chat, self._size = store, settings, chat, settings.supervised.episodes
        self._prompts = Prompts(settings.play.prompts)
        filed = [each for path in settings.supervised.files for each in read(path) if each.role in settings.data.roles]
        self._all: list[Demonstration | str] = [*(episode.id for episode in stored), *filed]
        if not self._all:
            raise InputError(
                "There is nothing to imitate. Let a stronger model succeed with `sparring play` or `sparring solve`, "
                "widen `model` and `source` under [supervised], or give `files` there."
            )
        self._samples: Callable[[int], list[Sample]] = lru_cache(1 << 26 >> chat.context.bit_length())(self._tokenised)
        self._samples(0)

    def __len__(self) -> int:
        return len(self._all)

    def batch(self, step: int) -> tuple[list[Sample], dict[str, float]]:
        """Each pass has an order of its own. What does not fit in the context is counted, and left out."""
        places = [divmod(place, len(self)) for place in range((step - 1) * self._size, step * self._size)]
        seed, laps = self._settings.seed, {lap for lap, _ in places}
        orders = {lap: random.Random(f"{seed} {lap}").sample(range(len(self)), len(self)) for lap in laps}
        samples = [sample for lap, at in places for sample in self._samples(orders[lap][at])]
        fitting = [sample for sample in samples if len(sample.segment.ids) <= self._chat.context]
        return fitting, {
            "supervised/passes": step * self._size / len(self),
            "supervised/too_long": len(samples) - len(fitting),
        }

    def _tokenised(self, number: int) -> list[Sample]:
        found = self._all[number]
        shown = self._store.episode(found) if isinstance(found, str) else found
        player, messages = self._settings.player(shown.role), shown.messages
        is_native = any(message.tool_calls for message in messages)
        if is_native and player.tool_format == "text":
            said = [message for message in Text().rewritten(messages) if message.role != "system"]
            messages = [Message(role="system", content=self._prompts.system(player)), *said]
        elif player.tool_format == "native" and not is_native and any(map(Text().calls, messages)):
            raise InputError('Some demonstrations call tools in the text format. Set tool_format = "text" in [model].')
        segments = self._chat.segments(messages, SCHEMAS if player.tool_format == "native" else ())
        return [Sample(shown.role, segment, 1) for segment in segments]
