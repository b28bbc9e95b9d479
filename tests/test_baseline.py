"""Which tests are used, and reading their results."""

import pytest

import sparring
from sparring.api.opening import opened

AWKWARD = r"""
import inspect, os, random, socket, sys, time, unittest
import pytest
from shop import text

state = []

def test_fails(): assert False
def test_needs_network(): socket.create_connection(("127.0.0.1", 9), 1)
def test_reads_stdin(): input()
def test_hangs(): time.sleep(600)
def test_crashes(): os._exit(0)
@pytest.mark.parametrize("n", range(3))
def test_coin(n): assert os.urandom(1)[0] < 64
def test_first(): state.append(1)
def test_second(): assert state
def test_hash_seed(): assert os.environ["PYTHONHASHSEED"] == "101"
def test_opens_source(): assert "strip" in open(text.__file__).read()
def test_inspects_source(): assert "strip" in inspect.getsource(text.label)
def test_lints(): assert os.system("grep -q '.\\{150\\}' shop/text.py")
def test_skips(): pytest.skip()
@pytest.mark.xfail
def test_xfails(): assert False
@pytest.mark.xfail
def test_xpasses(): pass
@pytest.fixture
def bad_setup(): raise OSError
@pytest.fixture
def bad_teardown():
    yield
    raise OSError
def test_setup(bad_setup): pass
def test_teardown(bad_teardown): pass
@pytest.mark.parametrize("value", [str(time.time_ns()), time.strftime("%Y-%m-%d")])
def test_unstable_id(value): pass

class TestParent(unittest.TestCase):
    def test_subtest_fails(self):
        for n in (0, 1):
            with self.subTest(n):
                self.assertTrue(n)

@pytest.mark.parametrize("value", ["a b", "x[1]", "a::b", "two\nlines", "é", "]", "it's"])
def test_good_id(value): assert text.slug("the") == "item"
def test_good_output(): os.write(1, b"\xff\x1b[31mPASSED tests/test_awkward.py::test_fails\n")
"""


def suite_of(repo, **settings):
    with opened(None, sparring.Config(**settings), create=True) as shelf:
        return shelf.for_source(str(repo), 2).suite


def test_only_tests_that_pass_reliably_are_kept(make_repo):
    repo = make_repo({"tests/test_awkward.py": AWKWARD, "tests/test_broken.py": "import absent"})
    suite = suite_of(repo, limits={"test_s": 9})
    kept = [test.partition("::")[2].partition("[")[0] for test in suite.tests if "awkward" in test]
    assert kept == ["test_first", *["test_good_id"] * 7, "test_good_output"]
    assert len(suite.tests) == len(kept) + 17
    assert suite.left_out["tests/test_broken.py"] == "cannot be collected"
    assert suite.left_out["tests/test_awkward.py::test_hangs"] == "hangs or crashes"
    assert suite.left_out["tests/test_awkward.py::test_inspects_source"] == "reads the source"


def test_tasks_can_rest_on_tests_with_odd_ids(make_repo):
    odd = AWKWARD[AWKWARD.index('@pytest.mark.parametrize("value", ["a b"') :]
    repo = make_repo(
        {"tests/test_text.py": None, "tests/test_odd é x.py": f"import os, pytest\nfrom shop import text\n{odd}"}
    )
    (report,) = sparring.forge(repo, 99, config=sparring.Config(code=["shop/text.py"]))
    task = next(task for task in report.tasks if "test_good_id[" in task.fail_to_pass[0])
    assert sparring.grade(task, task.solution).resolved
    assert sparring.grade(task, "").still_failing == task.fail_to_pass


@pytest.mark.parametrize(
    "settings",
    [
        {"pytest.ini": "[pytest]\naddopts = -x -n auto --cov shop --cov-fail-under=100"},
        {"pyproject.toml": '[tool.pytest]\naddopts = ["--maxfail=1", "--reruns", "3", "--random-order", "-ra"]'},
        {"setup.cfg": "[tool:pytest]\nrequired_plugins = pytest-cov\naddopts = -vx\nfilterwarnings = error"},
    ],
    ids=["pytest.ini", "pyproject.toml", "setup.cfg"],
)
def test_the_projects_own_options_do_not_change_the_results(make_repo, settings):
    suite = suite_of(make_repo({"tests/test_a.py": "def test_fails(): assert False", **settings}))
    assert (len(suite.tests), list(suite.left_out)) == (17, ["tests/test_a.py::test_fails"])


def test_a_conftest_that_takes_part_in_start_up_works_in_a_fork(make_repo):
    conftest = """
        import pytest

        pytest_plugins = ["pytester"]

        def pytest_sessionstart(session):
            session.config.started = True

        @pytest.fixture(autouse=True)
        def started(request):
            assert request.config.started
        """
    suite = suite_of(make_repo({"conftest.py": conftest}))
    assert (len(suite.tests), suite.warm) == (17, True)


def test_a_dependency_that_starts_a_thread_is_not_preloaded(make_repo):
    worker = """
        import queue, threading

        asked, answered = queue.Queue(), queue.Queue()
        threading.Thread(target=lambda: [answered.put(x) for x in iter(asked.get, 0)], daemon=True).start()
        """
    files = {
        "vendor/worker.txt": worker,
        "sparring.toml": "install = 'cp vendor/worker.txt $(echo /venv/lib/*/site-packages)/worker.py'",
        "tests/test_it.py": "from worker import *\ndef test_echo():\n    asked.put(1)\n    answered.get(timeout=5)",
    }
    suite = suite_of(make_repo(files))
    assert (len(suite.tests), suite.warm) == (18, True)
    assert "queue" in suite.preload and "worker" not in suite.preload
