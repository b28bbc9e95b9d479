"""Times grading one right patch to three wrong ones, on one core, against a cold run of the whole suite for each."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from common import SOURCES, cold_suite_s, machine, print_head, print_row, use_cores

import sparring
from sparring import patches
from sparring.api.opening import opened
from sparring.referee.states import States
from sparring.trees import Tree


def with_comment(start: Tree, tree: Tree, path: str) -> str:
    """A patch from `start` to `tree` and a comment, so that no patch gives a tree that has been seen before."""
    edited = tree.updated({path: tree[path]._replace(data=tree[path].data + b"# Attempted.\n")})
    return patches.diff(start, start.changes_to(edited))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", default=SOURCES)
    parser.add_argument("-n", type=int, default=20, help="patches for each source")
    parser.add_argument("--home", type=Path, help="a store to take tasks from, or to keep them in")
    options = parser.parse_args()
    print(machine())
    print_head("Source", "Suite s", "Right patch s", "Wrong patch s", "Speed-up")
    speedups = []
    with tempfile.TemporaryDirectory() as scratch:
        home = options.home or Path(scratch)
        for source in options.sources:
            use_cores(0)
            (report,) = sparring.forge(source, options.n, home=home)
            if report.error:
                raise SystemExit(str(report.error))
            use_cores(1)
            with opened(home, None) as shelf:
                env = shelf.get(report.tasks[0].environment)
            seconds: dict[bool, list[float]] = {True: [], False: []}
            for number, task in enumerate(report.tasks):
                start, is_right = States(env, task).start, number % 4 == 0
                tree = start.updated(patches.apply(start, task.solution)) if is_right else start
                patch = with_comment(start, tree, task.files[0])
                started = time.monotonic()
                verdict = sparring.grade(task, patch, home=home)
                seconds[is_right].append(time.monotonic() - started)
                if verdict.resolved != is_right:
                    raise SystemExit(f"A wrong verdict: {verdict}")
            suite_s, right_s, wrong_s = cold_suite_s(env), *map(statistics.mean, seconds.values())
            speedups.append(4 * suite_s / (right_s + 3 * wrong_s))
            print_row(report.source, f"{suite_s:.2f}", f"{right_s:.2f}", f"{wrong_s:.2f}", f"{speedups[-1]:.1f}")
    print(f"\nGeometric mean speed-up: {statistics.geometric_mean(speedups):.1f}")


if __name__ == "__main__":
    main()
