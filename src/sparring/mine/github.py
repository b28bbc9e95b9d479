"""GitHub's REST API, as far as mining needs it. Replies are cached on disk."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import httpx2
from pydantic import ValidationError

from sparring.environment.index import without_credentials
from sparring.environment.sources import Source
from sparring.errors import InputError, MachineError
from sparring.git import git
from sparring.mine.pulls import Issue, Pull, PullCommit, closed_by
from sparring.progress import Progress
from sparring.records import Record
from sparring.trees import short_hash

API_VERSION = "2022-11-28"
"""The last that has `merge_commit_sha`."""
_TRIES = 5
_MOST_ISSUES = 3
_TOKEN_ADVICE = "Set GITHUB_TOKEN to a token that can read it."


class _Page(Record):
    body: Any
    etag: str | None = None
    next: str | None = None


def repository_of(source: Source, named: str) -> str:
    """`OWNER/NAME`, as the user named it, or from the source's URL or its `origin`."""
    url = source.remote[0]
    if not (named or source.is_remote):
        url = os.fsdecode(git("config", "remote.origin.url", cwd=Path(source.address), as_user=True, ok=(0, 1)))
    pattern = r"([\w.-]+/[\w.-]+)" if named else r"(?:(?:https?|ssh|git)://[^/]+/|[^/]+:)([\w.-]+/[\w.-]+?)(?:\.git)?/?"
    if not (found := re.fullmatch(pattern, named or url.strip())):
        raise InputError(f"Cannot tell which repository on GitHub {source.label} is. Give --pulls github:OWNER/NAME.")
    return found[1]


def pause_s(status: int, headers: Mapping[str, str], text: str, attempt: int) -> float | None:
    """How long GitHub asks us to wait, or `None` if waiting will not help."""
    if status >= 500:
        return float(headers.get("retry-after", 2**attempt))
    if status not in (403, 429):
        return None
    if "retry-after" in headers:
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0":
        return max(0, float(headers["x-ratelimit-reset"]) - time.time()) + 1
    return 60.0 * 2**attempt if status == 429 or "rate limit" in text.lower() else None


class GitHub:
    def __init__(self, repository: str, home: Path, progress: Progress) -> None:
        self.repository, self._cache, self._progress = repository, home / "github", progress
        self._api = os.environ.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")
        self._token = (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN") or "").strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise InputError("GITHUB_TOKEN holds characters that no token has. Set it again.")
        headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": API_VERSION}
        headers |= {"Authorization": f"Bearer {self._token}"} if self._token else {}
        self._client = httpx2.Client(headers=headers, follow_redirects=True, timeout=60)
        self._cache.mkdir(exist_ok=True)

    def close(self) -> None:
        self._client.close()

    def pulls(self, since: datetime | None) -> Iterator[Pull]:
        """The closed ones, newest first. In order of their last update, the list can stop at `since`."""
        order = "updated" if since else "created"
        for pull in self._listed(Pull, f"pulls?state=closed&sort={order}&direction=desc&per_page=100", fresh=True):
            if since and pull.updated_at and pull.updated_at < since:
                return
            yield pull

    def commits(self, pull: Pull) -> list[PullCommit]:
        return list(self._listed(PullCommit, f"pulls/{pull.number}/commits?per_page=100"))

    def issues(self, texts: list[str]) -> list[Issue]:
        """Those that the texts close. Their comments are never read."""
        bodies = (self._get(self._url(f"issues/{n}")).body for n in closed_by(texts, self.repository)[:_MOST_ISSUES])
        return [self._as(Issue, body) for body in bodies if body and "pull_request" not in body]

    def _url(self, path: str) -> str:
        return f"{self._api}/repos/{self.repository}/{path}"

    def _listed[Row: Record](self, kind: type[Row], path: str, fresh: bool = False) -> Iterator[Row]:
        url: str | None = self._url(path)
        while url:
            if (page := self._get(url, fresh)).body is None:
                raise InputError(f"GitHub shows no repository {self.repository}. If it is private: {_TOKEN_ADVICE}")
            yield from (self._as(kind, row) for row in page.body)
            if (url := page.next) and not url.startswith(f"{self._api}/"):  # The token would go with it.
                raise MachineError(f"{self._where} links to its next page on another server. Check GITHUB_API_URL.")

    def _as[Row: Record](self, kind: type[Row], row: object) -> Row:
        try:
            return kind.model_validate(row)
        except ValidationError as error:
            raise MachineError(f"{self._where} does not answer as GitHub's API {API_VERSION} does: {error}") from error

    @property
    def _where(self) -> str:
        return without_credentials(self._api)

    def _get(self, url: str, fresh: bool = False) -> _Page:
        """A page's body is `None` if there is no such thing. With `fresh`, GitHub is asked whether it has changed."""
        file = self._cache / f"{short_hash(url)}.json"
        known = _Page.model_validate_json(file.read_bytes()) if file.exists() else None
        if known and not fresh:
            return known
        response = self._request(url, {"If-None-Match": known.etag} if known and known.etag else {})
        if known and response.status_code == 304:
            return known
        if response.status_code in (404, 410):
            return _Page(body=None)
        if response.status_code != 200:
            said = response.text.replace(self._token, "[token]") if self._token else response.text
            kind, advice = (InputError, _TOKEN_ADVICE) if response.status_code in (401, 403) else (MachineError, "")
            raise kind(f"GitHub answered {response.status_code} for {self.repository}: {said[:300]} {advice}".strip())
        try:
            body = response.json()
        except ValueError as error:
            raise MachineError(f"{self._where} does not answer with JSON. Check GITHUB_API_URL.") from error
        page = _Page(body=body, etag=response.headers.get("etag"), next=response.links.get("next", {}).get("url"))
        file.with_suffix(".tmp").write_text(page.model_dump_json())
        file.with_suffix(".tmp").replace(file)
        return page

    def _request(self, url: str, headers: dict[str, str]) -> httpx2.Response:
        for attempt in count():
            try:
                response = self._client.get(url, headers=headers)
            except (httpx2.RequestError, httpx2.InvalidURL) as error:
                if attempt or not isinstance(error, httpx2.TransportError):
                    raise MachineError(f"Cannot reach {self._where}: {error}. Check the network.") from error
                continue
            if (wait_s := pause_s(response.status_code, response.headers, response.text, attempt)) is None:
                break
            if attempt == _TRIES:
                raise MachineError(f"GitHub keeps answering {response.status_code}. The same command goes on later.")
            if wait_s > 10:
                advice = "" if self._token else " (GITHUB_TOKEN raises the limit from 60 requests an hour to 5,000)"
                self._progress.note(f"waiting {wait_s:.0f} s, as GitHub asks{advice}")
            time.sleep(wait_s)
        return response
