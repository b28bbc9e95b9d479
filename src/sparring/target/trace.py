"""Finds which lines each test reaches, what it costs in counted steps, and what else it depends on."""

from __future__ import annotations

import inspect
import os
import random
import sys
from collections.abc import Callable, Generator
from types import CodeType, FrameType
from typing import Any

import pytest

from .bytecode import WORKSPACE
from .lines import MAX_STEPS, Idle, follower
from .report import Report

CHUNK = 200
_CHANCE = {"random", "urandom", "secrets", "uuid1", "uuid4", "getpid", "Thread", "time", "time_ns", "now", "utcnow"}
_CHANCE |= {"today", "monotonic", "perf_counter", "SystemRandom", "token_bytes", "token_hex", "default_rng"}
_WAITS = {"subprocess.Popen", "os.system", "os.fork", "os.posix_spawn", "time.sleep", "socket.connect"}
_INNOCENT_READERS = ("importlib", "linecache", "tokenize", "_pytest", __package__)


def _absolute(path: str, getcwd: Callable[[], str] = os.getcwd, normal: Callable[[str], str] = os.path.normpath) -> str:
    """Like `abspath`, on functions that a test's mocks do not replace."""
    try:
        return normal(path if path.startswith("/") else f"{getcwd()}/{path}")
    except OSError:
        return path


class Trace:
    def __init__(self, report: Report, code_files: list[str], follow: bool) -> None:
        self.report = report
        self.code_files = {WORKSPACE + path for path in code_files}
        self.tests: list[dict[str, Any]] = []
        self.paths: dict[tuple[str, frozenset[int]], int] = {}
        self.opened: dict[str, bool] = {}
        self.flags: set[str] = set()
        self.follower = follower() if follow else Idle()
        sys.addaudithook(self.audit)
        findsource = inspect.findsource

        def watched_findsource(target: Any) -> Any:
            is_frame = isinstance(target, FrameType) or inspect.istraceback(target)
            if not is_frame and inspect.getfile(target) in self.code_files and self.asked_by_test(sys._getframe(1)):
                self.flags.add("reads_source")
            return findsource(target)

        inspect.findsource = watched_findsource  # type: ignore[assignment]

    def asked_by_test(self, frame: FrameType | None) -> bool:
        """Whether the nearest caller in the workspace is a test, with no importer or traceback in between."""
        while frame and not frame.f_code.co_filename.startswith(WORKSPACE):
            if str(frame.f_globals.get("__name__")).startswith(_INNOCENT_READERS):
                return False
            frame = frame.f_back
        return frame is not None and frame.f_code.co_filename not in self.code_files

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _WAITS:
            self.flags.add("waits")
        elif event == "open" and isinstance(arguments[0], str):
            path = _absolute(arguments[0])
            if path.startswith(WORKSPACE):
                name, by_test = path[len(WORKSPACE) :], self.asked_by_test(sys._getframe().f_back)
                self.opened[name] = by_test or self.opened.get(name, False)
                if by_test and path in self.code_files:
                    self.flags.add("reads_source")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, None, None]:
        self.flags = set()
        random.seed(0)
        state = random.getstate()
        self.follower.start()
        yield
        self.follower.stop()
        lines = list(self.follower.lines.values())
        names = {name for code, _ in lines for name in code.co_names}
        if names & _CHANCE or state != random.getstate():
            self.flags.add("chance")
        if "sleep" in names or hasattr(getattr(item, "obj", None), "is_hypothesis_test"):
            self.flags.add("waits")
        self.record(item.nodeid, self.follower.steps, lines)

    def record(self, test: str, steps: int, lines: list[tuple[CodeType, set[int]]]) -> None:
        bit = 1 << len(self.tests)
        self.tests.append({"id": test, "steps": min(steps, MAX_STEPS), "flags": sorted(self.flags)})
        for code, numbers in lines:
            if code.co_filename in self.code_files:
                path = (code.co_filename, frozenset(numbers))  # Many tests take the same way through a function.
                self.paths[path] = self.paths.get(path, 0) | bit
        if len(self.tests) == CHUNK:
            self.flush()

    def flush(self) -> None:
        # Lines that the same tests reach are listed together.
        reach: dict[str, dict[str, list[int]]] = {}
        masks: dict[tuple[str, int], int] = {}
        for (path, numbers), mask in self.paths.items():
            for number in filter(None, numbers):
                masks[path, number] = masks.get((path, number), 0) | mask
        for (path, number), mask in masks.items():
            reach.setdefault(path[len(WORKSPACE) :], {}).setdefault(f"{mask:x}", []).append(number)
        self.report(traced=self.tests, reach=reach, opened=self.opened)
        self.tests, self.paths, self.opened = [], {}, {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self) -> Generator[None, None, None]:
        yield
        self.flush()
