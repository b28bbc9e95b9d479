"""Building the project itself, offline.

The project is built as a wheel, which every backend can do, and the wheel is never installed. It shows which files
are the project's code and where they are imported from, and it supplies what only a build makes: metadata,
version files and native code. The workspace's own code is what runs.
"""

import configparser
import email
import io
import json
import re
import zipfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from sparring.config import MB, Config, Recipe
from sparring.environment.dependencies import PROJECT, TOOLS, VENV, VENV_ENV, python_spec
from sparring.environment.manifests import Manifests
from sparring.environment.requirements import Declared
from sparring.git import AUTHOR
from sparring.sandbox import WORKSPACE, Mount, Result, Sandbox, Spec, open_sandbox
from sparring.trees import EXECUTABLE, File, Files, is_inside

TARGET = Mount(Path(__file__).parents[1] / "target", f"{TOOLS}/sparring_target")
_BUILD = ("python", f"{TARGET.target}/build.py")
_LEFTOVER = re.compile(r"(^|/)(\.git|build|dist|__pycache__|[^/]*\.egg-info)/|\.(pyc|o)$")
# Stands in for a package whose folder has another name.
_ALIAS = """import importlib.util, os, sys
spec = importlib.util.spec_from_file_location(__name__, os.path.normpath({path!r}))
sys.modules[__name__] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[__name__])
"""


class BuildError(Exception):
    def __init__(self, result: Result) -> None:
        super().__init__(result.output)
        self.result = result


@dataclass(frozen=True)
class Build:
    declared: Declared | None = None
    shipped: list[str] = field(default_factory=list)
    """The tree's files that the wheel holds."""
    roots: list[str] = field(default_factory=list)
    outputs: dict[str, File] = field(default_factory=dict)
    """New files for the workspace, and by absolute path, the project's metadata and commands."""

    @property
    def compiled(self) -> bool:
        return any(path.endswith(".so") for path in self.outputs)


@dataclass(frozen=True)
class Builder:
    interpreter: Path
    config: Config
    recipe: Recipe
    version: str | None

    def requirements(self, venv: Path, tree: Files) -> list[str]:
        """What the backend needs beyond the declared requirements."""
        with self._sandbox(venv, tree) as box:
            return list(json.loads(self._run(box, *_BUILD, "requires", *Manifests(tree).build_system[1]).report))

    def wheel(self, venv: Path, tree: Files) -> Build:
        with self._sandbox(venv, tree) as box:
            result = self._run(box, *_BUILD, "wheel", *Manifests(tree).build_system[1])
            wheels = box.read([path for path in box.changed("/tmp/wheel") if path.endswith(".whl")], self._room)
        try:
            with zipfile.ZipFile(io.BytesIO(next(iter(wheels.values())).data)) as wheel:
                if sum(entry.file_size for entry in wheel.infolist()) > self._room:
                    raise BuildError(result)
                return _take_apart({name: wheel.read(name) for name in wheel.namelist() if is_inside(name)}, tree)
        except (StopIteration, zipfile.BadZipFile) as error:
            raise BuildError(result) from error

    def in_place(self, venv: Path, tree: Files, script: str) -> Build:
        """Run the user's own build command, and keep the new files."""
        with self._sandbox(venv, tree) as box:
            self._run(box, "bash", "-ec", script)
            paths = (path.removeprefix(f"{WORKSPACE}/") for path in box.changed(WORKSPACE))
            return Build(outputs=box.read([p for p in paths if p not in tree and not _LEFTOVER.search(p)], self._room))

    @property
    def _room(self) -> int:
        return self.config.limits.disk_mb * MB

    def _sandbox(self, venv: Path, tree: Files) -> Sandbox:
        mounts, masks = python_spec(self.interpreter, Mount(venv, VENV), self.config)
        box = open_sandbox(Spec(self.config.limits, [*mounts, TARGET], masks, env=VENV_ENV | AUTHOR | self.recipe.env))
        box.write(tree.items())
        manifests = Manifests(tree)
        if "PKG-INFO" not in tree and not manifests.get("project.version"):
            # Whichever tool takes the version from git finds a tag.
            tagging = 'git init -q . && git add -Af && git commit -qm build && git tag -am build -- "$0"'
            box.run(["bash", "-c", tagging, self.version or "v0.1.0"], timeout_s=self.config.limits.install_s)
        return box

    def _run(self, box: Sandbox, *argv: str) -> Result:
        result = box.run(argv, timeout_s=self.config.limits.install_s)
        if not result.ok:
            raise BuildError(result)
        return result


