"""File trees as values: a snapshot on disk, and a few changes on top of it.

The host never unpacks a tree that it works on, so there is no link for it to follow and no hook to run.
"""

import hashlib
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

REGULAR, EXECUTABLE, LINK = 0o100644, 0o100755, 0o120000


class File(NamedTuple):
    """A file's bytes and its git mode. A link's bytes are its target."""

    data: bytes
    mode: int = REGULAR

    @classmethod
    def read(cls, path: Path) -> Self:
        if path.is_symlink():
            return cls(os.fsencode(path.readlink()), LINK)
        return cls(path.read_bytes(), EXECUTABLE if path.stat().st_mode & 0o100 else REGULAR)


type Files = Mapping[str, File]
type Changes = Mapping[str, File | None]
"""New contents by path; `None` deletes."""


class Snapshot(Mapping[str, File]):
    """A read-only tree in one SQLite file. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True, check_same_thread=False)

    def _query(self, text: str, *values: int) -> sqlite3.Cursor:
        # SQLite serialises threads that share no cached statement. Ctrl-C could leave a lock of ours held.
        return self._db.execute(f"{text} -- {threading.get_ident()}", values)

    @classmethod
    def write(cls, path: Path, files: Iterable[tuple[str, File]]) -> Self:
        path.unlink(missing_ok=True)
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("PRAGMA journal_mode = OFF")
            db.execute("CREATE TABLE files (path BLOB UNIQUE, mode INTEGER, data BLOB)")
            rows = ((os.fsencode(name), file.mode, file.data) for name, file in files)
            db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", rows)
        return cls(path)

    @cached_property
    def _rows(self) -> dict[str, int]:
        rows = self._query("SELECT path, rowid FROM files ORDER BY path").fetchall()
        return {os.fsdecode(path): row for path, row in rows}

    def __getitem__(self, path: str) -> File:
        row = self._rows[path]
        return File(*self._query("SELECT data, mode FROM files WHERE rowid = ?", row).fetchone())

    def __contains__(self, path: object) -> bool:
        return path in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __del__(self) -> None:
        if hasattr(self, "_db"):
            self._db.close()


class Tree(Mapping[str, File]):
    """A base tree with changes. It iterates in path order, so nothing tells the changed files apart."""

    def __init__(self, base: Files, changes: Changes | None = None) -> None:
        self.base = base
        self.changes: Changes = {path: file for path, file in (changes or {}).items() if file != base.get(path)}

    def updated(self, changes: Changes) -> Tree:
        return Tree(self.base, {**self.changes, **changes})

    def changes_to(self, other: Tree) -> Changes:
        """What turns this tree into another on the same base."""
        paths = sorted({*self.changes, *other.changes})
        return {path: other.get(path) for path in paths if self.get(path) != other.get(path)}

    def __getitem__(self, path: str) -> File:
        file = self.changes[path] if path in self.changes else self.base[path]
        if file is None:
            raise KeyError(path)
        return file

    def __contains__(self, path: object) -> bool:
        return self.changes[path] is not None if isinstance(path, str) and path in self.changes else path in self.base

    def __iter__(self) -> Iterator[str]:
        return (path for path in sorted({*self.base, *self.changes}) if path in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def digest(files: Changes) -> str:
    """A name for these contents that does not depend on their order."""
    hasher = hashlib.sha256()
    for path in sorted(files):
        data, mode = files[path] or (b"", 0)
        hasher.update(b"%s\0%o\0%d\0%s" % (os.fsencode(path), mode, len(data), data))
    return hasher.hexdigest()


def short_hash(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()[:12]


def parents(path: str) -> list[str]:
    """`a/b/c` gives `a` and `a/b`."""
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts))]


def is_inside(path: str) -> bool:
    """Whether a path from outside stays within its tree, and out of git's own folder."""
    return "\0" not in path and all(part.lower() not in ("", ".", "..", ".git") for part in path.split("/"))


def text_of(files: Files, path: str) -> str:
    """A file's text, or nothing if it is absent."""
    file = files.get(path)
    return file.data.decode("utf-8-sig", "replace") if file else ""


def write_folder(folder: Path, files: Iterable[tuple[str, File]]) -> None:
    """Write files into an empty folder. Links come last, so that nothing is written through one."""
    links = []
    for path, file in files:
        target = folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        if file.mode == LINK:
            links.append((target, file.data))
        else:
            with open(
                os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if file.mode == EXECUTABLE else 0o666), "wb"
            ) as out:
                out.write(file.data)
    for target, destination in links:
        target.symlink_to(os.fsdecode(destination))


def walk(folder: Path) -> Iterator[str]:
    """The relative paths of a folder's files and links."""
    for parent, _, names in folder.walk():
        for name in names:
            path = parent / name
            if path.is_symlink() or path.is_file():
                yield path.relative_to(folder).as_posix()
