"""The moves of the game: an injection, a group of attempts, a payment. This is the driver, which writes the store.

An episode's id follows from its place in the run, so a run that is started again finds what it has paid for.
"""

import asyncio
import copy
import random
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sparring.agent.lanes import Cores, together
from sparring.agent.loop import Agent
from sparring.agent.model import ModelError
from sparring.config import Endpoint, Rules
from sparring.environment.environment import Environment
from sparring.environment.shelf import Shelf
from sparring.errors import InputError, MachineError
from sparring.play import injector, rewards, second_order, solver
from sparring.play.diversity import Known
from sparring.play.injector import Judged
from sparring.play.seeding import Seeds
from sparring.records import Episode, Role, Task
from sparring.referee.checks import Rejection
from sparring.referee.grading import verdict_key
from sparring.trees import short_hash
from sparring.workers import retried

_TRIES = 3
_MOST_OUTAGES = 8
_OF_THE_MOMENT = ("timeout", "limit_exceeded", "check_failed")


@dataclass
class Ledger:
    """What a run has come to so far. Its episodes are in brief."""

    episodes: list[Episode] = field(default_factory=list)
    """One for each place in the run, with those of earlier runs. It has an `error` if every try met a fault."""
    retried: list[Episode] = field(default_factory=list)
    """The tries that met a fault and were played again."""
    tasks: dict[str, Task] = field(default_factory=dict)
    """The bugs that were made."""
    reused: int = 0
    cost: float = 0
    """Of the episodes that were not reused."""
    unplayed: int = 0
    """Episodes that were not started, because the run's money was spent."""


@dataclass(frozen=True)
class _Memory:
    """What the store held of one environment, kept up to date."""

    seeds: Seeds
    known: Known
    second_order: dict[str, str]


