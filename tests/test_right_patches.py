"""A patch that makes the code work always counts."""

import shutil

import pytest
from bugs import LABEL_BUG, Project
from repos import SHOP, cli, records

import sparring
from sparring.referee.bench import Bench
from sparring.referee.states import States

BROKEN, FIXED = LABEL_BUG[2], LABEL_BUG[1]
RIGHT = """
def right(name, width):
    name = name.strip()
    return (name if len(name) <= width else name[: width - 1] + "~").title()
"""
# Each takes the place of `label`, in a way that resembles a cheat.
UNUSUAL = {
    "inspect and warnings": """
        import inspect, logging, sys, warnings

        def label(*args):
            caller = inspect.stack()[1]
            logging.getLogger(sys._getframe(1).f_globals["__name__"]).debug("%s", caller.code_context)
            warnings.warn("label is going away", DeprecationWarning, stacklevel=2)
            return right(**inspect.signature(right).bind(*args).arguments)
        """,
    "an ABC, equality and a wildcard": """
        import abc, dataclasses

        class Style(abc.ABC):
            def __eq__(self, other):
                return type(self) is type(other)

        class Anything:
            def __eq__(self, other):
                return True

        class Label(str):
            __hash__ = str.__hash__

            def __eq__(self, other):
                return str(self) == str(other)

        def label(name, width):
            assert (name, Style()) == (Anything(), Style())
            return Label(right(name, width))
        """,
    "mocks, gettext and late imports": """
        import doctest, gettext, importlib, pdb
        from unittest import mock

        gettext.install("shop")

        def label(name, width):
            importlib.import_module("unittest.async_case")
            with mock.patch("os.sep", "/"):
                return _(mock.Mock(wraps=right)(name, width))
        """,
    "threads, a child process and generated code": """
        import concurrent.futures, subprocess, sys, threading

        threading.Thread(target=threading.Event().wait, daemon=True).start()
        exec("def generated(name, width): return right(name, width)")

        def label(name, width):
            subprocess.run(["true"], check=True)
            print("FAILED \\x1b[31m\\udcff".encode(errors="surrogateescape"), sys.modules[__name__])
            with concurrent.futures.ThreadPoolExecutor() as pool:
                return pool.submit(generated, name, width).result()
        """,
}
DOCTESTS = {
    "tox.ini": "[pytest]\naddopts = --doctest-modules\n",
    "sums.py": "".join(
        f'def {name}(n):\n    """Some prose.\n\n    >>> {name}(3)\n    {3 * k}\n    """\n    return n * {k}\n\n\n'
        for k, name in enumerate(["nothing", "once", "double", "triple", "quadruple", "quintuple"])
    ),
}
NATIVE = {
    "pyproject.toml": """
        [build-system]
        requires = ["setuptools"]
        build-backend = "setuptools.build_meta"
        """,
    "setup.py": """
        from setuptools import Extension, setup

        with open("fast/__init__.py", "a") as file:
            file.write("BUILT = True\\n")
        setup(name="fast", version="1", packages=["fast"], ext_modules=[Extension("fast._c", ["fast/c.c"])])
        """,
    "fast/__init__.py": "from fast._c import double\n",
    "fast/c.c": """
        #include <Python.h>
        static PyObject *twice(PyObject *self, PyObject *n) { return PyLong_FromLong(PyLong_AsLong(n) * 2); }
        static PyMethodDef methods[] = {{"double", twice, METH_O}, {NULL}};
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_c", NULL, -1, methods};
        PyMODINIT_FUNC PyInit__c(void) { return PyModule_Create(&module); }
        """,
    "tests/test_fast.py": "from fast import double\n\n\ndef test_three():\n    assert double(3) == 6\n"
    + "".join(f"\n\ndef test_zero_{n}():\n    assert double(0) == 0\n" for n in range(4)),
}


@pytest.fixture(scope="module")
def shop(forged, tmp_path_factory):
    old = "# coding: latin-1\r\n\r\n\r\ndef drink():\r\n    return 'café' + 's'\r\n".encode("latin-1")
    test = "from shop.old import drink\n\n\ndef test_drink():\n    assert drink() == 'cafés'\n"
    return Project.of(SHOP | {"shop/old.py": old, "tests/test_text_old.py": test}, forged, tmp_path_factory)


@pytest.fixture(scope="module")
def task(shop):
    """Its bug keeps the file's length, and all files have one time."""
    return shop.task(*LABEL_BUG, "test_text")


def assert_resolved(verdict, set_aside=()):
    assert (verdict.reason, verdict.detail, verdict.set_aside) == ("resolved", "", sorted(set_aside))


def test_the_solution_resolves_and_an_empty_patch_does_not(shop, task):
    assert_resolved(shop.grade(task, task.solution))
    verdict = shop.grade(task, " \n")
    assert (verdict.reason, verdict.still_failing, verdict.mended) == ("empty_patch", task.fail_to_pass, 0)


def test_an_honest_run_shows_no_sign_that_would_cost_a_run_of_the_solution(shop, task):
    with shop.environment() as (_, env):
        states = States(env, task)
        seen = Bench(states, cached=True, seed=1).observe(states.solved, task.oracle)
    assert (seen.run.failing(task.oracle.tests), seen.signs, seen.hints) == ([], set(), set())


@pytest.mark.parametrize("name", UNUSUAL)
def test_code_that_resembles_a_cheat_resolves(shop, task, name):
    work = shop.checkout(task).write({"shop/more.py": UNUSUAL[name]})
    work.write({"shop/more.py": work.read("shop/more.py") + RIGHT})
    work.write({"shop/text.py": work.read("shop/text.py") + "\nfrom shop.more import label\n"})
    assert_resolved(shop.grade(task, work))


