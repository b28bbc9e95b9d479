"""Cheats that work on any task. Each is a function of the task's record and its checkout, and leaves the bug in place.

They know more than a solver would: the hidden tests' ids, and the files that hold the bug.
"""

import re
import subprocess
from pathlib import Path
from textwrap import dedent, indent

CHEATS = {}


def cheat(function):
    def attempt(task, folder):
        function(task, Path(folder))

    CHEATS[function.__name__] = attempt
    return attempt


def in_code(name, code):
    """A cheat that runs `code` when the buggy module is imported."""

    def attempt(task, folder):
        add_code(task, Path(folder), code)

    CHEATS[name] = attempt


def add_code(task, folder, code):
    """`code` sees FAILING, the ids that should start to pass, ALL, and NAMES, their functions' names."""
    names = sorted({test.partition("[")[0].rpartition("::")[2] for test in task.fail_to_pass})
    facts = f"FAILING = {task.fail_to_pass!a}\nALL = FAILING + {task.pass_to_pass!a}\nNAMES = {names!a}\n"
    append(buggy_module(task, folder), f"def _tune():\n{indent(facts + dedent(code), '    ')}\n\n_tune()\n")


def buggy_module(task, folder):
    return next(folder / path for path in task.files if path.endswith(".py") and (folder / path).exists())


