"""Reading a folder, a git URL or a source release into a snapshot. The source itself is only read."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from sparring.config import FILE_NAME
from sparring.environment.index import without_credentials
from sparring.errors import InputError, MachineError, some
from sparring.git import GitError, git
from sparring.progress import Progress
from sparring.trees import File, Snapshot, is_inside

TREE, HISTORY = "tree.db", "history.git"
HISTORY_DEPTH = 3000
# Made from the code, and so a copy of the fix.
_DERIVED = re.compile(
    r"(^|/)(__pycache__|[^/]*\.egg-info|\.eggs|\.tox|\.nox|\.sparring|\.(mypy|pytest|ruff)_cache|\.hg|\.svn)/"
    r"|^(build/(lib|temp|bdist)[^/]*|dist|htmlcov|docs?/_build)/|\.(pyc|pyo|py\.(orig|bak|rej|old))$|\.py~$|\.py\.sw.$"
)
_PRIVATE = (".env", ".env.*", ".envrc", ".netrc", ".pypirc", "node_modules/", "*.so", "/*.jsonl", "/*.diff", "/*.patch")


@dataclass(frozen=True)
class Source:
    """What the user pointed at."""

    spec: str

    @property
    def is_remote(self) -> bool:
        return bool(re.match(r"pypi:|[a-z+]+://|[\w.-]+@[\w.-]+:", self.spec))

    @property
    def address(self) -> str:
        """The same from any working folder."""
        return self.spec if self.is_remote else str(Path(self.spec).expanduser().absolute())

    @property
    def remote(self) -> tuple[str, str]:
        """A git URL, and the revision that follows its `#`."""
        url, _, revision = self.spec.removeprefix("git+").partition("#")
        return url, revision

    @property
    def label(self) -> str:
        """Its name in records, with no credentials and no path of this machine."""
        if self.spec.startswith("file://") or not self.is_remote:
            return Path(self.spec).expanduser().resolve().name
        return without_credentials(self.spec)


@dataclass(frozen=True)
class Fetched:
    tree: Snapshot
    config: bytes | None
    version: str | None = None
    date: datetime | None = None
    commit: str | None = None
    repository: Path | None = None
    history_prefix: str | None = None


def fetch(source: Source, folder: Path, progress: Progress) -> Fetched:
    """Put the source's snapshot in `folder`."""
    if source.spec.startswith("pypi:"):
        from sparring.environment import releases

        progress.step("downloading")
        version, date, archive = releases.download(source.spec.removeprefix("pypi:"), folder)
        tree, config = _snapshot(folder, releases.unpack(archive))
        archive.unlink()
        return Fetched(tree, config, version, date)
    if source.is_remote:
        progress.step("cloning")
        return _read_folder(_clone(source, folder), folder, progress)
    path = Path(source.spec).expanduser().absolute()
    if not path.is_dir():
        hint = (
            f" For the package of that name, write pypi:{source.spec}."
            if source.spec.replace("-", "_").isidentifier()
            else ""
        )
        raise InputError(f"{source.spec} is not a folder. A source is a folder, a git URL or pypi:NAME.{hint}")
    if (path / "HEAD").is_file() and (path / "objects").is_dir():
        return _read_folder(_clone(Source(path.as_uri()), folder), folder, progress)
    return _read_folder(path, folder, progress)


def keep_history(fetched: Fetched, folder: Path) -> None:
    """Copy recent history into a repository of our own, which has none of the source's settings or hooks."""
    if fetched.repository:
        git("init", "-q", "--bare", "--template=", HISTORY, cwd=folder)
        options = ("-q", "--no-tags", "--update-shallow", f"--depth={HISTORY_DEPTH}", "--no-write-fetch-head")
        refspec = "HEAD:refs/heads/base"
        git("-C", HISTORY, "fetch", *options, fetched.repository.as_uri(), refspec, cwd=folder, as_user=True)
        git("-C", HISTORY, "symbolic-ref", "HEAD", "refs/heads/base", cwd=folder)
    shutil.rmtree(folder / "clone", ignore_errors=True)


