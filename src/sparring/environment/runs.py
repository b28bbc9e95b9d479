"""Running tests in a sandbox, and reading what happened."""

import json
import signal
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sparring.environment.environment import ARTIFACT_FOLDER, Environment
from sparring.environment.log import ending
from sparring.environment.project import BuildError
from sparring.environment.suite import file_of
from sparring.errors import printable, tail
from sparring.records import Oracle, Script
from sparring.sandbox import Result, Sandbox, Spec, open_sandbox
from sparring.trees import File, Tree

PASSED = "passed"
WHOLE_SCRIPT = "evaluation.sh"
"""The one test of a script that is judged by its exit status."""
# The workspace must not be on the path while the runner is imported.
RUNNER = ("python", "-c", "import sys; del sys.path[0]; from sparring_target.main import main; main()")
_SEVERITY = {PASSED: 0, "skipped": 1}
_PARSER_S = 30


@dataclass(frozen=True)
class Run:
    result: Result
    native: dict[str, str] = field(default_factory=dict)
    """Each test's status by the runner's own report."""
    parsed: dict[str, str] | None = None
    """The same by a script's parser."""
    records: list[dict[str, Any]] = field(default_factory=list)
    problem: str | None = None
    """Why a parser gave no results."""

    @classmethod
    def read(cls, result: Result) -> Run:
        """Anything in the sandbox can write to the report, so of two statuses for a test the worse counts."""
        records, native = [], dict[str, str]()
        for line in filter(None, result.report.split(b"\n")):
            try:
                record = json.loads(line)
            except ValueError, RecursionError:
                continue
            if isinstance(record, dict):
                records.append(record)
                if isinstance(test := record.get("test"), str):
                    statuses = str(record.get("status")), native.get(test, PASSED)
                    native[test] = max(statuses, key=lambda status: _SEVERITY.get(status, 2))
        if result.status == 128 + signal.SIGPROF:
            result = replace(result, status=None, stopped="time")
        return cls(result, native, records=records)

    @property
    def results(self) -> dict[str, str]:
        return self.native if self.parsed is None else self.parsed

    @property
    def passed(self) -> list[str]:
        return [test for test, status in self.results.items() if status == PASSED]

    def failing(self, tests: Iterable[str]) -> list[str]:
        """Those of `tests` that did not pass. A missing test has failed."""
        return [test for test in tests if self.results.get(test) != PASSED]

    def failing_natively(self, tests: Iterable[str]) -> list[str]:
        return [test for test in tests if self.native.get(test) != PASSED]

    def all(self, key: str) -> list[Any]:
        return [record[key] for record in self.records if key in record]

    @property
    def finished(self) -> bool:
        return bool(self.all("finished"))

    def output(self, tests: Iterable[str] = ()) -> str:
        """The end of what went wrong, for a person to read."""
        wanted = set(tests)
        found = [(str(r["uncollected"]), r.get("text")) for r in self.records if "uncollected" in r]
        found += [(r["test"], r["text"]) for r in self.records if str(r.get("test")) in wanted and r.get("text")]
        files = set(map(file_of, wanted))
        parts = [f"{name}\n{text}" for name, text in sorted(found, key=lambda each: file_of(each[0]) not in files)]
        text = "\n\n".join(tail(part, 1, 300) if "\n" not in part else _headed(part) for part in parts[:3])
        text = text or tail(self.result.output)
        text = text if self.finished or self.result.ok else f"{text}\n({ending(self.result)})".lstrip()
        return printable(text)


def _headed(part: str) -> str:
    head, _, body = part.partition("\n")
    return f"{head[:300]}\n{tail(body, 15, 1500)}"


def selection(tests: Iterable[str]) -> dict[str, Any]:
    """A request for exactly these tests."""
    tests = list(tests)
    return {"tests": tests, "paths": list(dict.fromkeys(map(file_of, tests)))}


