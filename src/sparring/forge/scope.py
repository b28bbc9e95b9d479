"""Choosing a few cheap tests that reach a bug. Costs are counted steps and bytes, never seconds."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from sparring.environment.environment import Environment
from sparring.environment.suite import file_of
from sparring.referee.hiding import is_removable
from sparring.target.lines import MAX_STEPS

_FUNCTIONS_PER_SITE = 4
_CASES_PER_FUNCTION = 2
_BYSTANDERS = 2
# In traced steps, each about a tenth of a microsecond.
_PER_TEST, _PER_CASE, _PER_BYTE, _WAITING, _CHANCE, _TRUNCATED = 4000, 700, 1, 2_000_000, 20_000, 300_000


def members(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class Scopes:
    def __init__(self, env: Environment) -> None:
        self._tests, self._least = env.reach.tests, env.config.thresholds.min_passing_tests
        self._failing = env.config.thresholds.min_failing_tests
        removable = cache(lambda definition: is_removable(env.roles, definition))
        cases = Counter((file_of(test.id), test.definition) for test in self._tests)
        self.usable = 0
        """The tests that are reliable and that a weakening can remove."""
        self._cost: dict[int, int] = {}
        self._files: dict[str, int] = {}
        for number, test in enumerate(self._tests):
            is_doubtful = "chance" in test.flags and "waits" in test.flags
            if test.id in env.suite.tests and not is_doubtful and test.definition and removable(test.definition):
                self.usable |= 1 << number
                self._files[file_of(test.id)] = self._files.get(file_of(test.id), 0) | 1 << number
                surcharges = {
                    _WAITING: "waits" in test.flags,
                    _CHANCE: "chance" in test.flags,
                    _TRUNCATED: test.steps >= MAX_STEPS,
                }
                # Steps count by their order of magnitude, so that a few more or less change no choice.
                self._cost[number] = (
                    _PER_TEST + (1 << test.steps.bit_length()) + sum(c for c, due in surcharges.items() if due)
                )
                self._cost[number] += _PER_CASE * cases[file_of(test.id), test.definition]
        self._file_cost = {path: _PER_BYTE * len(env.base[path].data) for path in self._files if path in env.base}
        self._ranked = {path: sorted(members(mask), key=self._cost.__getitem__) for path, mask in self._files.items()}

    def named(self, names: set[str]) -> int:
        """The tests written in functions with these names."""
        definitions = ((number, self._tests[number].definition) for number in self._cost)
        return sum(1 << number for number, found in definitions if found and found[1].rpartition(".")[2] in names)

    def choose(self, sites: Sequence[Sequence[int]]) -> list[str]:
        """For each site, tests that reach it alone where possible; then some that reach none, and should pass."""
        everywhere = [_union(masks) for masks in sites]
        chosen: list[int] = []
        for index, masks in enumerate(sites):
            others = _union(everywhere[:index] + everywhere[index + 1 :])
            own = [mask & ~others for mask in masks if mask & ~others] or list(masks)
            wanted = max(self._failing, _FUNCTIONS_PER_SITE if len(sites) == 1 else _FUNCTIONS_PER_SITE - 1)
            picked: list[int] = []
            for mask in own:
                if missing := wanted - len({self._tests[n].definition for n in picked}):
                    picked += self._cheapest(mask, missing, chosen + picked, _CASES_PER_FUNCTION, must=not picked)
            chosen += picked
        bystanders = self.usable & ~_union(everywhere)
        chosen += self._cheapest(bystanders, max(_BYSTANDERS, self._least - len(chosen)), chosen, 1, must=True)
        while len(chosen) < self._least and (more := self._cheapest(self.usable, 1, chosen, self._least, True, False)):
            chosen += more
        return [self._tests[number].id for number in sorted(chosen)]

    def _cheapest(
        self, mask: int, functions: int, have: list[int], cases: int, must: bool, fresh: bool = True
    ) -> list[int]:
        """Tests from the one file that offers most for least. Unless `must`, only a file that is already in use."""
        used = {file_of(self._tests[number].id) for number in have}
        taken = {self._tests[number].definition for number in have} if fresh else set()
        mask &= ~sum(1 << number for number in have)
        best: tuple[float, list[int]] = (float("inf"), [])
        for path, in_file in self._files.items():
            if not in_file & mask or not (must or path in used):
                continue
            groups: dict[object, list[int]] = {}
            for number in (n for n in self._ranked[path] if mask >> n & 1):
                definition = self._tests[number].definition
                is_affordable = not groups or self._cost[number] < _TRUNCATED
                if definition not in taken and is_affordable and (definition in groups or len(groups) < functions):
                    groups.setdefault(definition, []).append(number)
            picked = [number for group in groups.values() for number in group[:: -(-len(group) // cases)]]
            cost = (
                100_000
                + sum(map(self._cost.__getitem__, picked))
                + (0 if path in used else 20_000 + self._file_cost.get(path, 0))
            )
            if picked and cost / len(groups) ** 0.5 < best[0]:
                best = (cost / len(groups) ** 0.5, picked)
        return best[1]


def _union(masks: Sequence[int]) -> int:
    union = 0
    for mask in masks:
        union |= mask
    return union
