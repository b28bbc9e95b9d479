"""The seeded order of candidates, and the job that tries one."""

import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal, Self

from sparring import patches
from sparring.environment.environment import Environment
from sparring.environment.runs import Cold
from sparring.environment.warm import Warm
from sparring.forge import direct, history
from sparring.forge.removal import Removal
from sparring.forge.sites import Code, Idea
from sparring.records import CheckName, Gap, Oracle, Task
from sparring.referee import checks, hiding
from sparring.referee.artifacts import Artifact
from sparring.referee.tasks import changed_functions, make_task
from sparring.trees import File, Tree, digest, short_hash

type Strategy = Literal["mixed", "removal", "history", "direct"]


@dataclass(frozen=True)
class Candidate:
    key: str
    strategy: str
    bug: dict[str, File]
    functions: list[str]
    tests: list[str]
    line: int
    reverts: str | None


@dataclass(frozen=True)
class Outcome:
    task: Task | None = None
    failed_check: CheckName | None = None
    gap: Gap | None = None


def ideas(code: Code, strategy: Strategy, seed: int) -> Iterator[Idea]:
    """Every idea of the strategy, in an order that depends on the seed alone."""

    def rng(name: str) -> random.Random:
        return random.Random(f"{seed} {name}")

    streams: list[tuple[Iterator[Idea], float]] = []
    if strategy in ("mixed", "removal"):
        removal = Removal(code, rng("removal"))
        streams += [(removal.single(), 5), (removal.across_files(), 4)]
    if strategy in ("mixed", "history"):
        streams.append((history.ideas(code, rng("history")), 4))
    if strategy == "direct":
        streams.append((direct.ideas(code, rng("direct")), 1))
    mixer = rng("mix")
    while streams:
        stream = mixer.choices(streams, [weight for _, weight in streams])[0]
        if idea := next(stream[0], None):
            yield idea
        else:
            streams.remove(stream)


def realise(code: Code, idea: Idea) -> Candidate | None:
    env, bug = code.env, {}
    for site in idea.sites:
        original = env.base[site.path]
        if (data := site.make()) is None or data == original.data:
            return None
        bug[site.path] = original._replace(data=data)
        if env.roles.inline_tests(site.path, bug[site.path]) != env.roles.inline_tests(site.path, original):
            return None
    key = short_hash(
        digest(bug), env.config.thresholds.model_dump_json(exclude={"tasks_per_function", "script_repeats"})
    )
    tests = code.scopes.choose([site.tests for site in idea.sites])
    return Candidate(key, idea.strategy, bug, changed_functions(env.base, bug), tests, idea.sites[0].line, idea.reverts)


class Tryout:
    """The job that turns a candidate into a task or a rejection. Each thread that calls it keeps a warm sandbox."""

    def __init__(self, env: Environment) -> None:
        self.env = env
        self._local, self._sandboxes = threading.local(), ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._sandboxes.close()

    def _runner(self) -> checks.Runner:
        if self.env.record.recipe.services or self.env.record.recipe.build:  # They keep state from run to run.
            return Cold(self.env)
        if not hasattr(self._local, "warm"):
            self._local.warm = self._sandboxes.enter_context(Warm(self.env, self.env.suite))
        return self._local.warm  # type: ignore[no-any-return]

    def __call__(self, candidate: Candidate) -> Outcome:
        env, tests = self.env, candidate.tests
        buggy, trial = Tree(env.base, candidate.bug), checks.Trial(self._runner(), Oracle(files=[], tests=tests))
        try:
            # The weakening is made from the failures, so that check comes first. Its run is used again.
            failing = checks.broken_by(buggy, trial, tests, env.config.thresholds.min_failing_tests)
            definitions = {test: env.reach.tests[env.reach.index[test]].definition or ("", "") for test in tests}
            weakening = hiding.without_tests(env.roles, buggy, map(definitions.__getitem__, failing))
            files = sorted({path for path, _ in definitions.values()})
            checked = checks.check(env, Artifact(files, candidate.bug, weakening, tests=tests), trial)
            if len(checked.fail_to_pass) + len(checked.pass_to_pass) < len(tests):
                return Outcome(failed_check="test_script")
        except checks.Rejection as rejection:
            is_unnoticed = rejection.check == "bug_validity" and trial.has_passed(buggy)
            return Outcome(failed_check=rejection.check, gap=self._gap(candidate) if is_unnoticed else None)
        return Outcome(make_task(env, checked, candidate.strategy, candidate.reverts))

    def _gap(self, candidate: Candidate) -> Gap | None:
        if len(candidate.bug) > 1:
            return None
        record = self.env.record
        return Gap(
            id=short_hash(record.id, digest(candidate.bug)),
            source=record.source,
            environment=record.id,
            file=next(iter(candidate.bug)),
            line=candidate.line,
            function=next(iter(candidate.functions), "").partition("::")[2],
            diff=patches.diff(self.env.base, candidate.bug),
        )
