"""What a solver sees: the start tree as one fresh commit, and nothing of any other state."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sparring import patches
from sparring.config import MB
from sparring.environment.environment import Environment
from sparring.environment.layout import is_stray
from sparring.errors import InputError
from sparring.git import git
from sparring.sandbox import WORKSPACE, Sandbox
from sparring.trees import Changes, File, Files, Tree, is_inside, parents, walk, write_folder

_CONFIG = (
    b"[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n[user]\n\tname = solver\n\temail = solver@localhost\n"
)
_COMMIT = b"commit refs/heads/main\ncommitter sparring <sparring@localhost> 1577836800 +0000\ndata 15\nInitial commit\n"
_MTIME = 1_577_836_800
_MOST_PATH_BYTES = 1024


@dataclass(frozen=True)
class Workspace:
    env: Environment
    start: Tree
    box: Sandbox

    def changes(self) -> Changes:
        """What has been done to the files, whatever has been done to `.git`."""
        paths = _relevant(self.env, self.start, (p.removeprefix(f"{WORKSPACE}/") for p in self.box.changed(WORKSPACE)))
        # Files of the tree come first, so that a huge stray cannot crowd one out and make it look deleted.
        found = self.box.read([path for path in paths if path in self.start], self.env.limits.disk_mb * MB)
        found |= self.box.read([path for path in paths if path not in self.start], self.env.limits.patch_mb * MB // 2)
        return {path: found.get(path) for path in paths if found.get(path) != self.start.get(path)}

    def patch(self) -> str:
        return patches.diff(self.start, self.changes())


@contextmanager
def open_workspace(env: Environment, start: Tree) -> Iterator[Workspace]:
    with ThreadPoolExecutor(1) as pool:
        repository = pool.submit(_repository, start, env.outputs)
        with env.sandbox(start, testing=False) as box:
            box.write(repository.result().items())
            yield Workspace(env, start, box)


def empty_folder(folder: Path) -> Path:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not empty. Choose a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def checkout(env: Environment, start: Tree, folder: Path) -> None:
    outputs = {path: file for path, file in env.outputs_for(start).items() if not path.startswith("/")}
    write_folder(empty_folder(folder), [*outputs.items(), *start.items(), *_repository(start, outputs).items()])
    for path in (*outputs, *start):
        os.utime(folder / path, (_MTIME, _MTIME), follow_symlinks=False)
    git("update-index", "-q", "--refresh", cwd=folder, ok=(0, 1))


def changes_in(env: Environment, start: Tree, folder: Path) -> Changes:
    """What has been done to a checkout. Its `.git` is never read."""
    present = set(walk(folder))
    paths = _relevant(env, start, {*present, *start})
    present -= {p for p in paths if p not in start and (folder / p).lstat().st_size > env.limits.patch_mb * MB}
    files = ((path, File.read(folder / path) if path in present else None) for path in paths)
    return {path: file for path, file in files if file != start.get(path)}


def _relevant(env: Environment, start: Tree, paths: Iterable[str]) -> list[str]:
    """Leaves out git's files, build outputs, caches, virtual environments, and paths too long for a diff."""
    listed = sorted(path for path in paths if is_inside(path))
    environments = {path.removesuffix("/pyvenv.cfg") for path in listed if path.endswith("/pyvenv.cfg")}

    def is_new_work(path: str) -> bool:
        is_stray_or_long = is_stray(path) or len(os.fsencode(path)) > _MOST_PATH_BYTES
        return path not in env.outputs and not is_stray_or_long and environments.isdisjoint(parents(path))

    return [path for path in listed if path in start or is_new_work(path)]


def _repository(tree: Files, outputs: Files) -> dict[str, File]:
    """A `.git` made from this tree alone, so that it cannot hold an object of another."""
    stream = [_COMMIT]
    for path, (data, mode) in tree.items():
        quoted = re.sub(rb'["\\\n]', lambda match: b"\\%03o" % match[0][0], os.fsencode(path))
        stream += [b'M %o inline "%s"\ndata %d\n' % (mode, quoted, len(data)), data, b"\n"]
    ignored = "".join(f"/{path}\n" for path in outputs if not path.startswith("/")) + "__pycache__/\n.pytest_cache/\n"
    skeleton = {
        "HEAD": b"ref: refs/heads/main\n",
        "config": _CONFIG,
        "info/exclude": os.fsencode(ignored),
        # Blobs are the files' own bytes, whatever conversions the project asks for.
        "info/attributes": b"* -text -filter -ident !eol !working-tree-encoding\n",
    }
    with tempfile.TemporaryDirectory(prefix="sparring-") as name:
        folder = Path(name, ".git")
        write_folder(folder, ((path, File(data)) for path, data in skeleton.items()))
        for empty in ("objects", "refs"):
            (folder / empty).mkdir()
        quick = ("-c", "pack.compression=0", "-c", "fastimport.unpackLimit=0", "-c", "core.fsync=none")
        git(
            *quick,
            "-c",
            "core.logAllRefUpdates=false",
            "fast-import",
            "--quiet",
            "--depth=0",
            cwd=folder.parent,
            stdin=b"".join(stream),
            env={"MALLOC_TOP_PAD_": str(16 * MB)},  # Or half of its time goes to regrowing the heap for each file.
        )
        git(*quick, "read-tree", "HEAD", cwd=folder.parent)
        return {f".git/{path}": File((folder / path).read_bytes()) for path in walk(folder)}
