"""Virtual environments of third-party code. Installing one is the only step that has the network."""

import errno
import json
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

import uv

from sparring.config import MB, Config
from sparring.environment.index import IndexSettings, without_credentials
from sparring.environment.interpreters import Interpreter
from sparring.environment.log import Log
from sparring.environment.requirements import Wanted
from sparring.errors import InputError, MachineError, some
from sparring.locks import locked
from sparring.progress import Progress
from sparring.records import Dependencies
from sparring.sandbox import Mount, Result, Sandbox, Spec, open_sandbox, system
from sparring.sandbox.client import SYSTEM_PATH
from sparring.trees import File, Files, digest, short_hash

VENV = "/venv"
PROJECT = "/run/project"
TOOLS = "/run/tools"
VENV_ENV = {"PATH": f"{VENV}/bin:{PROJECT}/bin:{SYSTEM_PATH}", "VIRTUAL_ENV": VENV, "PYTHONDONTWRITEBYTECODE": "1"}
_OUTAGE = re.compile(r"dns error|error sending request|operation timed out|Connection refused|tcp connect error")
# pytest 7 and its dependencies.
_RUNNER = ("pytest", "pluggy", "iniconfig", "tomli", "py", "packaging", "attrs")
# Before these dates, our runner does not work, and no wheel can be built with Python 3.8.
_EARLIEST = dict.fromkeys(_RUNNER, date(2022, 3, 1)) | dict.fromkeys(("setuptools", "wheel"), date(2020, 1, 1))
# The workspace goes on the path after the dependencies, so that it cannot shadow them. A solver has no tools, and
# Python 3.15 warns of a plain line that names a missing folder.
_FINISH = f"""rm -rf {VENV}/.cache; chmod -R u+rwX {VENV}; cd {VENV}/lib/python3*/site-packages
printf 'import site; site.addsitedir("%s")\\n' {TOOLS} {PROJECT}/site > ~/pth; mv ~/pth zz_workspace.pth"""


def folder_of(home: Path, dependencies: Dependencies) -> Path:
    return home / "dependencies" / dependencies.key


def remove(home: Path, unwanted: list[Dependencies]) -> None:
    for each in unwanted:
        with locked(home, each.key):
            folder_of(home, each).with_suffix(".json").unlink(missing_ok=True)
            shutil.rmtree(folder_of(home, each), ignore_errors=True)


def python_spec(interpreter: Path, venv: Mount, config: Config) -> tuple[list[Mount], list[str]]:
    """The mounts and masks of a sandbox that runs this interpreter."""
    extra = [Mount(path.expanduser(), str(path.expanduser())) for path in config.mounts]
    if missing := [str(mount.source) for mount in extra if not mount.source.is_absolute() or not mount.source.exists()]:
        raise InputError(f"`mounts` in sparring.toml needs absolute paths that exist, unlike {some(missing)}.")
    return [*system.python_mounts(interpreter), *extra, venv], system.package_folders(interpreter)


