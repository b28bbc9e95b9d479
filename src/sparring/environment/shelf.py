"""The environments of one store: finding, making, restoring and removing them."""

import shutil
from functools import lru_cache
from pathlib import Path

from sparring.config import Config
from sparring.environment import dependencies, interpreters, prepare
from sparring.environment.dependencies import Installer
from sparring.environment.environment import Environment, folder_of
from sparring.environment.interpreters import Interpreter
from sparring.environment.sources import Source, fetch
from sparring.errors import MachineError
from sparring.locks import locked
from sparring.progress import SILENT, Progress
from sparring.records import Dependencies, EnvironmentRecord
from sparring.store import Store
from sparring.trees import digest, short_hash


class Shelf:
    def __init__(self, store: Store, config: Config, progress: Progress = SILENT) -> None:
        self.store, self.config, self.progress = store, config, progress
        self._open: dict[str, Environment] = {}

    def get(self, name: str, installed: bool = True) -> Environment:
        """A stored environment. If `installed`, with its dependencies installed again where they were removed."""
        if name not in self._open:
            record = self.store.environment(name)
            if not folder_of(self.store.home, record.id).exists():
                raise MachineError(
                    f"The store has lost the files of environment {record.id}. "
                    f"Remove it with `sparring env remove --tasks {record.id}`."
                )
            if not Path(record.interpreter).exists():
                minor = record.python.rpartition(".")[0]
                record = record.model_copy(update={"interpreter": str(interpreters.require(minor).path)})
                self._drop(_dependencies_of(record))
                self.store.add_environment(record, record.id)
            env = _loaded(record.model_dump_json(), self.store.home, self.config.model_dump_json(exclude_unset=True))
            if not (installed or record.compiled or record.recipe.build):
                return env
            interpreter = Interpreter(Path(record.interpreter), record.python)
            installer = Installer(
                env.home, interpreter, self.config, prepare.log_of(env.home, record.id), self.progress
            )
            installer.restore(record.dependencies, record.project, record.recipe.install, env.base)
            if record.build_dependencies:
                installer.restore(record.build_dependencies)
            self._open[name] = env
        return self._open[name]

    def for_source(self, spec: str, jobs: int, refresh: bool = False) -> Environment:
        """The source's environment. A folder is read again each time, and a download only with `refresh`."""
        source, home = Source(spec), self.store.home
        origin = short_hash(
            spec if source.is_remote else str(Path(spec).absolute()),
            self.config.recipe_for(spec, None).model_dump_json(),
        )
        with locked(home, origin, self.progress):
            known = self.store.environments(origin) if source.is_remote and not refresh else []
            if known and known[-1].reliable_tests:
                return self.get(known[-1].id)
            folder = home / "environments" / f"new-{origin}"
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            try:
                return self.get(self._make(source, origin, folder, jobs))
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    def _make(self, source: Source, origin: str, folder: Path, jobs: int) -> str:
        home = self.store.home
        fetched = fetch(source, folder, self.progress)
        recipe = self.config.recipe_for(source.spec, fetched.config)
        name = short_hash(digest(fetched.tree), recipe.model_dump_json(exclude_defaults=True))
        with locked(home, name, self.progress):
            known = self.store.environments(name)
            # A baseline in which nothing passed may have been this machine's fault, and is tried again.
            if known and (known[0].reliable_tests or self.store.task_counts()[name]):
                return name
            record = prepare.install(name, source, fetched, recipe, folder, home, self.config, self.progress)
            record = prepare.survey(Environment(record, home, self.config, folder), jobs, self.progress)
            shutil.rmtree(folder_of(home, name), ignore_errors=True)
            folder.rename(folder_of(home, name))
            self.store.add_environment(record, origin)
            self._open.pop(name, None)
        return name

    def disk_bytes(self, record: EnvironmentRecord) -> tuple[int, int]:
        """The environment's own files, and its dependencies, which others may share."""
        shared = sum(_size(dependencies.folder_of(self.store.home, each)) for each in _dependencies_of(record))
        return _size(folder_of(self.store.home, record.id)), shared

    def remove(self, record: EnvironmentRecord, with_tasks: bool) -> bool:
        """Free an environment's disk. Returns whether it is gone: one with tasks keeps its tree unless `with_tasks`."""
        is_gone = with_tasks or not self.store.task_counts()[record.id]
        others = [other for other in self.store.environments() if other.id != record.id]
        if is_gone:
            self.store.remove_environment(record.id)
            shutil.rmtree(folder_of(self.store.home, record.id), ignore_errors=True)
            prepare.log_of(self.store.home, record.id).path.unlink(missing_ok=True)
        kept = {each.key for other in others for each in _dependencies_of(other)} if is_gone else set()
        self._drop([each for each in _dependencies_of(record) if each.key not in kept])
        self._open.clear()
        return is_gone

    def _drop(self, unwanted: list[Dependencies]) -> None:
        for each in unwanted:
            with locked(self.store.home, each.key):
                folder = dependencies.folder_of(self.store.home, each)
                folder.with_suffix(".json").unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)


@lru_cache(maxsize=32)
def _loaded(record: str, home: Path, config: str) -> Environment:
    """Calls in one process share what an environment has read from disk."""
    return Environment(EnvironmentRecord.model_validate_json(record), home, Config.model_validate_json(config))


def _dependencies_of(record: EnvironmentRecord) -> list[Dependencies]:
    return [each for each in (record.dependencies, record.build_dependencies) if each]


def _size(folder: Path) -> int:
    return sum((parent / name).lstat().st_size for parent, _, names in folder.walk() for name in names)
