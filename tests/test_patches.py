"""Making diffs, and reading them however they were made and saved."""

import codecs
import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from repos import Repo

from sparring import patches
from sparring.trees import EXECUTABLE, LINK, REGULAR, File, Tree, parents, walk, write_folder

LINES = b"".join(b"line %d\n" % n for n in range(20))
BEFORE = {
    "pkg/core.py": File(LINES),
    "pkg/dos.py": File(LINES.replace(b"\n", b"\r\n")),
    "pkg/latin.py": File("# café\n".encode("latin-1") + LINES),
    "pkg/with space é.py": File(LINES + b"\n\nend"),
    "pkg/blank.py": File(b"a\nb\n\n\n"),
    "pkg/old.py": File(b"moved\n" * 9),
    "pkg/gone.py": File(b"gone\n"),
    "run.sh": File(b"true\n"),
}


def edited(*paths):
    return {path: File(BEFORE[path].data.replace(b"line 9", b"line nine")) for path in paths}


TEXT_EDITS = edited("pkg/core.py", "pkg/latin.py", "pkg/with space é.py") | {"pkg/new.py": File(b"new\n")}
ALL_EDITS = {
    **TEXT_EDITS,
    **edited("pkg/dos.py"),
    "pkg/old.py": None,
    "pkg/sub/moved.py": BEFORE["pkg/old.py"],
    "pkg/gone.py": None,
    "pkg/empty.py": File(b""),
    "pkg/data.bin": File(bytes(range(256))),
    "pkg/link": File(b"core.py", LINK),
    "run.sh": File(b"true\n", EXECUTABLE),
}


@pytest.fixture
def changed(tmp_path):
    """A repository of `BEFORE`, with these changes in its working tree."""

    def make(changes, name="work"):
        write_folder(tmp_path / name, BEFORE.items())
        repo = Repo(tmp_path / name).commit().write(dict.fromkeys(changes))
        write_folder(repo.path, ((path, file) for path, file in changes.items() if file))
        return repo

    return make


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--no-prefix",
        "--no-renames",
        "-U0",
        "-U40",
        "-C",
        "--color",
        "--stat -p",
        "--src-prefix=x/y/ --dst-prefix=z/y/",
    ],
)
def test_gits_forms_are_read(changed, options):
    edits = TEXT_EDITS if "src-prefix" in options else ALL_EDITS
    assert patches.apply_foreign(BEFORE, changed(edits).diff(*options.split())) == edits


def test_an_insertion_with_no_context_lands_on_its_line(changed):
    edits = {"pkg/core.py": File(LINES.replace(b"line 5\n", b"line 5\nmore\n"))}
    assert patches.apply_foreign(BEFORE, changed(edits).diff("-U0")) == edits


def test_a_series_from_format_patch_is_read(changed):
    repo = changed(ALL_EDITS).commit("Fix it\n\n--- and say why")
    repo.replace("pkg/new.py", "new", "newer").git("mv", "pkg/core.py", "pkg/heart.py")
    patch = repo.commit().git("format-patch", "--stdout", "HEAD~2")
    later = {"pkg/new.py": File(b"newer\n"), "pkg/core.py": None, "pkg/heart.py": ALL_EDITS["pkg/core.py"]}
    assert patches.apply_foreign(BEFORE, patch) == ALL_EDITS | later


@pytest.mark.parametrize(
    "command", ["diff -ruN old new", "diff -ruN $PWD/old $PWD/new", "git diff --no-index old/ new/"]
)
def test_a_comparison_of_two_checkouts_is_read(changed, tmp_path, command):
    changed({}, "old")
    changed(TEXT_EDITS, "new").commit()
    patch = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True).stdout
    assert patches.apply_foreign(BEFORE, patch) == TEXT_EDITS


@pytest.mark.parametrize(
    "pair", ["pkg/core.py.orig pkg/core.py", "./pkg/core.py.orig ./pkg/core.py", "../copy.py pkg/core.py"]
)
def test_a_comparison_of_two_files_is_read(changed, pair):
    repo = changed(edited("pkg/core.py")).write({"pkg/core.py.orig": LINES, "../copy.py": LINES})
    patch = subprocess.run(["diff", "-u", *pair.split()], cwd=repo, capture_output=True).stdout
    assert patches.apply_foreign(BEFORE, patch) == edited("pkg/core.py")