def _take_apart(wheel: dict[str, bytes], tree: Files) -> Build:
    info = next(name.removesuffix("METADATA") for name in wheel if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
    metadata = email.message_from_string(wheel[info + "METADATA"].decode(errors="replace"))
    # RECORD holds a hash of each file, with which a solver could test its guesses. Copies of AUTHORS and the like may
    # be from a mined commit's future.
    kept = (info + name for name in ("WHEEL", "entry_points.txt", "top_level.txt"))
    outputs = {f"{PROJECT}/site/{name}": File(wheel[name]) for name in kept if name in wheel}
    # The long description may quote a changelog, and so a mined commit's fix.
    outputs[f"{PROJECT}/site/{info}METADATA"] = File(wheel[info + "METADATA"].partition(b"\n\n")[0] + b"\n")
    outputs |= _commands(wheel.get(info + "entry_points.txt", b"").decode(errors="replace"))
    packaged = {
        re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", n): data for n, data in wheel.items() if not n.startswith(info)
    }
    packaged = {name: data for name, data in packaged.items() if not re.match(r"[^/]+\.data/|.*\.(pyc|pth)$", name)}
    homes = _homes(packaged, tree)
    default_root = next((home.removesuffix(top) for top, home in homes.items() if home.endswith(top)), "")
    shipped, roots = [], set()
    for name, data in packaged.items():
        top, slash, rest = name.partition("/")
        home = homes.get(top, default_root + top)
        if f"/{home}".endswith(f"/{top}"):
            roots.add(home.removesuffix(top).rstrip("/"))
        else:
            outputs[f"{PROJECT}/site/{top}.py"] = File(_ALIAS.format(path=f"{WORKSPACE}/{home}/__init__.py").encode())
        path = (home + slash + rest).lstrip("/")
        if path in tree:
            shipped.append(path)
        else:
            outputs[path] = File(data)
    # Native code compiled from a Python file would shadow that file, and hold its fix.
    outputs = {path: file for path, file in outputs.items() if not _is_compiled_python(path, tree)}
    declared = Declared.from_metadata(metadata["Name"], metadata.get_all("Requires-Dist", []))
    return Build(declared, sorted(shipped), sorted(roots), outputs)


def _is_compiled_python(path: str, tree: Files) -> bool:
    stem = re.sub(r"\.[^/]*$", "", path)
    return path.endswith(".so") and (f"{stem}.py" in tree or stem.endswith("__mypyc"))


def _homes(packaged: dict[str, bytes], tree: Files) -> dict[str, str]:
    """For each top-level package or module of the wheel, its path in the tree."""
    by_content: dict[int, list[str]] = {}
    for path in tree:
        if path.endswith(".py"):
            by_content.setdefault(hash(tree[path].data), []).append(path)
    votes: dict[str, Counter[str]] = {}
    for name, data in packaged.items():
        top, slash, rest = name.partition("/")
        for path in by_content.get(hash(data), []) if name.endswith(".py") else []:
            if f"/{path}".endswith(f"/{name}"):
                votes.setdefault(top, Counter())[path.removesuffix(slash + rest)] += 1000
            elif slash and data.strip() and f"/{path}".endswith(f"/{rest}"):
                votes.setdefault(top, Counter())[path.removesuffix(rest).rstrip("/")] += 1
    return {top: max(counts, key=lambda home: (counts[home], -len(home))) for top, counts in votes.items()}


def _commands(entry_points: str) -> dict[str, File]:
    parser = configparser.RawConfigParser(delimiters="=", strict=False)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    parser.read_string(entry_points)
    commands = {}
    for name, target in parser.items("console_scripts") if parser.has_section("console_scripts") else []:
        module, _, function = target.partition("[")[0].replace(" ", "").partition(":")
        lines = [f"#!{VENV}/bin/python", "import sys", f"from {module} import {function.partition('.')[0]}"]
        text = "\n".join([*lines, f"sys.exit({function}())\n"])
        if is_inside(name):
            commands[f"{PROJECT}/bin/{name}"] = File(text.encode(), EXECUTABLE)
    return commands
