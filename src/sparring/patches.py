"""Making and applying diffs, with git, on a scratch copy of only the files concerned."""

import base64
import codecs
import os
import re
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from sparring.git import GitError, git
from sparring.trees import Changes, File, Files, Tree, is_inside, walk, write_folder

# What `git diff` prints for a binary file when it is not given --binary: a change with no content.
_EMPTY_BINARY = re.compile(
    rb"^(?:diff --git .*\n(?:(?:new|deleted|old|index) .*\n)*)?Binary files .* differ\r?\n", re.M
)
_NO_PREFIX = re.compile(rb"^diff --git (.+) \1\r?$", re.M)
_PREFIX = re.compile(rb'^(?:diff --git|---|\+\+\+) "?[abciw]/', re.M)
_NAME = re.compile(rb'^(?:---|\+\+\+) (?:"(.*)"|([^\t\r\n]*))', re.M)
_MAX_LEVEL = 32
_COMMIT = re.compile(rb"^From [0-9a-f]{40,64} Mon Sep 17 00:00:00 2001", re.M)
_COLOUR = re.compile(rb"\x1b\[[\d;]*m")
_HUNK_WITH_CONTEXT = re.compile(rb"^@@ .*\n(?:[-+\\].*\n)*[ \r\n]", re.M)
_BINARY_HUNK = re.compile(rb"^(literal|delta) (\d{1,18})\r?\n[A-Za-z]((?:[!-~]{5})*)", re.M)
_FRUGAL = {"GIT_ALLOC_LIMIT": "1g"}


class PatchError(Exception):
    """The patch does not apply. The message is git's reason."""


def diff(before: Files, changes: Changes) -> str:
    """The changes as a git diff. Lines that are not UTF-8 make their files binary, so that it is always exact."""
    return diffs((before, changes))[0]


def diffs(*pairs: tuple[Files, Changes]) -> list[str]:
    """Several diffs from one call of git."""
    files: dict[str, File] = {}
    for number, (before, changes) in enumerate(pairs):
        files |= {f"a/{number}/{path}": before[path] for path in changes if path in before}
        files |= {f"b/{number}/{path}": file for path, file in changes.items() if file}
    with tempfile.TemporaryDirectory(prefix="sparring-") as name:
        scratch = Path(name)
        write_folder(scratch, files.items())
        for side in "ab":
            (scratch / side).mkdir(exist_ok=True)
        options = ("-c", "core.attributesFile=attributes", "diff", "--no-index", "--no-prefix", "--no-renames")
        text = git(*options, "--binary", "a", "b", cwd=scratch, ok=(0, 1))
        if not _is_utf8(text):
            odd = (re.sub(r"[^A-Za-z0-9./]", "*", path[1:]) for path, file in files.items() if not _is_utf8(file.data))
            (scratch / "attributes").write_text("".join(f"?{pattern} -diff\n" for pattern in odd))
            text = git(*options, "--binary", "a", "b", cwd=scratch, ok=(0, 1))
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
    if patch.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise PatchError("The patch is saved as UTF-16. Save it as UTF-8, or write it with `git diff --output=FILE`.")
    patch = patch.removeprefix(codecs.BOM_UTF8)
    patch = _COLOUR.sub(b"", patch) if _COLOUR.match(patch) else patch
    patch = _EMPTY_BINARY.sub(b"", patch if patch.endswith(b"\n") else patch + b"\n")
    # Given a whole series, git would rename a file as it was before the earlier commits.
    commits = [part for part in _COMMIT.split(patch) if b"\ndiff --git " in part] if _COMMIT.match(patch) else [patch]
    after = Tree(tree)
    for commit in filter(bytes.strip, commits):
        after = after.updated(_apply_any_reading(after, commit))
    return after.changes


def _apply_any_reading(tree: Files, patch: bytes) -> Changes:
    failures = []
    for text, options in _readings(patch, _levels(tree, patch)):
        try:
            return _apply(tree, text, options)
        except PatchError as error:
            failures.append(error)
    raise failures[0]


def unpacked_size(tree: Files, patch: bytes) -> int:
    """About how much a patch writes, which with binary data or copies is far more than its own length."""
    sizes = [_result_size(data) if kind == b"delta" else int(size) for kind, size, data in _BINARY_HUNK.findall(patch)]
    sources = [tree.get(os.fsdecode(path)) for path in re.findall(rb"^copy from (.*?)\r?$", patch, re.M)]
    # A source that is quoted, or that the patch itself makes, is not looked up.
    unknown = max([len(patch), *sizes])
    return max(len(patch), sum(sizes)) + sum(len(file.data) if file else unknown for file in sources)


def _result_size(delta: bytes) -> int:
    """A git delta opens with the sizes of its source and its result, in seven bits to a byte."""
    try:
        numbers = re.findall(rb"[\x80-\xff]*[\x00-\x7f]", zlib.decompressobj().decompress(base64.b85decode(delta), 20))
        return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(numbers[1]))
    except ValueError, IndexError, zlib.error:
        return 0


def changed_lines(patch: str) -> int:
    bodies = re.split(r"^diff --git .*\n(?:[^@\n].*\n)*", patch, flags=re.M)
    return sum(line.startswith(("+", "-")) for body in bodies for line in body.split("\n"))


def _levels(tree: Files, patch: bytes) -> list[int]:
    """How many leading folders may have to go from the patch's paths."""
    fitting = set()
    for quoted, plain in _NAME.findall(patch):
        name = re.sub(rb"\\([0-3][0-7]{2})", lambda match: bytes([int(match[1], 8)]), quoted) or plain
        parts = os.fsdecode(name).split("/")
        fitting |= {level for level in range(min(len(parts), _MAX_LEVEL)) if "/".join(parts[level:]) in tree}
    if _NO_PREFIX.search(patch):
        return [0]
    return list(dict.fromkeys([1, *sorted(fitting)] if _PREFIX.search(patch) else sorted(fitting) or [0]))


def _readings(patch: bytes, levels: list[int]) -> Iterator[tuple[bytes, tuple[str, ...]]]:
    """Ways to read a patch, the most literal first."""
    # Without this, git takes a hunk with no context to belong at the end of its file.
    bare = () if _HUNK_WITH_CONTEXT.search(patch.rstrip() + b"\n") else ("--unidiff-zero",)
    # An editor may have trimmed blank context lines from the end. git ignores those that it does not need.
    patch += b" \n" * 3
    unix = patch.replace(b"\r\n", b"\n")
    saved_with_crlf = re.search(rb"^@@ -\d+(,\d+)? \+\d+(,\d+)? @@\r$|^\+\+\+ .*\r$", patch, re.M)
    for level in levels:
        # `diff -r` of two checkouts also compares their repositories.
        options = (f"-p{level}", *bare, "--exclude=.git/*", "--exclude=*/.git/*")
        for text in dict.fromkeys([unix, patch] if saved_with_crlf else [patch]):
            yield text, options
        # A patch read as text has lost the carriage returns of the file that it edits.
        yield re.sub(rb"^([ +-](?!-- |\+\+ ).*)$", rb"\1\r", unix, flags=re.M), options
        yield unix, (*options, "--ignore-whitespace")


def _apply(tree: Files, patch: bytes, options: tuple[str, ...]) -> Changes:
    with tempfile.TemporaryDirectory(prefix="sparring-") as name:
        scratch = Path(name)

        def git_apply(*more: str) -> bytes:
            try:
                return git("apply", "--whitespace=nowarn", *options, *more, cwd=scratch, stdin=patch, env=_FRUGAL)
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
