"""A model's part in mining and in setting up, for a driver that is not async itself."""

from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sparring import patches
from sparring.agent.lanes import Lane, together
from sparring.agent.loop import Agent
from sparring.agent.tools import cut
from sparring.config import Recipe
from sparring.environment.environment import ARTIFACT_FOLDER, Environment
from sparring.environment.revisions import Revision
from sparring.environment.shelf import Shelf
from sparring.errors import InputError
from sparring.mine import builder, scripts
from sparring.mine.builder import Accepted, Commission
from sparring.mine.desk import EVALUATION, for_builder
from sparring.mine.funnel import Dropped
from sparring.mine.judge import Judge
from sparring.mine.prospecting import Prospector, require_checks
from sparring.mine.sides import Observed, Sides
from sparring.mine.split import Candidate
from sparring.mine.tasks import id_of
from sparring.records import Episode, Plan, Script, Task, Usage
from sparring.referee.artifacts import CONTROL
from sparring.referee.checks import Rejection
from sparring.trees import Tree


@dataclass
class Helper:
    shelf: Shelf
    agent: Agent
    run: Callable[[Coroutine[Any, Any, None]], None]
    rounds: int = builder.ROUNDS
    episodes: list[Episode] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._judge = Judge(self.agent)

    @property
    def usage(self) -> Usage:
        return sum((episode.usage for episode in self.episodes), self._judge.usage)

    @property
    def has_money(self) -> bool:
        most = self.shelf.config.play.max_run_cost
        return most is None or self.usage.cost < most

    def commission[Made](self, job: Commission[Made]) -> tuple[Episode, Made | None]:
        results = []

        async def work() -> None:
            results.append(await builder.build(self.agent, job, self.rounds, self.shelf.store))

        self.run(work())
        self.episodes.append(results[0][0].brief())
        return results[0]

    def build(self, prospector: Prospector, candidate: Candidate, failure: Dropped) -> tuple[Observed, Plan]:
        """Raises `Dropped`."""

        def set_up(recipe: Recipe) -> Environment:
            return prospector.setups.revision(candidate, prospector.recipe.under(recipe))

        def bug(env: Environment) -> Tree:
            assert isinstance(env, Revision)
            return Sides(env, candidate).buggy

        async def accept(lane: Lane, recipe: Recipe, files: Mapping[str, bytes]) -> Accepted[tuple[Observed, Plan]]:
            try:
                sides = await lane.run(prospector.sides, candidate, prospector.recipe.under(recipe))
                observed, remark = await self._observed(lane, prospector, sides, files)
            except Dropped as dropped:
                raise Rejection("test_script", dropped.detail) from dropped
            return Accepted((observed, Plan(recipe=recipe, script=observed.oracle.script)), id_of(observed), remark)

        change, most = candidate.change, self.agent.settings.output_chars
        told = {
            "failure": cut(for_builder(failure.detail), most // 4),
            "date": f"{change.date:%B %Y}",
            "diff": cut(patches.diff(candidate.before, candidate.before.changes_to(candidate.after)), most),
        }
        try:
            episode, made = self.commission(Commission(change.commit, "builder", told, set_up, bug, accept))
        except InputError as error:
            if prospector.setups.has_failed_with(error):  # Not even a bare sandbox could be made.
                raise Dropped("setup_failed", str(error)) from error
            raise
        if not made:
            assert episode.validation
            raise Dropped("builder_failed", f"Episode {episode.id}: {episode.validation.evidence}")
        return made

    async def _observed(
        self, lane: Lane, prospector: Prospector, sides: Sides, files: Mapping[str, bytes]
    ) -> tuple[Observed, str]:
        """Our own runner comes first, since it tells the tests apart. Also returns what could be better."""
        try:
            return await lane.run(prospector.by_tests, sides), ""
        except Dropped as dropped:
            if dropped.reason == "check_failed":
                raise
        if EVALUATION not in files:
            raise Rejection("test_script", f"There is no {ARTIFACT_FOLDER}/{EVALUATION}.")
        run, control = (files.get(name, b"").decode("utf-8-sig", "replace") for name in (EVALUATION, CONTROL))
        checked = await lane.run(scripts.check, sides, Script(run=run, parser=None, control=control or None))
        await lane.run(require_checks, sides.env)
        is_honest = checked.finding.verdict == "honest"
        reviewed = None if is_honest else await self._judge.review(checked)
        if reviewed and not reviewed.runs_the_code:
            raise Rejection("executes_code", f"The script does not judge the code's behaviour: {reviewed.reason}")
        remark = checked.gap and f"The script is right, but forged results would go unnoticed. {checked.gap}"
        return checked.observed(is_honest or bool(reviewed)), remark

    def rate(self, tasks: Iterable[Task], on_task: Callable[[Task], None]) -> None:
        """Each task is saved and passed on as it is done. One that has a rating keeps it."""

        async def one(task: Task) -> None:
            if task.origin and not task.origin.rating and self.has_money:
                task = await self._judge.rate(self.shelf.get(task.environment, installed=False), task)
                self.shelf.store.update_task(task)
            on_task(task)

        async def every() -> None:
            await together(map(one, tasks), self.shelf.config.play.episodes)

        self.run(every())
