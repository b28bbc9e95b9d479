"""SWE-bench's predictions files: JSON Lines, a JSON list, or a JSON object keyed by task id."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparring.errors import InputError
from sparring.records import Record, Verdict

_SPACE = re.compile(r"[\s,:]*")


@dataclass(frozen=True)
class Prediction:
    line: int
    task: str
    patch: str


class Problem(Record):
    """A prediction that was not graded."""

    line: int
    task: str | None
    error: str
    is_fault: bool = False
    """The machine's fault, and not the file's."""


class Scores(Record):
    verdicts: list[Verdict]
    problems: list[Problem]

    @property
    def resolved(self) -> int:
        return sum(verdict.resolved for verdict in self.verdicts)

    @property
    def reasons(self) -> Counter[str]:
        return Counter(verdict.reason for verdict in self.verdicts)

    @property
    def interval(self) -> tuple[float, float]:
        return wilson(self.resolved, len(self.verdicts))


def wilson(successes: float, trials: int, z: float = 1.959964) -> tuple[float, float]:
    """The 95% Wilson interval for a rate."""
    if not trials:
        return 0, 1
    centre = (successes + z * z / 2) / (trials + z * z)
    margin = z * math.sqrt(successes * (trials - successes) / trials + z * z / 4) / (trials + z * z)
    return max(0, centre - margin), min(1, centre + margin)


def read(path: Path) -> Iterator[Prediction | Problem]:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    for line, key, row in _rows(text, path):
        task = row.get("instance_id", key) if isinstance(row, dict) else key
        task = task.encode(errors="replace").decode() if isinstance(task, str) else None
        if isinstance(row, json.JSONDecodeError):
            yield Problem(line=line, task=None, error=f"not valid JSON: {row.msg}")
        elif not isinstance(row, dict) or task is None:
            yield Problem(line=line, task=task, error="not an object with `instance_id` and `model_patch` strings")
        elif not isinstance(patch := row.get("model_patch"), str):
            found = "missing" if "model_patch" not in row else "null" if patch is None else "not a string"
            yield Problem(line=line, task=task, error=f"`model_patch` is {found}")
        else:
            yield Prediction(line, task, patch)


def _rows(text: str, path: Path) -> Iterator[tuple[int, str | None, Any]]:
    """Each row with its line and its key. The file is read row by row, so a repeated key is seen."""
    decoder, position, line = json.JSONDecoder(parse_int=float), 0, 1

    def advance(to: int) -> None:
        nonlocal position, line
        to = _SPACE.match(text, to).end()  # type: ignore[union-attr]
        position, line = to, line + text.count("\n", position, to)

    def value() -> Any:
        try:
            found, end = decoder.raw_decode(text, position)
        except RecursionError:
            raise json.JSONDecodeError("Nested too deeply", text, position) from None
        advance(end)
        return found

    advance(0)
    is_keyed = _is_keyed(text)
    closing = "}" if is_keyed else "]" if text.startswith("[", position) else None
    advance(position + bool(closing))
    while position < len(text) and text[position] != closing:
        at = line
        try:
            yield at, value() if is_keyed else None, value()
        except json.JSONDecodeError as error:
            if closing:
                raise InputError(f"{path} is not valid JSON at line {error.lineno}: {error.msg}.") from error
            yield at, None, error
            advance(end if (end := text.find("\n", position)) >= 0 else len(text))
    if closing and text[position:].strip() != closing:
        raise InputError(f"{path} is not valid JSON at line {line}: it should end there with one `{closing}`.")


def _is_keyed(text: str) -> bool:
    """Whether the file is one object of predictions, and not a first line that is itself a prediction."""
    try:
        whole = json.loads(text)
    except ValueError, RecursionError:
        # It is damaged, or it has several lines.
        return bool(re.match(r'\s*\{\s*"(?:[^"\\]|\\.)*"\s*:\s*\{[^{}]*?"model_patch"', text))
    return isinstance(whole, dict) and not {"instance_id", "model_patch"} & whole.keys()
