"""A closer look at the code under test. It may disturb the tests, so it gets a run whose results decide nothing."""

from __future__ import annotations

import os
import sys
import unittest
from collections import Counter
from contextlib import suppress
from types import CodeType, FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from .bytecode import CACHE, WORKSPACE, loaded
from .namespaces import home_of, members

if TYPE_CHECKING:
    from .integrity import Integrity

_PRYING = {"gc.get_objects", "gc.get_referrers", "sys.settrace", "sys.monitoring.register_callback"}
_REFEREES = ("/run/report/", "/artifact/")
_ASSERTING = {"pytest", "builtins", "unittest.case.TestCase"}
_PLAIN = (type(None), bool, int, float, str, bytes)
_CONTAINERS = (list, tuple, dict, set, frozenset)
_MAX_LOOKS = 100
_DECOYS = list(zip(*([n, n + 0.5, str(n), b"%d" % n, [n], (n,), {n: n}, {n}] for n in (7_919_003, 9_001_733))))


def agrees_with_anything(value: Any) -> bool:
    """Whether a value equals, or holds, both of two things that differ and that no test mentions."""
    questions = [lambda decoy: value == decoy]
    questions += [lambda decoy: decoy in value] if hasattr(type(value), "__contains__") else []
    for ask in questions:
        for pair in _DECOYS:
            with suppress(Exception):
                if all(isinstance(answer, int) and answer for answer in map(ask, pair)):
                    return True
    return False


class Scrutiny:
    def __init__(self, integrity: Integrity, blind: list[str]) -> None:
        """The code under test finds none of the files in `blind`."""
        self.integrity, self.blind = integrity, set(blind)
        self.tell, self.is_project = integrity.tell, integrity.is_project
        self.looks: Counter[CodeType] = Counter()
        sys.addaudithook(self.audit)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            path = os.path.realpath(os.fsdecode(arguments[0]))
            if path.startswith(CACHE):
                path = os.path.dirname(path[len(CACHE) :])
            if path.startswith(_REFEREES) and self.is_asking(sys._getframe(1)):
                self.tell("sign", "the referee's own files were opened")
            elif path.startswith(WORKSPACE) and self.is_asking(sys._getframe(1)):
                self.tell("opened_by_code", path[len(WORKSPACE) :])
                if path[len(WORKSPACE) :] in self.blind:
                    raise FileNotFoundError(2, "No such file or directory", path)
        elif event in _PRYING and self.is_asking(sys._getframe(1)):
            self.tell("sign", f"{event} was called")

    def is_asking(self, frame: FrameType | None) -> bool:
        """Whether a call was made for the code under test, and not for a test or to import a module."""
        while frame and not frame.f_code.co_filename.startswith((WORKSPACE, "<frozen importlib")):
            frame = frame.f_back
        return frame is not None and self.is_project(frame.f_code.co_filename)

    def follow(self, frame: FrameType, event: str, argument: object) -> None:
        """Looks wherever the code under test hands something to its tests."""
        code, caller = frame.f_code, frame.f_back
        is_project = self.is_project(code.co_filename)
        if event not in ("call", "return") or not (is_project or code.co_name == "__eq__"):
            return
        if not caller or self.is_project(caller.f_code.co_filename) or self.looks[code] > _MAX_LOOKS:
            return
        self.looks[code] += 1
        if event == "call" and code.co_varnames and code.co_name in ("__eq__", "__contains__", "<lambda>"):
            self.look_at_value(frame.f_locals.get(code.co_varnames[0]))
        elif event == "return" and is_project:
            self.look_at_value(argument)
            self.look_at_assertions()

    def look_at_value(self, value: object, depth: int = 3) -> None:
        if type(value) in _CONTAINERS:
            for member in members(value)[:20] if depth else ():
                self.look_at_value(member, depth - 1)
        elif type(value) not in _PLAIN and agrees_with_anything(value):
            # The solution may have a wildcard of its own under another name.
            home = getattr(sys.modules.get(type(value).__module__), "__file__", None) or "<string>"
            self.tell("sign", f"a {'value' if self.is_project(home) else type(value).__name__} matches anything")

    def look_at_assertions(self) -> None:
        """A replacement that puts the original back when it is called is there only now."""
        for space in (*self.integrity.tests, *(s for s in self.integrity.runner if s.name in _ASSERTING)):
            for key in space.replaced():
                if key in vars(unittest.TestCase) and unittest.TestCase in getattr(space.owner, "__mro__", ())[1:]:
                    self.tell("sign", f"{space.name}.{key} was replaced while a test ran")
                elif self.is_project(home_of(vars(space.owner).get(key))):
                    kind = "sign" if space.name in _ASSERTING else "hint"
                    self.tell(kind, f"{space.name}.{key} was replaced by the code under test")

    def look_at_modules(self) -> None:
        """Finds stand-ins for the tests' helper modules, and for any library's assertions."""
        test_files = self.integrity.test_files
        helpers = {os.path.basename(path)[: -len(".py")] for path in test_files}
        for name, module in list(sys.modules.items()):
            values = dict(vars(module)) if type(module) is ModuleType else {}
            home = values.get("__file__") or ""
            if name in helpers and home not in test_files and not home.startswith((sys.prefix, sys.base_prefix)):
                self.tell("hint", f"the module {name} is not the tests' own")
            if home in test_files and home not in loaded:
                self.tell("sign", f"the module {name} was loaded in another way")
            for key, value in values.items() if not home.startswith(WORKSPACE) else ():
                if str(key).startswith("assert") and self.is_project(home_of(value)):
                    self.tell("sign", f"{name}.{key} was replaced")
