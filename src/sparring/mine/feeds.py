"""The three places that candidates come from."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from sparring.environment.sources import Source
from sparring.errors import InputError
from sparring.mine import changes, pulls
from sparring.mine.changes import Change
from sparring.mine.history import History
from sparring.mine.pulls import Issue
from sparring.mine.split import Filters
from sparring.progress import Progress


class Feed(NamedTuple):
    changes: Iterable[Change]
    """The newest first."""
    issues: Callable[[Change], list[Issue]]


@contextmanager
def opened(
    where: str | None, source: Source, history: History, filters: Filters, home: Path, progress: Progress
) -> Iterator[Feed]:
    """`where` is `github`, `github:OWNER/NAME` or a file. With none, the history itself is the feed."""
    if where is None:
        yield Feed((each for each in changes.of_history(history) if filters.is_in_time(each.date)), lambda _: [])
    elif where.partition(":")[0] == "github":
        from sparring.mine.github import GitHub, repository_of

        with closing(GitHub(repository_of(source, where.partition(":")[2]), home, progress)) as api:

            def merged() -> Iterator[Change]:
                for pull in api.pulls(filters.since):
                    if pull.is_merged and filters.is_in_time(pull.merged_at):
                        commits = api.commits(pull) if changes.may_be_rebased(history, pull) else []
                        yield changes.of_pull(history, pull.model_copy(update={"commits": commits}))

            yield Feed(merged(), lambda change: api.issues([change.pull.text if change.pull else "", *change.messages]))
    else:
        if not (listed := list(pulls.read(Path(where)))):
            raise InputError(f"{where} has no pull requests.")
        found = (changes.of_pull(history, p) for p in listed if p.is_merged and filters.is_in_time(p.merged_at))
        distinct = {change.commit: change for change in found}.values()
        ordered = sorted(distinct, key=lambda change: change.date, reverse=True)
        yield Feed(ordered, lambda change: change.pull.issues if change.pull else [])
