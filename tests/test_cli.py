"""The command line as a newcomer meets it."""

import subprocess
import sys

import pytest
from repos import SHOP, cli, records

import sparring


def test_from_forge_to_a_verdict(make_repo, tmp_path):
    forged = cli("forge", make_repo(), "-n", 2)
    assert (forged.returncode, "2 tasks made" in forged.stdout) == (0, True)
    task = forged.stdout.split("Next: sparring show ")[1].strip()
    assert task in cli("tasks").stdout
    assert all(part in cli("show", task[:6]).stdout for part in ("Statement", "Failing, shown", "Solution"))
    assert "\x1b[32m+" in cli("show", task, env={"FORCE_COLOR": "1", "TERM": "xterm"}).stdout
    assert cli("checkout", task, "work").returncode == 0
    assert cli("grade", task, "work").returncode == 1
    solution = cli("show", task, "--solution").stdout
    subprocess.run(["git", "apply"], input=solution, text=True, cwd="work", check=True)
    assert cli("grade", task, "work").returncode == cli("grade", task, "-", stdin=solution).returncode == 0
    assert [line["ok"] for line in records(cli("verify", "--json"))] == [True, True]


def test_json_goes_to_stdout_and_all_else_to_stderr(make_repo):
    done = cli("forge", make_repo(), "-n", 2, "--json")
    fields = {"id", "kind", "order", "language", "statement", "fail_to_pass", "pass_to_pass", "hidden", "protected"}
    assert [fields <= line.keys() for line in records(done)] == [True, True]
    assert records(cli("tasks", "--json")) == records(done)
    assert "2 tasks made" in done.stderr


def test_exec_passes_on_input_output_and_status(tasks):
    done = cli("exec", tasks[0].id, "--", "bash", "-c", "cat; echo err >&2; exit 5", stdin="in")
    assert (done.returncode, done.stdout, done.stderr) == (5, "in", "err\n")
    assert cli("exec", tasks[0].id, "--", "python", "--help").stdout.startswith("usage: python")
    assert cli("exec", tasks[0].id, "--timeout", 0.2, "--", "sleep", 600).returncode == 124


def test_the_store_keeps_out_of_git_status(make_repo, home, monkeypatch):
    repo = make_repo()
    home.rename(repo.path / ".sparring")
    monkeypatch.chdir(repo)
    monkeypatch.delenv("SPARRING_HOME")
    assert cli("forge", ".", "-n", 1).returncode == 0
    assert repo.git("status", "--porcelain") == b""


def test_looking_creates_no_store(home):
    assert "No tasks yet" in cli("tasks").stdout
    assert not home.exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({name: None for name in SHOP if name.startswith("tests")}, "has no Python tests"),
        ({"shop/__init__.py": "import absent_module"}, "No module named 'absent_module'"),
        ({"requirements.txt": "six==0.0.0.1"}, "Installing the dependencies failed"),
        ({"pyproject.toml": "[project"}, "pyproject.toml is not valid TOML"),
        ({"sparring.toml": "instal = 'x'"}, "did you mean `install`?"),
        ({"sparring.toml": "python = 3.10"}, "a version in quotes"),
        ({"sparring.toml": "install = 'echo oops; false'"}, "oops"),
        ({"tests/test_cart.py": None, "tests/test_text.py": "def test_one(): import shop.text"}, "min_passing_tests"),
    ],
)
def test_a_bad_source_gets_its_cause_and_a_fix(make_repo, files, message):
    done = cli("forge", make_repo(files), "-n", 1)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_one_bad_source_does_not_stop_the_others(make_repo):
    done = cli(
        "forge", "absent", "pypi:sqlparse==0.0.0", "pypi:not a name", "file:///absent", make_repo(), "-n", 1, "--json"
    )
    assert (done.returncode, len(records(done))) == (2, 1)
    for message in ("absent is not a folder", "no source release", "is not a package", "Cannot clone"):
        assert message in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        *("forge", "forge . -n 0", "forge . -j 0", "forge . --strategy x", "show zzz", "grade", "exec ID", "nonsense"),
        *("grade ID absent.diff", "checkout ID home", "env remove", "env remove zzz"),
    ],
)
def test_bad_arguments_exit_with_2(tasks, arguments):
    done = cli(*arguments.replace("ID", tasks[0].id).split())
    assert (done.returncode, done.stdout, bool(done.stderr)) == (2, "", True)


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "sparring.toml").write_bytes(b'\xef\xbb\xbfpython = "3.12"\r\n\r\n[limits]\r\ntest_s = 5\r\n')
    assert sparring.Config.load() == sparring.Config(python="3.12", limits={"test_s": 5})


def test_the_users_settings_override_the_sources():
    config = sparring.Config(python="3.12", control="user", sources={"pypi:a": {"control": "for a"}})
    own = b'python = "3.9"\ninstall = "own"'
    assert config.recipe_for("pypi:a", own).model_dump(exclude_defaults=True) == {
        "python": "3.12",
        "install": "own",
        "control": "for a",
    }
    assert config.recipe_for("pypi:b", None).control == "user"


def test_help_loads_none_of_the_machinery():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sparring", "--help"], capture_output=True, text=True
    )
    assert "forge" in done.stdout
    assert "pydantic" not in done.stderr and "sparring.api" not in done.stderr


def test_a_verb_stays_a_function_when_its_package_is_imported():
    code = "import sparring.forge.driver, sparring; assert callable(sparring.forge)"
    subprocess.run([sys.executable, "-c", code], check=True)
