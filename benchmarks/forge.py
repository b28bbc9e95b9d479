"""Times `forge` on one core against one cold run of the whole suite for each accepted task.

Everything is charged but installing dependencies: starting Python, the download, the build, the baseline, and every
rejected candidate.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from common import SOURCES, cold_suite_s, machine, print_head, print_row, use_cores

import sparring
from sparring.api.opening import opened


class Stopwatch(sparring.Progress):
    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self._step, self._since = "", time.monotonic()

    def step(self, text: str, done: int | None = None, total: int | None = None) -> None:
        now = time.monotonic()
        self.seconds[self._step] += now - self._since
        self._step, self._since = text, now


def forge_once(source: str, n: int, cores: int, home: Path) -> tuple[sparring.Forged, float, int]:
    watch = Stopwatch()
    (report,) = sparring.forge(source, n, jobs=cores, home=home, progress=watch, config=sparring.Config())
    # getrusage would count the parent's peak too.
    peak_kb = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return report, watch.seconds["installing dependencies"], peak_kb


def timed(source: str, n: int, cores: int, home: Path) -> tuple[sparring.Forged, float, int]:
    """In a new process, so that its start is charged and its memory is the driver's alone."""
    use_cores(cores)
    started = time.monotonic()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        report, install_s, peak_kb = pool.submit(forge_once, source, n, cores, home).result()
    if not report.tasks:
        raise SystemExit(f"{source}: {report.error}")
    return report, time.monotonic() - started - install_s, peak_kb


def mix(tasks: list[sparring.Task]) -> list[object]:
    def share(hits: list[bool]) -> str:
        return f"{sum(hits) / len(hits):.0%}"

    return [
        statistics.median_low(task.changed_lines for task in tasks),
        share([len(task.files) > 1 for task in tasks]),
        share([len(task.fail_to_pass) > 1 for task in tasks]),
        max(Counter(function for task in tasks for function in task.functions).values()),
        share([task.strategy == "history" for task in tasks]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", default=SOURCES)
    parser.add_argument("-n", type=int, default=200)
    parser.add_argument("--two-cores", action="store_true", help="forge again on two cores")
    parser.add_argument("--verify", action="store_true", help="verify every task cold")
    parser.add_argument("--keep", type=Path, help="keep the stores in this new folder")
    options = parser.parse_args()
    print(machine())
    print_head(
        *("Source", "Tasks", "Suite s", "Forge s", "Speed-up", "Two cores", "Disputed", "KB a task", "Driver MB"),
        *("Median lines", "Several files", "Two failures", "Most on a function", "Reverts"),
    )
    speedups = []
    with tempfile.TemporaryDirectory() as scratch:
        for number, source in enumerate(options.sources):
            home = (options.keep or Path(scratch)) / str(number)
            report, forge_s, peak_kb = timed(source, options.n, 1, home)
            made = len(report.tasks)
            with opened(home, sparring.Config()) as shelf:
                suite_s = cold_suite_s(shelf.get(report.tasks[0].environment))
            speedups.append(made * suite_s / forge_s)
            scaling = disputed = "-"
            if options.two_cores:
                again, two_s, _ = timed(source, options.n, 2, Path(scratch, f"{number}-two"))
                same = [task.id for task in again.tasks] == [task.id for task in report.tasks]
                scaling = f"{forge_s / two_s:.2f}{'' if same else ' (other tasks)'}"
            if options.verify:
                use_cores(0)
                disputed = str(sum(not result.ok for result in sparring.verify(home=home)))
            task_kb = (home / "store.db").stat().st_size / made / 1000
            figures = (f"{suite_s:.2f}", f"{forge_s:.1f}", f"{speedups[-1]:.1f}", scaling, disputed, f"{task_kb:.0f}")
            print_row(report.source, made, *figures, peak_kb // 1024, *mix(report.tasks))
    print(f"\nGeometric mean speed-up: {statistics.geometric_mean(speedups):.1f}")


if __name__ == "__main__":
    main()