class Game:
    def __init__(
        self,
        shelf: Shelf,
        agents: Mapping[Role, Agent],
        rules: Rules,
        run: str,
        jobs: int,
        on_episode: Callable[[Episode], None] = lambda episode: None,
    ) -> None:
        """`run` names the run: another name gives new episodes. `on_episode` gets each one whole, once it is paid."""
        self.shelf, self.store, self.agents, self.rules, self.run = shelf, shelf.store, agents, rules, run
        self.ledger, self._on_episode = Ledger(), on_episode
        self._seats, self._cores = asyncio.Semaphore(rules.episodes), Cores(jobs)
        self._memories: dict[str, _Memory] = {}
        self._outages = 0

    def branch(self, name: str, agents: Mapping[Role, Agent]) -> Game:
        """A part of this run with episodes and a ledger of its own. Seats, cores and memory are shared."""
        other = copy.copy(self)
        other.run, other.agents, other.ledger = f"{self.run} {name}", agents, Ledger()
        return other

    def key(self, role: Role, prompt: str, *more: object) -> str:
        """A name that changes with whatever would change the episode."""
        agent = self.agents[role]
        settings = agent.settings.model_dump_json(exclude={*Endpoint.model_fields, "name"}, exclude_defaults=True)
        return short_hash(self.run, role, agent.model.name, settings, agent.prompts.label(prompt), *map(str, more))

    def prepare(self, env: Environment, strategy: str) -> None:
        """Raises `InputError` if the strategy cannot be played in this environment."""
        if strategy == "history" and not injector.usable_history(env):
            raise InputError(
                f"{env.record.source} has no git history to revert, or one over a quarter of `limits.disk_mb`. "
                "Give its git URL, or another --strategy."
            )
        seeds = self._memory(env).seeds
        if not seeds.files:
            self.shelf.progress.note("no file looks like code, so the injector gets no hint where to start")
        elif strategy in ("mixed", "history") and env.history and not seeds.commits:
            self.shelf.progress.note("found no commit to point the injector to")

    def strategy_for(self, env: Environment, strategy: str, number: int) -> str:
        """`mixed` is removal and history in turn."""
        if strategy != "mixed":
            return strategy
        return "history" if number % 2 and self._memory(env).seeds.commits else "removal"

    async def inject(self, env: Environment, strategy: str, number: int) -> Episode | None:
        """The run's injection of this number: checked, with its task stored, but not yet paid."""
        agent, memory = self.agents["injector"], self._memory(env)
        rng = random.Random(f"{self.run} {env.record.id} {number}")
        strategy = self.strategy_for(env, strategy, number)
        conditions = env.config.thresholds.model_dump_json(exclude_defaults=True), self.rules.revisions, *self.agents
        group = self.key("injector", strategy, env.record.id, *conditions)
        blank = self._blank("injector", strategy, env, group, number, round=number, strategy=strategy)
        judged: Judged | None = None

        async def play() -> Episode:
            nonlocal blank, judged
            blank = blank.model_copy(update={"seeded_with": blank.seeded_with or memory.seeds.draw(strategy, rng)})
            episode, judged = await injector.inject(env, agent, blank, self._cores, self.rules.revisions)
            return episode

        async def judge(episode: Episode) -> Episode:
            found = judged or await self._cores.run(injector.judge, env, episode.artifact, strategy, episode.model)
            fields: dict[str, Any] = {"validation": found.validation, "task": found.validation.task, "error": ""}
            if found.task:
                self.store.add_task(found.task)
                memory.seeds.cover(found.task)
                fields["duplicate_of"] = memory.known.add(found.task)
            return episode.model_copy(update=fields)

        episode = await self._episode(blank.id, play, judge)
        if episode and episode.task:
            self.ledger.tasks[episode.task] = self.store.task(episode.task)
        return episode

    async def solve(self, task: Task, attempts: int, occasion: str = "", round: int | None = None) -> list[Episode]:
        """A group of attempts, each graded and paid. Another `occasion` gives another group."""
        env, agent = self.shelf.get(task.environment), self.agents["solver"]
        group = self.key("solver", "solver", task.id, occasion)
        turns = defaultdict[str, asyncio.Lock](asyncio.Lock)

        async def judge(episode: Episode) -> Episode:
            """Attempts that leave the same patch share one grading, also from run to run."""
            async with turns[key := verdict_key(task, episode.patch.encode(), env.limits)]:
                episode = await self._cores.run(solver.judge, env, task, episode, self.store.verdict(key))
                assert episode.verdict
                if episode.verdict.reason not in _OF_THE_MOMENT:
                    self.store.add_verdict(key, episode.verdict)
            return episode

        async def one(number: int) -> Episode | None:
            blank = self._blank("solver", "solver", env, group, number, round=round, task=task.id)
            play = partial(solver.attempt, env, agent, task, blank)
            if episode := await self._episode(blank.id, play, judge):
                self._report(episode)
            return episode

        return [episode for episode in await together(map(one, range(attempts))) if episode]

    def pay(self, injection: Episode, attempts: Sequence[Episode] = (), rules: Rules | None = None) -> Episode:
        """Settle an injection. An attempt that met a fault says nothing about the bug, and does not count."""
        if injection.validation:
            signals = [
                solver.signal(each, self.ledger.tasks[each.task], self.agents["solver"].settings.max_turns)
                for each in attempts
                if each.verdict and each.task
            ]
            reward = rewards.injector_reward(
                rules or self.rules, bool(injection.task), signals, bool(injection.duplicate_of)
            )
            rate = rewards.solve_rate(signals) if signals else None
            injection = injection.model_copy(update={"reward": reward, "solve_rate": rate})
            self.store.put_episode(injection)
        self._report(injection)
        return injection

    async def second_order_bugs(self, task: Task, attempts: Iterable[Episode]) -> list[Task]:
        """The distinct valid bugs that these attempts left."""
        env = self.shelf.get(task.environment)
        outcomes = self._memory(env).second_order

        async def checked(candidate: second_order.Candidate) -> Task | None:
            if candidate.key not in outcomes:
                try:
                    made = await self._cores.run(retried, partial(second_order.make, env, task), candidate)
                except Rejection as rejection:
                    outcome = f"rejected by {rejection.check}"
                except MachineError as error:
                    self.shelf.progress.note(f"a second-order bug of task {task.id} could not be checked: {error}")
                    return None
                else:
                    self.store.add_task(made)
                    outcome = made.id
                self.store.add_candidate(env.record.id, candidate.key, outcomes.setdefault(candidate.key, outcome))
            return None if outcomes[candidate.key].startswith("rejected") else self.store.task(outcomes[candidate.key])

        found = await self._cores.run(lambda: [second_order.candidate(env, task, each) for each in attempts])
        distinct = {candidate.key: candidate for candidate in reversed(found) if candidate}
        bugs = [bug for bug in await together(map(checked, distinct.values())) if bug]
        self.ledger.tasks |= {bug.id: bug for bug in bugs}
        return bugs

    async def _episode(
        self, name: str, play: Callable[[], Awaitable[Episode]], judge: Callable[[Episode], Awaitable[Episode]]
    ) -> Episode | None:
        """Do whatever is still to be done for one episode. Its seat is free again before it is judged."""
        if episode := self.store.find_episode(name):
            self.ledger.reused += 1
        elif not (episode := await self._played(play)) or episode.error:
            return episode
        if not episode.is_judged:
            try:
                episode = await judge(episode)
            except MachineError as error:
                episode = episode.model_copy(update={"error": str(error)})
            self.store.put_episode(episode)
        return episode

    async def _played(self, play: Callable[[], Awaitable[Episode]]) -> Episode | None:
        async with self._seats:
            if self.rules.max_run_cost is not None and self.ledger.cost >= self.rules.max_run_cost:
                self.ledger.unplayed += 1
                return None
            for tries_left in reversed(range(_TRIES)):
                episode = await play()
                self.ledger.cost += episode.usage.cost
                if not episode.error:
                    self._outages = 0
                    self.store.put_episode(episode)
                    break
                # It is kept under another id, which leaves its place open.
                self.store.put_episode(episode := episode.model_copy(update={"id": secrets.token_hex(6)}))
                if tries_left:
                    self.ledger.retried.append(episode.brief())
            else:
                self._outages += episode.stop == "model_error"
                if self._outages > _MOST_OUTAGES:
                    raise ModelError(
                        f"{episode.error}\n{self._outages} episodes in a row got no answer, so the run has stopped. "
                        "Finished work is saved, and the same command goes on from there."
                    )
            return episode

    def _blank(self, role: Role, prompt: str, env: Environment, group: str, number: int, **fields: Any) -> Episode:
        agent = self.agents[role]
        return Episode(
            id=short_hash(group, str(number)),
            role=role,
            group=group,
            model=agent.model.name,
            prompt=agent.prompts.label(prompt),
            source=env.record.source,
            environment=env.record.id,
            stop="sandbox_error",  # Which stands if the conversation never begins.
            **fields,
        )

    def _report(self, episode: Episode) -> None:
        self.ledger.episodes.append(episode.brief())
        self._on_episode(episode)

    def _memory(self, env: Environment) -> _Memory:
        if (name := env.record.id) not in self._memories:
            tasks = list(self.store.tasks(name))
            seeds = Seeds(env, tasks, self.store.episodes(name))
            self._memories[name] = _Memory(seeds, Known(tasks), self.store.candidates(name))
        return self._memories[name]
