"""Calls a project's build backend: `requires` prints what more it needs, and `wheel` builds into /tmp/wheel."""

from __future__ import annotations

import functools
import importlib
import json
import os
import sys


def main(action: str, backend_name: str, *backend_path: str) -> None:
    sys.path[:0] = map(os.path.abspath, backend_path)
    sys.argv = sys.argv[:1]
    module, _, attributes = backend_name.partition(":")
    backend = functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))
    if action == "requires":
        requires: list[str] = getattr(backend, "get_requires_for_build_wheel", list)()
        with open(os.environ["SPARRING_REPORT"], "w") as report:
            json.dump(list(requires), report)
    else:
        os.makedirs("/tmp/wheel")
        backend.build_wheel("/tmp/wheel")


if __name__ == "__main__":
    del sys.path[0]
    main(*sys.argv[1:])
