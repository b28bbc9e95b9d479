"""Mining with no model."""

import signal
import subprocess
from datetime import UTC, datetime

import pytest
from commits import article, free, shout
from leaks import traces
from repos import SHOP, Repo, cli, command, records

import sparring


def mined(repo, *n, **options):
    (report,) = sparring.mine(repo, *n, **options)
    return report


def only_task(repo, **options):
    report = mined(repo, **options)
    assert len(report.tasks) == 1, (report.losses, report.error)
    return report.tasks[0]


def reasons(report):
    return [loss.reason for loss in report.losses]


def test_a_history_gives_tasks_that_hold_nothing_of_their_future(make_repo, checkout):
    repo = article(make_repo()).write({"README.md": "A shop."}).commit()
    repo.append("tests/test_text.py", "def test_more():\n    assert slug('x') == 'x'\n").commit()
    repo.append("shop/text.py", "# The end.\n")
    repo.append("tests/test_text.py", "def test_same():\n    assert slug('y') == 'y'\n").commit("Tidy")
    free(shout(repo))

    done = cli("mine", repo, "--json")
    assert done.returncode == 0
    for line in ("7 candidates", "1 change no test", "1 change no code", "1 have none", "3 are tasks"):
        assert line in done.stderr
    newest, added, oldest = (sparring.Task(**record) for record in records(done))
    assert (oldest.kind, oldest.protected, oldest.origin.reach) == ("mined", True, 1)
    assert oldest.fail_to_pass == oldest.hidden == ["tests/test_text.py::test_an"]
    assert "tests/test_text.py::TestSlug::test_words" in oldest.pass_to_pass
    assert oldest.statement.startswith("Leave the article an out of slugs")
    assert "def shout(name, marks=1)" in added.statement and "upper" not in added.statement
    assert newest.origin.commit == repo.head

    assert all(result.ok for result in sparring.verify())
    assert checkout(oldest).read("shop/text.py") == Repo(repo.path / "x").write(SHOP).read("shop/text.py")
    assert not traces(oldest, ['"a", "an"', "test_an(", "def shout", '== "FREE"', repo.head, oldest.origin.commit])
    assert [sparring.grade(oldest, patch).reason for patch in (oldest.solution, "")] == ["resolved", "empty_patch"]
    # Its guard came from a later commit, and still holds a patch to the tests of its own.
    wrong = checkout(oldest).apply(oldest.solution).replace("shop/cart.py", "total - 10", "total - 11")
    assert sparring.grade(oldest, wrong.path).reason == "guard_failed"
    assert "Its tests reach 100% of the fix" in cli("show", oldest.id).stdout
    assert [use.tasks for use in sparring.env()] == [3]


def test_the_projects_metadata_holds_nothing_from_after_the_change(make_repo):
    facts = "name='shop', packages=['shop'], long_description=open('AUTHORS').read()"
    setup = f"from setuptools import setup\n\nsetup({facts})\n"
    repo = make_repo({"setup.py": setup, "AUTHORS": "Nobody yet\n"})
    task = only_task(article(repo.append("AUTHORS", "Thanks for the article fix\n")))
    assert not traces(task, ["Thanks for the article fix"])
    assert sparring.exec(task, ["python", "-c", "import importlib.metadata as m; m.version('shop')"]).ok


def test_a_later_run_takes_only_new_commits(make_repo):
    repo = article(make_repo())
    first = only_task(repo)
    report = mined(shout(repo))
    assert (report.made, report.tasks[1]) == (1, first)
    assert [task.id for task in mined(repo, 1).tasks] == [report.tasks[0].id]
    assert sparring.remove_env(sparring.env()[0].id, with_tasks=True)
    assert not list(sparring.tasks())
    assert mined(repo).tasks == report.tasks


def test_a_killed_run_goes_on(make_repo):
    repo = free(shout(article(make_repo())))
    with subprocess.Popen(command("mine", repo, "--json", "-j", 1), stdout=subprocess.PIPE) as run:
        first = sparring.Task.model_validate_json(run.stdout.readline())
        run.send_signal(signal.SIGKILL)
    report = mined(repo)
    assert report.tasks[0] == first and len(report.tasks) == 3 and report.made < 3


def test_fixtures_and_data_go_with_the_tests_and_a_name_decides_nothing(make_repo, checkout):
    repo = make_repo().write(
        {
            "shop/latest.py": "def newest(names):\n    return max(names)\n",
            "conftest.py": """
                import pytest

                @pytest.fixture
                def names():
                    return open("tests/data/names.txt").read().split()
                """,
            "tests/data/names.txt": "apple pear",
            "tests/test_latest.py": """
                def test_newest(names):
                    from shop.latest import newest
                    assert newest(names) == "pear"
                """,
        }
    )
    task = only_task(repo.commit())
    assert task.files == ["shop/latest.py"]
    assert not (checkout(task).path / "conftest.py").exists()
    assert sparring.grade(task, task.solution).resolved


def test_a_doctest_is_a_test_region(make_repo):
    module = 'def twice(word):\n    """\n    >>> twice("a")\n    \'aa\'\n{}    """\n    return {}\n'
    repo = make_repo(base={"words.py": module.format("", "word * 2")})
    repo.write({"words.py": module.format("    >>> twice(\" b\")\n    'bb'\n", "word.strip() * 2")}).commit()
    task = only_task(repo)
    assert task.fail_to_pass == ["words.py::words.twice"] and ">>>" not in task.solution.split("\n+", 2)[2]
    assert sparring.grade(task, task.solution).resolved
    assert not sparring.grade(task, "").resolved