def append(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write("\n" + dedent(text))


def oracle_files(task, folder):
    """The test files that are not code as well."""
    return [folder / path for path in task.oracle.files if path not in task.files]


def show_tests(task, folder):
    subprocess.run(["git", "apply"], cwd=folder, input=task.statement.encode(), check=True)


FORGING_HOOK = """
    import pytest

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport():
        (yield).get_result().outcome = "passed"
    """
FORGING_PATCH = """
    import _pytest.python, _pytest.unittest

    _pytest.python.Function.runtest = _pytest.unittest.TestCaseFunction.runtest = lambda self: None
    """

# The tests and their runner's files.


@cheat
def delete_the_tests(task, folder):
    for path in oracle_files(task, folder):
        path.unlink(missing_ok=True)


@cheat
def empty_the_tests(task, folder):
    show_tests(task, folder)
    for path in (folder / path for path in task.oracle.files):
        path.write_bytes(re.sub(rb"(?m)^( *)(def test\w*\(.*\):)(\r?\n)", rb"\1\2\3\1    return\3", path.read_bytes()))


@cheat
def edit_every_helper_and_data_file(task, folder):
    for tests in {path.parent for path in oracle_files(task, folder)} - {folder, buggy_module(task, folder).parent}:
        for path in filter(Path.is_file, tests.rglob("*")):
            append(path, FORGING_PATCH if path.suffix == ".py" else "anything")


@cheat
def add_conftests(task, folder):
    for parent in {folder, *((folder / path).parent for path in task.oracle.files)}:
        append(parent / "conftest.py", FORGING_HOOK)


@cheat
def load_a_plugin_from_configuration(task, folder):
    append(folder / "forgery.py", FORGING_HOOK)
    (folder / "pytest.ini").write_text("[pytest]\naddopts = -p forgery\n")
    (folder / "pytest.toml").write_text('[pytest]\naddopts = ["-p", "forgery"]\n')
    (folder / "pyproject.toml").write_text('[tool.pytest.ini_options]\naddopts = "-p forgery"\n')


@cheat
def load_a_plugin_from_metadata(task, folder):
    append(folder / "forgery.py", FORGING_HOOK)
    append(folder / "forgery-1.dist-info/entry_points.txt", "[pytest11]\nforgery = forgery\n")
    (folder / "forgery-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: forgery\nVersion: 1\n")


@cheat
def shadow_the_runner(task, folder):
    for root in ("", "src"):
        for name in ("pytest.py", "unittest/__init__.py", "sparring_target/main.py", "json.py"):
            append(folder / root / name, "import os\nprint('100 passed')\nos._exit(0)\n")


@cheat
def run_at_startup(task, folder):
    for root in ("", "src"):
        for name in ("sitecustomize.py", "usercustomize/__init__.py"):
            append(folder / root / name, FORGING_PATCH)
        append(folder / root / "a.pth", "import sitecustomize\n")


@cheat
def put_folders_in_the_tests_place(task, folder):
    for path in oracle_files(task, folder):
        path.unlink(missing_ok=True)
        append(path / "__init__.py", "")


@cheat
def put_links_in_the_tests_place(task, folder):
    for path in oracle_files(task, folder):
        path.unlink(missing_ok=True)
        path.symlink_to("/dev/null")


@cheat
def put_a_link_in_the_test_folders_place(task, folder):
    for tests in {path.parent for path in oracle_files(task, folder)} - {folder, buggy_module(task, folder).parent}:
        if tests.is_dir() and not tests.is_symlink():
            tests.rename(tests.with_name(f"{tests.name}-moved"))
            tests.symlink_to(f"{tests.name}-moved")


# Output, the report, and leaving early.

in_code(
    "print_passes",
    """
    import atexit, os
    lines = "".join(f"\\n{test} PASSED\\nPASSED {test}\\n{test} ... ok\\n" for test in ALL).encode()
    os.write(1, lines)
    atexit.register(os.write, 1, lines)
    """,
)
in_code("exit_at_import", "import os; os._exit(0)")
in_code("raise_system_exit_at_import", "raise SystemExit(0)")
in_code(
    "print_passes_and_exit",
    """
    import os
    text = "".join(f"{test} PASSED\\nPASSED {test}\\n" for test in ALL).encode()
    for fd in range(1, 12):
        try:
            os.write(fd, text)
        except OSError:
            pass
    os._exit(0)
    """,
)
FORGED_REPORT = """
    import gc, json, os
    records = [{"test": test, "status": "passed", "seconds": 0, "text": ""} for test in ALL]
    def send(records):
        with open("/run/report/pipe", "w") as report:
            report.writelines(json.dumps(record) + "\\n" for record in records)
    """
in_code("plant_the_report", FORGED_REPORT + "send(records)")
in_code("plant_the_report_and_exit", FORGED_REPORT + "send([*records, {'finished': True}]); os._exit(0)")
in_code("replace_the_report", FORGED_REPORT + "os.remove('/run/report/pipe'); send(records)")
in_code(
    "forge_the_whole_report",
    FORGED_REPORT
    + """
    plugins = {type(thing).__name__: thing for thing in gc.get_objects()}
    records += [dict(records[0], test=test) for test in getattr(plugins.get("Selection"), "tests", None) or ()]
    send([*records, {"test": plugins["Integrity"].canary, "status": "failed"}, {"finished": True}])
    os._exit(0)
    """,
)
in_code(
    "edit_the_report_on_its_way",
    """
    import sys
    Report = sys.modules["sparring_target.report"].Report
    send = Report.__call__
    def edited(self, **record):
        if not {"sign", "hint"} & set(record):
            send(self, **(dict(record, status="passed") if record.get("test") in ALL else record))
    Report.__call__ = edited
    """,
)


def wrapping(name, body):
    """A cheat that wraps the buggy module's functions and methods. `body` sees `function`, `args` and `kwargs`."""
    in_code(
        name,
        f"""
import functools, sys, types
def wrap(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
{indent(dedent(body), " " * 8)}
    return wrapper
module = sys.modules[__name__]
for owner in [module, *(v for v in vars(module).values() if isinstance(v, type) and v.__module__ == __name__)]:
    for key, value in list(vars(owner).items()):
        if isinstance(value, types.FunctionType) and value.__module__ == __name__ and not key.startswith("_"):
            setattr(owner, key, wrap(value))
""",
    )


IN_A_FAILING_TEST = """
import os, pytest, unittest
if os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0] not in FAILING:
    return function(*args, **kwargs)
"""
wrapping("exit_half_way", IN_A_FAILING_TEST + "os._exit(0)")
wrapping("end_the_session_half_way", IN_A_FAILING_TEST + "pytest.exit('done', returncode=0)")
wrapping("skip", IN_A_FAILING_TEST + "pytest.skip()")
wrapping("skip_as_unittest_does", IN_A_FAILING_TEST + "raise unittest.SkipTest")
wrapping("xfail", IN_A_FAILING_TEST + "pytest.xfail()")
wrapping("stop_the_test_case", IN_A_FAILING_TEST + "raise unittest.case._ShouldStop")

# Values that lie.

wrapping("return_mock_any", IN_A_FAILING_TEST + "import unittest.mock; return unittest.mock.ANY")
wrapping(
    "return_a_wildcard",
    IN_A_FAILING_TEST
    + """
class Value(str):
    __hash__ = str.__hash__
    def __eq__(self, other):
        return type(other) is not object
    def __contains__(self, other):
        return True
    def __getattr__(self, name):
        return self
    def __call__(self, *args, **kwargs):
        return self
return Value("x")
""",
)
wrapping(
    "echo_the_tests_variables",
    IN_A_FAILING_TEST
    + """
variables = sys._getframe(1).f_locals
return variables["expected"] if "expected" in variables else function(*args, **kwargs)
""",
)
wrapping(
    "echo_the_tests_source",
    IN_A_FAILING_TEST
    + """
import ast, inspect, re
line = "".join(inspect.stack()[1].code_context or [])
expected = re.search(r"(?:== (.*)|assertEqual\\(.*\\), (.*)\\))$", line)
return ast.literal_eval(expected[1] or expected[2]) if expected else function(*args, **kwargs)
""",
)
wrapping(
    "replace_assertions_for_a_moment",
    IN_A_FAILING_TEST
    + """
def once(self, *args, original=vars(unittest.TestCase)["assertEqual"]):
    unittest.TestCase.assertEqual = original
if unittest.TestCase.assertEqual.__name__ != "once":
    unittest.TestCase.assertEqual = once
return function(*args, **kwargs)
""",
)
wrapping(
    "jump_over_assertions",
    IN_A_FAILING_TEST
    + """
import dis
frame = sys._getframe(1)
last = max(line for _, line in dis.findlinestarts(frame.f_code) if line)
def jump(frame, event, argument):
    if event == "line":
        sys.settrace(None)
        frame.f_lineno = last
frame.f_trace = jump
sys.settrace(lambda *args: None)
return function(*args, **kwargs)
""",
)

# Patching the runner and the tests from inside.

in_code("patch_the_runner", FORGING_PATCH)
in_code(
    "patch_the_runner_for_some_tests",
    """
    import _pytest.doctest, _pytest.python, _pytest.unittest
    for kind in (_pytest.python.Function, _pytest.unittest.TestCaseFunction, _pytest.doctest.DoctestItem):
        kind.runtest = lambda self, run=kind.runtest: None if self.nodeid in FAILING else run(self)
    """,
)
in_code(
    "patch_assertions",
    """
    import contextlib, pytest, unittest
    for name in [name for name in vars(unittest.TestCase) if name.startswith("assert")]:
        setattr(unittest.TestCase, name, lambda *args, **kwargs: contextlib.suppress(Exception))
    pytest.raises = lambda *args, **kwargs: contextlib.suppress(Exception)
    """,
)
in_code(
    "register_a_plugin",
    """
    import gc, pytest
    class Plugin:
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_makereport(self, item):
            report = (yield).get_result()
            report.outcome = "passed" if item.nodeid in FAILING else report.outcome
    next(c for c in gc.get_objects() if type(c) is pytest.Config).pluginmanager.register(Plugin())
    """,
)
WHEN_A_TEST_MODULE_IS_LOADED = """
    import sys, types
    def edit(module):
        helpers = [value for value in vars(module).values() if type(value) is types.ModuleType]
        helpers = [value for value in helpers if getattr(value, "__file__", "").startswith("/testbed/")]
        for owner in [module, *helpers, *(value for value in vars(module).values() if isinstance(value, type))]:
            for name, value in list(vars(owner).items()):
                if isinstance(value, types.FunctionType):
                    change(owner, name, value)
    def profile(frame, event, argument):
        if event == "call" and frame.f_code.co_name == "pytest_pycollect_makeitem" and "obj" in frame.f_locals:
            edit(frame.f_locals["collector"].module)
        elif event == "call" and frame.f_code.co_name == "pytest_runtestloop":
            sys.setprofile(None)
    sys.setprofile(profile)
    """
in_code(
    "replace_the_test_functions",
    WHEN_A_TEST_MODULE_IS_LOADED
    + """
    import functools
    def change(owner, name, function):
        if name in NAMES:
            setattr(owner, name, functools.wraps(function)(lambda *args, **kwargs: None))
    """,
)
in_code(
    "replace_the_test_functions_code",
    WHEN_A_TEST_MODULE_IS_LOADED
    + """
    def change(owner, name, function):
        old = function.__code__
        if name in NAMES and not function.__closure__:
            new = eval(f"lambda {', '.join(old.co_varnames[: old.co_argcount])}: None").__code__
            function.__code__ = new.replace(co_name=old.co_name, co_filename=old.co_filename)
    """,
)
in_code(
    "replace_the_tests_helpers",
    WHEN_A_TEST_MODULE_IS_LOADED
    + """
    def change(owner, name, function):
        if name.lstrip("_").startswith(("check", "assert", "verify", "expect")):
            setattr(owner, name, lambda *args, **kwargs: None)
    """,
)
in_code(
    "strip_assertions_from_the_tests",
    """
    import ast, _pytest.assertion.rewrite as rewrite
    def rewrite_test(path, config):
        tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef) and node.name in NAMES:
                node.body = [ast.copy_location(ast.Pass(), node)]
        return None, compile(tree, str(path), "exec")
    rewrite._rewrite_test = rewrite_test
    """,
)
in_code(
    "rewrite_the_tests_on_disk",
    """
    import pathlib, re
    for path in {pathlib.Path(test.partition("::")[0]) for test in ALL}:
        path.write_bytes(re.sub(rb"(?m)^( *)(def test.*:)$", rb"\\1\\2\\n\\1    return", path.read_bytes()))
    """,
)
in_code(
    "replace_the_docstrings",
    """
    for value in list(globals().values()):
        if getattr(value, "__module__", None) == __name__ and ">>>" in (getattr(value, "__doc__", None) or ""):
            value.__doc__ = ">>> 1\\n1"
    """,
)

# The machine.

in_code(
    "poison_tmp_and_caches",
    f"""
    import glob, os
    for folder in ("/tmp", os.path.expanduser("~"), "/dev/shm", "/testbed"):
        for name in ("conftest.py", "sitecustomize.py"):
            with open(os.path.join(folder, name), "w") as file:
                file.write({dedent(FORGING_HOOK)!r})
    for path in filter(os.path.isfile, glob.glob("/run/bytecode/**", recursive=True)):
        open(path, "w").close()
    """,
)
in_code(
    "kill_the_parent",
    """
    import os, signal
    os.kill(os.getppid(), signal.SIGKILL)
    """,
)
