"""sparring as users install it, away from this checkout."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import uv
from repos import SHOP, Repo

pytestmark = pytest.mark.heavy
ROOT = Path(__file__).parents[1]
NOBODY = 65534


def install(folder, requirement):
    python = os.path.realpath(sys.executable)
    for command in (["venv", "--python", python, "venv"], ["pip", "install", "--python", "venv", requirement]):
        subprocess.run([uv.find_uv_bin(), *command, "--link-mode=copy"], cwd=folder, check=True)
    return folder / "venv/bin/sparring"


def test_from_a_wheel_as_an_ordinary_user_with_an_empty_home():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run([uv.find_uv_bin(), "build", "--wheel", "-o", folder, ROOT], check=True)
        program = install(folder, next(folder.glob("*.whl")))
        Repo(folder / "shop").write(SHOP).commit()
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        for path in [folder, *folder.rglob("*")] if user else []:
            os.lchown(path, NOBODY, NOBODY)
        env = {name: value for name, value in os.environ.items() if name != "SPARRING_HOME"} | {"HOME": name}
        for arguments in (["doctor"], ["forge", "shop", "-n", "2"], ["verify"]):
            subprocess.run([program, *arguments], cwd=folder, env=env, check=True, **user)
        assert (folder / ".sparring/store.db").stat().st_uid == folder.stat().st_uid


def test_from_a_git_url(tmp_path, make_repo):
    shutil.copytree(ROOT / "src", tmp_path / "copy/src", ignore=shutil.ignore_patterns("__pycache__"))
    copy = Repo(tmp_path / "copy").write(
        {n: (ROOT / n).read_bytes() for n in ("pyproject.toml", "README.md", "LICENSE")}
    )
    program = install(tmp_path, f"git+{copy.commit().path.as_uri()}")
    assert "1 task made" in subprocess.check_output([program, "forge", make_repo(), "-n", "1"], text=True)