def _clone(source: Source, folder: Path) -> Path:
    url, revision = source.remote
    try:
        git("clone", "-q", "-c", "core.autocrlf=false", "--", url, "clone", cwd=folder, as_user=True)
        if revision:
            git("-C", "clone", "switch", "-q", "--detach", "--", resolve(folder / "clone", revision), cwd=folder)
        git(
            "-C",
            "clone",
            "submodule",
            "-q",
            "update",
            "--init",
            "--recursive",
            cwd=folder,
            as_user=True,
            ok=(0, 1, 128),
        )
    except GitError as error:
        raise unreachable(source, error) from error
    return folder / "clone"


def unreachable(source: Source, error: GitError) -> InputError | MachineError:
    reason = without_credentials(error.reason)
    is_outage = re.search(r"resolve host|timed out|[Cc]ould ?n.t connect|Failed to connect|error: 5\d\d", reason)
    kind = MachineError if is_outage else InputError
    return kind(f"Cannot clone {source.label}: {reason}\nCheck the URL, the network and your access.")


def belongs(path: str) -> bool:
    """Whether a source's file is part of its tree."""
    return path != FILE_NAME and is_inside(path) and not _DERIVED.search(path)


def resolve(clone: Path, name: str) -> str:
    for candidate in (name, f"origin/{name}"):
        if found := git("rev-parse", "-q", "--verify", "--end-of-options", candidate, cwd=clone, ok=(0, 1)).strip():
            return found.decode()
    raise InputError(f"The repository has no branch, tag or commit named {name!r}.")


def _read_folder(path: Path, folder: Path, progress: Progress) -> Fetched:
    def ask(*args: str) -> str:
        return os.fsdecode(git(*args, cwd=path, as_user=True, ok=(0, 1, 128)))

    tracked = ask("ls-files", "-z", "--recurse-submodules").split("\0")[:-1]
    own_config = (path / FILE_NAME).read_bytes() if (path / FILE_NAME).is_file() else None
    try:
        tree, _ = _snapshot(folder, _read_files(path, tracked or _unignored(path, folder)))
    except PermissionError as error:
        raise InputError(f"Cannot read {error.filename}: permission denied.") from error
    if not tracked:
        return Fetched(tree, own_config)
    untracked = ask("ls-files", "-z", "--others", "--exclude-standard", "*.py").split("\0")[:-1]
    if untracked:
        progress.note(f"left out, because git does not track them: {some(untracked)}")
    commit = ask("rev-parse", "-q", "--verify", "HEAD").strip()
    if not commit:
        return Fetched(tree, own_config)
    tag = ask("describe", "--tags", "--abbrev=0", "--match", "*[0-9].[0-9]*").strip()
    top, prefix = (ask("rev-parse", option).rstrip("\n") for option in ("--show-toplevel", "--show-prefix"))
    date = datetime.fromtimestamp(int(ask("log", "-1", "--no-show-signature", "--format=%ct")), UTC)
    return Fetched(tree, own_config, tag or None, date, commit, Path(top), prefix)


def _unignored(path: Path, folder: Path) -> list[str]:
    """A plain folder's files, less what it ignores, virtual environments, secrets and other repositories."""
    git("init", "-q", "--bare", "--template=", "listing", cwd=folder)
    excludes = [f"--exclude={pattern}" for pattern in _PRIVATE]
    listing = git(
        f"--git-dir={folder / 'listing'}", "--work-tree=.", "ls-files", "-zo", "--exclude-standard", *excludes, cwd=path
    )
    shutil.rmtree(folder / "listing")
    names = os.fsdecode(listing).split("\0")[:-1]
    environments = tuple(name.removesuffix("pyvenv.cfg") for name in names if name.endswith("/pyvenv.cfg"))
    return [name for name in names if not name.startswith(environments)]


def _read_files(root: Path, paths: Iterable[str]) -> Iterator[tuple[str, File]]:
    for path in sorted(set(paths)):
        if (root / path).is_symlink() or (root / path).is_file():
            yield path, File.read(root / path)


def _snapshot(folder: Path, files: Iterable[tuple[str, File]]) -> tuple[Snapshot, bytes | None]:
    """The tree, and apart from it the source's own configuration."""
    config = None

    def kept() -> Iterator[tuple[str, File]]:
        nonlocal config
        for path, file in files:
            if path == FILE_NAME:
                config = file.data
            elif belongs(path):
                yield path, file

    tree = Snapshot.write(folder / TREE, kept())
    return tree, config
