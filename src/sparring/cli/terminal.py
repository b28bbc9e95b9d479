"""Printing for people and for programs. Text from a repository or a test is never read as markup."""

import re
import sys
import time
from collections.abc import Iterable
from typing import Self

from pydantic import BaseModel
from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sparring.progress import Progress

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_DIFF_STYLES = {"diff ": "bold", "--- ": "bold", "+++ ": "bold", "@@": "cyan", "+": "green", "-": "red"}
_QUIET_S = 5


def plain(text: object, style: str = "") -> Text:
    return Text(_CONTROL.sub(lambda match: "" if match[0] == "\r" else "\ufffd", str(text)), style)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


class Terminal(Progress):
    """With `json`, stdout has records only. Progress is live on a terminal, and an occasional line elsewhere."""

    def __init__(self, json: bool = False) -> None:
        self.json = json
        self._errors = Console(stderr=True, highlight=False, soft_wrap=True)
        self._console = self._errors if json else Console(highlight=False, soft_wrap=True)
        columns = bars.SpinnerColumn(), bars.TextColumn("{task.description}", markup=False), bars.BarColumn()
        counter = bars.TextColumn("{task.fields[counter]}")
        self._bar = bars.Progress(
            *columns,
            counter,
            bars.TimeElapsedColumn(),
            console=self._errors,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._line = self._bar.add_task("", total=None, counter="")
        self._subject, self._last, self._last_at = "", "", 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def _stop(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def begin(self, subject: str) -> None:
        self._subject = f"{subject}: "

    def step(self, text: str, done: int | None = None, total: int | None = None) -> None:
        text, counter = self._subject + text, f"{done}/{total}" if total else ""
        if self._errors.is_terminal:
            if text != self._last:
                self._bar.remove_task(self._line)
                self._line = self._bar.add_task(text, total=total, counter=counter)
            self._bar.update(self._line, completed=done, counter=counter)
            self._bar.start()
        elif text != self._last or time.monotonic() > self._last_at + _QUIET_S:
            self._errors.print(plain(f"{text} {counter}".strip()))
            self._last_at = time.monotonic()
        self._last = text

    def note(self, text: str) -> None:
        self._errors.print(plain(self._subject + text, "dim"))

    def error(self, text: object) -> None:
        self._errors.print(plain("error: ", "bold red") + plain(text))

    def record(self, record: BaseModel, exclude: set[str] | None = None) -> None:
        if self.json:
            if sys.stdout.isatty():
                self._stop()
            sys.stdout.buffer.write(record.model_dump_json(exclude=exclude).encode() + b"\n")
            sys.stdout.buffer.flush()

    def say(self, text: object = "", style: str = "") -> None:
        self._stop()
        self._console.print(plain(text, style))

    def listing(self, title: str, items: list[str], most: int = 20) -> None:
        if items:
            self.say(f"{title} ({len(items)})", "bold")
            self.say("\n".join(f"  {item}" for item in [*items[:most], *["…"] * (len(items) > most)]))

    def diff(self, text: str) -> None:
        for line in text.removesuffix("\n").split("\n"):
            self.say(line, next((style for start, style in _DIFF_STYLES.items() if line.startswith(start)), ""))

    def table(self, headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
        self._stop()
        table = Table(box=None, pad_edge=False)
        for heading in headings:
            table.add_column(
                heading.removesuffix(">"),
                justify="right" if heading.endswith(">") else "left",
                overflow="fold",
                no_wrap=heading == "id",
            )
        for row in rows:
            table.add_row(*map(plain, row))
        console = self._console if self._console.is_terminal else Console(file=self._console.file, width=400)
        console.print(table, soft_wrap=False)
