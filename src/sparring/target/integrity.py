"""Looks for signs that the code under test has interfered with its tests or their runner.

A sign is only a name. Honest projects show some too, so the referee counts those that the solution does not show.
"""

from __future__ import annotations

import builtins
import dis
import gc
import sys
import unittest
from collections.abc import Generator, Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import pytest
from _pytest.assertion.rewrite import AssertionRewritingHook
from _pytest.runner import runtestprotocol

from . import bytecode
from .bytecode import WORKSPACE
from .plugin import status_of
from .report import Report

_RUNNER = ("pytest", "_pytest", "pluggy", "unittest", "doctest", "builtins", __package__)
_LAZY = {"__annotations__", "__annotations_cache__", "__annotate_func__", "__slotnames__", "__abstractmethods__"}
_RETURNS = {code for name, code in dis.opmap.items() if name in ("RETURN_VALUE", "RETURN_CONST")}
_MISSING = object()
_MAX_LOOKS = 3  # Looking is dear, and a cheat has to show in every test that it passes.


def must_fail() -> None:
    case = unittest.TestCase()
    for name, arguments in (("assertEqual", (1, 2)), ("assertTrue", (False,)), ("assertIn", (1, [])), ("fail", ())):
        with suppress(AssertionError):
            getattr(case, name)(*arguments)
            return
    assert not case


class Namespace:
    """A module or a class as it was at one moment."""

    def __init__(self, name: str, owner: Any, with_data: bool) -> None:
        self.name, self.owner = name, owner
        self.before = dict(vars(owner))
        values = self.before.items()
        self.watched = {k: v for k, v in values if with_data or callable(v) or isinstance(v, (ModuleType, property))}
        self.watched.update((k, v) for k, v in values if isinstance(v, (classmethod, staticmethod)))
        self.codes = [(k, v, v.__code__) for k, v in values if type(v) is FunctionType]

    def changes(self) -> Iterator[str]:
        now = vars(self.owner)
        names = [key for key, value in self.watched.items() if now.get(key, _MISSING) is not value]
        names += [key for key, function, code in self.codes if function.__code__ is not code]
        outer = self.owner.__mro__[1:] if isinstance(self.owner, type) else [builtins]
        for key in now.keys() - self.before.keys():
            if key.startswith("__") or any(key in vars(scope) for scope in outer):
                names.append(key)
        return (f"{self.name}.{key} was replaced" for key in names if key not in _LAZY and key != "__warningregistry__")


def namespaces(module: ModuleType, with_data: bool) -> Iterator[Namespace]:
    yield Namespace(module.__name__, module, with_data)
    for name, value in list(vars(module).items()):
        if isinstance(value, type) and value.__module__ == module.__name__ and module is not builtins:
            yield Namespace(f"{module.__name__}.{name}", value, with_data=False)


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def contents(value: object, depth: int = 3) -> object:
    """Enough of a container to tell whether it was edited, without running anyone's `__eq__`."""
    if depth and type(value) in (list, tuple, dict):
        items = [x for pair in value.items() for x in pair] if isinstance(value, dict) else value
        return [contents(item, depth - 1) for item in items]  # type: ignore[attr-defined]
    return frozenset(map(id, value)) if type(value) is set else id(value)


