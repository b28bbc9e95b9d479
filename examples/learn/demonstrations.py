"""Conversations in which the `direct` injector's bugs are made and mended."""

import json
import random
from itertools import pairwise
from pathlib import Path

from programs import MODULES, Program, function, program, templates, test

from sparring.agent.formats import Text
from sparring.agent.prompts import Prompts
from sparring.forge import direct
from sparring.languages import language_of
from sparring.languages.syntax import parse, splice

PROMPTS = Path(__file__).with_name("prompts")
_TEXT = Text()


def bug_in(found: Program, rng: random.Random) -> tuple[str, int] | None:
    """The broken text, and the first case that it fails."""
    source = parse(language_of("f.py"), found.text.encode())
    groups = direct.groups(list(direct.edits(source, source.functions["f"])), rng)
    if not groups or any(earlier.end >= later.start for earlier, later in pairwise(groups[0])):
        return None
    text = splice(source.data, groups[0]).decode()
    for number, (given, expected) in enumerate(found.cases):
        try:
            if function(text)(given) != expected:
                return text, number
        except ArithmeticError, TypeError, ValueError:
            return text, number
    return None


def conversation(role: str, prompt: str, path: str, before: str, after: str) -> dict[str, object]:
    pack = [_TEXT.write("bash", command="tools/pack")] if role == "injector" else []
    turns = {
        prompt: _TEXT.write("bash", command=f"cat {path}"),
        f"<result>\n{before}[exit status 0]\n</result>": "\n".join(
            [_TEXT.write("create", path=path, content=after), *pack, _TEXT.write("submit")]
        ),
    }
    messages = [{"role": "system", "content": (PROMPTS / "system.jinja").read_text().strip()}]
    for asked, answer in turns.items():
        messages += [{"role": "user", "content": asked}, {"role": "assistant", "content": answer}]
    return {"role": role, "messages": messages}


def write_demonstrations(file: Path, count: int) -> None:
    """Each is of a new program. One in four is the injector's."""
    rng, choices, prompts, rows = random.Random(file.name), templates()["train"], Prompts(PROMPTS), []
    while len(rows) < count:
        found, path = program(rng.choice(choices), rng), f"{rng.choice(MODULES)}.py"
        if not (bug := bug_in(found, rng)):
            continue
        if len(rows) % 4:
            added = "".join(f"+{line}\n" for line in test(bug[1], *found.cases[bug[1]]).splitlines())
            prompt = prompts.render("solver", statement=f"+++ b/tests/test_{path}\n{added}")
            rows.append(conversation("solver", prompt, path, bug[0], found.text))
        else:
            rows.append(conversation("injector", prompts.render("direct", seed=path), path, found.text, bug[0]))
    file.with_suffix(".new").write_text("".join(json.dumps(row) + "\n" for row in rows))
    file.with_suffix(".new").replace(file)
