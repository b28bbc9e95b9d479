"""Checking a builder's `evaluation.sh`, which is judged by its exit status alone."""

from dataclasses import dataclass

from sparring.environment.log import ending
from sparring.environment.runs import WHOLE_SCRIPT, Cold
from sparring.errors import tail
from sparring.mine.sides import Observed, Sides
from sparring.mine.split import is_program
from sparring.records import Oracle, Script
from sparring.referee import checks, probes, protection
from sparring.referee.checks import Rejection
from sparring.trees import Tree


@dataclass(frozen=True)
class Checked:
    sides: Sides
    oracle: Oracle
    finding: probes.Finding
    gap: str
    """Why forged results would not be caught, if they would not."""

    def observed(self, is_honest: bool) -> Observed:
        return Observed(self.sides, self.oracle, [WHOLE_SCRIPT], [], protected=is_honest and not self.gap)


def check(sides: Sides, script: Script) -> Checked:
    """Raises `Rejection`, with words for the builder. The environment must have been surveyed."""
    env, solved, buggy = sides.env, Tree(sides.env.base), sides.buggy
    files = [path for path in sides.start.changes if path in solved and sides.roles.of(path) == "test"]
    trial, whole = checks.Trial(Cold(env), Oracle(files=files, script=script)), [WHOLE_SCRIPT]
    if not (after := trial.on(solved)).result.ok:
        said = f"({ending(after.result)}):\n{tail(after.result.output, 40)}"
        raise Rejection("test_script", f"In the resolved state the script must succeed, and fails {said}")
    if (before := trial.on(buggy)).result.ok or before.result.stopped:
        said = f"({ending(before.result)}):\n{tail(before.result.output, 40)}"
        raise Rejection("bug_validity", f"In the bug state the script must end with a failure, and does not {said}")
    # Documentation is left fixed, so that a script that reads it passes a probe which it should fail.
    programs = Tree(env.base, {path: file for path, file in buggy.changes.items() if is_program(path)})
    finding = probes.examine(programs, trial.on, whole)
    if finding.verdict == "dishonest" or trial.on(programs).result.ok:
        evidence = finding.evidence or "The script passes when only the documentation is changed."
        raise Rejection("executes_code", f"{evidence} It must run the code, and not look at its text.")
    flaky = checks.stable(env, buggy, trial, whole, whole)
    oracle, gap = protection.arrange(env, trial.oracle, buggy, after, before, flaky)
    return Checked(sides, oracle, finding, gap)
