"""Tasks with a bug that a test chooses, made from artifacts as an outsider would write them."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from repos import Repo

import sparring
from sparring.api.opening import opened
from sparring.environment.runs import Cold
from sparring.records import Oracle
from sparring.referee import checks, hiding
from sparring.referee.artifacts import Artifact
from sparring.referee.tasks import make_task
from sparring.trees import File, Tree

PYTEST_SCRIPT = "python -m pytest -v tests/test_text.py\n"
PARSER = """\
import json, re, sys

found = re.findall(r"^(\\S+) (PASSED|FAILED)", sys.stdin.read(), re.M)
print(json.dumps({test: status.lower() for test, status in found}))
"""
LABEL_BUG = ("shop/text.py", "name[: width - 1]", "name[: width - 2]")
HALF_BUG = ("shop/cart.py", "math.ceil(total / 2)", "math.ceil(total / 3)")


@dataclass(frozen=True)
class Project:
    """A repository, and a store with its environment. Tests of one module share it."""

    repo: Repo
    home: Path
    config: sparring.Config

    _numbers = count()

    @classmethod
    def of(cls, files, forged, tmp_path_factory):
        folder = tmp_path_factory.mktemp("project")
        # Hard links spare each project installing pytest.
        shutil.copytree(forged / "dependencies", folder / "home/dependencies", symlinks=True, copy_function=_link)
        return cls(Repo(folder / "repo").write(files).commit(), folder / "home", sparring.Config())

    @property
    def settings(self):
        return {"home": self.home, "config": self.config}

    def configured(self, toml):
        return replace(self, config=sparring.Config.parse(toml.encode(), "the test"))

    def scratch(self):
        return self.home.parent / f"scratch{next(self._numbers)}"

    @contextmanager
    def environment(self):
        with opened(self.home, self.config, create=True) as shelf:
            yield shelf.store, shelf.for_source(str(self.repo), 1)

    def task(self, path, old, new, within=""):
        """The task that forging would make of this bug, on the tests whose ids hold `within`."""
        with self.environment() as (store, env):
            assert old.encode() in env.base[path].data
            bug = {path: File(env.base[path].data.replace(old.encode(), new.encode(), 1), env.base[path].mode)}
            tests = [test for test in env.suite.tests if within in test]
            buggy, trial = Tree(env.base, bug), checks.Trial(Cold(env), Oracle(files=[], tests=tests))
            failing = checks.broken_by(buggy, trial, tests, 1)
            weakening = hiding.without_tests(env.roles, buggy, [hiding.definition_of(env, test) for test in failing])
            files = sorted({hiding.definition_of(env, test)[0] for test in tests})
            task = make_task(env, checks.check(env, Artifact(files, bug, weakening, tests=tests), trial), "direct")
            store.add_task(task)
        return task

    def checkout(self, task):
        return Repo(sparring.checkout(task, self.scratch(), **self.settings))

    def solved(self, task):
        return self.checkout(task).apply(task.solution)

    def grade(self, task, patch):
        """`patch` may be a checkout, whose changes git then turns into a diff."""
        return sparring.grade(task, patch.diff() if isinstance(patch, Repo) else patch, **self.settings)

    def diff(self, *edits):
        """A diff against the repository. An edit is (path, old, new), or files to write."""
        clone = Repo(shutil.copytree(self.repo.path, self.scratch()))
        for edit in edits:
            clone.write(edit) if isinstance(edit, dict) else clone.replace(*edit)
        return clone.diff()

    def artifact(self, **files):
        """The folder of an artifact for the shop's `label`, with some of its files given by their stems."""
        text = self.repo.read("tests/test_text.py") if "test_weaken" not in files else ""
        long_names = text[text.find("    def test_long") : text.find("\nclass TestSlug")]
        usual = {
            "test_script": lambda: PYTEST_SCRIPT,
            "test_files": lambda: "tests/test_text.py\n",
            "test_parser": lambda: PARSER,
            "bug_inject": lambda: self.diff(LABEL_BUG),
            "test_weaken": lambda: self.diff(("tests/test_text.py", long_names, "")),
        }
        files = {stem: make() for stem, make in usual.items() if stem not in files} | files
        suffixes = {"test_script": "sh", "control": "sh", "test_files": "txt", "test_parser": "py"}
        return Repo(self.scratch()).write({f"{stem}.{suffixes.get(stem, 'diff')}": v for stem, v in files.items()}).path

    def validate(self, **files):
        return sparring.validate(self.repo, self.artifact(**files), **self.settings)

    def validated(self, **files):
        validation = self.validate(**files)
        assert validation.valid, validation.evidence
        return sparring.show(validation.task, home=self.home)


def _link(source, target):
    Path(target).hardlink_to(source)
