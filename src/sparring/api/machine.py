"""Verbs about this machine: what the store holds on it, and what it lacks."""

import shutil
from collections.abc import Callable
from pathlib import Path

import uv

from sparring.api.opening import Place, Settings, opened
from sparring.config import MB, Config
from sparring.errors import MachineError, SparringError
from sparring.git import git
from sparring.records import Record
from sparring.sandbox import Spec, bubblewrap, cgroups, open_sandbox
from sparring.sandbox.client import SYSTEM_PATH
from sparring.store import default_home

_LEAST_FREE_MB = 500


class EnvironmentUse(Record):
    id: str
    source: str
    version: str | None
    python: str
    tasks: int
    reliable_tests: int
    own_bytes: int
    dependency_bytes: int
    """Other environments may share these."""


class Diagnosis(Record):
    check: str
    ok: bool
    detail: str
    required: bool = True


def env(*, home: Place | None = None) -> list[EnvironmentUse]:
    """The store's environments, with their disk use."""
    with opened(home, Config()) as shelf:
        counts, found = shelf.store.task_counts(), []
        for record in shelf.store.environments():
            own, shared = shelf.disk_bytes(record)
            facts = record.model_dump(include={"id", "source", "version", "python", "reliable_tests"})
            found.append(EnvironmentUse(**facts, tasks=counts[record.id], own_bytes=own, dependency_bytes=shared))
        return found


def remove_env(environment: str, *, with_tasks: bool = False, home: Place | None = None) -> bool:
    """Remove an environment, and say whether it is gone.

    One that has tasks loses only its dependencies, which are installed again when needed, unless `with_tasks`.
    """
    with opened(home, Config()) as shelf:
        return shelf.remove(shelf.store.environment(environment), with_tasks)


def doctor(*, home: Place | None = None, config: Settings = None) -> list[Diagnosis]:
    """What this machine has and lacks. The sandbox is really started."""
    folder = (default_home() if home is None else Path(home)).absolute()

    def sandbox() -> str:
        with open_sandbox(Spec()) as box:
            if not (result := box.run(["bash", "-c", ":"], timeout_s=30)).ok:
                raise MachineError(f"bash does not run in a sandbox: {result.output.strip()}. Install bash.")
        return f"starts; limits are kept by a watchdog{' and control groups' if cgroups.delegated() else ''}"

    def store() -> str:
        with opened(home, config):
            free_mb = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free // MB
        if free_mb < _LEAST_FREE_MB:
            raise MachineError(f"Only {free_mb} MB are free for {folder}. Free some space, or set SPARRING_HOME.")
        return f"{folder}, {free_mb / 1024:.0f} GB free"

    def compiler() -> str:
        if not (path := shutil.which("cc", path=SYSTEM_PATH)):
            raise MachineError("None found. Only projects with C extensions need one: install gcc.")
        return path

    probes: dict[str, Callable[[], str]] = {
        "git": lambda: git("--version", cwd=Path("/")).decode().strip(),
        "uv": uv.find_uv_bin,
        "bubblewrap": bubblewrap.version,
        "sandbox": sandbox,
        "store and configuration": store,
        "C compiler": compiler,
    }
    found = []
    for name, probe in probes.items():
        try:
            ok, detail = True, probe()
        except (SparringError, OSError) as error:
            ok, detail = False, str(error)
        found.append(Diagnosis(check=name, ok=ok, detail=detail, required=probe is not compiler))
    return found
