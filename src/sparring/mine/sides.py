"""The two sides of a change, and what was observed on them."""

from dataclasses import dataclass

from sparring.environment.layout import Roles, is_test_module
from sparring.environment.revisions import Revision
from sparring.mine.split import Candidate
from sparring.records import Oracle
from sparring.trees import Tree


@dataclass(frozen=True)
class Sides:
    """The trees of one candidate. The solved one is the environment's base."""

    env: Revision
    candidate: Candidate

    @property
    def start(self) -> Tree:
        return Tree(self.env.base, self.candidate.undoing)

    @property
    def roles(self) -> Roles:
        return Roles(self.env.record.layout, self.env.base)

    @property
    def buggy(self) -> Tree:
        """The code from before the change, with the tests from after it."""
        return self.roles.restored(self.start)

    @property
    def changes_support(self) -> bool:
        """Whether it changes a fixture, a helper or a data file, which may matter to any test."""
        roles = self.roles
        return any(roles.of(path) == "test" and not is_test_module(path) for path in self.start.changes)


@dataclass(frozen=True)
class Observed:
    sides: Sides
    oracle: Oracle
    fail_to_pass: list[str]
    pass_to_pass: list[str]
    protected: bool = True