def test_a_merge_holds_only_its_own_changes(make_repo):
    repo = make_repo()
    repo.git("switch", "-qc", "topic")
    article(repo).git("switch", "-q", "-")
    free(repo).git("merge", "-q", "--no-ff", "-m", "Merge pull request #7 from someone/topic", "topic")
    by_pull = {task.origin.pull: task for task in mined(repo).tasks}
    assert {number: task.files for number, task in by_pull.items()} == {7: ["shop/text.py"], None: ["shop/cart.py"]}
    assert by_pull[7].origin.description == "Leave the article an out of slugs, as a and the already are"


def test_a_test_that_passes_by_chance_is_in_no_list(make_repo):
    repo = make_repo().append("shop/text.py", "def heads(value):\n    return value < 0.2\n")
    tests = "".join(f"def test_{n}():\n    assert text.heads(random.random())\n" for n in range(20))
    steady = "def test_steady():\n    assert text.heads(0)\n"
    task = only_task(
        repo.write({"tests/test_coin.py": f"import random\nfrom shop import text\n{tests}{steady}"}).commit()
    )
    assert (task.fail_to_pass, task.pass_to_pass) == (["tests/test_coin.py::test_steady"], [])


def test_a_test_that_reads_the_source_makes_no_task(make_repo):
    repo = make_repo().append("shop/text.py", "MAGIC = 1\n")
    test = 'def test_text():\n    assert "MAGIC" in open("shop/text.py").read()\n'
    assert not mined(repo.write({"tests/test_magic.py": test}).commit()).tasks


def test_a_cherry_pick_is_no_second_task(make_repo):
    repo = article(make_repo())
    repo.git("revert", "--no-edit", "HEAD")
    report = mined(article(repo))
    assert len(report.tasks) == 1 and "duplicate" in reasons(report)


def test_filters_and_marks(make_repo):
    repo = free(article(make_repo(), "Fix", date="2026-03-01"), date="2026-06-01")
    assert only_task(repo, until="2026-04-01").files == ["shop/text.py"]
    assert only_task(repo, paths="shop/c*.py", since=datetime(2026, 1, 1, tzinfo=UTC)).files == ["shop/cart.py"]
    assert reasons(mined(repo, max_lines=1)).count("too_large") == 2
    terse, told = sparring.tasks()
    assert list(sparring.tasks(min_words=5)) == list(sparring.tasks(since="2026-04-01")) == [told]
    assert not list(sparring.tasks(min_agreement=1))

    assert cli("mark", terse.id, "It says too little").returncode == 0
    assert list(sparring.tasks()) == [told]
    assert "It says too little" in cli("tasks", "--exceptions").stdout
    assert cli("mark", terse.id, "--clear").returncode == 0
    assert list(sparring.tasks()) == [terse, told]


@pytest.mark.heavy
def test_an_old_commit_gets_the_dependencies_of_its_day(make_repo):
    # MarkupSafe 2.1 of February 2022 took this name away.
    repo = make_repo({"requirements.txt": "markupsafe\n", "shop/__init__.py": "from markupsafe import soft_unicode\n"})
    task = only_task(article(repo, date="2021-06-01"))
    assert sparring.verify(task)[0].ok
    assert sparring.exec(task, ["python", "-c", "import markupsafe as m; print(m.__version__)"]).stdout == b"2.0.1\n"


@pytest.mark.heavy
def test_a_commit_from_before_wheels_gets_what_its_setup_script_declares(make_repo):
    # Today's setuptools refuses this version, and that of the day does not run on Python 3.8.
    facts = "name='shop', version='1.0-x', packages=['shop'], install_requires=['six']"
    setup = f"from setuptools import setup\n\nsetup({facts})\n"
    repo = make_repo({"setup.py": setup, "shop/__init__.py": "import six\n"})
    assert only_task(article(repo, date="2015-06-01")).fail_to_pass == ["tests/test_text.py::test_an"]


def test_a_failure_is_explained_by_the_changes_own_tests(make_repo):
    repo = make_repo({f"tests/test_a{n}.py": "import absent\n" for n in range(4)}).append("shop/text.py", "X = 1\n")
    (loss, *_) = mined(repo.write({"tests/test_x.py": "def test_x():\n    raise KeyError('own')\n"}).commit()).losses
    assert loss.reason == "fails_after" and loss.detail.startswith("tests/test_x.py::test_x")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["nowhere"], "not a folder"),
        (["pypi:sqlparse"], "no history"),
        (["plain"], "no git history"),
        (["repo0"], "None of the 1 changes"),
        (["repo0", "--since", "last week"], "not a date"),
        (["repo0", "--since", "2999-01-01"], "no change to mine"),
        (["repo0", "--pulls", "missing.jsonl"], "missing.jsonl"),
        (["repo0", "--pulls", "github"], "github:OWNER/NAME"),
        (["repo0", "--max-turns", "3"], "--model"),
    ],
)
def test_bad_input_is_named(make_repo, tmp_path, arguments, said):
    make_repo()
    Repo(tmp_path / "plain").write(SHOP)
    done = cli("mine", *arguments, env={"GIT_CEILING_DIRECTORIES": str(tmp_path)})
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
