"""The four tools. Whatever a model asks of them has an answer in words; only a dead sandbox raises."""

import json
import posixpath
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sparring.agent.model import ToolSchema
from sparring.agent.scribe import TIMEOUT_S, Scribe
from sparring.agent.shell import Shell
from sparring.config import MB
from sparring.records import ToolCall
from sparring.sandbox import WORKSPACE, Sandbox
from sparring.trees import LINK

_PATH = f"Absolute, or relative to {WORKSPACE}."
_TOOLS: dict[str, tuple[str, dict[str, str]]] = {
    "bash": (
        f"Run a command in a persistent bash shell, which starts in {WORKSPACE}, and get its output and exit status. "
        "There is no network, no terminal and no standard input.",
        {"command": "One or more lines of bash."},
    ),
    "edit": (
        "Replace a piece of text that occurs exactly once in a file.",
        {"path": _PATH, "old_str": "The exact text, with its indentation.", "new_str": "What takes its place."},
    ),
    "create": (
        "Write a whole file, and any folders that it needs. An existing file is replaced.",
        {"path": _PATH, "content": "The file's text."},
    ),
    "submit": ("Hand in your work, once it is done.", {}),
}
_MOST_EDITED = 16 * MB
_MOST_PATH = 1024


def schema(name: str, description: str, parameters: Mapping[str, str]) -> ToolSchema:
    properties = {key: {"type": "string", "description": text} for key, text in parameters.items()}
    return {
        "name": name,
        "description": description,
        "parameters": {"type": "object", "properties": properties, "required": list(parameters)},
    }


SCHEMAS = [schema(name, *described) for name, described in _TOOLS.items()]


class Malformed(Exception):
    """A call that cannot be carried out. The message is for the model."""


class Action(NamedTuple):
    tool: str
    arguments: Mapping[str, str]

    @classmethod
    def read(cls, call: ToolCall, schemas: Sequence[ToolSchema] = SCHEMAS) -> Action:
        """Raises `Malformed`."""
        known = {tool["name"]: tool["parameters"]["required"] for tool in schemas}
        if call.name not in known:
            raise Malformed(f"There is no tool named {call.name[:80]!r}. The tools are {', '.join(known)}.")
        if not (wanted := known[call.name]):
            return cls(call.name, {})
        usage = f"{call.name} takes {', '.join(wanted)}, as text."
        try:
            given = json.loads(call.arguments, strict=False)
        except (ValueError, RecursionError) as error:
            raise Malformed(f"The arguments are not valid JSON ({error}). {usage}") from error
        if bad := [key for key in wanted if not (isinstance(given, dict) and isinstance(given.get(key), str))]:
            raise Malformed(f"Missing or not text: {', '.join(bad)}. {usage}")
        arguments = {key: given[key].encode(errors="replace").decode() for key in wanted}
        if "\0" in arguments.get("command", "") + arguments.get("path", ""):
            raise Malformed("A command or a path cannot hold a NUL character.")
        if not 0 < len(arguments.get("path", ".")) <= _MOST_PATH:
            raise Malformed(f"A path has 1 to {_MOST_PATH} characters.")
        return cls(call.name, arguments)


class Tools:
    """Carries out actions in one sandbox. `submit` is the caller's to handle."""

    schemas: Sequence[ToolSchema] = SCHEMAS

    def __init__(self, box: Sandbox, output_chars: int) -> None:
        self._output_chars = output_chars
        self.move_to(box)

    def move_to(self, box: Sandbox) -> None:
        self._box = box
        self._shell, self._scribe = Shell(box), Scribe(box)

    def use(self, action: Action, timeout_s: float) -> str:
        given = action.arguments
        if action.tool == "bash":
            return self._bash(given["command"], timeout_s)
        path = posixpath.join(WORKSPACE, given["path"])
        if action.tool == "create":
            return self._write(path, given["content"].encode()) or f"Wrote {path}."
        return self._edit(path, given["old_str"].encode(), given["new_str"].encode())

    def _bash(self, command: str, timeout_s: float) -> str:
        ran = self._shell.run(command, timeout_s)
        if ran.stopped:
            limit = f"after {timeout_s:.3g} s" if ran.stopped == "time" else f"at the {ran.stopped} limit"
            ending = f"The command was stopped {limit}."
        else:
            ending = f"The shell exited with status {ran.status}." if ran.lost_shell else f"exit status {ran.status}"
        if ran.lost_shell:
            ending += " A new shell has the same folder and exported variables, but no background jobs."
        output = cut(ran.output.decode(errors="replace"), self._output_chars)
        return f"{output.removesuffix('\n')}\n[{ending}]" if output else f"[{ending}]"

    def _edit(self, path: str, old: bytes, new: bytes) -> str:
        if not old or old == new:
            return "Error: old_str is empty, or the same as new_str. Nothing was changed."
        if (file := self._box.read([path], _MOST_EDITED).get(path)) and file.mode != LINK:
            data = file.data
        else:
            read = self._box.run(["head", "-c", str(_MOST_EDITED + 1), "--", path], timeout_s=TIMEOUT_S)
            if not read.ok or len(data := read.stdout) > _MOST_EDITED:
                reason = read.stderr.decode(errors="replace").strip().rpartition(": ")[2]
                return f"Error: cannot read {path}: {reason or f'it is no file of up to {_MOST_EDITED // MB} MB'}."
        if b"\r\n" in data and data.count(b"\r\n") == data.count(b"\n"):
            old, new = (text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for text in (old, new))
        if (at := data.find(old)) < 0:
            is_near = b"".join(old.split()) in b"".join(data.split())
            hint = "It matches but for whitespace: copy it exactly." if is_near else "Look at the file again."
            return f"Error: old_str is not in {path}. {hint}"
        line = 1 + data.count(b"\n", 0, at)
        if (again := data.find(old, at + 1)) >= 0:
            return (
                f"Error: old_str occurs more than once in {path}, first at lines {line} and "
                f"{1 + data.count(b'\n', 0, again)}. Include more of the lines around it."
            )
        return self._write(path, data.replace(old, new, 1)) or f"Edited {path} at line {line}."

    def _write(self, path: str, data: bytes) -> str | None:
        reason = self._scribe.write(path, data)
        return reason and f"Error: cannot write {path}: {reason}."


def cut(text: str, most: int) -> str:
    """Long text loses its middle: a command's first and last lines say the most."""
    if len(text) <= most:
        return text
    notice = f"[{len(text) - most} characters cut from the middle. Use grep, head or sed to see less at a time.]"
    return f"{text[: most // 2]}\n{notice}\n{text[most // 2 - most :]}"
