"""The five files of a bug."""

import json
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from sparring import patches
from sparring.config import MB, Limits
from sparring.environment.environment import Environment
from sparring.environment.runs import selection
from sparring.errors import InputError
from sparring.records import Oracle, Script, Task
from sparring.referee.states import States
from sparring.sandbox import WORKSPACE
from sparring.trees import Changes, File

SCRIPT, FILES, PARSER, BUG, WEAKENING = FIVE = (
    "test_script.sh",
    "test_files.txt",
    "test_parser.py",
    "bug_inject.diff",
    "test_weaken.diff",
)
CONTROL = "control.sh"

_SCRIPT = """#!/bin/bash
python - <<'END_OF_SCRIPT'
import json, sys, pytest

TESTS = {tests}


class Chosen:
    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if item.nodeid in TESTS]

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            print("\\nRESULT", json.dumps([report.nodeid, report.passed]), file=sys.__stdout__)


sys.exit(pytest.main({arguments}, plugins=[Chosen()]))
END_OF_SCRIPT
"""
_PARSER = """import json, sys

passed = {}
for line in sys.stdin:
    if line.startswith("RESULT ["):
        test, ok = json.loads(line[7:])
        passed[test] = ok and passed.get(test, True)
print(json.dumps({test: "passed" if ok else "failed" for test, ok in passed.items()}))
"""


@dataclass(frozen=True)
class Artifact:
    """A bug as submitted. Our own injectors give their changes ready-made, and a list of tests for a script."""

    test_files: list[str]
    bug: bytes | Changes
    weakening: bytes | Changes
    script: Script | None = None
    tests: list[str] = field(default_factory=list)

    @property
    def oracle(self) -> Oracle:
        return Oracle(files=self.test_files, script=self.script, tests=self.tests)

    @classmethod
    def from_folder(cls, folder: Path, limits: Limits) -> Self:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. An artifact is a folder with {', '.join(FIVE)}.")
        paths = [folder / name for name in (*FIVE, CONTROL) if (folder / name).is_file()]
        if sum(path.stat().st_size for path in paths) > limits.artifact_mb * MB:
            raise InputError(f"The artifact is over {limits.artifact_mb} MB. Shrink it, or raise `limits.artifact_mb`.")
        return cls.from_files({path.name: path.read_bytes() for path in paths})

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        if missing := [name for name in FIVE if name not in files]:
            raise InputError(f"The artifact lacks {', '.join(missing)}. It needs all of {', '.join(FIVE)}.")

        def text(name: str) -> str:
            try:
                return files[name].decode("utf-8-sig").replace("\r\n", "\n")
            except UnicodeDecodeError as error:
                raise InputError(f"The artifact's {name} is not UTF-8 text. Save it as UTF-8.") from error

        lines = (line.strip().replace("\\", "/").removeprefix(f"{WORKSPACE}/") for line in text(FILES).splitlines())
        listed = [posixpath.normpath(line) for line in lines if line and not line.startswith("#")]
        script = Script(run=text(SCRIPT), parser=text(PARSER), control=text(CONTROL) if CONTROL in files else None)
        return cls(list(dict.fromkeys(listed)), files[BUG], files[WEAKENING], script)


def files_of(env: Environment, task: Task) -> dict[str, File]:
    """A task as an artifact that needs nothing of sparring's to run."""
    states, oracle = States(env, task), task.oracle
    if oracle.script and oracle.script.parser is None:
        raise InputError(f"Task {task.id} is judged by an exit status and has no parser, so it makes no artifact.")
    arguments = [*env.record.pytest_args, *selection(oracle.tests)["paths"]]
    own = _SCRIPT.format(tests=json.dumps(oracle.tests, indent=4, ensure_ascii=False), arguments=arguments)
    script = oracle.script or Script(run=own, parser=_PARSER)
    texts = {
        SCRIPT: script.run,
        FILES: "".join(f"{path}\n" for path in oracle.files),
        PARSER: script.parser,
        BUG: patches.diff(env.base, states.buggy.changes),
        WEAKENING: patches.diff(states.buggy, states.buggy.changes_to(states.start)),
    }
    return {name: File(text.encode()) for name, text in (texts | {CONTROL: script.control}).items() if text is not None}
