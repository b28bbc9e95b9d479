"""Between messages and token ids. What was sampled is never tokenised again."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import transformers

from sparring.agent.model import Tokens, ToolSchema, extend
from sparring.agent.wire import encode
from sparring.errors import InputError, tail
from sparring.records import Message, Segment, ToolCall

_SEAM = "\U0010fffd"
"""A private character that marks where text is tokenised in two parts."""
_THINK = "<think>"


class Transcript(NamedTuple):
    text: str
    ids: list[int]


@contextmanager
def loading(source: str) -> Iterator[None]:
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the model {source}: {tail(str(error), 3, 600)}\n"
            "Give a folder that `transformers` has saved, or a name on the Hugging Face hub."
        ) from error


class Chat:
    """A model's tokenizer and chat template."""

    def __init__(self, source: str, context_tokens: int | None = None) -> None:
        with loading(source):
            adapter = Path(source, "adapter_config.json")
            base = json.loads(adapter.read_bytes())["base_model_name_or_path"] if adapter.exists() else source
            config = transformers.AutoConfig.from_pretrained(base).get_text_config()
            has_own = Path(source, "tokenizer_config.json").exists()
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(source if has_own else base)
        if not self.tokenizer.chat_template:
            raise InputError(f"{source} has no chat template. Choose a chat model, or add a chat_template.jinja.")
        stops = [self.tokenizer.eos_token_id, getattr(config, "eos_token_id", None)]
        with suppress(OSError):
            stops.append(transformers.GenerationConfig.from_pretrained(base).eos_token_id)
        self.stops = {t for each in stops for t in (each if isinstance(each, list) else [each]) if t is not None}
        self.vocabulary = len(self.tokenizer)
        self.context: int = context_tokens or getattr(config, "max_position_embeddings", 32768)
        self.reads_calls = bool(getattr(self.tokenizer, "response_template", None))
        controls = [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]
        self._control = re.compile("|".join(map(re.escape, controls)) or "(?!)")

    def prompt(self, messages: Sequence[Message], tools: Sequence[ToolSchema], last: Transcript | None) -> Transcript:
        """The last turn's ids go on, unless the template has changed what came before, as by dropping thinking."""
        text = self._render(messages, tools, True)
        kept = last if last and text.startswith(last.text) else Transcript("", [])
        return Transcript(text, [*kept.ids, *self._encode(text[len(kept.text) :])])

    def reply(self, prompt: Transcript, ids: Sequence[int], tools: Sequence[ToolSchema]) -> tuple[Message, Transcript]:
        """The message that these ids spell, and the transcript with them."""
        after = Transcript(prompt.text + self._decode(ids), [*prompt.ids, *ids])
        if tools:
            with suppress(ValueError, LookupError, TypeError):  # A malformed call is text, which calls nothing.
                return self._parsed(prompt, ids, tools), after
        opened = prompt.text[prompt.text.rfind(_THINK) :] if prompt.text.rstrip().endswith(_THINK) else ""
        return Message(role="assistant", content=opened + self._decode([t for t in ids if t not in self.stops])), after

    def segments(self, messages: Sequence[Message], tools: Sequence[ToolSchema]) -> list[Segment]:
        """A conversation that another model held, as if this one had written its replies."""
        segments: list[Segment] = []
        last = None
        for turn in (number for number, message in enumerate(messages) if message.role == "assistant"):
            prompt, whole = self.prompt(messages[:turn], tools, last), self._render(messages[: turn + 1], tools, False)
            if not whole.startswith(prompt.text):
                raise InputError(
                    "The chat template writes a finished reply in another way than it prompts for one, so it cannot "
                    "be trained on demonstrations. Give the model a chat_template.jinja that does not."
                )
            ids = self._encode(whole[len(prompt.text) :])
            ids = ids[: next((at for at, token in enumerate(ids, 1) if token in self.stops), None)]
            last = Transcript(prompt.text + self._decode(ids), [*prompt.ids, *ids])
            extend(segments, Tokens(prompt.ids, ids))
        return segments

    def _parsed(self, prompt: Transcript, ids: Sequence[int], tools: Sequence[ToolSchema]) -> Message:
        said = self.tokenizer.parse_response(list(ids), prefix=prompt.ids, tools=_functions(tools))
        functions = [call.get("function", call) for call in said.get("tool_calls") or ()]
        calls = [
            ToolCall(id=f"{len(prompt.ids):06}{n:03}", name=each["name"], arguments=json.dumps(each["arguments"]))
            for n, each in enumerate(functions)
        ]
        reasoning = said.get("reasoning_content") or said.get("thinking") or ""
        return Message(role="assistant", content=said.get("content") or "", reasoning=reasoning, tool_calls=calls)

    def _render(self, messages: Sequence[Message], tools: Sequence[ToolSchema], is_open: bool) -> str:
        listed = [encode(message, "reasoning_content") for message in messages]
        for each in listed:
            if each["role"] != "assistant":  # A control token's name in a file or in output stays text.
                each["content"] = self._control.sub(lambda name: name[0][0] + _SEAM + name[0][1:], each["content"])
            for call in each.get("tool_calls", ()):
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        try:
            options = {"tools": _functions(tools) or None, "add_generation_prompt": is_open, "tokenize": False}
            return str(self.tokenizer.apply_chat_template(listed, **options))
        except jinja2.TemplateError as error:
            raise InputError(f'The chat template refuses a conversation: {error}. Try tool_format = "text".') from error

    def _encode(self, text: str) -> list[int]:
        return [token for part in text.split(_SEAM) for token in self.tokenizer.encode(part, add_special_tokens=False)]

    def _decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False))


def _functions(tools: Sequence[ToolSchema]) -> list[dict[str, Any]]:
    return [{"type": "function", "function": tool} for tool in tools]
