"""What a model is asked about mined tasks: a rating, a better statement, and whether a script runs the code."""

from pydantic import Field

from sparring import patches
from sparring.agent.asking import ask
from sparring.agent.loop import Agent
from sparring.agent.tools import cut
from sparring.environment.environment import Environment
from sparring.errors import printable
from sparring.mine import statements
from sparring.mine.scripts import Checked
from sparring.records import Rating, Record, Task, Usage
from sparring.referee.states import States


class _Rated(Record):
    reason: str
    agreement: int = Field(ge=1, le=5)
    tests_demand_more: bool
    gives_away_fix: bool


class _Rewritten(Record):
    statement: str


class Reviewed(Record):
    reason: str
    runs_the_code: bool


class Judge:
    def __init__(self, agent: Agent) -> None:
        self._agent, self.usage = agent, Usage()

    async def _ask[Answer: Record](self, template: str, kind: type[Answer], **texts: str) -> Answer | None:
        shown = {name: cut(text, self._agent.settings.output_chars) for name, text in texts.items()}
        answer, usage = await ask(self._agent, self._agent.prompts.render(template, **shown), kind)
        self.usage += usage
        return answer

    async def review(self, checked: Checked) -> Reviewed | None:
        """For a script that the probes left unsettled."""
        assert checked.oracle.script
        sides, script = checked.sides, checked.oracle.script.run
        tests = patches.diff(sides.start, sides.start.changes_to(sides.buggy))
        texts = {"script": script, "fix": sides.candidate.fix, "tests": tests, "doubt": checked.finding.evidence}
        return await self._ask("review", Reviewed, **texts)

    async def rate(self, env: Environment, task: Task) -> Task:
        """The task with its rating, and with a new statement if its own is thin or leaks and the new one is better."""
        assert task.origin
        states = States(env, task)
        tests = patches.diff(states.start, states.start.changes_to(states.buggy))
        failing = task.oracle.script.run if task.oracle.script else "\n".join(task.fail_to_pass[:50])
        texts = {"fix": task.solution, "tests": tests, "failing": failing}

        async def rated(each: Task) -> tuple[Task, Rating | None]:
            assert each.origin
            if not (answer := await self._ask("judge", _Rated, statement=each.statement, **texts)):
                return each, None
            rating = Rating(**dict(answer) | {"reason": printable(answer.reason)}, labelled_by=self._agent.model.name)
            return each.model_copy(update={"origin": each.origin.model_copy(update={"rating": rating})}), rating

        words = task.origin.words
        task, rating = await rated(task)
        if not rating or not (problem := _problem(rating, words)):
            return task
        answer = await self._ask("rewrite", _Rewritten, statement=task.statement, problem=problem, **texts)
        if not (text := statements.scrub(printable(answer.statement), task.solution) if answer else ""):
            return task
        other, again = await rated(statements.restated(task, text, rewritten_by=self._agent.model.name))
        return other if again and _merit(again) >= _merit(rating) else task


def _problem(rating: Rating, words: int) -> str:
    faults = {
        f"It has fewer than {statements.THIN_WORDS} words of its own.": words < statements.THIN_WORDS,
        "It asks for less than the tests do.": rating.tests_demand_more,
        "It gives the fix away.": rating.gives_away_fix,
    }
    found = " ".join(fault for fault, holds in faults.items() if holds)
    return found and f"{found} A reviewer said: {rating.reason}"


def _merit(rating: Rating) -> tuple[bool, bool, int]:
    return not rating.gives_away_fix, not rating.tests_demand_more, rating.agreement
