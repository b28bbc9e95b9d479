"""One step's episodes: groups of injections, attempts at their bugs, and attempts at stored tasks."""

import random
from collections.abc import Sequence
from dataclasses import replace

from sparring.agent.lanes import together
from sparring.environment.environment import Environment
from sparring.play import curriculum
from sparring.play.game import Game
from sparring.records import Episode, Task
from sparring.train.settings import Stored, Training
from sparring.trees import short_hash


class Rollouts:
    """An episode's id follows from its step. So a run that goes on finds the episodes of the steps that it lost."""

    def __init__(
        self, game: Game, settings: Training, envs: Sequence[Environment], pools: Sequence[tuple[Stored, list[str]]]
    ) -> None:
        self._game, self._data, self._seed, self._envs, self._pools = game, settings.data, settings.seed, envs, pools
        self._model = game.agents["solver"].model.name
        self._trains_solver = "solver" in self._data.roles
        tried, names = game.store.solve_counts(self._model), {env.record.id for env in envs}
        made = [
            t for name in sorted(names) for t in game.store.tasks(name) if t.model == self._model and self._is_fit(t)
        ]
        self._second_order = {task.id: task.id in tried for task in made if task.order == 2}
        """The run's second-order bugs, and whether each has been served."""
        self._first_order = {task.id for task in made if task.order == 1}

    async def play(self, step: int) -> list[Episode]:
        """The paid episodes of both roles, in a fixed order."""
        data = self._data
        places = range((step - 1) * data.groups, step * data.groups) if self._envs else ()
        jobs = [self._injections(self._table(step, place), place, step) for place in places]
        diet = enumerate(self._diet(step))
        jobs += [self._table(step).solve(task, data.group_size, str(number), step) for number, task in diet]
        return [episode for group in await together(jobs) for episode in group]

    def _table(self, step: int, *place: int) -> Game:
        agents = {
            role: replace(agent, settings=agent.settings.model_copy(update={"max_turns": turns}))
            for role, agent in self._game.agents.items()
            for turns in [self._data.turns(step, agent.settings.max_turns)]
        }
        return self._game.branch(f"{step} {place}", agents)

    async def _injections(self, game: Game, place: int, step: int) -> list[Episode]:
        """One group: one source and one prompt. Every source has its turn before any has a second."""
        lap, at = divmod(place, len(self._envs))
        env = random.Random(f"{self._seed} {lap}").sample(self._envs, len(self._envs))[at]
        strategy = game.strategy_for(env, self._data.strategy, lap + at)

        async def one(number: int) -> list[Episode]:
            injection, attempts = await game.inject(env, strategy, number), []
            assert injection
            task = game.ledger.tasks.get(injection.task or "")
            if task and self._is_fit(task) and (self._trains_solver or game.rules.reward != "consistency"):
                attempts = await game.solve(task, self._data.group_size, str(number), step)
                self._first_order.add(task.id)
                if self._trains_solver and game.rules.second_order:
                    for bug in filter(self._is_fit, await game.second_order_bugs(task, attempts)):
                        self._second_order.setdefault(bug.id, False)
            return [game.pay(injection, attempts), *attempts]

        return [episode for played in await together(map(one, range(self._data.group_size))) for episode in played]

    def _diet(self, step: int) -> list[Task]:
        store, rules, rng = self._game.store, self._game.rules, random.Random(f"{self._seed} diet {step}")
        key = short_hash(self._game.run, "diet", str(step))
        if (names := store.diet(key)) is None:
            waiting = [name for name, is_served in self._second_order.items() if not is_served]
            names = waiting[::-1][: rules.second_order * self._data.groups]
            if rules.frontier and self._trains_solver:
                names += curriculum.frontier(
                    sorted(self._first_order), store.solve_counts(self._model), rules.frontier, rng
                )
            for stored, pool in self._pools:
                if stored.frontier:
                    names += curriculum.frontier(pool, store.solve_counts(self._model), stored.groups, rng)
                else:
                    names += rng.sample(pool, min(stored.groups, len(pool)))
            store.add_diet(key, store.task(names[0]).environment if names else self._envs[0].record.id, names)
        self._second_order |= dict.fromkeys(names, True)
        return [store.task(name) for name in names if not store.withdrawal(name)]

    def _is_fit(self, task: Task) -> bool:
        return task.protected or self._data.unprotected
