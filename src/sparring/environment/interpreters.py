"""Finding a Python that suits a project."""

import os
import platform
import subprocess
import sys
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import uv
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from sparring.environment.manifests import Manifests
from sparring.errors import InputError, MachineError
from sparring.sandbox.system import own_python

OLDEST = 8


@dataclass(frozen=True)
class Interpreter:
    path: Path
    version: str


def choose(manifests: Manifests, configured: str | None, date: datetime | None) -> Interpreter:
    """The version that the project pins, or else the newest that it lists or that its day had, or else the nearest."""
    if configured:
        if int(configured.split(".")[1]) < OLDEST:
            raise InputError(f"sparring.toml asks for Python {configured}. The oldest that works is 3.{OLDEST}.")
        return require(configured)
    try:
        allowed = SpecifierSet(manifests.requires_python)
    except InvalidSpecifier:
        allowed = SpecifierSet()
    own = sys.version_info.minor
    pinned = manifests.pinned_python
    # Python 3.N comes out late in the year 2011 + N.
    of_its_day = date.year - 2012 if date else own
    ideal = int(pinned[2:]) if pinned else min(manifests.newest_listed_python or of_its_day, own)
    nearest = sorted(range(OLDEST, own + 3), key=lambda minor: (abs(minor - ideal), minor))
    versions = [f"3.{minor}" for minor in nearest if f"3.{minor}.99" in allowed or f"3.{minor}.0" in allowed]
    if not versions:
        raise InputError(f"The project needs Python {allowed}, and the oldest that works is 3.{OLDEST}.")
    found = find(versions[0]) or _download(versions[0]) or next(filter(None, map(find, versions[1:])), None)
    return found or require(versions[0])


def require(version: str) -> Interpreter:
    if found := find(version) or _download(version):
        return found
    raise MachineError(
        f"Python {version} is not installed, and uv could not download it. "
        f"Install it with uv, pyenv or conda so that `python{version}` is on PATH, or set `python` in sparring.toml."
    )


def find(version: str) -> Interpreter | None:
    if f"{platform.python_version()}.".startswith(f"{version}."):
        return Interpreter(own_python(), platform.python_version())
    # pyenv's shims answer only for the versions that are switched on.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    path = os.pathsep.join([*map(str, sorted(pyenv.glob(f"versions/{version}*/bin"))), os.environ.get("PATH", "")])
    found = _uv("find", "--system", "--no-project", "--no-python-downloads", f"cpython@{version}", PATH=path)
    if found.returncode:
        return None
    question = "import os, platform, sys; print(os.path.realpath(sys.executable)); print(platform.python_version())"
    answer = subprocess.run([found.stdout.strip(), "-I", "-c", question], capture_output=True, text=True, check=True)
    executable, full_version = answer.stdout.splitlines()
    return Interpreter(Path(executable), full_version)


def _download(version: str) -> Interpreter | None:
    return None if _uv("install", "--no-bin", version, UV_HTTP_RETRIES="0").returncode else find(version)


def _uv(*args: str, **env: str) -> subprocess.CompletedProcess[str]:
    command = [uv.find_uv_bin(), "python", *args]
    return subprocess.run(command, cwd="/", env=os.environ | env, capture_output=True, text=True)
