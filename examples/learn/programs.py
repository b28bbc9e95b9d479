"""Tiny repositories from program templates. A template is a row of steps, and a program fills in its blanks."""

import itertools
import random
import shutil
from collections.abc import Callable
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

STEPS = (
    "xs = [x for x in xs if x {above} {low}]",
    "xs = [x for x in xs if x {below} {high}]",
    "xs = [x for x in xs if x % {factor} {equals} 0]",
    "xs = [x {plus} {count} for x in xs]",
    "xs = [x * {factor} for x in xs]",
    "xs = [x // {factor} for x in xs]",
    "xs = [min(x, {high}) for x in xs]",
    "xs = [max(x, {low}) for x in xs]",
    "xs = [a {plus} b for a, b in zip(xs, xs[1:])]",
    "xs = xs[{count}:]",
    "xs = xs + [{low}]",
    "xs = sorted(xs, reverse={truth})",
)
ENDS = ("return xs", "return sum(xs)", "return sum(xs) {plus} len(xs)", "return xs[:{factor}]")
# As in real code, some choices are commoner than others.
BLANKS = {
    "above": {">": 3, ">=": 1},
    "below": {"<": 3, "<=": 1},
    "equals": {"==": 1, "!=": 3},
    "plus": {"+": 3, "-": 1},
    "low": {"0": 6, "1": 2, "2": 1},
    "high": {"5": 6, "6": 1, "8": 2},
    "factor": {"2": 6, "3": 2, "4": 1},
    "count": {"1": 6, "2": 2, "3": 1},
    "truth": {"True": 3, "False": 1},
}
MODULES = ascii_lowercase[:8]
_CASES = 6

type Template = tuple[str, ...]


class Program(NamedTuple):
    text: str
    cases: list[tuple[list[int], object]]


def templates() -> dict[str, list[Template]]:
    """No template is in two parts: `tune` guides every choice, and `final` is scored once."""
    every = [(*steps, end) for steps in itertools.permutations(STEPS, 2) for end in ENDS]
    random.Random(0).shuffle(every)
    return {"final": every[:100], "tune": every[100:160], "train": every[160:]}


def function(text: str) -> Callable[[list[int]], object]:
    """Only for the templates above, and the injector's edits of them. A model's code runs in a sandbox."""
    names: dict[str, Callable[[list[int]], object]] = {}
    exec(text, names)
    return names["f"]


def program(template: Template, rng: random.Random) -> Program:
    def filled(line: str) -> str:
        return line.format(**{name: rng.choices(list(each), list(each.values()))[0] for name, each in BLANKS.items()})

    text = "def f(xs):\n" + "".join(f"    {filled(line)}\n" for line in template)
    inputs = [[rng.randrange(10) for _ in range(rng.randint(4, 6))] for _ in range(_CASES)]
    return Program(text, list(zip(inputs, map(function(text), inputs), strict=True)))


def test(number: int, given: list[int], expected: object) -> str:
    return f"def test_{number}():\n    assert f({given}) == {expected}\n"


def write_repositories(folder: Path, name: str, part: str, count: int) -> list[Path]:
    rng, choices = random.Random(name), templates()[part]
    rng.shuffle(choices)
    turns, made = itertools.cycle(choices), [folder / f"{name}-{number:02}" for number in range(count)]
    for repository in made:
        files = {}
        for module in MODULES:
            found = program(next(turns), rng)
            tests = [test(number, *case) for number, case in enumerate(found.cases)]
            files[f"{module}.py"] = found.text
            head = f"from {module} import f\n", "def test_loads():\n    assert f\n"
            files[f"tests/test_{module}.py"] = "\n\n".join([*head, *tests])
        shutil.copytree(Path(__file__).with_name("tools"), repository / "tools", dirs_exist_ok=True)
        (repository / "tests").mkdir(exist_ok=True)
        for path, text in files.items():
            (repository / path).write_text(text)
    return made
