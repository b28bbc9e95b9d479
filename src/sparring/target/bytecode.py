"""A bytecode cache addressed by content, which cannot be stale and never writes to the workspace."""

from __future__ import annotations

import marshal
import os
from importlib.machinery import SourceFileLoader
from importlib.util import source_hash

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

WORKSPACE = "/testbed/"
CACHE = "/run/bytecode"
_CACHED = (WORKSPACE, os.path.dirname(__file__))

loaded: dict[str, CodeType] = {}
"""The code that each of the workspace's modules was made from, by path."""
_ready: dict[str, CodeType] = {}


def load_all() -> None:
    """Read the cache into memory, for forks to share. Nothing is run."""
    for folder, _, names in os.walk(CACHE + WORKSPACE):
        for name in names:
            if name.startswith("plain-"):
                with open(os.path.join(folder, name), "rb") as file:
                    _ready[file.name] = marshal.loads(file.read())


def _cached(path: str, flavour: str, make: Callable[[], Any]) -> Any:
    with open(path, "rb") as file:
        entry = f"{CACHE}{path}/{flavour}-{source_hash(file.read()).hex()}"
    if entry in _ready:
        return _ready.pop(entry)
    try:
        with open(entry, "rb") as file:
            return marshal.loads(file.read())
    except (OSError, EOFError):
        value = make()
    try:
        os.makedirs(os.path.dirname(entry), exist_ok=True)
        with open(entry, "wb") as file:
            file.write(marshal.dumps(value))
    except OSError:
        pass
    return value


def cache_imports() -> None:
    original = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        path = loader.get_filename(name)
        if not path.startswith(_CACHED):
            return original(loader, name)
        loaded[path] = _cached(path, "plain", lambda: loader.source_to_code(loader.get_data(path), path))
        return loaded[path]

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def cache_rewritten_tests() -> None:
    from _pytest.assertion import rewrite

    original = rewrite._rewrite_test

    def rewrite_test(path: Any, config: Any) -> Any:
        if not str(path).startswith(WORKSPACE):
            return original(path, config)
        loaded[str(path)] = _cached(str(path), "asserts", lambda: original(path, config)[1])
        return None, loaded[str(path)]

    rewrite._rewrite_test = rewrite_test  # type: ignore[assignment]
