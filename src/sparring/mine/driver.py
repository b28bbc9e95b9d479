"""Mining one source: the newest changes first, until enough are tasks. Each outcome is saved as it is found."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sparring.environment.log import Log
from sparring.environment.shelf import Shelf
from sparring.environment.sources import Source
from sparring.errors import InputError, SandboxError, SparringError
from sparring.locks import locked
from sparring.mine import feeds, funnel, statements
from sparring.mine.changes import Change
from sparring.mine.feeds import Feed
from sparring.mine.funnel import FOR_THE_BUILDER, Dropped
from sparring.mine.history import History
from sparring.mine.observation import Observer
from sparring.mine.prospecting import Prospector
from sparring.mine.runner import Runner
from sparring.mine.setups import Setups
from sparring.mine.sides import Observed
from sparring.mine.split import Candidate, Filters, split
from sparring.mine.tasks import make_task
from sparring.records import Assay, Drop, Plan, Task, Usage
from sparring.trees import short_hash
from sparring.workers import in_order

if TYPE_CHECKING:
    from sparring.mine.helper import Helper

_MOST_FAULTS = 3


class Loss(NamedTuple):
    """A change that made no task."""

    commit: str
    reason: Drop
    detail: str


@dataclass
class Mined:
    """What `mine` did for one source. Changes that an earlier run settled count too."""

    source: str
    tasks: list[Task] = field(default_factory=list)
    made: int = 0
    losses: list[Loss] = field(default_factory=list)
    log: Path | None = None
    """Has each loss with its detail."""
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0
    error: SparringError | None = None

    @property
    def funnel(self) -> list[funnel.Step]:
        return funnel.steps(len(self.tasks) + len(self.losses), Counter(loss.reason for loss in self.losses))


@dataclass(frozen=True)
class Order:
    n: int
    filters: Filters
    pulls: str | None
    jobs: int


class _Lead(NamedTuple):
    """A change that is a task already, or has a candidate to try."""

    change: Change
    assay: Assay
    candidate: Candidate | None
    plans: list[Plan]
    passed_over: list[Loss]
    """Those since the last lead. Jobs run ahead, so they count only if the run gets this far."""

    @property
    def failure(self) -> Dropped | None:
        return Dropped(self.assay.dropped, self.assay.detail) if self.assay.dropped else None


def mine(
    shelf: Shelf, source: Source, order: Order, helper: Helper | None, report: Mined, on_task: Callable[[Task], None]
) -> None:
    home, progress, name = shelf.store.home, shelf.progress, f"mine-{short_hash(source.address)}"
    with locked(home, name, progress):
        progress.step("reading the history")
        history = History.fetch(source, home)
        recipe = shelf.config.recipe_for(source.spec, history.own_config(source))
        setups, log = Setups(source, home, shelf.config), Log(home / "logs" / f"{name}.log")
        log.path.unlink(missing_ok=True)
        with feeds.opened(order.pulls, source, history, order.filters, home, progress) as feed, Runner() as runner:
            prospector = Prospector(setups, Observer(runner), recipe)
            run = _Run(shelf, source, history, feed, prospector, order, helper, report, log)
            try:
                run.collect(on_task if not helper else lambda task: None)
            finally:
                setups.register(shelf.store)
        if helper:
            unrated, report.tasks = report.tasks, list(report.tasks)
            places, done = {task.id: place for place, task in enumerate(unrated)}, list[Task]()

            def on_rated(task: Task) -> None:
                report.tasks[places[task.id]] = task
                done.append(task)
                progress.step("rating", len(done), len(unrated))
                on_task(task)

            helper.rate(unrated, on_rated)
    if not report.tasks:
        raise InputError(_why_none(report, helper))


@dataclass
class _Run:
    shelf: Shelf
    source: Source
    history: History
    feed: Feed
    prospector: Prospector
    order: Order
    helper: Helper | None
    report: Mined
    log: Log
    _passed_over: list[Loss] = field(default_factory=list)
    _essences: set[str] = field(default_factory=set)

    def collect(self, on_task: Callable[[Task], None]) -> None:
        tasks, n, progress = self.report.tasks, self.order.n, self.shelf.progress

        def job(lead: _Lead) -> Observed | None:
            return self.prospector(lead.candidate, lead.plans, lead.failure) if lead.candidate else None

        progress.step("mining", 0, n)
        with closing(in_order(job, self._leads(), self.order.jobs, lambda: n - len(tasks))) as results:
            for lead, result in results:
                self._lose(*lead.passed_over)
                try:
                    tasks.append(self._settle(lead, result))
                except Dropped as dropped:
                    self._lose(Loss(lead.change.commit, dropped.reason, dropped.detail))
                except SandboxError as error:
                    self._lose(Loss(lead.change.commit, "fault", str(error)))
                    if sum(loss.reason == "fault" for loss in self.report.losses) >= _MOST_FAULTS:
                        raise
                else:
                    on_task(tasks[-1])
                progress.step("mining", len(tasks), n)
                if len(tasks) >= n:
                    return
        self._lose(*self._passed_over)

    def _leads(self) -> Iterator[_Lead]:
        store = self.shelf.store
        for change in self.feed.changes:
            assay, candidate = store.assay(self._key(change)), None
            try:
                if not assay:
                    assay, candidate = self._split(change)
                if assay.outline:
                    self.order.filters.require(assay.outline)
                if assay.dropped and not self._is_for_builder(assay):
                    raise Dropped(assay.dropped, assay.detail)
            except Dropped as dropped:
                self._passed_over.append(Loss(change.commit, dropped.reason, dropped.detail))
                continue
            candidate = None if assay.task else candidate or split(self.history, change, self.prospector.recipe)
            passed_over, self._passed_over = self._passed_over, []
            yield _Lead(change, assay, candidate, store.plans(self.source.address), passed_over)

    def _split(self, change: Change) -> tuple[Assay, Candidate | None]:
        try:
            candidate = split(self.history, change, self.prospector.recipe)
            assay = Assay(outline=candidate.outline)
        except Dropped as dropped:
            if dropped.reason == "not_in_history":  # It may be, once the clone has caught up.
                raise
            assay, candidate = Assay(dropped=dropped.reason), None
        self.shelf.store.add_assay(self._key(change), assay)
        return assay, candidate

    def _is_for_builder(self, assay: Assay) -> bool:
        helper, is_open = self.helper, assay.dropped in (*FOR_THE_BUILDER, "builder_failed")
        return bool(helper and is_open and helper.has_money and helper.agent.model.name not in assay.builders)

    def _settle(self, lead: _Lead, result: Future[Observed | None]) -> Task:
        store, assay = self.shelf.store, lead.assay
        assert assay.outline
        if assay.outline.essence in self._essences:
            raise Dropped("duplicate")
        if assay.task:
            if problems := store.withdrawal(assay.task):
                raise Dropped("unstable", f"`verify` withdrew task {assay.task}: {problems[0]}")
            task = self._restated(store.task(assay.task), lead.change)
        else:
            task = self._save(self._observed(lead, result), lead)
            self.report.made += 1
        self._essences.add(assay.outline.essence)
        return task

    def _observed(self, lead: _Lead, result: Future[Observed | None]) -> Observed:
        store, candidate, assay = self.shelf.store, lead.candidate, lead.assay
        assert candidate

        def noted(dropped: Dropped, builders: list[str]) -> Assay:
            found = assay.model_copy(update={"dropped": dropped.reason, "detail": dropped.detail, "builders": builders})
            store.add_assay(self._key(lead.change), found)
            return found

        try:
            observed = result.result()
            assert observed
            return observed
        except Dropped as dropped:
            if not self._is_for_builder(noted(failure := dropped, assay.builders)):
                raise
        assert self.helper
        try:  # A builder may have been at work since this job began.
            newer = [plan for plan in store.plans(self.source.address) if plan not in lead.plans]
            return self.prospector(candidate, newer, failure)
        except Dropped as dropped:
            if not self._is_for_builder(noted(dropped, assay.builders)):
                raise
        model = self.helper.agent.model.name
        self.shelf.progress.step(f"asking {model} to build {lead.change.commit[:10]}")
        try:
            observed, plan = self.helper.build(self.prospector, candidate, failure)
        except Dropped as dropped:
            noted(dropped, [*assay.builders, model])
            raise
        store.add_plan(self.source.address, plan)
        return observed

    def _save(self, observed: Observed, lead: _Lead) -> Task:
        store, env = self.shelf.store, observed.sides.env
        task = make_task(observed, self.feed.issues(lead.change))
        env.save()
        with store.transaction():
            self.prospector.setups.register(store)
            store.add_environment(env.record, env.record.id)
            store.add_task(task)
            store.add_assay(self._key(lead.change), Assay(outline=lead.assay.outline, task=task.id))
        return task

    def _restated(self, task: Task, change: Change) -> Task:
        """A task that was mined from the bare history gets the words of its pull request."""
        if not change.pull or task.strategy != "commit":
            return task
        told = statements.describe(split(self.history, change, self.prospector.recipe), self.feed.issues(change))
        task = statements.restated(task, told.text, statement_from=told.source, pull=change.number)
        self.shelf.store.update_task(task := task.model_copy(update={"strategy": "pull_request"}))
        return task

    def _key(self, change: Change) -> str:
        recipe = self.prospector.recipe.model_dump_json(exclude_defaults=True)
        return short_hash(self.source.address, change.commit, str(change.base), recipe)

    def _lose(self, *losses: Loss) -> None:
        self.report.losses += losses
        for loss in losses:
            if loss.detail:
                self.log.add(f"{loss.commit[:10]}: {loss.reason}", loss.detail)
                self.report.log = self.log.path


def _why_none(report: Mined, helper: Helper | None) -> str:
    reasons = {loss.reason for loss in report.losses}
    if not reasons:
        return f"{report.source} has no change to mine. Widen --since and --until, or check --pulls."
    if reasons.isdisjoint(FOR_THE_BUILDER) or helper:
        advice = "If its tests have unusual names, list them as `tests` in sparring.toml." * ("no_test" in reasons)
    else:
        advice = "Correct the set-up in sparring.toml, or let a model work it out with --model."
    return f"None of the {len(report.losses)} changes of {report.source} makes a task. {advice}".strip()
