"""Making and applying diffs, with git, on a scratch copy of only the files concerned."""

import codecs
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sparring.git import GitError, git
from sparring.trees import Changes, File, Files, is_inside, walk, write_folder

# What `git diff` prints for a binary file when it is not given --binary: a change with no content.
_EMPTY_BINARY = re.compile(
    rb"^(?:diff --git .*\n(?:(?:new|deleted|old|index) .*\n)*)?Binary files .* differ\r?\n", re.M
)
_NO_PREFIX = re.compile(rb"^diff --git (.+) \1\r?$", re.M)
_PREFIX = re.compile(rb'^(?:diff --git|---|\+\+\+) "?[abciw]/', re.M)


class PatchError(Exception):
    """The patch does not apply. The message is git's reason."""


def diff(before: Files, changes: Changes) -> str:
    """The changes as a git diff. Files that are not UTF-8 are given as binary, so that the text is always exact."""
    return diffs((before, changes))[0]


def diffs(*pairs: tuple[Files, Changes]) -> list[str]:
    """Several diffs from one call of git."""
    files: dict[str, File] = {}
    for number, (before, changes) in enumerate(pairs):
        files |= {f"a/{number}/{path}": before[path] for path in changes if path in before}
        files |= {f"b/{number}/{path}": file for path, file in changes.items() if file}
    patterns = (re.sub(r"[^A-Za-z0-9./]", "*", path[1:]) for path, file in files.items() if not _is_utf8(file.data))
    with tempfile.TemporaryDirectory(prefix="sparring-") as name:
        scratch = Path(name)
        write_folder(scratch, files.items())
        for side in "ab":
            (scratch / side).mkdir(exist_ok=True)
        (scratch / "attributes").write_text("".join(f"?{pattern} -diff\n" for pattern in patterns))
        options = ("--no-index", "--no-prefix", "--no-renames", "--binary")
        text = git("-c", "core.attributesFile=attributes", "diff", *options, "a", "b", cwd=scratch, ok=(0, 1))
    texts = [""] * len(pairs)
    for header, body in re.findall(
        r"(?s)(diff --git .*?)(\n(?:@@ |GIT binary).*?)?\n(?=diff --git |\Z)", text.decode(errors="replace")
    ):
        texts[int(header.split("/")[1])] += f"{_tidy(header, is_binary=body.startswith('\nGIT'))}{body}\n"
    return texts


def _tidy(header: str, is_binary: bool) -> str:
    """The scratch folders stand in for git's prefixes, but git names one side twice for a new or deleted file."""
    header = re.sub(
        r"""^diff --git ("?)[ab]/\d+/(.+) ("?)[ab]/\d+/\2$""", r"diff --git \1a/\2 \3b/\2", header, flags=re.M
    )
    header = re.sub(r"""^((?:---|\+\+\+) "?[ab]/)\d+/""", r"\1", header, flags=re.M)
    # A blob's hash would let a solver test guesses at the hidden tests. Only a binary patch needs it.
    return header if is_binary else re.sub(r"\nindex .*", "", header)


def apply(tree: Files, patch: str) -> Changes:
    """The changes that one of our own diffs makes."""
    return _apply(tree, patch.encode(), ("-p1",)) if patch else {}


def apply_foreign(tree: Files, patch: bytes) -> Changes:
    """The changes that a patch makes, however it was made and saved. It applies whole and forwards, or not at all."""
    patch = patch.removeprefix(codecs.BOM_UTF8)
    patch = _EMPTY_BINARY.sub(b"", patch if patch.endswith(b"\n") else patch + b"\n")
    if not patch.strip():
        return {}
    failures = []
    for text, options in _readings(patch):
        try:
            return _apply(tree, text, options)
        except PatchError as error:
            failures.append(error)
    raise failures[0]


def changed_lines(patch: str) -> int:
    bodies = re.split(r"^diff --git .*\n(?:[^@\n].*\n)*", patch, flags=re.M)
    return sum(line.startswith(("+", "-")) for body in bodies for line in body.split("\n"))


def _readings(patch: bytes) -> Iterator[tuple[bytes, tuple[str, ...]]]:
    """Ways to read a patch, the most literal first."""
    prefixed = _PREFIX.search(patch) and not _NO_PREFIX.search(patch)
    # An editor may have trimmed blank context lines from the end. git ignores those that it does not need.
    patch += b" \n" * 3
    unix = patch.replace(b"\r\n", b"\n")
    saved_with_crlf = re.search(rb"^@@ -\d+(,\d+)? \+\d+(,\d+)? @@\r$|^\+\+\+ .*\r$", patch, re.M)
    for level in (1,) if prefixed else range(9):
        for text in dict.fromkeys([unix, patch] if saved_with_crlf else [patch]):
            yield text, (f"-p{level}",)
        # A patch read as text has lost the carriage returns of the file that it edits.
        yield re.sub(rb"^([ +-](?!-- |\+\+ ).*)$", rb"\1\r", unix, flags=re.M), (f"-p{level}",)
        yield unix, (f"-p{level}", "--ignore-whitespace")


def _apply(tree: Files, patch: bytes, options: tuple[str, ...]) -> Changes:
    with tempfile.TemporaryDirectory(prefix="sparring-") as name:
        scratch = Path(name)

        def git_apply(*more: str) -> bytes:
            try:
                return git("apply", "--whitespace=nowarn", *options, *more, cwd=scratch, stdin=patch)
            except GitError as error:
                raise PatchError(error.reason) from error

        listing = git_apply("--numstat", "-z")
        if re.search(rb"^(?:rename|copy) from ", patch, re.M):
            listing += git_apply("--numstat", "-z", "--reverse")
        paths = {os.fsdecode(entry.split(b"\t", 2)[2]) for entry in listing.split(b"\0") if entry}
        if outside := [path for path in paths if not is_inside(path)]:
            raise PatchError(f"error: invalid path '{outside[0]}'")
        before = {path: tree[path] for path in paths if path in tree}
        write_folder(scratch, before.items())
        git_apply()
        after = {path: File.read(scratch / path) for path in walk(scratch)}
    return {path: after.get(path) for path in sorted({*before, *after}) if before.get(path) != after.get(path)}


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="replace").encode() == data
