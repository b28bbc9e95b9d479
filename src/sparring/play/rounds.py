"""Three ways to use the game: whole rounds, the injector alone, and the solver alone."""

import asyncio
import random
from collections.abc import Callable, Sequence
from itertools import count, product

from sparring.agent.lanes import together
from sparring.environment.environment import Environment
from sparring.errors import InputError, MachineError
from sparring.forge.driver import Forged
from sparring.play import curriculum
from sparring.play.game import Game
from sparring.progress import Progress
from sparring.records import Task
from sparring.trees import short_hash

_PATIENCE = 8


class Match:
    """One source's rounds. They overlap, except that a round picks its stored tasks after the last has been solved."""

    def __init__(self, game: Game, env: Environment, strategy: str, attempts: int) -> None:
        self.game, self.env, self.strategy, self.attempts = game, env, strategy, attempts
        self._made: list[tuple[int, str]] = []
        """Second-order bugs, each with the round that made it."""
        self._served: set[str] = set()
        self._last_round: asyncio.Event | None = None

    async def round(self, number: int) -> None:
        """Rounds must be started in order."""
        previous, self._last_round = self._last_round, (done := asyncio.Event())
        if not (injection := await self.game.inject(self.env, self.strategy, number)):
            done.set()
            return
        occasion, solved = short_hash(injection.group, str(number)), asyncio.Event()

        async def solve(task: Task) -> None:
            attempts = await self.game.solve(task, self.attempts, occasion, number)
            if task.id == injection.task:
                # A group that the run's money cut short is paid for when a later run completes it.
                self.game.pay(injection, attempts if len(attempts) == self.attempts else ())
            if self.game.rules.second_order:
                self._made += [(number, bug.id) for bug in await self.game.second_order_bugs(task, attempts)]

        async def own_bug() -> None:
            if injection.task and not self.game.store.withdrawal(injection.task):
                await solve(self.game.ledger.tasks[injection.task])
            else:
                self.game.pay(injection)
            solved.set()

        async def stored_tasks() -> None:
            if previous:
                await previous.wait()
            diet = self._diet(occasion, number, injection.task)
            await together([hand_over(), *map(solve, diet)])

        async def hand_over() -> None:
            await solved.wait()
            done.set()

        await together([own_bug(), stored_tasks()])

    def _diet(self, occasion: str, number: int, own: str | None) -> list[Task]:
        """Second-order bugs of earlier rounds, and tasks of this source that are near the solver's frontier."""
        store, rules = self.game.store, self.game.rules
        key = self.game.key("solver", "solver", occasion, rules.second_order, rules.frontier)
        if (names := store.diet(key)) is None:
            waiting = dict.fromkeys(
                bug for made, bug in sorted(self._made) if made < number and bug not in self._served
            )
            names = list(waiting)[: rules.second_order]
            if rules.frontier:
                source, taken = self.env.record.source, {own, *names}
                stored = [t.id for t in store.tasks() if t.source == source and t.id not in taken and not t.exception]
                counts = store.solve_counts(self.game.agents["solver"].model.name)
                names += curriculum.frontier(stored, counts, rules.frontier, random.Random(key))
            store.add_diet(key, self.env.record.id, names)
        self._served.update(names)
        return [store.task(name) for name in names if name != own and not store.withdrawal(name)]


async def play(
    game: Game, envs: Sequence[Environment], strategy: str, rounds: int, attempts: int, progress: Progress
) -> None:
    matches, finished = [Match(game, env, strategy, attempts) for env in envs], count(1)

    async def one(number: int, match: Match) -> None:
        await match.round(number)
        progress.step("playing rounds", next(finished), rounds * len(envs))

    progress.step("playing rounds", 0, rounds * len(envs))
    await together((one(*pair) for pair in product(range(rounds), matches)), 2 * game.rules.episodes)


async def solve(game: Game, tasks: Sequence[Task], attempts: int, second_order: bool, progress: Progress) -> None:
    finished = count(1)

    async def one(task: Task) -> None:
        episodes = await game.solve(task, attempts)
        if second_order:
            await game.second_order_bugs(task, episodes)
        progress.step("solving tasks", next(finished), len(tasks))

    progress.step("solving tasks", 0, len(tasks))
    # Far more than there are seats, so that a queue for grading leaves none of them empty.
    await together(map(one, tasks), 16 * game.rules.episodes)


async def forge(
    game: Game,
    env: Environment,
    report: Forged,
    n: int,
    strategy: str,
    progress: Progress,
    on_task: Callable[[Task], None],
) -> None:
    """Inject until the model has made `n` tasks. No more injections run at once than tasks are missing."""
    model, counted = game.agents["injector"].model.name, ("removal", "history") if strategy == "mixed" else (strategy,)
    earlier = [task for task in game.store.tasks(env.record.id) if task.model == model and task.order == 1]
    report.tasks = [task for task in earlier if task.strategy in counted][:n]
    for task in report.tasks:
        on_task(task)
    played_before = {episode.id for episode in game.store.episodes(env.record.id) if episode.is_judged}
    for_validity = game.rules.model_copy(update={"reward": "consistency"})
    numbers, misses, fault = count(), 0, ""

    async def one_task() -> None:
        nonlocal misses, fault
        while misses < _PATIENCE + n and not fault and (found := await game.inject(env, strategy, next(numbers))):
            if found.id in played_before:
                continue
            game.pay(found, rules=for_validity)
            fault = fault or found.error
            if found.task and all(task.id != found.task for task in (*earlier, *report.tasks)):
                report.tasks.append(game.ledger.tasks[found.task])
                report.made, misses = report.made + 1, 0
                on_task(report.tasks[-1])
                progress.step("injecting", len(report.tasks), n)
                return
            if found.validation:
                report.rejected[found.validation.failed_check or "being an earlier task"] += 1
                misses += 1

    progress.step("injecting", len(report.tasks), n)
    await together((one_task() for _ in range(n - len(report.tasks))), 2 * game.rules.episodes)
    if len(report.tasks) < n:
        have = f"{report.source} has {len(report.tasks)} of {n} tasks, which are saved."
        if fault:
            raise MachineError(f"{fault}\n{have} The same command goes on from there.")
        if game.ledger.unplayed:
            raise InputError(f"The run's money is spent. {have} The same command spends as much again.")
        raise InputError(
            f"{model} made no new task in {misses} injections in a row. {have} "
            "See why with `sparring episodes`, and try --revisions 3 or a stronger model."
        )
