"""What a Python project declares about itself, read as data. Nothing here runs the project's code."""

import configparser
import posixpath
import re
import tomllib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from sparring.errors import InputError
from sparring.trees import Files, text_of


class Manifests:
    def __init__(self, tree: Files) -> None:
        self.tree = tree

    def toml(self, path: str) -> dict[str, Any]:
        try:
            return tomllib.loads(text_of(self.tree, path))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"The source's {path} is not valid TOML: {error}.") from error

    def ini(self, path: str, section: str) -> dict[str, str]:
        parser = configparser.RawConfigParser(strict=False, allow_no_value=True)
        try:
            parser.read_string(text_of(self.tree, path))
        except configparser.Error:
            return {}
        return {key: value or "" for key, value in parser.items(section)} if parser.has_section(section) else {}

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        return self.toml("pyproject.toml")

    def get(self, dotted: str, default: Any = None) -> Any:
        value: Any = self.pyproject
        for key in dotted.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return default if value is None else value

    @property
    def is_package(self) -> bool:
        declared = any(self.get(key) for key in ("project", "build-system", "tool.poetry"))
        is_built = self.get("tool.uv.package") is not False and self.get("tool.poetry.package-mode") is not False
        return is_built and (declared or "setup.py" in self.tree or "name" in self.ini("setup.cfg", "metadata"))

    @property
    def build_system(self) -> tuple[list[str], list[str]]:
        """The build's requirements, and its backend followed by the backend's path."""
        backend = self.get("build-system.build-backend")
        requires = self.get("build-system.requires", []) + ([] if backend else ["setuptools"])
        return requires, [backend or "setuptools.build_meta:__legacy__", *self.get("build-system.backend-path", [])]

    @cached_property
    def _metadata_text(self) -> str:
        return "\n".join(text_of(self.tree, path) for path in ("pyproject.toml", "setup.cfg", "setup.py", "PKG-INFO"))

    @property
    def requires_python(self) -> str:
        found = re.search(
            r"""(?i)(?:python_requires|requires-python)\s*[=:]\s*["']?([<>=!~][^"'\n]*)""", self._metadata_text
        )
        poetry = self.get("tool.poetry.dependencies.python")
        return found[1] if found else poetry_specifier(poetry) if isinstance(poetry, str) else ""

    @property
    def newest_listed_python(self) -> int | None:
        """The highest minor version among the classifiers."""
        return max(
            map(int, re.findall(r"Programming Language :: Python :: 3\.(\d+)", self._metadata_text)), default=None
        )

    @property
    def pinned_python(self) -> str | None:
        found = re.match(r"\s*(3\.\d+)", text_of(self.tree, ".python-version"))
        return found[1] if found else None

    def requirements_file(self, path: str, depth: int = 0) -> Iterator[str]:
        yield from self.requirement_lines(text_of(self.tree, path), posixpath.dirname(path), depth)

    def requirement_lines(self, text: str, folder: str = "", depth: int = 0) -> Iterator[str]:
        """The requirements in pip's file format, with includes followed and options dropped."""
        for line in re.sub(r"\\\r?\n", " ", text).splitlines():
            line = re.sub(r"(^|\s)#.*|\s--hash\S*|\{(toxinidir|tox_root)\}/?", "", line).strip()
            if (include := re.fullmatch(r"(?:-r|--requirement)[\s=]*(\S+)", line)) and depth < 8:
                yield from self.requirements_file(posixpath.normpath(posixpath.join(folder, include[1])), depth + 1)
            elif line := re.sub(r"^(-e|--editable)\s*|^-.*", "", line):
                yield line

    def groups(self) -> dict[str, list[str]]:
        """Every named list of development requirements. `.[name]` stands for one of the project's extras."""
        found: dict[str, list[str]] = {}

        def add(name: str, requirements: Any) -> None:
            found.setdefault(name.lower(), []).extend(item for item in requirements if isinstance(item, str))

        standard = self.get("dependency-groups", {})
        for name in standard:
            add(name, _expand_group(standard, name, 0))
        for name, items in self.get("tool.pdm.dev-dependencies", {}).items():
            add(name, items)
        for name, table in self.get("tool.poetry.group", {}).items():
            add(name, poetry_requirements(table.get("dependencies", {})))
        for name, table in self.get("tool.hatch.envs", {}).items():
            listed = table.get("dependencies", []) + table.get("extra-dependencies", [])
            add("dev" if name == "default" else name, listed + [f".[{extra}]" for extra in table.get("features", [])])
        add("dev", self.get("tool.uv.dev-dependencies", []))
        add("dev", poetry_requirements(self.get("tool.poetry.dev-dependencies", {})))
        add("test", self._tox_requirements(standard))
        add("test", self.requirement_lines(self.ini("setup.cfg", "options").get("tests_require", "")))
        for path in self.tree:
            if path.count("/") <= 2 and re.search(r"(require|reqs).*\.(txt|in|pip)$", path):
                words = re.sub(r"requirements?|reqs|\.\w+$", "", path)
                if not (path.endswith(".txt") and path.removesuffix("txt") + "in" in self.tree):
                    add("-".join(re.findall(r"[^\W_]+", words)), self.requirements_file(path))
        return found

    def _tox_requirements(self, groups: dict[str, Any]) -> Iterator[str]:
        table = self.get("tool.tox.env_run_base") or self.toml("tox.toml").get("env_run_base", {})
        ini = self.ini("tox.ini", "testenv")

        def values(key: str) -> list[str]:
            lines = [item for item in table.get(key, []) if isinstance(item, str)] + ini.get(key, "").splitlines()
            # A line such as `py39: mock` is for some environments only.
            return [line.strip() for line in lines if line.strip() and not re.match(r"\s*[\w{},!.-]+\s*:\s", line)]

        yield from self.requirement_lines("\n".join(values("deps")))
        yield from (f".[{extra}]" for extra in values("extras"))
        for name in values("dependency_groups"):
            yield from _expand_group(groups, name, 0)

    def locked(self) -> list[str]:
        """The versions in the project's lock file, where it has one version of a package."""
        lock = next((path for path in ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml") if path in self.tree), "")
        table = self.toml(lock)
        versions: dict[str, set[str]] = {}
        for package in table.get("package", table.get("packages", [])):
            if "version" in package and "registry" in package.get("source", {"registry": ""}):
                versions.setdefault(package["name"], set()).add(package["version"])
        return [f"{name}=={found.pop()}" for name, found in versions.items() if len(found) == 1]


def _expand_group(groups: dict[str, Any], name: str, depth: int) -> Iterator[str]:
    for item in groups.get(name, []) if depth < 8 else []:
        yield from [item] if isinstance(item, str) else _expand_group(groups, item.get("include-group"), depth + 1)


def poetry_requirements(table: dict[str, Any]) -> Iterator[str]:
    for name, value in table.items():
        detail = value if isinstance(value, dict) else {"version": value if isinstance(value, str) else "*"}
        if name != "python" and "version" in detail and not detail.get("optional"):
            extras = f"[{','.join(detail['extras'])}]" if detail.get("extras") else ""
            yield name + extras + poetry_specifier(detail["version"])


def poetry_specifier(constraint: str) -> str:
    if "|" in constraint or constraint.strip() == "*":
        return ""
    if not (found := re.fullmatch(r"\s*([\^~]?)\s*(\d+(?:\.\d+)*)(\S*)\s*", constraint)):
        return constraint
    if not found[1]:
        return f"=={found[2]}{found[3]}"
    numbers = [int(part) for part in found[2].split(".")]
    first_nonzero = next((index for index, number in enumerate(numbers) if number), len(numbers) - 1)
    bumped = first_nonzero if found[1] == "^" else min(1, len(numbers) - 1)
    return f">={found[2]}{found[3]},<" + ".".join(map(str, [*numbers[:bumped], numbers[bumped] + 1]))
