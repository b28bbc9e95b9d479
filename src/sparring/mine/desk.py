"""The builder's sandbox and tools. Its shell has no network: what it wants installed, it writes down."""

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Self

from packaging.requirements import InvalidRequirement, Requirement

from sparring.agent.tools import SCHEMAS, Action, Tools, cut, schema
from sparring.config import MB, Config, Recipe
from sparring.environment.environment import ARTIFACT_FOLDER, Environment
from sparring.environment.project import BuildError
from sparring.errors import InputError, some, tail
from sparring.referee.artifacts import CONTROL
from sparring.trees import LINK, File, Tree

SETUP, EVALUATION = "setup.toml", "evaluation.sh"
_KEYS = ("python", "requirements", "extra_requirements", "install", "build", "env", "pytest_args", "tests")
_RESET = f"You get a new sandbox and shell, and only {SETUP}, {EVALUATION} and {CONTROL} are kept."
_INSTALL = schema("install", f"Set the project up from nothing, as {ARTIFACT_FOLDER}/{SETUP} says. {_RESET}", {})
_SWITCHES = [
    schema("switch-to-bug", f"Go to the code from before the change, with the tests from after it. {_RESET}", {}),
    schema("switch-to-resolved", f"Go to the code and the tests from after the change. {_RESET}", {}),
]
_BARE = Recipe(python=f"3.{sys.version_info.minor}", requirements=[], build=":")


def recipe_in(files: Mapping[str, bytes]) -> Recipe:
    """What a builder asks for. Raises `InputError`."""
    asked = Config.parse(files.get(SETUP, b""), SETUP).model_dump(exclude_unset=True)
    if others := sorted(asked.keys() - set(_KEYS)):
        raise InputError(f"{SETUP} cannot set {some(others)}. Its keys are {', '.join(_KEYS)}.")
    for line in (*asked.get("requirements", ()), *asked.get("extra_requirements", ())):
        try:
            is_named = not Requirement(line).url
        except InvalidRequirement:
            is_named = False
        if not is_named:
            raise InputError(f"{line!r} in {SETUP} is not a package of the index, such as `name>=1.2`.")
    return Recipe(**asked, **{"credentials": False} if "install" in asked else {})


class Desk(Tools):
    """`set_up` installs what a builder asks for. `bug` gives the bug state, where there is one."""

    def __init__(
        self,
        set_up: Callable[[Recipe], Environment],
        bug: Callable[[Environment], Tree] | None,
        output_chars: int,
    ) -> None:
        self._set_up, self._bug, self._output_chars = set_up, bug, output_chars
        self.schemas = [*SCHEMAS, _INSTALL, *(_SWITCHES if bug else ())]
        self._stack, self._in_bug = ExitStack(), False

    def __enter__(self) -> Self:
        try:
            self.env, self.is_installed = self._set_up(Recipe()), True
        except InputError:
            self.env, self.is_installed = self._set_up(_BARE), False
        self._open(self.env, False, {})
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def files(self) -> dict[str, bytes]:
        paths = [f"{ARTIFACT_FOLDER}/{name}" for name in (SETUP, EVALUATION, CONTROL)]
        found = self._box.read(paths, self.env.limits.artifact_mb * MB)
        return {path.rpartition("/")[2]: file.data for path, file in found.items() if file.mode != LINK}

    def use(self, action: Action, timeout_s: float) -> str:
        if any(action.tool == tool["name"] for tool in SCHEMAS):
            return super().use(action, timeout_s)
        files, is_install = self.files(), action.tool == "install"
        try:
            env = self._set_up(recipe_in(files)) if is_install else self.env
            self._open(env, self._in_bug if is_install else action.tool == "switch-to-bug", files)
        except (InputError, BuildError) as error:
            reason = str(error) if isinstance(error, InputError) else f"The build fails:\n{tail(str(error), 40)}"
            return cut(f"Error: {for_builder(reason)}\nYour sandbox is as it was.", self._output_chars)
        state = f" You are in the {'bug' if self._in_bug else 'resolved'} state." if self._bug else ""
        installed = f"Installed Python {env.record.python} with {' '.join(env.record.dependencies.pins)}."
        return cut(f"{installed if is_install else 'Switched.'}{state}", self._output_chars)

    def _open(self, env: Environment, in_bug: bool, files: Mapping[str, bytes]) -> None:
        with ExitStack() as stack:
            tree = self._bug(env) if self._bug and in_bug else Tree(env.base)
            box = stack.enter_context(env.sandbox(tree, testing=False))
            box.write((f"{ARTIFACT_FOLDER}/{name}", File(data)) for name, data in files.items())
            self._stack.close()
            self._stack, self.env, self._in_bug = stack.pop_all(), env, in_bug
        self.move_to(box)


def for_builder(message: str) -> str:
    """A message for users, less the log that a builder cannot read."""
    return message.partition("The log is ")[0].replace("sparring.toml", SETUP).strip()
