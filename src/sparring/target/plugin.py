"""The pytest plugins that choose the tests to run and report how each one ended."""

from __future__ import annotations

import faulthandler
import inspect
import os
from collections.abc import Generator
from typing import Any

import pytest

from .bytecode import WORKSPACE
from .report import Report


def observe(config: pytest.Config, request: dict[str, Any]) -> Report:
    report = Report(request.get("report") or os.environ.pop("SPARRING_REPORT"))
    config.pluginmanager.register(Results(report, request.get("explain", False)))
    if "canary" in request:
        from .integrity import Integrity

        config.pluginmanager.register(Integrity(report, request))
    return report


def take_over(config: pytest.Config, request: dict[str, Any]) -> None:
    report = observe(config, request)
    config.known_args_namespace.file_or_dir = request["paths"]
    config.pluginmanager.register(Selection(report, request))
    if "trace" in request:
        from .trace import Trace

        config.pluginmanager.register(Trace(report, request["trace"], request.get("follow", True)))


def definition(item: Any) -> list[str] | None:
    """The file and the qualified name of the function or docstring that a test is written in."""
    if hasattr(item, "dtest"):
        module = item.dtest.globs.get("__name__", "")
        path, name = item.dtest.filename or "", item.dtest.name[len(module) + 1 :]
    else:
        function = inspect.unwrap(getattr(item, "function", None) or print)
        path, name = getattr(getattr(function, "__code__", None), "co_filename", ""), function.__qualname__
    return [path[len(WORKSPACE) :], name] if path.startswith(WORKSPACE) and path.endswith(".py") else None


def status_of(reports: list[Any]) -> str:
    """A test has passed only if it ran, and every phase and subtest of it passed."""
    if any(report.failed for report in reports):
        return "failed"
    called = any(report.when == "call" for report in reports)
    return "passed" if called and all(r.passed and not hasattr(r, "wasxfail") for r in reports) else "skipped"


class Results:
    def __init__(self, report: Report, explain: bool) -> None:
        self.report, self.explain = report, explain
        self.pending: dict[str, list[Any]] = {}

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.report(uncollected=report.nodeid, text=report.longreprtext[-2000:])

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.pending.setdefault(report.nodeid, []).append(report)
        if report.when == "teardown":
            reports = self.pending.pop(report.nodeid)
            texts = [r.longreprtext[-3000:] for r in reports if not r.passed] if self.explain else []
            seconds = sum(r.duration for r in reports)
            self.report(test=report.nodeid, status=status_of(reports), seconds=seconds, text="\n".join(texts[:3]))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self.explain:
            self.report(definitions={item.nodeid: definition(item) for item in session.items})


class Selection:
    """Collects no more than the chosen tests need, and leaves as soon as they have run."""

    def __init__(self, report: Report, request: dict[str, Any]) -> None:
        self.report, self.request = report, request
        self.tests = None if request.get("tests") is None else set(request["tests"])
        self.ignored = {WORKSPACE + path for path in request.get("ignore", ())}
        self.names = {part for test in self.tests or () for part in test.partition("[")[0].split("::")[1:]}
        self.paths = {WORKSPACE + "/".join(path.split("/")[:n]) for path in request["paths"] for n in range(1, 64)}

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        if self.tests is not None:
            session.config.option.pyargs = False
        if self.request["paths"]:
            session.config.args = [path for path in self.request["paths"] if os.path.exists(path)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Any) -> bool | None:
        if str(collection_path) in self.ignored:
            return True
        is_wanted = self.tests is None or str(collection_path) in self.paths or collection_path.name == "__init__.py"
        return None if is_wanted else True

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collect_file(self, file_path: Any) -> Generator[None, Any, None]:
        found = (yield).get_result()
        found[:] = [
            node for node in found if type(node).__name__ != "DoctestModule" or b">>>" in file_path.read_bytes()
        ]

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, name: str) -> list[Any] | None:
        return None if self.tests is None or name.partition("[")[0] in self.names else []

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Generator[None, None, None]:
        yield
        if self.request.get("known"):  # They are listed, and not run.
            self.report(definitions={item.nodeid: definition(item) for item in items})
        skip = {*self.request.get("skip", ()), *self.request.get("known", ())}
        items[:] = [i for i in items if i.nodeid not in skip and (self.tests is None or i.nodeid in self.tests)]
        if self.request.get("reverse"):
            items.reverse()
        for item in () if self.request.get("explain") else items:
            item.repr_failure = item._repr_failure_py = lambda *args, **kwargs: ""

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if "each_s" in self.request:
            self.report(started=nodeid)
            faulthandler.dump_traceback_later(self.request["each_s"], exit=True, file=2)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> Generator[None, Any, None]:
        outcome = yield
        if outcome.excinfo is None:
            if self.request.get("survey"):
                from .survey import survey

                self.report(survey=survey())
            self.report(finished=True)
            os._exit(0)
