"""Environments as of a commit. Commits that ask for the same things share one install and one build."""

import json
import shutil
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path

from sparring.config import Config, Recipe
from sparring.environment import layout, prepare, pytest_options
from sparring.environment.environment import NATIVE_SOURCE, Environment, folder_of
from sparring.environment.manifests import Manifests
from sparring.environment.requirements import Declared, without_tools
from sparring.environment.revisions import Revision
from sparring.environment.sources import TREE, Fetched, Source
from sparring.errors import InputError
from sparring.locks import locked
from sparring.mine.split import Candidate
from sparring.progress import SILENT
from sparring.records import EnvironmentRecord
from sparring.store import Store
from sparring.trees import Files, Snapshot, parents, short_hash, text_of

_RECORD = "setup.json"
_PACKAGING = (
    *("build-system", "tool.setuptools", "tool.setuptools_scm", "tool.flit", "tool.pdm.build"),
    *("tool.hatch.build", "tool.hatch.version", "tool.poetry.version", "tool.poetry.packages", "tool.poetry.scripts"),
    *("project.name", "project.version", "project.scripts", "project.entry-points"),
)


@dataclass(frozen=True)
class Moment:
    """A tree, and when it was current."""

    tree: Files
    release: str | None
    date: datetime | None
    commit: str | None


class Setups:
    """Threads may share it. It writes folders, which the driver registers."""

    def __init__(self, source: Source, home: Path, config: Config) -> None:
        self._source, self._home, self._config = source, home, config
        self.made: dict[str, Environment] = {}
        self._failed: dict[str, str] = {}
        self._registered: set[str] = set()

    def register(self, store: Store) -> None:
        for name in self.made.keys() - self._registered:
            store.add_environment(self.made[name].record, name)
            self._registered.add(name)

    def has_failed_with(self, error: InputError) -> bool:
        return str(error) in list(self._failed.values())

    def revision(self, candidate: Candidate, recipe: Recipe, dated: bool = False) -> Revision:
        """The candidate's own tree in a shared set-up. Raises `InputError` if that does not install."""
        change, files = candidate.change, candidate.after.read(candidate.after)
        # Commits of one quarter share the packages that were out by its end.
        quarter = date(change.date.year, (change.date.month - 1) // 3 * 3 + 1, 1)
        as_of = (quarter + timedelta(92)).replace(day=1) if dated else None
        moment = Moment(files, candidate.release, change.date, change.commit)
        setup = self.get(_needs(candidate, recipe), moment, recipe, as_of)
        built = setup.record.layout
        packages = {folder for path in built.code for folder in parents(path)} - set(built.roots)
        shipped = [path for path in files if path in built.code or not packages.isdisjoint(parents(path))]
        found = layout.first_guess(files, shipped if built.from_wheel else [], built.roots, recipe)
        update = {
            "id": short_hash(setup.record.id, change.commit, str(change.base)),
            "setup": setup.record.id,
            "commit": change.commit,
            "layout": found.model_copy(update={"reserved": built.reserved, "inline_tests": built.inline_tests}),
        }
        return Revision(setup, setup.record.model_copy(update=update), dict.fromkeys(setup.base) | files)

    def get(self, needs: str, moment: Moment, recipe: Recipe, as_of: date | None = None) -> Environment:
        """The set-up that `needs` names, made from nothing on this tree if there is none."""
        name = short_hash("set-up", self._source.address, needs, recipe.model_dump_json(), str(as_of))
        with locked(self._home, name):
            if name in self._failed:
                raise InputError(self._failed[name])
            if name not in self.made:
                try:
                    self.made[name] = self._found(name) or self._make(name, moment, recipe, as_of)
                except InputError as error:
                    self._failed[name] = str(error)
                    raise
            return self.made[name]

    def _found(self, name: str) -> Environment | None:
        if not (file := folder_of(self._home, name) / _RECORD).exists():
            return None
        record = prepare.with_interpreter(EnvironmentRecord.model_validate_json(file.read_bytes()), self._home)
        prepare.restore(env := Environment(record, self._home, self._config), SILENT)
        return env

    def _make(self, name: str, moment: Moment, recipe: Recipe, as_of: date | None) -> Environment:
        folder = folder_of(self._home, name)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            tree = Snapshot.write(folder / TREE, moment.tree.items())
            fetched = Fetched(tree, None, moment.release, moment.date, moment.commit)
            record = prepare.install(
                name, self._source, fetched, recipe, folder, self._home, self._config, SILENT, as_of
            )
            prepare.plan_tests(env := Environment(record, self._home, self._config))
            # Every copy is hidden. Should the tests need one, they fail, and nothing leaks.
            copies = prepare.find_copies(env)
            hidden = {
                "masks": sorted({path for copy in copies for path in copy.mask}),
                "exposed": sorted({copy.holds for copy in copies if copy.holds and not copy.mask}),
            }
            env.record = env.record.model_copy(update=hidden)
            (folder / "new").write_text(env.record.model_dump_json())
            (folder / "new").replace(folder / _RECORD)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return env


def _needs(candidate: Candidate, recipe: Recipe) -> str:
    """All that a set-up depends on. A linter's settings or the documentation's pins are not among it."""
    tree, found, manifests = candidate.after, candidate.layout, Manifests(candidate.after)
    wanted = prepare.wanted(manifests, Declared.from_manifests(manifests), recipe, found)
    built_from = [path for path in tree if NATIVE_SOURCE.fullmatch(path) and not path.endswith(".in")]
    needs = [
        manifests.pinned_python or manifests.newest_listed_python or candidate.change.date.year,
        manifests.requires_python,
        vars(wanted),
        [manifests.get(key) for key in _PACKAGING],
        [manifests.ini("setup.cfg", section) for section in ("metadata", "options", "options.extras_require")],
        tree.fingerprint(path for path in built_from if path != "setup.py"),
        without_tools(text_of(tree, "setup.py")),
        sorted({"/".join(path.split("/")[: 1 + path.startswith(("src/", "lib/"))]) for path in found.code}),
        candidate.release,
        pytest_options.settings(manifests),
        pytest_options.plan(manifests, found, recipe)[0],
    ]
    return json.dumps(needs, sort_keys=True, default=str)