@pytest.mark.parametrize("path", ["pkg/core.py", "pkg/dos.py", "pkg/latin.py"])
@pytest.mark.parametrize(
    "save",
    [
        bytes.rstrip,
        lambda patch: codecs.BOM_UTF8 + patch,
        lambda patch: patch.replace(b"\r\n", b"\n"),
        lambda patch: patch.replace(b"\n", b"\r\n"),
        lambda patch: patch.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"),
        lambda patch: b"Here is the fix:\n```diff\n" + patch + b"```\n",
    ],
    ids=["no final newline", "BOM", "read as text", "CR added", "CRLF", "in prose"],
)
def test_a_patch_survives_an_editor(changed, path, save):
    assert patches.apply_foreign(BEFORE, save(changed(edited(path)).diff())) == edited(path)


def test_blank_context_may_be_trimmed(changed):
    edits = {"pkg/blank.py": File(b"a\nc\n\n\n")}
    assert patches.apply_foreign(BEFORE, changed(edits).diff().strip()) == edits


def test_a_binary_with_no_content_and_a_nested_repository_are_skipped(changed):
    repo = changed(edited("pkg/core.py") | {"core.dump": File(b"\0\1")})
    Repo(repo.path / "vendor").write({"a": "1"}).commit()
    repo.git("add", "-A")
    assert patches.apply_foreign(BEFORE, repo.git("diff", "--cached")) == edited("pkg/core.py")


def test_a_patch_in_utf_16_is_refused_by_name(changed):
    with pytest.raises(patches.PatchError, match="UTF-16"):
        patches.apply_foreign(BEFORE, changed(edited("pkg/core.py")).diff().decode().encode("utf-16"))


def test_a_patch_is_never_applied_in_part_or_in_reverse(changed):
    repo = changed(edited("pkg/core.py", "pkg/latin.py"))
    with pytest.raises(patches.PatchError, match="patch does not apply"):
        patches.apply_foreign(BEFORE, repo.diff("-R"))
    with pytest.raises(patches.PatchError, match=r"pkg/latin\.py"):
        patches.apply_foreign(BEFORE | {"pkg/latin.py": File(b"other\n")}, repo.diff())


@pytest.mark.parametrize("path", ["../outside", "link/outside", "pkg/../../outside"])
def test_a_patch_cannot_write_outside_its_tree(tmp_path, path):
    link = patches.diff({}, {"link": File(os.fsencode(tmp_path), LINK)})
    with pytest.raises(patches.PatchError):
        patches.apply_foreign(BEFORE, f"{link}--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x\n".encode())
    assert list(walk(tmp_path)) == []


def test_compressed_data_and_copies_count_at_their_full_size():
    zeros = {"zeros": File(bytes(3_000_000))}
    noise = {"noise": File(b"\0" + os.urandom(100_000))}
    assert patches.unpacked_size({}, patches.diff({}, zeros).encode()) >= 3_000_000
    assert (
        patches.unpacked_size(noise, patches.diff(noise, {"noise": File(noise["noise"].data * 30)}).encode())
        >= 3_000_000
    )
    copies = "".join(f"diff --git a/zeros b/{n}\ncopy from zeros\ncopy to {n}\n" for n in range(10))
    assert patches.unpacked_size(zeros, copies.encode()) >= 30_000_000


names = st.sampled_from(
    ["a", "b", "0", "x.py", "a b", " a", "é", 'q"\\', "t\tn\n", "-", "*", "a b/c", "\udcff", ".gitattributes"]
)
pieces = st.sampled_from(
    [
        b"a",
        b"\n",
        b"\r\n",
        b"\r",
        b" ",
        b"\xe9",
        b"\0",
        "é".encode(),
        b"diff --git a/x b/x",
        b"-- ",
        b"@@ ",
        b"\\",
        b"* text",
    ]
)
files = st.builds(File, st.lists(pieces, max_size=12).map(b"".join), st.sampled_from([REGULAR, EXECUTABLE]))
links = st.builds(File, st.sampled_from([b"a", b"../b", b"/etc"]), st.just(LINK))
trees = st.dictionaries(st.lists(names, min_size=1, max_size=2).map("/".join), files | links, max_size=4).map(
    lambda tree: {path: file for path, file in tree.items() if tree.keys().isdisjoint(parents(path))}
)


@given(trees, trees, st.lists(files))
def test_a_diff_makes_exactly_its_changes(before, other, edits):
    after = other if not edits else dict(zip(before, edits, strict=False))
    changes = Tree(before, dict.fromkeys(before) | after).changes
    patch = patches.diff(before, changes)
    assert patches.apply(before, patch) == changes
    assert patches.apply_foreign(before, patch.encode()) == changes
