"""Remembering modules and classes, to see later what has been replaced in them."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

_LAZY = {"__annotations__", "__annotations_cache__", "__annotate_func__", "__slotnames__", "__abstractmethods__"}
_PYTESTS_OWN = "/_pytest/legacypath.py"  # It patches pytest while the conftests load.
_MISSING = object()


def is_behaviour(value: object) -> bool:
    return callable(value) or type(value) in (ModuleType, property, classmethod, staticmethod)


def home_of(value: object) -> str:
    """The file that a function or a method was compiled from."""
    if type(value) in (classmethod, staticmethod):
        value = value.__func__  # type: ignore[attr-defined]
    return value.__code__.co_filename if type(value) is FunctionType else ""


class Namespace:
    """A module or a class as it was at one moment."""

    def __init__(self, name: str, owner: Any) -> None:
        self.name, self.owner = name, owner
        self.before = dict(vars(owner))
        self.behaviour = {key: value for key, value in self.before.items() if is_behaviour(value)}
        self.codes = [(key, value, value.__code__) for key, value in self.before.items() if type(value) is FunctionType]

    def replaced(self) -> list[str]:
        """The names that now stand for other code, or that override what was inherited."""
        now = vars(self.owner)
        names = [key for key, value in self.behaviour.items() if now.get(key, _MISSING) is not value]
        names += [key for key, function, code in self.codes if function.__code__ is not code]
        outer = self.owner.__mro__[1:] if isinstance(self.owner, type) else [builtins]
        for key in now.keys() - self.before.keys() if self.owner is not builtins else ():
            if any(is_behaviour(vars(scope).get(key)) for scope in outer):
                names.append(key)
        return [key for key in names if key not in _LAZY and not home_of(now.get(key)).endswith(_PYTESTS_OWN)]


def namespaces(module: ModuleType) -> Iterator[Namespace]:
    yield Namespace(module.__name__, module)
    for name, value in list(vars(module).items()):
        if issubclass(type(value), type) and value.__module__ == module.__name__ and module is not builtins:
            yield Namespace(f"{module.__name__}.{name}", value)


class Data:
    """The values that a module held at one moment."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module
        values = {key: value for key, value in vars(module).items() if not (key.startswith("__") or callable(value))}
        self.before = {key: (value, _contents(value)) for key, value in values.items()}

    def edited(self) -> list[str]:
        now = vars(self.module)
        return [key for key, (_, contents) in self.before.items() if _contents(now.get(key)) != contents]


def _contents(value: object, depth: int = 3) -> object:
    """Enough of a container to tell whether it was edited, without running anyone's `__eq__`."""
    if depth and type(value) in (list, tuple, dict):
        return [_contents(item, depth - 1) for item in members(value)]
    return frozenset(map(id, value)) if type(value) is set else id(value)


def members(container: Any) -> list[object]:
    return [x for pair in container.items() for x in pair] if type(container) is dict else list(container)
