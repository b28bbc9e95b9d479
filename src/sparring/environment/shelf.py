"""The environments of one store: finding, making, restoring and removing them."""

import shutil
from functools import lru_cache
from pathlib import Path

from sparring.config import Config, Recipe
from sparring.environment import dependencies, prepare, revisions
from sparring.environment.environment import Environment, folder_of
from sparring.environment.sources import Source, fetch
from sparring.errors import InputError, MachineError
from sparring.locks import locked
from sparring.progress import SILENT, Progress
from sparring.records import EnvironmentRecord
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
            if record.setup:
                return revisions.load(self.get(record.setup, installed), record.model_dump_json())
            if (moved := prepare.with_interpreter(record, self.store.home)) != record:
                self.store.add_environment(record := moved, record.id)
            env = _loaded(record.model_dump_json(), self.store.home, self.config.model_dump_json(exclude_unset=True))
            if not (installed or record.compiled or record.recipe.build):
                return env
            prepare.restore(env, self.progress)
            self._open[name] = env
        return self._open[name]

    def for_source(self, spec: str, jobs: int, refresh: bool = False, more: Recipe | None = None) -> Environment:
        """The source's environment, with `more` laid over its recipe.

        A folder is read again each time, and a download only with `refresh`.
        """
        source, home, more = Source(spec), self.store.home, more or Recipe()
        origin = short_hash(source.address, self.config.recipe_for(spec, None).under(more).model_dump_json())
        with locked(home, origin, self.progress):
            known = self.store.environments(origin) if source.is_remote and not refresh else []
            if known and known[-1].reliable_tests:
                return self.get(known[-1].id)
            folder = home / "environments" / f"new-{origin}"
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            try:
                return self.get(self._make(source, more, origin, folder, jobs))
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    def _make(self, source: Source, more: Recipe, origin: str, folder: Path, jobs: int) -> str:
        home = self.store.home
        fetched = fetch(source, folder, self.progress)
        recipe = self.config.recipe_for(source.spec, fetched.config).under(more)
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
        shared = sum(_size(dependencies.folder_of(self.store.home, each)) for each in record.installs)
        return sum(map(_size, self._folders(record))), shared

    def _folders(self, record: EnvironmentRecord) -> list[Path]:
        return [folder_of(self.store.home, name) for name in (record.id, *self.store.revisions(record.id))]

    def remove(self, record: EnvironmentRecord, with_tasks: bool) -> bool:
        """Free an environment's disk. Returns whether it is gone: one with tasks keeps its tree unless `with_tasks`."""
        if record.setup:
            raise InputError(f"{record.id} is one commit of the environment {record.setup}, and goes with that.")
        is_gone = with_tasks or not self.store.task_counts()[record.id]
        others = [other for other in self.store.environments() if other.id != record.id]
        if is_gone:
            folders = self._folders(record)
            self.store.remove_environment(record.id)
            for folder in folders:
                shutil.rmtree(folder, ignore_errors=True)
            prepare.log_of(self.store.home, record.id).path.unlink(missing_ok=True)
        kept = {each.key for other in others for each in other.installs} if is_gone else set()
        dependencies.remove(self.store.home, [each for each in record.installs if each.key not in kept])
        self._open.clear()
        return is_gone


@lru_cache(maxsize=32)
def _loaded(record: str, home: Path, config: str) -> Environment:
    """Calls in one process share what an environment has read from disk."""
    return Environment(EnvironmentRecord.model_validate_json(record), home, Config.model_validate_json(config))


def _size(folder: Path) -> int:
    return sum((parent / name).lstat().st_size for parent, _, names in folder.walk() for name in names)
