"""Choosing what to install so that a project's tests can run."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from sparring.config import Recipe
from sparring.environment.manifests import Manifests, poetry_requirements

PYTEST = "pytest>=7"
_TEST_GROUP = re.compile(r"((dev|ci|unit|py|hatch)-?)?test(s|ing|suite)?(-(core|base|dev|unit))?")
_DEV_GROUP = re.compile(r"dev|develop|development|ci")
# Tools that a test suite does not import, and plugins that would change which tests run or how often.
_NOT_NEEDED = re.compile(
    r"(types|sphinx|mkdocs|flake8|tox|pre-commit|jupyter|pylint|mypy|pyright)(-.*|contrib.*)?|.*-stubs"
    r"|black|ruff|isort|twine|build|nox|furo|ipython|ipdb|bandit|codecov|coveralls|codespell|uv|ty|pyrefly|pip-tools"
    r"|bump.*version|towncrier|check-manifest|python-semantic-release|myst-parser|pyupgrade|hatch|poetry|flit|prek"
    r"|pytest-(randomly|random-order|sugar|mypy|black|ruff|flake8|pylint|pep8|checkdocs|enabler|perf|runner|watch|testmon)"
)
# Libraries that suites often use without declaring them, by the name that gives them away. Only these are
# installed on a guess: an arbitrary import's name could belong to anyone's package.
_IMPORTED = {"yaml": "pyyaml", "dateutil": "python-dateutil", "attr": "attrs", "pkg_resources": "setuptools<81"}
_SAME_NAME = """mock hypothesis freezegun pytz six numpy pretend responses parameterized testfixtures pyfakefs
time_machine typing_extensions simplejson requests_mock pytest_asyncio pytest_mock setuptools tzdata"""
_IMPORTED |= {name: name for name in _SAME_NAME.split()}
_USED = {r"\bmocker\b": "pytest-mock", r"mark\.asyncio": "pytest-asyncio", r"mark\.timeout": "pytest-timeout"}


@dataclass(frozen=True)
class Wanted:
    required: list[str]
    optional: list[str]
    """Installed as far as they can be: tests that miss one are left out."""
    constraints: list[str]


@dataclass(frozen=True)
class Declared:
    """What the project's metadata asks for."""

    name: str | None
    requires: list[str]
    extras: dict[str, list[str]]

    @classmethod
    def from_metadata(cls, name: str, requires_dist: Iterable[str]) -> Declared:
        declared = cls(canonicalize_name(name), [], {})
        for line in requires_dist:
            extras = re.findall(r"""extra\s*==\s*["']([^"']+)""", line)
            always = re.sub(r"""extra\s*==\s*["'][^"']+["']""", 'os_name == "posix"', line)
            for target in [declared.extras.setdefault(canonicalize_name(e), []) for e in extras] or [declared.requires]:
                target.append(always.removesuffix('; os_name == "posix"'))
        return declared

    @classmethod
    def from_manifests(cls, manifests: Manifests) -> Declared:
        """For a project that is not built."""
        requires = manifests.get("project.dependencies", [])
        requires = [*requires, *poetry_requirements(manifests.get("tool.poetry.dependencies", {}))]
        name = manifests.get("project.name")
        requires = requires or list(manifests.requirements_file("requirements.txt"))
        return cls(name and canonicalize_name(name), requires, manifests.get("project.optional-dependencies", {}))

    def expand(self, lines: Iterable[str], depth: int = 0) -> Iterator[Requirement]:
        """Third-party requirements only: one on the project itself becomes those of its extras."""
        for line in lines:
            try:
                requirement = Requirement(re.sub(r"^\./?(?=\[)", self.name or "project", line))
            except InvalidRequirement:
                continue
            if canonicalize_name(requirement.name) != (self.name or "project"):
                yield requirement
            elif depth < 8:
                for extra in sorted(requirement.extras):
                    yield from self.expand(self.extras.get(canonicalize_name(extra), []), depth + 1)


def choose(manifests: Manifests, declared: Declared, recipe: Recipe, test_code: str) -> Wanted:
    runner = [] if declared.name == "pytest" else [PYTEST]
    if recipe.requirements is not None:
        return Wanted([*runner, *recipe.requirements, *recipe.extra_requirements], [], [])
    groups = manifests.groups()
    for name, lines in declared.extras.items():
        groups.setdefault(name, []).extend(lines)

    def listed(names: re.Pattern[str]) -> list[Requirement]:
        return list(declared.expand(line for name, lines in groups.items() if names.fullmatch(name) for line in lines))

    chosen = [r for r in listed(_TEST_GROUP) or listed(_DEV_GROUP) if not _NOT_NEEDED.fullmatch(_name(r))]
    # Whatever the tests import, as the project pins it if it does anywhere.
    imported = set(re.findall(r"""^\s*(?:import|from) (\w+)""", test_code, re.M))
    imported |= set(re.findall(r"""importorskip\(\s*["'](\w+)""", test_code))
    guesses = [_IMPORTED[name] for name in sorted(imported & _IMPORTED.keys())]
    guesses += [package for pattern, package in _USED.items() if re.search(pattern, test_code)]
    names = set(map(canonicalize_name, imported))
    required = list(declared.expand(declared.requires))
    for requirement in [*(r for r in listed(re.compile(".*")) if _name(r) in names), *declared.expand(guesses)]:
        if _name(requirement) not in map(_name, [*required, *chosen]):
            chosen.append(requirement)
    optional = sorted({str(r) for r in chosen if _suits_runner(r) and str(r) != "pytest"})
    constraints = [str(r) for r in declared.expand(manifests.locked()) if _suits_runner(r)]
    return Wanted([*runner, *sorted(map(str, required)), *recipe.extra_requirements], optional, constraints)


def without_tools(script: str) -> str:
    """A setup.py, less its lists of documentation's and linters' requirements, and its pins of tools."""
    script = re.sub(r"""["'](docs?|lint\w*)["']\s*:\s*\[[^]]*]""", "", script)
    pin = r"""["']([\w-]+)[=<>~]=?[\d.]+["']"""
    return re.sub(pin, lambda found: "" if _NOT_NEEDED.fullmatch(found[1].lower()) else found[0], script)


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def _suits_runner(requirement: Requirement) -> bool:
    """False for a pin that would hold pytest below the oldest release that our plugin supports."""
    ceilings = [
        (Version(s.version.removesuffix(".*")), s.operator) for s in requirement.specifier if s.operator[0] in "<=~"
    ]
    too_old = any(version.major < 7 or (version == Version("7") and operator == "<") for version, operator in ceilings)
    return _name(requirement) != "pytest" or not too_old