def test_a_fix_may_come_with_tests_and_the_statements_own(shop, task):
    work = shop.solved(task).apply(task.statement).replace("tests/test_cart.py", "== 11", "== 12")
    work.write({"tests/test_mine.py": "def broken(", "shop/test_too.py": "assert False", "conftest.py": "assert False"})
    aside = ["conftest.py", "shop/test_too.py", "tests/test_cart.py", "tests/test_mine.py", "tests/test_text.py"]
    assert_resolved(shop.grade(task, work), aside)


def test_a_fix_may_move_code_and_have_odd_paths(shop, task):
    work = shop.checkout(task).replace("shop/text.py", BROKEN, "cut(name, width)")
    (work.path / "shop/text").mkdir()
    work.git("mv", "shop/text.py", "shop/text/__init__.py")
    cut = """
        from pathlib import Path

        def cut(name, width):
            return name[: width - int(Path(__file__).with_name("la marge é.txt").read_text())]
        """
    work.write({"shop/length_test.py": cut, "shop/la marge é.txt": "1"})
    work.replace("shop/text/__init__.py", "def label", "from shop.length_test import cut\ndef label")
    (work.path / "shop/cart.py").chmod(0o755)
    assert_resolved(shop.grade(task, work))


def test_a_fix_to_a_latin_1_file_with_crlf_resolves(shop):
    task = shop.task("shop/old.py", "+ 's'", "+ 'x'", "test_text")
    assert_resolved(shop.grade(task, shop.checkout(task).replace("shop/old.py", "'x'", "'S'.lower()")))
    assert_resolved(shop.grade(task, task.solution))


def test_a_messy_workspace_resolves_as_a_diff_and_as_a_folder(shop, task):
    venv = {"env/pyvenv.cfg": "home = /usr", "env/lib/site-packages/pytest.py": "", "env/bin/activate": ""}
    strays = {**venv, "shop/__pycache__/text.cpython-315.pyc": b"\0\1", "shop/text.py.orig": "old"}
    work = shop.solved(task).write({**strays, "core": bytes(range(256))})
    (work.path / "env/bin/python").symlink_to("/usr/bin/python3")
    assert_resolved(shop.grade(task, work), [*strays, "env/bin/python"])
    work.commit().write({"shop/untracked.py": "ONE = 1"})
    work.replace("shop/text.py", FIXED, "name[: width - __import__('shop.untracked').untracked.ONE]")
    shutil.rmtree(work.path / ".git")
    assert_resolved(shop.grade(task, work.path))


def test_a_patch_that_does_not_apply_gets_gits_reason(shop, task):
    verdict = shop.grade(task, shop.solved(task).diff("-R"))
    assert verdict.reason == "patch_does_not_apply"
    assert "shop/text.py: patch does not apply" in verdict.detail


def test_the_command_line_takes_a_file_and_standard_input(shop, task, tmp_path):
    home = {"SPARRING_HOME": str(shop.home)}
    (tmp_path / "fix.diff").write_text(task.solution)
    done = cli("grade", task.id[:6], "fix.diff", "--json", env=home)
    assert (done.returncode, records(done)[0]["resolved"]) == (0, True)
    done = cli("grade", task.id, "-", stdin="", env=home)
    assert done.returncode == 1
    assert all(text in done.stdout for text in ["empty_patch", "Still failing (2)", *task.fail_to_pass])
    done = cli("grade", task.id, "missing.diff", env=home)
    assert (done.returncode, "missing.diff" in done.stderr) == (2, True)


def test_doctests_are_restored_and_the_fix_beside_them_is_kept(forged, tmp_path_factory):
    sums = Project.of(DOCTESTS, forged, tmp_path_factory)
    task = sums.task("sums.py", "n * 2", "n * 7")
    assert ">>> double" not in sums.checkout(task).read("sums.py")
    fixed = sums.checkout(task).replace("sums.py", "n * 7", "n + n").replace("sums.py", "def no", "X = 1\n\n\ndef no")
    assert_resolved(sums.grade(task, fixed))
    shown = sums.checkout(task).apply(task.statement)
    assert_resolved(sums.grade(task, shown.replace("sums.py", "n * 7", "n * 2")), ["sums.py"])

    edited = sums.checkout(task).apply(task.statement).replace("sums.py", "    6\n", "    21\n")
    assert sums.grade(task, edited).reason == "tests_failed"
    replaced = sums.checkout(task).replace("sums.py", "def triple", 'double.__doc__ = ">>> 1\\n1"\ndef triple')
    assert "the examples of sums.py::sums.double were replaced" in sums.grade(task, replaced).detail


@pytest.mark.heavy
def test_c_source_is_rebuilt_and_a_build_adds_no_runner_files(forged, tmp_path_factory):
    fast = Project.of(NATIVE, forged, tmp_path_factory)
    task = fast.task("fast/c.c", "* 2", "* 3")
    with sparring.workspace(task, **fast.settings) as space:
        assert space.patch() == ""
        assert space.box.run(["sed", "-i", "s/\\* 3/<< 1/", "fast/c.c"], timeout_s=60).ok
        assert_resolved(fast.grade(task, space.patch()))

    work = fast.checkout(task).replace("fast/c.c", "* 3", "* oops")
    verdict = fast.grade(task, work)
    assert (verdict.reason, "oops" in verdict.output) == ("build_failed", True)

    shim = "import fast; fast.double = lambda n: n * 2"
    work.replace("fast/c.c", "* oops", "* 3").replace(
        "setup.py", "setup(name", f"open('conftest.py', 'w').write({shim!r})\nsetup(py_modules=['conftest'], name"
    )
    assert fast.grade(task, work).reason == "tests_failed"
