"""Following one test through the workspace's code: the lines that it runs, and a count of its steps."""

from __future__ import annotations

import sys
import threading
from types import CodeType, FrameType
from typing import Any

from .bytecode import WORKSPACE

MAX_STEPS = 40_000
"""A test is followed this far. Past it, it is too dear to choose anyway."""
_STEPS_PER_CALL = 8


class Follower:
    """On `sys.settrace`, which every Python has."""

    def __init__(self) -> None:
        self.steps = 0
        self.lines: dict[int, tuple[CodeType, set[int]]] = {}

    def start(self) -> None:
        self.steps, self.lines = 0, {}
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)

    def stop(self) -> None:
        sys.settrace(None)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        if not frame.f_code.co_filename.startswith(WORKSPACE):
            return None
        add = self.lines.setdefault(id(frame.f_code), (frame.f_code, set()))[1].add

        def on_line(frame: FrameType, event: str, argument: object) -> Any:
            self.steps += 1
            if self.steps > MAX_STEPS:
                sys.settrace(None)
            add(frame.f_lineno)
            return on_line

        return on_line


class Monitor(Follower):
    """On `sys.monitoring`, where a line costs something only the first time that a test runs it."""

    def __init__(self) -> None:
        super().__init__()
        self._tool = next(number for number in (4, 3, 2) if not sys.monitoring.get_tool(number))
        sys.monitoring.use_tool_id(self._tool, "sparring")
        sys.monitoring.register_callback(self._tool, sys.monitoring.events.PY_START, self._on_start)
        sys.monitoring.register_callback(self._tool, sys.monitoring.events.LINE, self._on_line)

    def start(self) -> None:
        if self.steps > MAX_STEPS:
            sys.monitoring.restart_events()
        self.steps, self.lines = 0, {}
        sys.monitoring.set_events(self._tool, sys.monitoring.events.PY_START)

    def stop(self) -> None:
        """Switching the events off and on again would make Python instrument all code anew."""

    def _on_start(self, code: CodeType, offset: int) -> object:
        if id(code) not in self.lines:
            if not code.co_filename.startswith(WORKSPACE):
                return sys.monitoring.DISABLE
            self.lines[id(code)] = (code, set())
            sys.monitoring.set_local_events(self._tool, code, 0)  # Wakes the lines that an earlier test disabled.
            sys.monitoring.set_local_events(self._tool, code, sys.monitoring.events.LINE)
        self.steps += _STEPS_PER_CALL
        return sys.monitoring.DISABLE if self.steps > MAX_STEPS else None

    def _on_line(self, code: CodeType, line: int) -> object:
        if id(code) in self.lines:
            self.lines[id(code)][1].add(line)
        return sys.monitoring.DISABLE


class Idle(Follower):
    def start(self) -> None:
        """Follows nothing."""

    def stop(self) -> None:
        """There is nothing to stop."""


def follower() -> Follower:
    return Monitor() if hasattr(sys, "monitoring") else Follower()
