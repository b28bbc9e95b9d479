"""An environment that is ready for use: it opens sandboxes that hold any tree made from its base."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path

from sparring.config import Config, Service
from sparring.environment import dependencies
from sparring.environment.dependencies import VENV, VENV_ENV, python_spec
from sparring.environment.layout import Roles
from sparring.environment.project import TARGET, Builder
from sparring.environment.sources import HISTORY, TREE
from sparring.environment.suite import Reach, Suite
from sparring.errors import SandboxError, tail
from sparring.records import EnvironmentRecord
from sparring.sandbox import WORKSPACE, Mount, Sandbox, Spec, open_sandbox
from sparring.trees import File, Files, Snapshot, Tree, digest

OUTPUTS, BYTECODE, SUITE, REACH = "outputs.db", "bytecode.db", "suite.json", "reach.json"
BYTECODE_FOLDER = "/run/bytecode"
ARTIFACT_FOLDER = "/artifact"
NATIVE_SOURCE = re.compile(
    r".*\.(c|cc|cpp|cxx|h|hh|hpp|pyx|pxd|pxi|rs|f90|in)|(.*/)?(setup\.py|meson\.build|CMakeLists\.txt)"
)


def folder_of(home: Path, environment: str) -> Path:
    return home / "environments" / environment


class Environment:
    """Everything here follows from its arguments, which are what a job's request holds. Threads may share it."""

    def __init__(self, record: EnvironmentRecord, home: Path, config: Config, folder: Path | None = None) -> None:
        self.record, self.home, self.config = record, home, config
        self.folder = folder or folder_of(home, record.id)
        self.limits = config.limits
        self.base: Files = Snapshot(self.folder / TREE)
        self.outputs = Snapshot(self.folder / OUTPUTS)
        self._bytecode: Snapshot | None = None
        self._last_build: tuple[str, Files] = "", {}

    @cached_property
    def suite(self) -> Suite:
        return Suite.model_validate_json((self.folder / SUITE).read_bytes())

    @cached_property
    def reach(self) -> Reach:
        return Reach.model_validate_json((self.folder / REACH).read_bytes())

    @cached_property
    def roles(self) -> Roles:
        return Roles(self.record.layout, self.base)

    @property
    def setup(self) -> Environment:
        """The environment whose install and build this one uses."""
        return self

    @property
    def history(self) -> Path | None:
        return None if self.record.history_prefix is None else self.folder / HISTORY

    @property
    def venv(self) -> Path:
        return dependencies.folder_of(self.home, self.record.dependencies)

    def spec(self, testing: bool) -> Spec:
        mounts, masks = python_spec(Path(self.record.interpreter), Mount(self.venv, VENV), self.config)
        mounts += [TARGET] if testing else []
        scratch = [dependencies.PROJECT, ARTIFACT_FOLDER, *([BYTECODE_FOLDER] if testing else [])]
        return Spec(self.limits, mounts, [*masks, *self.record.masks], scratch, VENV_ENV | self.record.recipe.env)

    @contextmanager
    def sandbox(self, tree: Tree, *, testing: bool = True, cached: bool = True) -> Iterator[Sandbox]:
        """A new sandbox that holds the tree, its build outputs and its services, and nothing of any other tree.

        Without `testing` it is a solver's, and lacks our test runner. Raises `BuildError` if the tree does not build.
        """
        outputs = self.outputs_for(tree)
        with open_sandbox(self.spec(testing)) as box:
            box.write(chain(outputs.items(), tree.items(), self._bytecode_for(tree) if testing and cached else ()))
            for name, service in self.record.recipe.services.items():
                _start(box, name, service)
            yield box

    def outputs_for(self, tree: Tree) -> Files:
        record, script = self.record, self.record.recipe.build
        if not (script and tree.changes) and not (record.compiled and any(map(NATIVE_SOURCE.fullmatch, tree.changes))):
            return self.outputs
        # Grading opens several sandboxes for one tree.
        if (last := self._last_build)[0] == (key := digest(tree.changes)):
            return last[1]
        builder = Builder(Path(record.interpreter), self.config, record.recipe, record.version)
        if script:
            built = builder.in_place(self.venv, tree, script)
        else:
            assert record.build_dependencies
            built = builder.wheel(dependencies.folder_of(self.home, record.build_dependencies), tree)
        metadata = {path: self.outputs[path] for path in self.outputs if path.startswith("/")}
        # A patch can edit the build, which must not get to add tests or the runner's files.
        allowed = (path for path in built.outputs if path in self.outputs or self.roles.of(path) in ("code", "stray"))
        outputs = metadata | {path: built.outputs[path] for path in allowed if not path.startswith("/")}
        self._last_build = key, outputs
        return outputs

    @property
    def bytecode(self) -> Files:
        """There is none until the baseline has run."""
        if self._bytecode is None and (self.folder / BYTECODE).exists():
            self._bytecode = Snapshot(self.folder / BYTECODE)
        return self._bytecode or {}

    def _bytecode_for(self, tree: Tree) -> Iterator[tuple[str, File]]:
        """The base tree's, but none for a file that differs from it: that would be the fix."""
        cache = self.bytecode
        return ((entry, cache[entry]) for entry in cache if source_of(entry) not in tree.changes)


def source_of(bytecode: str) -> str:
    return bytecode.rpartition("/")[0].removeprefix(f"{BYTECODE_FOLDER}{WORKSPACE}/")


def _start(box: Sandbox, name: str, service: Service) -> None:
    log = f"/tmp/service-{re.sub(r'\W', '_', name)}.log"
    # The last command keeps the shell alive as the parent of a server that forks into the background.
    box.spawn(["bash", "-c", f'bash -c "$0" >{log} 2>&1 </dev/null; read', service.run])
    deadline = time.monotonic() + service.ready_s
    while not box.run(["bash", "-c", service.ready], timeout_s=service.ready_s).ok:
        if time.monotonic() > deadline:
            output = tail(box.run(["tail", log], timeout_s=10).output)
            raise SandboxError(
                f"The service {name} was not ready after {service.ready_s:g} s. Its output ends:\n{output}\n"
                f"Correct `run` or `ready` under [services.{name}] in sparring.toml."
            )
        time.sleep(0.02)
