"""The job that turns a candidate into an observed task or a reason, trying each way to set it up in turn."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from sparring.config import Recipe
from sparring.environment import prepare
from sparring.environment.revisions import Revision
from sparring.errors import InputError, some
from sparring.mine import scripts
from sparring.mine.funnel import FOR_THE_BUILDER, Dropped
from sparring.mine.observation import Observer
from sparring.mine.setups import Setups
from sparring.mine.sides import Observed, Sides
from sparring.mine.split import Candidate
from sparring.records import Plan
from sparring.referee.checks import Rejection

_RECENT = timedelta(90)


class Prospector:
    """Each method raises `Dropped`. Threads may share it."""

    def __init__(self, setups: Setups, observer: Observer, recipe: Recipe) -> None:
        self.setups, self.recipe, self._observer = setups, recipe, observer

    def __call__(self, candidate: Candidate, plans: Sequence[Plan], known: Dropped | None = None) -> Observed:
        """With today's dependencies, then those of its day, then with what builders have worked out.

        `known` is how the first two have already ended.
        """
        furthest = known
        for attempt in self._attempts(candidate, plans, own=not known):
            try:
                return attempt()
            except Dropped as dropped:
                if dropped.reason not in FOR_THE_BUILDER:
                    raise
                furthest = furthest if furthest and dropped.reason == "setup_failed" else dropped
        assert furthest
        raise furthest

    def _attempts(self, candidate: Candidate, plans: Sequence[Plan], own: bool) -> Iterator[Callable[[], Observed]]:
        if own:
            yield lambda: self.by_tests(self.sides(candidate, self.recipe))
            if candidate.change.date < datetime.now(UTC) - _RECENT:
                yield lambda: self.by_tests(self.sides(candidate, self.recipe, dated=True))
        yield from (partial(self._by_plan, candidate, plan) for plan in plans)

    def sides(self, candidate: Candidate, recipe: Recipe, dated: bool = False) -> Sides:
        try:
            env = self.setups.revision(candidate, recipe, dated)
        except InputError as error:
            raise Dropped("setup_failed", str(error)) from error
        if exposed := sorted(set(candidate.code) & set(env.record.exposed)):
            raise Dropped("exposed", f"A solver could read a copy of {some(exposed)}.")
        return Sides(env, candidate)

    def by_tests(self, sides: Sides) -> Observed:
        observed = self._observer.observe(sides)
        require_checks(sides.env)
        return observed

    def _by_plan(self, candidate: Candidate, plan: Plan) -> Observed:
        sides = self.sides(candidate, self.recipe.under(plan.recipe))
        try:
            return self.by_tests(sides)
        except Dropped as dropped:
            if not plan.script or dropped.reason not in FOR_THE_BUILDER:
                raise
        try:
            checked = scripts.check(sides, plan.script)
        except Rejection as rejection:
            raise Dropped("fails_after", f"A neighbour's evaluation.sh does not fit: {rejection}") from rejection
        require_checks(sides.env)
        return checked.observed(is_honest=checked.finding.verdict == "honest")


def require_checks(env: Revision) -> None:
    try:
        prepare.try_checks(env, prepare.log_of(env.home, env.setup.record.id))
    except InputError as error:
        raise Dropped("check_failed", str(error)) from error