def pytest_args(env: Environment, explain: bool) -> list[str]:
    return [*env.record.pytest_args, *([] if explain else ["--assert=plain"])]


def seeded(seed: int) -> dict[str, str]:
    return {"PYTHONHASHSEED": str(seed)}


def run_pytest(env: Environment, box: Sandbox, request: Mapping[str, Any], seed: int, timeout_s: float) -> Run:
    """One cold run of our own runner. `target/plugin.py` reads the request."""
    line = json.dumps({"args": pytest_args(env, request.get("explain", False)), **request}) + "\n"
    return Run.read(box.run(RUNNER, stdin=line.encode(), env=seeded(seed), timeout_s=timeout_s))


def run_script(
    env: Environment, box: Sandbox, script: Script, request: Mapping[str, Any], seed: int, timeout_s: float
) -> Run:
    """Run a foreign script, with our plugin looking on if it calls pytest, and then its parser."""
    files = {"test_script.sh": script.run, "request.json": json.dumps(request)}
    box.write((f"{ARTIFACT_FOLDER}/{name}", File(text.encode())) for name, text in files.items())
    observer = {"PYTEST_PLUGINS": "sparring_target.observer", "SPARRING_REQUEST": f"{ARTIFACT_FOLDER}/request.json"}
    command = ["bash", "-c", f"exec bash {ARTIFACT_FOLDER}/test_script.sh 2>&1"]
    run = Run.read(box.run(command, env=seeded(seed) | observer, timeout_s=timeout_s))
    if script.parser is None:
        return replace(run, parsed={WHOLE_SCRIPT: PASSED if run.result.ok else "failed"})
    parsed, problem = _parse(env, script.parser, run.result.stdout)
    return replace(run, parsed=parsed, problem=problem)


def _parse(env: Environment, parser: str, output: bytes) -> tuple[dict[str, str], str | None]:
    """The parser has a sandbox of its own, where no patch can have touched it and it cannot read the code."""
    spec = env.spec(testing=False)
    with open_sandbox(Spec(spec.limits, spec.mounts, spec.masks, [ARTIFACT_FOLDER], spec.env)) as box:
        box.write([(f"{ARTIFACT_FOLDER}/test_parser.py", File(parser.encode()))])
        text = output.decode(errors="replace").encode()
        result = box.run(["python", f"{ARTIFACT_FOLDER}/test_parser.py"], stdin=text, timeout_s=_PARSER_S)
    if not result.ok:
        return {}, f"The parser failed ({ending(result)}):\n{tail(result.output)}"
    try:
        parsed = json.loads(result.stdout)
    except (ValueError, RecursionError) as error:
        return {}, f"The parser's output is not JSON ({error}):\n{tail(result.output)}"
    if not isinstance(parsed, dict):
        return {}, f"The parser must print one JSON object, not:\n{tail(result.output)}"
    for test, status in parsed.items():
        if status not in (PASSED, "failed"):
            return {}, f'The parser gave {test!r} the status {status!r}. A status is "passed" or "failed".'
    return {printable(test): status for test, status in parsed.items()}, None


def run_oracle(
    env: Environment, box: Sandbox, oracle: Oracle, request: Mapping[str, Any], seed: int, timeout_s: float
) -> Run:
    if oracle.script:
        return run_script(env, box, oracle.script, request, seed, timeout_s)
    return run_pytest(env, box, {**selection(oracle.tests), **request}, seed, timeout_s)


@dataclass(frozen=True)
class Cold:
    """Gives every run a new sandbox and a new interpreter."""

    env: Environment
    cached: bool = True
    timeout_s: float | None = None

    def __call__(self, tree: Tree, oracle: Oracle, seed: int) -> Run:
        try:
            with self.env.sandbox(tree, cached=self.cached) as box:
                return run_oracle(
                    self.env,
                    box,
                    oracle,
                    {"explain": bool(oracle.script)},
                    seed,
                    self.timeout_s or self.env.limits.test_s,
                )
        except BuildError as error:
            return Run(error.result)
