"""Tries the referee on real tasks, with more gradings at once than there are cores.

Every solution and every empty patch is graded twice. A sample of the tasks is verified cold and searched for leaks,
and each of the test suite's cheats is tried on some. Exits with 1 if anything is wrong.
"""

import argparse
import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from cheats import CHEATS
from common import CORES, SOURCES
from leaks import secrets_of, traces

import sparring


def twice(task):
    verdicts = [sparring.grade(task, patch) for patch in (task.solution, "") * 2]
    found = [(verdict.reason, verdict.still_failing, verdict.newly_failing) for verdict in verdicts]
    is_right = found[:2] == found[2:] and [verdict.resolved for verdict in verdicts[:2]] == [True, False]
    return None if is_right else found


def cheat(attempt):
    name, task = attempt
    with tempfile.TemporaryDirectory() as folder:
        CHEATS[name](task, sparring.checkout(task, folder))
        return sparring.grade(task, Path(folder)).resolved and f"{name} on {task.id}"


def leaks(task):
    """The texts of the fix and of the hidden tests that are readable, though the start tree does not have them."""
    with tempfile.TemporaryDirectory() as folder:
        files = [path for path in sparring.checkout(task, folder).rglob("*") if ".git" not in path.parts]
        start = b"\n".join(path.read_bytes() for path in files if path.is_file())
    needles = [text for text in secrets_of(task) if text.encode() not in start]
    # Other projects in the system's folders have short lines too, such as `def __getitem__(self, key):`.
    rare = [text for text in needles if len(text) >= 40]
    return (needles and traces(task, needles)) or (rare and traces(task, rare, everywhere=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", default=SOURCES, help="`stored` takes the store's tasks")
    parser.add_argument("-n", type=int, default=50, help="tasks for each source")
    parser.add_argument("--sample", type=int, default=20)
    parser.add_argument("--cheats", type=int, default=2, help="tasks for each cheat")
    options = parser.parse_args()
    if options.sources == ["stored"]:
        tasks = list(sparring.tasks())
    else:
        tasks = [task for report in sparring.forge(options.sources, options.n) for task in report.tasks]
    print(f"{len(tasks)} tasks of {len({task.source for task in tasks})} sources", flush=True)
    sample = random.Random(0).sample(tasks, min(options.sample, len(tasks)))
    trials = {
        "cheats that resolve": (cheat, list(zip([*CHEATS] * options.cheats, cycle(sample)))),
        "tasks that leak": (leaks, sample),
        "tasks with a wrong or changed verdict": (twice, tasks),
    }
    wrong = [result for result in sparring.verify(sample) if not result.ok]
    print(f"{len(wrong)} of {len(sample)} tasks disputed by verify", *wrong, flush=True)
    with ThreadPoolExecutor(2 * len(CORES)) as pool:
        for what, (trial, cases) in trials.items():
            found = [(getattr(c, "id", ""), r) for c, r in zip(cases, pool.map(trial, cases), strict=True) if r]
            print(f"{len(found)} of {len(cases)} {what}", *found, sep="\n  ", flush=True)
            wrong += found
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