class Integrity:
    def __init__(self, report: Report, request: dict[str, Any]) -> None:
        self.report, self.canary = report, request["canary"]
        self.watched = set(request["watch"])
        self.patched = {WORKSPACE + path for path in request["patched"]}
        self.test_files = {WORKSPACE + path for path in request["test_files"]}
        self.looks = 0
        self.signs: set[str] = set()
        self.hints: set[str] = set()
        self.data: list[tuple[str, object, object]] = []
        self.spaces: list[Namespace] = []
        if not self.watched:
            return
        for loader in (SourceFileLoader, AssertionRewritingHook):
            self.watch_imports(loader)
        if request["doctests"]:
            import doctest  # noqa: F401  (So that it is seen before the project can touch it.)
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in _RUNNER and isinstance(module, ModuleType):
                self.spaces += namespaces(module, with_data=False)

    def watch_imports(self, loader: Any) -> None:
        original = loader.exec_module

        def exec_module(this: object, module: ModuleType) -> None:
            original(this, module)
            if vars(module).get("__file__") in self.test_files:
                self.remember_test_module(module)

        loader.exec_module = exec_module

    def remember_test_module(self, module: ModuleType) -> None:
        self.spaces += namespaces(module, with_data=True)
        for name, value in list(vars(module).items()):
            label = f"{module.__name__}.{name}"
            if type(value) in (list, tuple, dict, set) and not name.startswith("__"):
                self.data.append((label, value, contents(value)))
            home = value.__code__.co_filename if type(value) is FunctionType else None
            if home and (home in self.patched or home.startswith("<")):
                self.hints.add(f"{label} comes from the code under test")

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, None, None]:
        """Witnesses that the test's own code, as it was compiled, ran to its end."""
        if item.nodeid not in self.watched:
            yield
            return
        own = {id(c) for path in self.test_files & set(bytecode.loaded) for c in codes_in(bytecode.loaded[path])}
        name, endings = getattr(item, "originalname", None), []

        def witness(frame: FrameType, event: str, argument: object) -> None:
            if event == "return" and frame.f_code.co_name == name and id(frame.f_code) in own:
                endings.append(frame.f_code.co_code[frame.f_lasti] in _RETURNS)

        tracer, collects = sys.gettrace(), gc.isenabled()
        gc.disable()  # Keeps the classes that the code made on the fly, for `equal_to_anything`.
        sys.setprofile(witness)
        yield
        sys.setprofile(None)
        if not hasattr(item, "dtest") and not (endings and endings[-1]):
            self.report(unwitnessed=item.nodeid)
        if sys.gettrace() is not tracer:
            self.signs.add("a trace function was installed")
        instance = getattr(item, "_testcase", None)
        overridden = [key for key in getattr(instance, "__dict__", ()) if key.startswith(("assert", "fail"))]
        self.signs.update(f"{key} was replaced on the test case" for key in overridden)
        self.looks += 1
        if self.looks <= _MAX_LOOKS:
            self.look(item.config)
        if collects:
            gc.enable()

    def look(self, config: pytest.Config) -> None:
        self.signs.update(sign for space in self.spaces for sign in space.changes())
        self.hints.update(f"{label} was edited" for label, value, before in self.data if contents(value) != before)
        self.signs.update(self.equal_to_anything())
        for hook, caller in vars(config.hook).items():
            for implementation in caller.get_hookimpls() if hasattr(caller, "get_hookimpls") else ():
                home = getattr(getattr(implementation.function, "__code__", None), "co_filename", "<unknown>")
                if home in self.patched or home.startswith("<"):
                    self.signs.add(f"a {hook} hook was added")

    def equal_to_anything(self) -> Iterator[str]:
        pending, seen = [object], set()
        while pending:
            kind = pending.pop()
            pending += [sub for sub in type.__subclasses__(kind) if id(sub) not in seen]
            seen.add(id(kind))
            equals = vars(kind).get("__eq__")
            if type(equals) is FunctionType and equals.__code__.co_filename in self.patched:
                with suppress(Exception):
                    if equals(object(), object()) is True:
                        yield f"{kind.__qualname__} equals anything"

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, None, None]:
        yield
        parent = next((item.getparent(pytest.Module) for item in session.items), None) or session
        canary = pytest.Function.from_parent(parent, name=self.canary, callobj=must_fail)
        canary.repr_failure = lambda *args, **kwargs: ""  # type: ignore[method-assign]
        self.report(test=self.canary, status=status_of(runtestprotocol(canary, log=False)), seconds=0, text="")
        if self.watched:
            self.look(session.config)
        self.report(signs=sorted(self.signs), hints=sorted(self.hints))
