"""What a finished run has loaded, which is what a warm process can load ahead."""

from __future__ import annotations

import re
import sys
from typing import Any

from .bytecode import WORKSPACE


def survey() -> dict[str, Any]:
    modules = {}
    for name, module in list(sys.modules.items()):
        attributes = vars(module) if isinstance(module, type(sys)) else {}
        if getattr(attributes.get("__spec__"), "name", None) == name:
            modules[name] = attributes.get("__file__") or ""
    own = {name.partition(".")[0] for name, path in modules.items() if path.startswith((WORKSPACE, "/run/", "/tmp/"))}
    keys = [key for key in getattr(re, "_cache", ()) if key[0] is str and len(key) == 3]
    return {
        "modules": [name for name, path in modules.items() if path and name.partition(".")[0] not in own],
        "files": sorted(set(modules.values())),
        "patterns": [(pattern, int(flags)) for _, pattern, flags in keys][:400],
    }
