"""From a source to an environment, with no configuration."""

import base64
import functools
import http.server
import io
import shutil
import tarfile
import threading
import zipfile
from textwrap import dedent

import pytest
from leaks import traces
from repos import SHOP, Repo, cli, records

import sparring
from sparring.config import Recipe
from sparring.environment import interpreters, requirements
from sparring.environment.manifests import Manifests
from sparring.trees import File

IN_SRC = {name.replace("shop/", "src/shop/"): text for name, text in SHOP.items()}
PROJECT = '[project]\nname = "shop"\nversion = "1.0"\n'


def one_task(source, **options):
    (report,) = sparring.forge(source, 1, **options)
    assert report.error is None
    assert sparring.grade(report.tasks[0], report.tasks[0].solution).resolved
    return report.tasks[0]


def snapshot(folder):
    return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def test_the_users_repository_is_only_read_and_its_hooks_never_run(make_repo, tmp_path):
    repo = make_repo()
    repo.git("config", "core.fsmonitor", f"touch {tmp_path}/ran")
    repo.replace("shop/text.py", "Names as", "Uncommitted names as")
    before = snapshot(repo.path)
    task = one_task(repo)
    assert snapshot(repo.path) == before
    assert not (tmp_path / "ran").exists()
    assert "Uncommitted" in sparring.exec(task, ["cat", "shop/text.py"]).output


def test_a_plain_folder_works_without_its_virtual_environment_or_secrets(installed, tmp_path):
    extras = {"env/pyvenv.cfg": "", "env/lib/x.py": "", ".env": "KEY=1", ".gitignore": "*.log", "run.log": ""}
    task = one_task(Repo(tmp_path / "a folder é").write(SHOP | extras))
    assert sparring.exec(task, ["ls", "-A"]).output.split() == [".git", ".gitignore", "shop", "tests"]


def test_a_git_url_can_name_a_revision(make_repo):
    repo = make_repo()
    repo.git("tag", "good")
    repo.write({"shop/cart.py": "syntax error", "shop/text.py": "syntax error"}).commit()
    one_task(f"{repo.path.as_uri()}#good")
    assert "no branch, tag or commit named 'absent'" in str(sparring.forge(f"{repo.path.as_uri()}#absent")[0].error)


def test_a_folder_inside_a_repository_is_a_source(make_repo):
    repo = make_repo(base={f"services/shop/{name}": text for name, text in SHOP.items()})
    assert one_task(repo.path / "services/shop").files[0].startswith("shop/")


def test_a_src_layout_with_its_version_in_git_tags(make_repo):
    pyproject = """
        [build-system]
        requires = ["setuptools", "setuptools-scm"]
        build-backend = "setuptools.build_meta"
        [project]
        name = "shop"
        dynamic = ["version"]
        scripts = { slug = "shop.text:main" }
        [tool.setuptools_scm]
        version_file = "src/shop/_version.py"
        """
    init = (
        "from importlib.metadata import version\nfrom shop._version import __version__\nassert version('shop') == "
        "__version__"
    )
    repo = make_repo({"pyproject.toml": pyproject, "src/shop/__init__.py": init}, base=IN_SRC)
    repo.write({"src/shop/text.py": repo.read("src/shop/text.py") + "\n\ndef main():\n    print('ran')\n"}).commit()
    repo.git("tag", "v2.3")
    script = "cd /; python -c 'import shop; print(shop.__version__, shop.__file__)'; slug; git -C /testbed status -s"
    assert sparring.exec(one_task(repo), ["bash", "-c", script]).output == "2.3 /testbed/src/shop/__init__.py\nran\n"


def test_a_package_may_live_under_another_name_and_its_build_may_edit_it(make_repo):
    setup = """
        from setuptools import setup
        open("lib/__init__.py", "a").write("BUILT = True")
        setup(name="shop", version="1", packages=["shop"], package_dir={"shop": "lib"})
        """
    task = one_task(make_repo({"setup.py": setup}, base={n.replace("shop/", "lib/"): t for n, t in SHOP.items()}))
    assert sparring.exec(task, ["cat", "lib/__init__.py"]).output == ""


def test_a_c_extension_is_built(make_repo):
    files = {
        "setup.py": "from setuptools import *\n"
        "setup(name='shop', version='1', packages=['shop'], ext_modules=[Extension('shop._fast', ['shop/_fast.c'])])",
        "shop/_fast.c": """
            #include <Python.h>
            static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_fast"};
            PyMODINIT_FUNC PyInit__fast(void) { return PyModule_Create(&module); }
            """,
        "shop/__init__.py": "from shop import _fast",
    }
    one_task(make_repo(files))


def test_a_unittest_suite_in_a_file_that_pytest_would_not_find(make_repo):
    one_task(make_repo({"tests.py": SHOP["tests/test_text.py"], "shop/text.py": SHOP["shop/text.py"]}, base={}))