@dataclass(frozen=True)
class Installer:
    home: Path
    interpreter: Interpreter
    config: Config
    log: Log
    progress: Progress
    as_of: date | None = None
    """Nothing that was published later is installed, but for what our runner and the build need."""
    credentials: bool = True
    """Whether a script gets those of the index."""

    def install(
        self, wanted: Wanted, project: str | None = None, script: str | None = None, tree: Files | None = None
    ) -> Dependencies:
        """Install requirements, then run `script` in `tree`. `project` itself is never installed."""
        asked = [wanted.required, wanted.optional, wanted.constraints, project, script and [script, digest(tree or {})]]
        key = short_hash(str(self.interpreter.path), self.interpreter.version, json.dumps(asked), *self._dated)
        return self._build(key, wanted, project, script, tree)

    @property
    def _dated(self) -> list[str]:
        if not self.as_of:
            return []
        later = [f"--exclude-newer-package={name}={max(self.as_of, floor)}" for name, floor in _EARLIEST.items()]
        return [f"--exclude-newer={self.as_of}", *later]

    def restore(
        self,
        dependencies: Dependencies,
        project: str | None = None,
        script: str | None = None,
        tree: Files | None = None,
    ) -> None:
        """Install the same versions again, if they were removed."""
        self._build(dependencies.key, Wanted(dependencies.pins, [], []), project, script, tree)

    def _build(
        self, key: str, wanted: Wanted, project: str | None, script: str | None, tree: Files | None
    ) -> Dependencies:
        folder = self.home / "dependencies" / key
        done = folder.with_suffix(".json")
        with locked(self.home, key, self.progress):
            if not (done.exists() and folder.exists()):
                self.progress.step("installing dependencies")
                done.unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True, exist_ok=True)
                pins = self._fill(folder, wanted, project, script, tree or {})
                done.with_suffix(".tmp").write_text(Dependencies(key=key, pins=pins).model_dump_json())
                done.with_suffix(".tmp").replace(done)
            return Dependencies.model_validate_json(done.read_text())

    def _sandbox(self, folder: Path, settings: IndexSettings) -> Sandbox:
        mounts, masks = python_spec(self.interpreter.path, Mount(folder, VENV, writable=True), self.config)
        mounts += [*settings.mounts(), Mount(Path(uv.find_uv_bin()), "/run/bin/uv")]
        # The cache is this install's alone: a shared one could be poisoned by any package's build.
        env = settings.env | VENV_ENV | {"UV_CACHE_DIR": f"{VENV}/.cache", "UV_PYTHON_DOWNLOADS": "never"}
        env |= {"PATH": f"/run/bin:{env['PATH']}", "UV_COMPILE_BYTECODE": "1", "NO_COLOR": "1"}
        limits = self.config.limits.model_copy(update={"processes": max(4096, self.config.limits.processes)})
        box = open_sandbox(Spec(limits, mounts, masks, env=env, network=True))
        box.write(settings.files().items())
        return box

    def _fill(self, folder: Path, wanted: Wanted, project: str | None, script: str | None, tree: Files) -> list[str]:
        settings = IndexSettings.of_user()
        with self._sandbox(folder, settings) as box:
            run, python = partial(self._run, box), str(self.interpreter.path)
            self._need(run("uv", "venv", "--allow-existing", "--no-project", "--python", python, VENV))
            lists = {"/tmp/excludes": project or "", "/tmp/locked": "\n".join(wanted.constraints)}
            box.write((path, File(text.encode())) for path, text in lists.items())
            self._install(partial(run, "uv", "pip", "install", "--excludes", "/tmp/excludes", *self._dated), wanted)
            run("rm", "-rf", f"{VENV}/.cache")
        with self._sandbox(folder, settings if self.credentials else settings.anonymous()) as box:
            run = partial(self._run, box)
            if script:
                box.write(tree.items())
                self._need(run("bash", "-ec", script))
                if project:
                    run("uv", "pip", "uninstall", project)
            frozen = self._need(run("uv", "pip", "freeze", "--exclude-editable")).stdout[:MB].decode(errors="replace")
            self._need(run("bash", "-ec", _FINISH))
        return [line for line in without_credentials(frozen).splitlines() if " @ file:" not in line]

    def _run(self, box: Sandbox, *argv: str) -> Result:
        result = self.log.command(argv, box.run(argv, timeout_s=self.config.limits.install_s))
        if "No space left on device" in result.output:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if not result.ok and _OUTAGE.search(result.output):
            raise MachineError(f"The package index cannot be reached.{self.log.quote(result.output)}")
        return result

    def _install(self, install: Callable[..., Result], wanted: Wanted) -> None:
        """The locked versions if they work, or else the newest, or else as much as can be had."""
        everything = [*wanted.required, *wanted.optional]
        if not everything or (wanted.constraints and install("-c", "/tmp/locked", "--", *everything).ok):
            return
        if wanted.optional and install("--", *everything).ok:
            return
        self._need(install("--", *wanted.required))
        if failed := [name for name in wanted.optional if not install("--", *wanted.required, name).ok]:
            self.progress.note(f"could not install {some(failed)}; tests that need them are left out")

    def _need(self, result: Result) -> Result:
        if not result.ok:
            raise InputError(
                f"Installing the dependencies failed:{self.log.quote(result.output)} "
                "Set `python`, `requirements` or `install` in sparring.toml."
            )
        return result
