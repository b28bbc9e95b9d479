"""Prompt templates: ours, and a user's that take their place."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import meta
from jinja2.sandbox import SandboxedEnvironment

from sparring.agent.model import ToolSchema
from sparring.agent.tools import SCHEMAS
from sparring.config import Player
from sparring.errors import InputError
from sparring.sandbox import WORKSPACE
from sparring.trees import short_hash

BUILT_IN = Path(__file__).with_name("templates")
SUFFIX = ".jinja"


class Prompts:
    def __init__(self, folder: Path | None = None) -> None:
        """The files are read once, so that an edit during a run cannot part a prompt from its label."""
        self._folder, self._sources = folder, _read(BUILT_IN)
        if folder:
            own = _read(folder)
            if own.keys().isdisjoint(self._sources):
                raise InputError(
                    f"{folder} holds none of {', '.join(self._sources)}. `sparring prompts DIR` writes them."
                )
            self._sources |= own
        self._jinja = SandboxedEnvironment(
            loader=jinja2.DictLoader(self._sources),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        try:
            self._uses = {
                name: set(meta.find_referenced_templates(self._jinja.parse(source, name)))
                for name, source in self._sources.items()
            }
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"{error.name} in {folder}, line {error.lineno}: {error.message}") from error

    def render(self, name: str, **variables: Any) -> str:
        try:
            return self._jinja.get_template(name + SUFFIX).render(workspace=WORKSPACE, **variables).strip()
        except Exception as error:  # A template can raise whatever its expressions do.
            raise InputError(
                f"The prompt {name}{SUFFIX} in {self._folder} fails: {type(error).__name__}: {error}. "
                f"It may use {', '.join(['workspace', *variables])}."
            ) from error

    def system(self, player: Player, tools: Sequence[ToolSchema] = SCHEMAS) -> str:
        told = player.model_dump(include={"tool_format", "max_turns", "command_s"})
        return self.render("system", tools=tools, **told)

    def label(self, name: str) -> str:
        """A prompt's name, with a hash of every template that goes into it."""
        used = {name + SUFFIX, "system" + SUFFIX}
        while more := {other for each in used for other in self._uses[each] if other in self._sources} - used:
            used |= {other for other in more if other}
        return f"{name}@{short_hash(*(self._sources[each] for each in sorted(used)))[:6]}"


def _read(folder: Path) -> dict[str, str]:
    try:
        return {path.name: path.read_text("utf-8-sig") for path in sorted(folder.glob(f"*{SUFFIX}"))}
    except UnicodeDecodeError as error:
        raise InputError(f"A template in {folder} is not UTF-8 text. Save it as UTF-8.") from error
