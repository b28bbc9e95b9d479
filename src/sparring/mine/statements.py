"""A mined task's statement: what people wrote of the problem, less whatever gives the fix away."""

import re
from typing import Literal, NamedTuple

from sparring.mine.pulls import Issue
from sparring.mine.split import Candidate
from sparring.records import Task

THIN_WORDS = 12
_MOST_CHARS = 12_000
_CHANGELOG = re.compile(r"(?i)(docs?/)?(change|history|news|release)[^/]*(?<!\.py)(/.*)?")
_DOCUMENTATION = re.compile(r"diff --git .*\.(?:md|rst)$", re.M)
_FORGE_LINK = (
    r"<?https?://(?:[^\s/]*(?:github|gitlab|bitbucket|codeberg)[^\s/]*/[^\s)>\]]*"
    r"|[^\s)>\]]*(?:/(?:commits?|pulls?|compare|merge_requests|issues)/[^\s)>\]]*|\.(?:patch|diff)\b))>?"
)
_REFERENCE = (
    rf"(?:{_FORGE_LINK}|(?:\b[\w.-]+/[\w.-]+|(?<![\w&'\"]))#\d+\b|\b(?:GH|gh)-\d+|:(?:issue|pr|user):`[^`]*`"
    r"|(?<![\w'\"-])(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,40}(?![\w'\"-]))"
)
_POINTER = (
    r"(?i:\b(?:(?:this )?(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?)|see(?: also)?|refs?|issue|PR|in|by|from|for):? +)"
)
_NOISE = re.compile(
    r"(?i)^(?:[\w-]+-(?:by|id): .*|\(cherry picked from .*|merged? (?:pull request|branch|remote|PR|tag).*|-{5,}"
    r"|see merge request .*|\s*[-*] \[[ x]\] .*|git-svn-id: .*)$",
    re.M,
)
_DIFF = re.compile(r"^(?:diff --git |@@ -\d|--- a/|```+ *(?:diff|patch|suggestion))", re.M)
_AFTERTHOUGHT = re.compile(
    r"(?i)[\W_]*(?:edit(?:ed)?|update[d]?)\b[ \d*_-]*:|.*\b(?:fixed|resolved|solved) (?:by|in|with) \S*[#/\d]"
)
_CLOSING = (
    "Change the code so that this is done. Tests that you cannot see will check it, and the repository's other tests "
    "must still pass. Changes to tests or to the test runner's configuration are discarded."
)


class Description(NamedTuple):
    text: str
    source: Literal["issue", "pull_request", "commit"]


def describe(candidate: Candidate, issues: list[Issue]) -> Description:
    """From the linked issues, else the pull request, else the commit messages."""
    change, fix = candidate.change, candidate.fix
    earlier = [issue.text for issue in issues if not issue.created_at or issue.created_at <= change.date]
    if text := scrub("\n\n".join(earlier), fix):
        return Description(text, "issue")
    stated = scrub(change.pull.text, fix) if change.pull else ""
    text = stated or scrub("\n\n".join(change.messages), fix)
    if words(text) < 3 * THIN_WORDS:  # The change's own entry in the changelog often says more.
        text = scrub(f"{text}\n\n{_changelog_entry(candidate)}", fix)
    return Description(text, "pull_request" if stated else "commit")


def scrub(text: str, fix: str) -> str:
    """The text without links to the project's history, hashes, diffs, the fix's own lines, and later additions."""
    # What the change adds to the documentation shows how to use it, and not how it is made.
    fix = "".join(part for part in re.split(r"(?m)^(?=diff --git )", fix) if not _DOCUMENTATION.match(part))
    removed = {_squeezed(line) for line in re.findall(r"^[- ](.*)", fix, re.M)}
    added = {_squeezed(line) for line in re.findall(r"^\+(?!\+\+ )(.*)", fix, re.M)} - removed
    secrets = [line for line in added if len(line) >= 16 and re.search(r"[=(\[]", line) and not _is_prose(line)]
    text = _NOISE.sub("", re.sub(r"(?s)<!--.*?(-->|\Z)", "", text[: 4 * _MOST_CHARS].replace("\r\n", "\n")))
    kept = []
    for block in re.findall(r"(?ms)^ *```.*?(?:^ *```|\Z)|^[^\n]*\S.*?(?=\n\s*\n|\n *```|\Z)", text):
        if _DIFF.search(block) or _AFTERTHOUGHT.match(block):
            continue
        lines = [line for line in block.split("\n") if not any(secret in _squeezed(line) for secret in secrets)]
        if block.lstrip().startswith("```") and len(lines) <= block.count("\n"):
            continue  # The rest of that code would still show the way.
        block = re.sub(rf"\[([^\]\n]*)\]\({_FORGE_LINK}\)", r"\1", "\n".join(lines))
        block = re.sub(rf" ?(?:\({_POINTER}*{_REFERENCE}\)|{_POINTER}*{_REFERENCE})", "", block)
        if re.search(r"\w", block):
            kept.append(re.sub(r"(?m)^[ .,:]+$\n?| +$", "", block).strip("\n"))
    return "\n\n".join(dict.fromkeys(kept))[:_MOST_CHARS].strip()


def words(text: str) -> int:
    return len(re.findall(r"\w\S*", text))


def compose(description: str, interface: list[str]) -> str:
    names = "".join(f"\n- {line}" for line in interface)
    parts = [description, names and f"The tests use these new or changed names:\n{names}", _CLOSING]
    return "\n\n".join(filter(None, parts)) + "\n"


def restated(task: Task, description: str, **facts: object) -> Task:
    """The task with other prose, to which a rating of the old does not apply."""
    assert task.origin
    update = {"description": description, "words": words(description), "rating": None, "rewritten_by": None} | facts
    statement = compose(description, task.origin.interface)
    return task.model_copy(update={"statement": statement, "origin": task.origin.model_copy(update=update)})


def _changelog_entry(candidate: Candidate) -> str:
    lines: list[str] = []
    for path, old in candidate.undoing.items():
        if _CHANGELOG.fullmatch(path) and path in candidate.after:
            known = set(old.data.splitlines() if old else ())
            new = [
                line.decode(errors="replace") for line in candidate.after[path].data.splitlines() if line not in known
            ]
            lines += [line for line in new if len(line.split()) > 2 or line.startswith(" ")]
    return "\n".join(lines) if len(lines) <= 20 else ""


def _squeezed(line: str) -> str:
    return "".join(line.split())


def _is_prose(line: str) -> bool:
    """A comment, a signature or an example in a docstring says what the code does, and not how."""
    return line.startswith(("#", '"""', ">>>", "def", "class", ":", ".."))
