"""What the benchmarks share: the baseline, and pinning to cores."""

import os
import platform
import re
from pathlib import Path

from sparring.environment.environment import Environment
from sparring.trees import Tree

SOURCES = ["pypi:sqlparse", "pypi:jinja2", "pypi:marshmallow", "pypi:more-itertools"]
CORES = sorted(os.sched_getaffinity(0))


def use_cores(count: int) -> None:
    """Sandboxes and threads that start later inherit this."""
    os.sched_setaffinity(0, CORES[-count:])


def cold_suite_s(env: Environment) -> float:
    """The best of three plain runs of the whole suite. Bytecode is kept, and the sandbox's start is not counted."""
    command = ["python", "-m", "pytest", *env.record.pytest_args]
    with env.sandbox(Tree(env.base), testing=False) as box:
        runs = [
            box.run(command, env={"PYTHONDONTWRITEBYTECODE": ""}, timeout_s=env.limits.baseline_s) for _ in range(3)
        ]
    if any(run.status not in (0, 1) for run in runs):
        raise SystemExit(f"The baseline did not run:\n{runs[0].output[-2000:]}")
    return min(run.seconds for run in runs)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, {len(CORES)} cores, Python {platform.python_version()}"


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_head(*headings: str) -> None:
    print_row(*headings)
    print_row(*["---"] * len(headings))
