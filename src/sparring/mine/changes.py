"""The changes in a history. A merged pull request or topic branch is one change, as is any other commit."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from sparring.mine.history import Commit, History
from sparring.mine.pulls import Pull

_MERGES_A_PULL = re.compile(
    r"\AMerge(?:d)? (?:pull request|PR) #?(\d+)|\A.*\(#(\d+)\)$|^See merge request \S*!(\d+)", re.M
)
_MOST_TOPIC_COMMITS = 10


@dataclass(frozen=True)
class Change:
    commit: str
    base: str | None
    date: datetime
    messages: list[str]
    """Those of its commits: the merge's, then the oldest first."""
    number: int | None = None
    pull: Pull | None = None


def of_history(history: History) -> list[Change]:
    """The newest first. A merge is measured from its first parent, so it holds nothing that the main branch gained."""
    commits, seen = history.commits, set[str]()
    found: list[Change] = []
    pending = [history.tip]
    while pending:
        commit = commits[pending[-1]]
        # What a merge brings in is known only once all that came before it has been seen.
        unseen = [parent for parent in commit.parents if parent not in seen]
        if commit.parents and commit.parents[0] in unseen:
            pending.append(commit.parents[0])
            continue
        branch = list(_ancestors(commits, unseen, seen))
        if branch and not (_number(commit) or _is_topic(branch)):
            pending.append(unseen[0])  # A long-lived branch, whose own commits are the changes.
            continue
        seen.update([pending.pop(), *(each.sha for each in branch)])
        if branch or len(commit.parents) < 2:
            own = sorted((each for each in reversed(branch) if len(each.parents) < 2), key=lambda each: each.date)
            messages = [each.message for each in (commit, *own)]
            found.append(Change(commit.sha, next(iter(commit.parents), None), commit.date, messages, _number(commit)))
    return sorted(found, key=lambda change: change.date)[::-1]


def _ancestors(commits: dict[str, Commit], tips: list[str], seen: set[str]) -> Iterator[Commit]:
    pending, met = list(tips), set(tips)
    while pending:
        yield (commit := commits[pending.pop()])
        pending += (new := [parent for parent in commit.parents if parent not in seen and parent not in met])
        met.update(new)


def _number(commit: Commit) -> int | None:
    found = _MERGES_A_PULL.search(commit.message)
    return int(found[found.lastindex or 0]) if found else None


def _is_topic(branch: list[Commit]) -> bool:
    return len(branch) <= _MOST_TOPIC_COMMITS and not any(_number(each) or len(each.parents) != 1 for each in branch)


def of_pull(history: History, pull: Pull) -> Change:
    """For all three ways to merge. A rebase leaves the request's commits in a row, with their messages and dates."""
    assert pull.merge_commit_sha and pull.merged_at
    if not (commit := history.commits.get(pull.merge_commit_sha)):
        return Change(pull.merge_commit_sha, None, pull.merged_at, [], pull.number, pull)
    own, row = {(each.commit.message.strip(), each.commit.author.date) for each in pull.commits}, [commit]
    while len(row) < len(own) and len(row[-1].parents) == 1 and (row[-1].message, row[-1].authored) in own:
        previous = history.commits[row[-1].parents[0]]
        if (previous.message, previous.authored) not in own:
            break
        row.append(previous)
    messages = [each.message for each in reversed(row)]
    return Change(commit.sha, next(iter(row[-1].parents), None), pull.merged_at, messages, pull.number, pull)


def may_be_rebased(history: History, pull: Pull) -> bool:
    """Whether it takes the request's commits to tell where it begins."""
    commit = history.commits.get(pull.merge_commit_sha or "")
    return commit is not None and len(commit.parents) == 1 and _number(commit) != pull.number
