"""A source's whole history, in a repository of our own that has none of the source's settings or hooks."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from sparring.config import FILE_NAME, MB
from sparring.environment import sources
from sparring.environment.sources import Source
from sparring.errors import InputError
from sparring.git import GitError, git
from sparring.trees import EXECUTABLE, LINK, REGULAR, Changes, File, short_hash

_TIP = "refs/sparring/tip"
_CACHE_BYTES = 64 * MB


class Commit(NamedTuple):
    sha: str
    parents: list[str]
    date: datetime
    authored: datetime
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


class History:
    """Threads may share it."""

    def __init__(self, path: Path, tip: str, prefix: str) -> None:
        self.path, self.tip, self.prefix = path, tip, prefix
        self._blobs: dict[str, bytes] = {}
        self._lock, self._cached_bytes = threading.Lock(), 0

    @classmethod
    def fetch(cls, source: Source, home: Path) -> Self:
        """Brings the copy up to date."""
        (url, revision), prefix = source.remote, ""
        if source.spec.startswith("pypi:"):
            raise InputError(f"{source.spec} is a source release, which has no history. Give the project's git URL.")
        if not source.is_remote:
            (url, prefix), revision = _local(source), ""
        path = home / "histories" / f"{short_hash(url)}.git"
        path.mkdir(parents=True, exist_ok=True)
        git("init", "-q", "--bare", "--template=", cwd=path)
        for stale in path.rglob("*.lock"):  # The caller holds the source's lock, so a killed command left these.
            stale.unlink()
        refspecs = [f"+HEAD:{_TIP}", "+refs/tags/*:refs/tags/*", *["+refs/heads/*:refs/heads/*"] * bool(revision)]
        options = ("-q", "--update-shallow", "--update-head-ok", "--no-write-fetch-head", "--no-auto-gc")
        try:
            git("--git-dir=.", "fetch", *options, "--", url, *refspecs, cwd=path, as_user=True)
        except GitError as error:
            raise sources.unreachable(source, error) from error
        return cls(path, sources.resolve(path, f"{revision or _TIP}^{{commit}}"), prefix)

    @cached_property
    def commits(self) -> dict[str, Commit]:
        log = git("log", "-z", "--format=%H%n%P%n%ct%n%at%n%B", self.tip, cwd=self.path).decode(errors="replace")
        found = {}
        for entry in filter(None, log.split("\0")):
            sha, parents, *seconds, message = entry.split("\n", 4)
            date, authored = (datetime.fromtimestamp(int(each or 0), UTC) for each in seconds)
            found[sha] = Commit(sha, parents.split(), date, authored, message.strip())
        return found

    def own_config(self, source: Source) -> bytes | None:
        """The source's `sparring.toml` of today, which applies to all of its commits."""
        if source.is_remote:
            return git("show", f"{self.tip}:{FILE_NAME}", cwd=self.path, ok=(0, 128)) or None
        file = Path(source.address, FILE_NAME)
        return file.read_bytes() if file.is_file() else None

    def release_at(self, commit: str) -> str | None:
        options = ("--tags", "--abbrev=0", "--match", "*[0-9].[0-9]*")
        return git("describe", *options, commit, cwd=self.path, ok=(0, 128)).decode(errors="replace").strip() or None

    def tree(self, commit: str) -> CommitTree:
        entries = {}
        for entry in filter(None, git("ls-tree", "-rz", commit, cwd=self.path).split(b"\0")):
            facts, _, name = entry.partition(b"\t")
            (mode, kind, blob), path = facts.decode().split(), os.fsdecode(name)
            if kind == "blob" and path.startswith(self.prefix) and sources.belongs(path := path[len(self.prefix) :]):
                entries[path] = (int(mode, 8) if int(mode, 8) in (EXECUTABLE, LINK) else REGULAR, blob)
        return CommitTree(self, entries)

    def blobs(self, names: Iterable[str]) -> dict[str, bytes]:
        with self._lock:
            if self._cached_bytes > _CACHE_BYTES:
                self._blobs, self._cached_bytes = {}, 0
            names = list(names)
            if missing := list(dict.fromkeys(name for name in names if name not in self._blobs)):
                data, at = git("cat-file", "--batch", cwd=self.path, stdin="\n".join([*missing, ""]).encode()), 0
                self._cached_bytes += len(data)
                for name in missing:
                    start = data.index(b"\n", at) + 1
                    at = start + int(data[at:start].split()[2]) + 1
                    self._blobs[name] = data[start : at - 1]
            return {name: self._blobs[name] for name in names}


def _local(source: Source) -> tuple[str, str]:
    folder = Path(source.address)
    if not folder.is_dir():
        raise InputError(f"{source.spec} is not a folder. mine takes a git repository's folder or URL.")
    try:
        answer = git("rev-parse", "--absolute-git-dir", "--show-prefix", "HEAD", cwd=folder, as_user=True)
    except GitError as error:
        raise InputError(f"{source.spec} has no git history to mine: {error.reason.partition('\n')[0]}") from error
    repository, prefix, *_ = os.fsdecode(answer).split("\n")
    return Path(repository).as_uri(), prefix


class CommitTree(Mapping[str, File]):
    """A commit's files, read when they are asked for."""

    def __init__(self, history: History, entries: dict[str, tuple[int, str]]) -> None:
        self._history, self.entries = history, entries

    def read(self, paths: Iterable[str]) -> dict[str, File]:
        """Many files at the price of one."""
        entries = {path: self.entries[path] for path in paths if path in self.entries}
        blobs = self._history.blobs(blob for _, blob in entries.values())
        return {path: File(blobs[blob], mode) for path, (mode, blob) in entries.items()}

    def differing(self, other: CommitTree) -> list[str]:
        return sorted({path for path, _ in self.entries.items() ^ other.entries.items()})

    def changes_to(self, other: CommitTree) -> Changes:
        return dict.fromkeys(paths := self.differing(other)) | other.read(paths)

    def fingerprint(self, paths: Iterable[str]) -> str:
        return short_hash(*(f"{path} {self.entries.get(path)}" for path in paths))

    def __getitem__(self, path: str) -> File:
        return self.read([path])[path]

    def __contains__(self, path: object) -> bool:
        return path in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)
