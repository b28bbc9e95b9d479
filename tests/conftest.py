import os
import shutil
from itertools import count

import pytest
from hypothesis import settings
from repos import SHOP, Repo
from scripted import KEY, Server

import sparring

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(scope="session")
def forged(tmp_path_factory):
    """A store with the shop's first tasks. Other stores start as copies of it, which saves installing pytest."""
    folder = tmp_path_factory.mktemp("forged")
    repo = Repo(folder / "shop").write(SHOP).commit()
    (report,) = sparring.forge(repo, 6, home=folder / "home", config=sparring.Config())
    assert report.error is None
    return folder / "home"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has a folder of its own to work in, and a store there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPARRING_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def installed(forged, home):
    """The test's store has pytest's dependencies, and nothing else."""
    shutil.copytree(forged / "dependencies", home / "dependencies", symlinks=True, copy_function=os.link)


@pytest.fixture
def tasks(forged, home, installed):
    """The test's store has the shop's first tasks."""
    shutil.copytree(
        forged, home, ignore=lambda folder, _: ["dependencies"] * (folder == str(forged)), dirs_exist_ok=True
    )
    return list(sparring.tasks())


@pytest.fixture
def make_repo(tmp_path, installed):
    """Builds the shop with some files changed, or with `base={}` another repository."""
    numbers = count()
    return lambda files=None, base=SHOP: Repo(tmp_path / f"repo{next(numbers)}").write(base | (files or {})).commit()


@pytest.fixture
def checkout(tmp_path):
    numbers = count()
    return lambda task: Repo(sparring.checkout(task, tmp_path / f"work{next(numbers)}"))


@pytest.fixture
def server(monkeypatch):
    """A scripted model's server, which the environment points to."""
    with Server() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", running.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield running
