"""The environment of a mined commit: a patch on the tree of another, whose dependencies and build it shares."""

import zlib
from functools import lru_cache

from sparring import patches
from sparring.environment.environment import Environment, folder_of
from sparring.environment.suite import Reach, Suite
from sparring.records import EnvironmentRecord, Record
from sparring.trees import Changes, Files, Tree

_FILE = "revision.json.z"


class _Saved(Record):
    patch: str
    suite: Suite
    reach: Reach


class Revision(Environment):
    base: Tree

    def __init__(self, setup: Environment, record: EnvironmentRecord, changes: Changes) -> None:
        super().__init__(record, setup.home, setup.config, setup.folder)
        self._setup, self.base = setup, Tree(setup.base, changes)

    @property
    def setup(self) -> Environment:
        return self._setup

    def on_setup(self, tree: Tree) -> Tree:
        """The same files, as changes to the set-up's tree."""
        return self.base.updated(tree.changes)

    def outputs_for(self, tree: Tree) -> Files:
        return self.setup.outputs_for(self.on_setup(tree))

    def save(self) -> None:
        saved = _Saved(patch=patches.diff(self.setup.base, self.base.changes), suite=self.suite, reach=self.reach)
        folder = folder_of(self.home, self.record.id)
        folder.mkdir(exist_ok=True)
        (folder / "new").write_bytes(zlib.compress(saved.model_dump_json().encode()))
        (folder / "new").replace(folder / _FILE)


@lru_cache(maxsize=32)
def load(setup: Environment, record_json: str) -> Revision:
    record = EnvironmentRecord.model_validate_json(record_json)
    record = record.model_copy(update={"interpreter": setup.record.interpreter})
    saved = _Saved.model_validate_json(zlib.decompress((folder_of(setup.home, record.id) / _FILE).read_bytes()))
    env = Revision(setup, record, patches.apply(setup.base, saved.patch))
    env.suite, env.reach = saved.suite, saved.reach
    return env
