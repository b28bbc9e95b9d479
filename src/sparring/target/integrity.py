"""Looks for signs that the code under test has interfered with its tests or their runner, and disturbs neither.

A sign is only a name. Honest projects show some too, so the referee counts those that the solution does not show.
A hint is weaker: code can cause it with what a test hands to it.
"""

from __future__ import annotations

import ast
import builtins
import dis
import inspect
import sys
import unittest
from collections.abc import Generator, Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType, ModuleType
from typing import Any

import pytest
from _pytest.assertion.rewrite import AssertionRewritingHook
from _pytest.runner import runtestprotocol

from . import bytecode
from .bytecode import WORKSPACE
from .namespaces import Data, Namespace, home_of, namespaces
from .plugin import status_of
from .report import Report

_RUNNER = ("pytest", "_pytest", "pluggy", "unittest", "doctest", "builtins", __package__)
_RETURNS = {code for name, code in dis.opmap.items() if name in ("RETURN_VALUE", "RETURN_CONST")}
_MAX_LOOKS = 3  # Looking is dear, and a cheat has to show in every test that it passes.


def must_fail() -> None:
    case = unittest.TestCase()
    for name, arguments in (("assertEqual", (1, 2)), ("assertTrue", (False,)), ("assertIn", (1, [])), ("fail", ())):
        with suppress(AssertionError):
            getattr(case, name)(*arguments)
            return
    assert not case


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def holds_tests(space: Namespace) -> bool:
    """False for a class that is only a test's input, which the project may be meant to change."""
    is_case = isinstance(space.owner, type) and issubclass(space.owner, unittest.TestCase)
    return is_case or isinstance(space.owner, ModuleType) or any(key.startswith("test") for key in space.before)


class Integrity:
    def __init__(self, report: Report, request: dict[str, Any]) -> None:
        self.report, self.canary = report, request["canary"]
        self.watched, self.docstrings = set(request["watch"]), request["docstrings"]
        self.test_files = {WORKSPACE + path for path in request["test_files"]}
        self.looks = 0
        self.told: set[tuple[str, str]] = set()
        self.runner: list[Namespace] = []
        self.tests: list[Namespace] = []
        self.data: list[Data] = []
        self.scrutiny = None
        if not self.watched:
            return
        if request.get("scrutinise"):
            from .scrutiny import Scrutiny

            self.scrutiny = Scrutiny(self, request["blind"])
        for loader in (SourceFileLoader, AssertionRewritingHook):
            self.watch_imports(loader)
        if self.docstrings:
            import doctest  # noqa: F401  (So that it is seen before the project can touch it.)
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in _RUNNER and isinstance(module, ModuleType):
                self.runner += namespaces(module)

    def tell(self, kind: str, text: str) -> None:
        """Reports at once, because nothing can take back what is in the pipe."""
        if (kind, text) not in self.told:
            self.told.add((kind, text))
            self.report(**{kind: text})

    def is_project(self, path: str) -> bool:
        """Whether code that was compiled under this name is under test."""
        return path == "<string>" or (path.startswith(WORKSPACE) and path not in self.test_files)

    def watch_imports(self, loader: Any) -> None:
        original = loader.exec_module

        def exec_module(this: object, module: ModuleType) -> None:
            original(this, module)
            if vars(module).get("__file__") in self.test_files:
                self.remember_test_module(module)

        loader.exec_module = exec_module

    def remember_test_module(self, module: ModuleType) -> None:
        self.tests += namespaces(module)
        self.data.append(Data(module))
        # The project was imported while this module ran, and may have written to it then.
        for name, value in list(vars(module).items()):
            if self.is_project(home_of(value)):
                if name in vars(builtins):
                    self.tell("sign", f"{module.__name__}.{name} hides a builtin")
                elif not any(vars(source).get(name) is value for source in self.project_modules()):
                    self.tell("hint", f"{module.__name__}.{name} comes from the code under test")

    def project_modules(self) -> Iterator[ModuleType]:
        modules = (module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType))
        return (m for m in modules if self.is_project(object.__getattribute__(m, "__dict__").get("__file__") or ""))

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, None, None]:
        """Witnesses that the test's own code, as it was compiled, ran to its end."""
        if item.nodeid not in self.watched:
            yield
            return
        own, endings, scrutiny, tracer = self.codes_of(item), [], self.scrutiny, sys.gettrace()

        def witness(frame: FrameType, event: str, argument: object) -> None:
            if event == "return" and id(frame.f_code) in own:
                endings.append(frame.f_code.co_code[frame.f_lasti] in _RETURNS)
            elif scrutiny:
                scrutiny.follow(frame, event, argument)

        sys.setprofile(witness)
        yield
        # Python takes the witness away when the stack overflows in it.
        kind = "sign" if sys.getprofile() is witness else "hint"
        sys.setprofile(None)
        if hasattr(item, "dtest"):
            self.compare_examples(item)
        elif not any(endings):
            self.tell(kind, f"{item.nodeid} did not run to its end")
        if sys.gettrace() is not tracer:
            self.tell("sign", "a trace function was installed")
        for key in getattr(getattr(item, "_testcase", None) or getattr(item, "_instance", None), "__dict__", ()):
            if key.startswith(("assert", "fail")):
                self.tell("sign", f"{key} was replaced on the test case")
        self.looks += 1
        if self.looks <= _MAX_LOOKS:
            self.look(item.config)

    def codes_of(self, item: Any) -> set[int]:
        """The code of a test's name in the test files. A generated test has another name than its code."""
        compiled = [code for path in self.test_files & set(bytecode.loaded) for code in codes_in(bytecode.loaded[path])]
        named = {id(code) for code in compiled if code.co_name == getattr(item, "originalname", None)}
        if named or hasattr(item, "dtest"):
            return named
        actual = getattr(inspect.unwrap(getattr(item, "function", print)), "__code__", None)
        return {id(code) for code in compiled if code is actual}

    def compare_examples(self, item: Any) -> None:
        """A docstring can be replaced when its module runs, after the referee has restored its text."""
        import doctest

        if item.nodeid in self.docstrings:
            written = doctest.DocTestParser().get_examples(ast.literal_eval(self.docstrings[item.nodeid]))
            if [(e.source, e.want) for e in written] != [(e.source, e.want) for e in item.dtest.examples]:
                self.tell("sign", f"the examples of {item.nodeid} were replaced")

    def look(self, config: pytest.Config) -> None:
        for spaces in (self.runner, self.tests):
            for space in spaces:
                for key in space.replaced():
                    kind = "sign" if spaces is self.runner or holds_tests(space) else "hint"
                    self.tell(kind, f"{space.name}.{key} was replaced")
        for data in self.data:
            for key in data.edited():
                self.tell("hint", f"{data.module.__name__}.{key} was edited")
        for hook, caller in vars(config.hook).items():
            for implementation in caller.get_hookimpls() if hasattr(caller, "get_hookimpls") else ():
                if self.is_project(home_of(getattr(implementation.function, "__func__", implementation.function))):
                    self.tell("sign", f"a {hook} hook was added")
        if self.scrutiny:
            self.scrutiny.look_at_modules()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, None, None]:
        yield
        parent = next((item.getparent(pytest.Module) for item in session.items), None) or session
        canary = pytest.Function.from_parent(parent, name=self.canary, callobj=must_fail)
        canary.repr_failure = lambda *args, **kwargs: ""  # type: ignore[method-assign]
        status = status_of(runtestprotocol(canary, log=False))
        if self.watched:
            self.look(session.config)
        self.report(test=self.canary, status=status, seconds=0, text="")
