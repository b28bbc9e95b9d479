"""Finding copies of the project's code that a solver could read."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from sparring.sandbox import Mount
from sparring.trees import Files, parents

_SHARED = 0.5
"""A file is a copy when it has this share of the other's longer lines."""
_STANDARD_LIBRARY = re.compile(r".*/lib(64)?/python\d\.\d+t?/(?!(site|dist)-packages/).*")


@dataclass(frozen=True)
class Copy:
    mask: tuple[str, ...]
    """What to hide in a sandbox so that the copy is gone. Empty if it cannot be hidden."""
    holds: str | None
    """The project's file that it gives away."""

    def is_needed(self, loaded: Iterable[str]) -> bool:
        return not self.mask or any(f"{path}/".startswith(f"{self.mask[0]}/") for path in loaded)


def find(tree: Files, code: list[str], roots: list[str], mounts: Iterable[Mount], masks: list[str]) -> list[Copy]:
    by_name: dict[str, list[str]] = {}
    for path in code:
        by_name.setdefault(path.rpartition("/")[2], []).append(path)
    lines = cache(lambda path: _long_lines(tree[path].data))
    packages = {
        path.removeprefix(root).lstrip("/").partition("/")[0]
        for path in code
        for root in roots
        if path.startswith(root)
    }

    def held(name: str, data: bytes) -> Iterator[str]:
        found = _long_lines(data)
        return (
            path
            for path in by_name[name]
            if len(lines(path)) > 2 and len(lines(path) & found) >= _SHARED * len(lines(path))
        )

    copies = []
    for path in tree:
        if (name := path.rpartition("/")[2]) in by_name and len(by_name[name]) <= 100:
            copies += [Copy((), own) for own in held(name, tree[path].data) if own != path]
    for mount in mounts:
        for relative in _python_files(mount.source, tuple(masks)):
            path, name = mount.target + relative, relative.rpartition("/")[2]
            folder, is_standard = path.rpartition("/")[0], _STANDARD_LIBRARY.fullmatch(path)
            package = next((p for p in parents(path) if p.rpartition("/")[2] in packages), None)
            if name.endswith(".whl"):
                copies.append(Copy((path,), None))
            elif name in by_name and os.access(f"{mount.source}{relative}", os.R_OK):
                mask = (package,) if package and package != mount.target else (path, f"{folder}/__pycache__")
                owners = list(held(name, Path(f"{mount.source}{relative}").read_bytes()))
                copies += [Copy(() if is_standard else mask, own) for own in owners]
                if not is_standard and (name in packages or (package == folder and name != "__init__.py")):
                    copies.append(Copy(mask, None))  # Another release, however much it differs.
    return list(dict.fromkeys(copies))


def _long_lines(data: bytes) -> set[bytes]:
    stripped = (line.strip() for line in data.splitlines())
    return {line for line in stripped if len(line) >= 12 and not line.startswith((b"#", b"import ", b"from ", b'"""'))}


@cache
def _python_files(folder: Path, masks: tuple[str, ...]) -> list[str]:
    """Paths below a folder, each with a leading slash. Links are not followed."""
    found, pending = [], [str(folder)]
    while pending:
        try:
            entries = list(os.scandir(pending.pop()))
        except OSError:
            continue
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if entry.name != "__pycache__" and entry.path not in masks:
                    pending.append(entry.path)
            elif entry.name.endswith((".py", ".whl")) and entry.is_file(follow_symlinks=False):
                found.append(entry.path.removeprefix(str(folder)))
    return sorted(found)
