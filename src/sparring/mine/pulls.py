"""Pull requests and issues, with the fields that GitHub gives them, and a JSON Lines file of them."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationError, field_validator

from sparring.errors import InputError
from sparring.records import Record

type Moment = Annotated[datetime, AfterValidator(lambda moment: moment.replace(tzinfo=moment.tzinfo or UTC))]

_CLOSES = r"(?i)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+(?:(?:{0})?#|https?://[^/\s]+/{0}/issues/)(\d+)\b"


class Issue(Record):
    title: str = ""
    body: str | None = None
    created_at: Moment | None = None

    @property
    def text(self) -> str:
        return f"{self.title}\n\n{self.body or ''}"


class _Author(Record):
    date: Moment


class _Details(Record):
    message: str
    author: _Author


class PullCommit(Record):
    commit: _Details


class Pull(Issue):
    number: int
    merge_commit_sha: str | None
    merged_at: Moment | None
    updated_at: Moment | None = None
    commits: list[PullCommit] = []
    issues: list[Issue] = []

    @field_validator("commits", mode="before")
    @classmethod
    def _unless_counted(cls, value: object) -> object:
        """GitHub's record of a single request has their number here."""
        return [] if isinstance(value, int) else value

    @property
    def is_merged(self) -> bool:
        return bool(self.merged_at and self.merge_commit_sha)


def closed_by(texts: list[str], repository: str) -> list[int]:
    """The issues of this repository that the texts say they close."""
    text = re.sub(r"(?s)<!--.*?-->", "", "\n".join(texts))
    return list(dict.fromkeys(map(int, re.findall(_CLOSES.format(re.escape(repository)), text))))


def read(path: Path) -> Iterator[Pull]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if text := line.decode("utf-8-sig").strip():
                    yield Pull.model_validate_json(text)
            except UnicodeDecodeError as error:
                raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
            except ValidationError as error:
                problem = error.errors()[0]
                where = f"`{'.'.join(map(str, problem['loc']))}`: " if problem["loc"] else ""
                raise InputError(
                    f"{path}, line {number}: {where}{problem['msg']}. Each line is one pull request, "
                    "with `number`, `merge_commit_sha` and `merged_at`."
                ) from error
