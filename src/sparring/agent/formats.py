"""The two ways for a model to call a tool: the server's own, and plain text."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Protocol

from sparring.agent.wire import sendable
from sparring.records import Message, ToolCall


class Format(Protocol):
    is_native: bool
    """Whether the server is told of the tools."""
    reminder: str
    """For a reply that calls nothing."""

    def calls(self, message: Message) -> list[ToolCall]: ...

    def answers(self, results: Sequence[tuple[ToolCall, str]]) -> list[Message]: ...


class Native:
    is_native = True
    reminder = "Your reply called no tool. Call bash, edit or create to go on, or submit if you are done."

    def calls(self, message: Message) -> list[ToolCall]:
        return message.tool_calls

    def answers(self, results: Sequence[tuple[ToolCall, str]]) -> list[Message]:
        return [Message(role="tool", content=text, tool_call_id=call.id) for call, text in results]


class Text:
    """Tags with raw text between them, so that code needs no escaping. `templates/system.jinja` teaches it."""

    is_native = False
    reminder = (
        "Your reply held no complete tool call. Write one like this:\n"
        "<function=bash>\n<parameter=command>ls</parameter>\n</function>\n"
        "If you are done, write <function=submit></function>"
    )

    def calls(self, message: Message) -> list[ToolCall]:
        text, calls = message.content, list[ToolCall]()
        position = text.find("</think>") if text.lstrip().startswith("<think>") else 0
        while position >= 0 and (opening := _FUNCTION.search(text, position)):
            arguments, position = {}, opening.end()
            while parameter := _PARAMETER.match(text, position):
                arguments[parameter[1]] = parameter[2].removeprefix("\n").removesuffix("\n")
                position = parameter.end()
            if not _END.match(text, position):
                break  # What follows may rely on this call, such as a `submit` after an edit.
            calls.append(ToolCall(id=str(len(calls)), name=opening[1], arguments=json.dumps(arguments)))
        return calls

    def answers(self, results: Sequence[tuple[ToolCall, str]]) -> list[Message]:
        # One message for all: many chat templates insist that the two sides take turns.
        return [Message(role="user", content="\n".join(f"<result>\n{text}\n</result>" for _, text in results))]

    def write(self, name: str, **arguments: object) -> str:
        parameters = "".join(f"\n<parameter={key}>{_kept(str(value))}</parameter>" for key, value in arguments.items())
        return f"<function={name}>{parameters}{'\n' * bool(arguments)}</function>"

    def rewritten(self, messages: Sequence[Message]) -> Iterator[Message]:
        """A conversation with native calls, in this format."""
        for is_result, run in groupby(messages, lambda message: message.role == "tool"):
            if is_result:
                yield from self.answers([(ToolCall(id="", name="", arguments=""), each.content) for each in run])
                continue
            for message in run:
                calls = [self.write(call.name, **json.loads(sendable(call.arguments))) for call in message.tool_calls]
                content = "\n".join(filter(None, [message.content, *calls]))
                yield message.model_copy(update={"content": content, "tool_calls": []})


def _kept(value: str) -> str:
    """Reading takes one line break off each end."""
    return f"\n{value}\n" if value.startswith("\n") or value.endswith("\n") else value


_FUNCTION = re.compile(r"<function=([\w.-]+)>")
_PARAMETER = re.compile(r"\s*<parameter=(\w+)>(.*?)</parameter>", re.S)
_END = re.compile(r"\s*</function>")
FORMATS: dict[str, Format] = {"native": Native(), "text": Text()}
