"""Times each step on generated repositories with more and more files, and more and more tests."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from common import machine, print_head, print_row
from forge import timed

import sparring

FUNCTION = """
def clamp_{n}(value, low=0, high={n} + 10):
    if value < low:
        value = low
        high += 1
    elif value > high:
        value = high
        low -= 1
    return value, high - low
"""
TEST = """
def test_{n}_{case}():
    assert clamp_{n}({value}) == {expected}
"""


def generate(folder: Path, files: int, tests: int) -> None:
    """Modules of 20 functions with 5 tests each, and 4 KB text files to make up the number of files."""
    texts = {"project/__init__.py": ""}
    for module in range(tests // 100):
        numbers = range(20 * module, 20 * module + 20)
        texts[f"project/part_{module}.py"] = "\n".join(FUNCTION.format(n=n) for n in numbers)
        texts[f"tests/test_part_{module}.py"] = f"from project.part_{module} import *\n" + "".join(
            TEST.format(n=n, case=case, value=value, expected=(min(max(value, 0), n + 10), n + 10 + (value != 5)))
            for n in numbers
            for case, value in enumerate((-2, -1, 5, n + 11, n + 12))
        )
    texts |= {f"notes/{n // 50}/{n}.txt": f"Note {n:10}\n" * 256 for n in range(files - len(texts))}
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def seconds(action: Callable[[], object]) -> float:
    started = time.monotonic()
    action()
    return time.monotonic() - started


def workspace_s(task: sparring.Task, home: Path) -> float:
    started = time.monotonic()
    with sparring.workspace(task, home=home):
        return time.monotonic() - started


def measure(files: int, tests: int, folder: Path) -> None:
    generate(folder / "source", files, tests)
    home = folder / "home"
    report, forge_s, peak_kb = timed(str(folder / "source"), 20, 2, home)
    task = report.tasks[0]
    ready_ms = 1000 * statistics.median(workspace_s(task, home) for _ in range(9))
    wrong_s, right_s = (seconds(lambda p=patch: sparring.grade(task, p, home=home)) for patch in ("", task.solution))
    print_row(files, tests, f"{forge_s:.1f}", peak_kb // 1024, f"{ready_ms:.0f}", f"{wrong_s:.2f}", f"{right_s:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sizes", nargs="*", default=["1000x200", "2000x200", "20000x200", "1000x2000", "1000x20000"], help="FILESxTESTS"
    )
    print(machine())
    print_head("Files", "Tests", "Forge 20 tasks s", "Driver MB", "Workspace ms", "Wrong patch s", "Right patch s")
    for size in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as scratch:
            files, tests = map(int, size.split("x"))
            measure(files, tests, Path(scratch))


if __name__ == "__main__":
    main()