@pytest.mark.heavy
def test_the_oldest_python_that_is_supported(make_repo):
    task = one_task(make_repo({".python-version": f"3.{interpreters.OLDEST}\n"}))
    assert sparring.exec(task, ["python", "-V"]).output.startswith(f"Python 3.{interpreters.OLDEST}.")
    assert sparring.verify(task)[0].ok


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"pyproject.toml": '[dependency-groups]\ntest = ["a", {include-group = "b"}]\nb = ["b"]\ndocs = ["c"]'},
            "a b",
        ),
        (
            {"pyproject.toml": PROJECT + 'optional-dependencies = {tests = ["a", "shop[x]"], x = ["b"], y = ["c"]}'},
            "a b",
        ),
        ({"pyproject.toml": '[dependency-groups]\ndev = ["a", "mypy", "sphinx-rtd", "pytest-randomly"]'}, "a"),
        ({"pyproject.toml": '[tool.poetry.group.test.dependencies]\na = "^1.2"\nb = {version = "*"}'}, "a<2,>=1.2 b"),
        (
            {"requirements/test.txt": "-r base.txt\r\na==1 \\\n --hash=x # why\n-e .", "requirements/base.txt": "b"},
            "a==1 b",
        ),
        ({"test-requirements.txt": "\ufeffa\npytest==4.6", "docs/requirements.txt": "b"}, "a"),
        ({"tox.ini": "[testenv]\ndeps =\n  a\n  py27: b\n  -r{toxinidir}/more.txt", "more.txt": "c"}, "a c"),
        ({"tests/test_it.py": "import yaml, unheard_of\ndef test(mocker): ..."}, "pytest-mock pyyaml"),
    ],
)
def test_test_dependencies_are_found(files, expected):
    manifests = Manifests({name: File(text.encode()) for name, text in files.items()})
    declared = requirements.Declared.from_manifests(manifests)
    assert (
        requirements.choose(manifests, declared, Recipe(), files.get("tests/test_it.py", "")).optional
        == expected.split()
    )


def test_locked_versions_are_used_and_what_cannot_be_had_is_skipped(make_repo):
    lock = '[[package]]\nname = "six"\nversion = "1.16.0"\nsource = { registry = "x" }'
    task = one_task(make_repo({"requirements-test.txt": "six", "uv.lock": lock}))
    assert sparring.exec(task, ["python", "-c", "import six; print(six.__version__)"]).output == "1.16.0\n"
    done = cli("forge", make_repo({"requirements-test.txt": "six\nsix-absent @ file:///absent"}), "-n", 1)
    assert (done.returncode, "could not install six-absent" in done.stderr) == (0, True)


@pytest.fixture
def private_index(tmp_path):
    """An index behind a password, with the shop's source release and a wheel that it depends on."""
    root = tmp_path / "index"
    for name in ("shop", "till"):
        (root / name).mkdir(parents=True)
    with zipfile.ZipFile(root / "till/till-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("till.py", "")
        wheel.writestr("till-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: till\nVersion: 1.0\n")
        wheel.writestr("till-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("till-1.0.dist-info/RECORD", "")
    with tarfile.open(root / "shop/shop-1.0.tar.gz", "w:gz") as archive:
        for name, text in (
            SHOP | {"requirements.txt": "till", "shop/__init__.py": "import till", "../out": ""}
        ).items():
            member, data = tarfile.TarInfo(f"shop-1.0/{name}"), dedent(text).encode()
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers.get("Authorization") == "Basic " + base64.b64encode(b"me:hunter2").decode():
                return super().send_head()
            return self.send_error(401)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=root)) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://me:hunter2@127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_index_settings_reach_the_install_and_nothing_else(private_index, home):
    done = cli("forge", "pypi:shop==1.0", "-n", 1, "--json", env={"PIP_EXTRA_INDEX_URL": private_index})
    (task,) = records(done)
    assert traces(task["id"], ["hunter2"]) == []
    assert not [
        path for path in home.rglob("*") if not path.is_symlink() and path.is_file() and b"hunter2" in path.read_bytes()
    ]


def test_removed_dependencies_come_back_and_tasks_go_only_when_asked(tasks, home):
    (listed,) = records(cli("env", "--json"))
    assert (listed["tasks"], listed["dependency_bytes"] > listed["own_bytes"] > 0) == (6, True)
    cli("env", "remove", listed["id"][:4])
    assert records(cli("env", "--json"))[0]["dependency_bytes"] == 0
    assert sparring.grade(tasks[0], tasks[0].solution).resolved
    cli("env", "remove", listed["id"], "--tasks")
    assert sparring.env() == list(sparring.tasks()) == list((home / "environments").iterdir()) == []


def test_a_store_can_be_moved(tasks, home, tmp_path):
    shutil.move(home, tmp_path / "moved")
    assert sparring.grade(tasks[0].id, tasks[0].solution, home=tmp_path / "moved").resolved


def test_a_sources_own_settings_cannot_open_the_host(make_repo, tmp_path):
    repo = make_repo({"sparring.toml": f'mounts = ["{tmp_path}"]\nenv = {{ FROM = "source" }}'})
    task = one_task(repo)
    assert sparring.exec(task, ["bash", "-c", f"echo $FROM; ls {tmp_path} 2>&-"]).output == "source\n"
