"""Times `mine` on one core against a fresh environment and two whole-suite runs for each commit.

Both sides are charged for installing. The baseline is timed on evenly spaced commits, and scaled to all of them. It is
told the versions that worked, builds nothing, and does not repeat a run, all of which favours it.
"""

import argparse
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

from common import machine, print_head, print_row, use_cores

import sparring
from sparring.api.opening import opened
from sparring.environment import prepare
from sparring.environment.environment import Environment
from sparring.environment.sources import Source
from sparring.mine import changes
from sparring.mine.funnel import Dropped
from sparring.mine.history import History
from sparring.mine.split import split
from sparring.progress import SILENT
from sparring.referee.states import States


def first_date(source: str, until: str, commits: int) -> str:
    """The date of the last of so many consecutive commits that change both code and tests."""
    with tempfile.TemporaryDirectory() as scratch:
        history, found = History.fetch(Source(source), Path(scratch)), []
        for change in (each for each in changes.of_history(history) if each.date.isoformat() < until):
            try:
                found.append(split(history, change, sparring.Config()).change.date)
            except Dropped:
                continue
            if len(found) == commits:
                break
    return found[-1].isoformat()


def baseline_s(env: Environment, task: sparring.Task) -> float:
    states = States(env, task)
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "logs").mkdir()
        env.home, home = Path(scratch), env.home
        started = time.monotonic()
        prepare.restore(env, SILENT)
        for tree in (states.buggy, states.solved):
            with env.sandbox(tree, testing=False) as box:
                command = ["python", "-m", "pytest", *env.record.pytest_args]
                box.run(command, env={"PYTHONDONTWRITEBYTECODE": ""}, timeout_s=env.limits.test_s)
        env.home = home
        return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", help="git repositories, as SOURCE or SOURCE@DATE to start before a date")
    parser.add_argument("--commits", type=int, default=30)
    parser.add_argument("--sample", type=int, default=3, help="commits on which the baseline is timed")
    parser.add_argument("--keep", type=Path, help="keep the stores in this new folder")
    options = parser.parse_args()
    use_cores(1)
    print(machine())
    print_head("Source", "From", "To", "Commits", "Tasks", "The rest", "Mine s", "Baseline s", "Speed-up")
    speedups = []
    with tempfile.TemporaryDirectory() as scratch:
        for number, argument in enumerate(options.sources):
            source, _, until = argument.rpartition("@") if argument[-11:-10] == "@" else (argument, "", "9999-01-01")
            home, since = (options.keep or Path(scratch)) / str(number), first_date(source, until, options.commits)
            settings = {"home": home, "config": sparring.Config(), "max_lines": 10**6, "max_files": 10**6}
            (report,) = sparring.mine(source, 10**6, since=since, until=until, **settings)
            if report.error:
                raise SystemExit(str(report.error))
            rest = Counter(each.reason for each in report.losses if each.reason not in ("no_test", "no_code"))
            tasks, commits = report.tasks, len(report.tasks) + rest.total()
            with opened(home, sparring.Config()) as shelf:
                sample = [tasks[(2 * n + 1) * len(tasks) // (2 * options.sample)] for n in range(options.sample)]
                slow_s = commits * statistics.mean(baseline_s(shelf.get(task.environment), task) for task in sample)
            speedups.append(slow_s / report.seconds)
            dates = since[:10], f"{tasks[0].origin.date:%Y-%m-%d}"
            why = ", ".join(f"{count} {reason}" for reason, count in rest.most_common())
            figures = f"{report.seconds:.0f}", f"{slow_s:.0f}", f"{speedups[-1]:.1f}"
            print_row(report.source, *dates, commits, len(tasks), why, *figures)
    print(f"\nGeometric mean speed-up: {statistics.geometric_mean(speedups):.1f}")


if __name__ == "__main__":
    main()
