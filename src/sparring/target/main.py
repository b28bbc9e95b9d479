"""Runs pytest for the request on standard input: once, or in a fork for each line.

The fork is taken before any conftest is loaded, so that every run imports the project anew. pytest has by then read
its configuration and loaded its plugins and, unless a conftest takes part in that, started its session.
"""

from __future__ import annotations

import gc
import json
import os
import re
import signal
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from importlib.machinery import PathFinder

from . import bytecode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator
    from typing import Any

_PROJECT = (bytecode.WORKSPACE, "/run/project/")
DONE = "sparring-run-ended"


class ProjectWatch:
    """An import finder that only notes whether something asks for one of the project's modules."""

    def __init__(self, replies: int) -> None:
        self.asked, self._replies = False, replies
        self._roots = [path for path in sys.path if f"{path}/".startswith(_PROJECT)]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        spec = PathFinder.find_spec(name, self._roots if path is None else path)
        if spec and spec.origin and spec.origin.startswith(_PROJECT):
            self.asked = True

    def refuse_if_unsafe(self, culprit: str) -> None:
        """A fork would hold stale project code, or leave threads dead."""
        if self.asked or len(os.listdir("/proc/self/task")) > 1:
            os.write(self._replies, f"\n{DONE} refused {culprit}\n".encode())
            os._exit(0)


def preload(watch: ProjectWatch, modules: list[str], patterns: list[tuple[str, int]]) -> None:
    watch.refuse_if_unsafe("pytest")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in modules:
            with suppress(Exception):  # It may be made at run time, or need something that a conftest sets up.
                import_module(name)
            watch.refuse_if_unsafe(name.partition(".")[0])
        for pattern, flags in patterns:
            re.compile(pattern, flags)
    sys.meta_path.remove(watch)
    bytecode.load_all()
    gc.collect()
    gc.freeze()


def serve(requests: int, replies: int) -> dict[str, Any]:
    """Returns only in a child, with that child's request."""
    os.write(replies, f"\n{DONE} 0 0\n".encode())
    with open(requests) as lines:
        for line in lines:
            child = os.fork()
            if not child:
                os.close(replies)
                request: dict[str, Any] = json.loads(line)
                return request
            _, status, usage = os.wait4(child, 0)
            code = os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)
            os.write(replies, f"\n{DONE} {code} {usage.ru_utime + usage.ru_stime}\n".encode())
    os._exit(0)


def main() -> None:
    bytecode.cache_imports()
    settings = json.loads(sys.stdin.readline())
    is_server = "preload" in settings
    if is_server:
        requests, replies = os.dup(0), os.dup(1)  # pytest captures the originals.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        watch = ProjectWatch(replies)
        sys.meta_path.insert(0, watch)

    import pytest

    from . import plugin

    bytecode.cache_rewritten_tests()
    sys.path.insert(0, os.getcwd())  # As `python -m pytest` does, but too late to shadow the runner.

    def begin(config: pytest.Config) -> None:
        request = settings
        if is_server:
            preload(watch, settings["preload"], settings["patterns"])
            request = serve(requests, replies)
        if request.get("cpu_s"):
            signal.setitimer(signal.ITIMER_PROF, request["cpu_s"])
        plugin.take_over(config, request)

    class Early:
        @pytest.hookimpl(hookwrapper=True, tryfirst=True)
        def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, None, None]:
            begin(early_config)
            yield

    class Late:
        @pytest.hookimpl(tryfirst=True)
        def pytest_load_initial_conftests(self, early_config: pytest.Config) -> None:
            early_config.known_args_namespace.noconftest = True

        @pytest.hookimpl(hookwrapper=True, tryfirst=True)
        def pytest_sessionstart(self, session: pytest.Session) -> Generator[None, None, None]:
            yield
            begin(session.config)
            session.config.known_args_namespace.noconftest = False
            with warnings.catch_warnings():
                session.config.pytest_load_initial_conftests(session.config)

    sys.argv = ["pytest"]
    sys.exit(pytest.main(settings["args"], plugins=[Late() if settings.get("late") else Early()]))
