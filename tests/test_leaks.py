"""Nothing that a solver can read holds the fix or a hidden test."""

import subprocess
from textwrap import dedent

from leaks import secrets_of, traces
from repos import SHOP, cli

import sparring


def test_the_checkout_is_one_commit_with_no_other_object(tasks, checkout):
    work = checkout(tasks[0])
    assert work.git("log", "--all", "--format=%s") == b"Initial commit\n"
    assert work.git("status", "--porcelain") == work.git("reflog", "--all") == b""
    reachable = {line[:40] for line in work.git("rev-list", "--objects", "--all").splitlines()}
    assert {
        line[:40] for line in work.git("cat-file", "--batch-all-objects", "--batch-check").splitlines()
    } == reachable
    assert len({(work.path / name).stat().st_mtime for name in SHOP}) == 1


def test_the_sandbox_holds_the_checkout_and_no_trace_of_the_answer(tasks, checkout):
    task = next(task for task in tasks if task.hidden)
    listing = (
        "git rev-parse HEAD; git status --porcelain; find . -type f -not -path './.git/*' -printf '%p %T@\\n' | sort"
    )
    outside = subprocess.run(["bash", "-c", listing], cwd=checkout(task).path, capture_output=True, text=True)
    assert cli("exec", task.id, "--", "bash", "-c", listing).stdout == outside.stdout
    assert traces(task, secrets_of(task)) == []
    assert "/testbed/shop/text.py" in traces(task, ["Names as they are printed."])
    assert not any(test.rpartition("::")[2] in task.statement for test in task.hidden)


def test_copies_in_the_source_are_left_behind(make_repo):
    code = SHOP["shop/text.py"]
    repo = make_repo({"build/lib/shop/text.py": code, "shop/text.py.orig": code, "shop/__pycache__/text.pyc": code})
    repo.write({"notes/untracked.py": code, ".env": "TOKEN=hunter2"})
    (report,) = sparring.forge(repo, 1, config=sparring.Config(code=["shop/text.py"]))
    assert traces(report.tasks[0], [*secrets_of(report.tasks[0]), "hunter2"]) == []


def vendoring(module):
    """Settings that install a dependency with its own copy of one of the shop's files."""
    script = (
        f"cd /venv/lib/*/site-packages; mkdir -p tool/_vendor/shop; cp /testbed/shop/{module} tool/_vendor/shop; "
        "python -m compileall -q tool"
    )
    return sparring.Config(install=script)


def test_a_vendored_copy_is_masked(make_repo):
    (report,) = sparring.forge(make_repo(), 6, config=vendoring("text.py"))
    task = next(task for task in report.tasks if "shop/text.py" in task.files)
    assert traces(task, secrets_of(task)) == []
    assert sparring.exec(task, ["bash", "-c", "find /venv -path '*_vendor/shop/*'"]).output == ""


def test_no_task_comes_from_code_whose_copy_is_needed(make_repo):
    repo = make_repo({"tests/test_tool.py": "def test_tool():\n    import tool._vendor.shop.text"})
    (report,) = sparring.forge(repo, 99, config=vendoring("text.py"))
    assert {path for task in report.tasks for path in task.files} == {"shop/cart.py"}


def test_a_published_copy_is_never_installed(make_repo):
    """pytest depends on iniconfig. Here the project has that name, so pytest must import the workspace's."""
    reader = """
        class ParseError(Exception):
            pass

        class IniConfig:
            pass

        class SectionWrapper:
            pass

        def parse(line):
            if line.startswith("#"):
                return None
            key, _, value = line.partition("=")
            return key.strip(), value.strip()
        """
    tests = "from iniconfig import parse\n\ndef test_comment():\n    assert parse('# a') is None\n\n"
    tests += "".join(f"def test_{n}():\n    assert parse('a = {n}') == ('a', '{n}')\n\n" for n in range(5))
    pyproject = '[project]\nname = "iniconfig"\nversion = "9.0"\n'
    files = {"pyproject.toml": pyproject, "src/iniconfig/__init__.py": dedent(reader), "tests/test_it.py": tests}
    (report,) = sparring.forge(make_repo(files, base={}), 1)
    (task,) = report.tasks
    assert sparring.exec(task, ["bash", "-c", "find /venv -iname 'iniconfig*'"]).output == ""
    assert sparring.grade(task, task.solution).resolved


def test_a_patch_cannot_fetch_the_fix_while_it_is_graded(tasks, checkout):
    task = next(task for task in tasks if secrets_of(task, hidden=False))
    halves = [(text[:5], text[5:]) for text in secrets_of(task, hidden=False)]
    search = f"""
import subprocess
needles = [a + b for a, b in {halves!r}]
def run(command, text=""):
    return subprocess.run(command, shell=True, input=text, text=True, capture_output=True).stdout
found = run("grep -rlFf- /testbed /run /tmp", "\\n".join(needles))
cached = run("find /run/bytecode/testbed/{task.files[0]} -type f | wc -l")
raise RuntimeError(f"found={{found!r}} versions={{int(cached)}}")
"""
    work = checkout(task)
    work.write({task.files[0]: (work.read(task.files[0]) + search).encode()})
    assert "found='' versions=1" in sparring.grade(task, work.diff()).output
