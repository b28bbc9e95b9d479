"""Pull requests from GitHub and from a file."""

import json
import time

import pytest
from commits import article, free, shout
from hub import TOKEN, Hub
from repos import cli

import sparring
from sparring.mine.github import GitHub, pause_s
from sparring.mine.pulls import closed_by


@pytest.fixture
def hub(monkeypatch):
    with Hub() as running:
        monkeypatch.setenv("GITHUB_API_URL", running.url)
        monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield running


def pull(number, commit, title, body="", merged="2026-05-0{}T12:00:00Z"):
    facts = {"number": number, "title": title, "body": body, "merge_commit_sha": commit}
    return facts | {"merged_at": merged and merged.format(number)}


def test_the_three_ways_to_merge(make_repo, hub, home):
    repo = make_repo()
    repo.git("switch", "-qc", "topic")
    article(repo).git("switch", "-q", "-")
    repo.write({"shop/other.py": "MOVED_ON = True\n"}).commit().git("merge", "-q", "--no-ff", "-m", "Merge", "topic")
    hub.pulls.append(pull(1, repo.head, "Drop an", "Fixes #10 and fixes #4.\n<!-- Closes #11 -->"))
    hub.pulls.append(pull(2, free(repo, "Free carts (#2)").head, "Let the code FREE make a cart cost nothing"))
    repo.write({"shop/marks.py": "MOST = 3\n"}).commit("Prepare", date="2026-05-01")
    hub.pulls.append(pull(3, shout(repo, "Shout", date="2026-05-02").head, "Add shout"))
    hub.commits[3] = [
        {"commit": {"message": message, "author": {"date": f"2026-05-0{day}T12:00:00Z"}}}
        for day, message in ((1, "Prepare"), (2, "Shout"))
    ]
    hub.pulls += [pull(4, "4" * 40, "Never merged", merged=None), pull(5, "5" * 40, "Into another branch")]
    hub.issues = {
        10: {"title": "Slugs keep the word an", "body": "It is an article.\n\nEDIT: add it to the tuple."},
        11: {"title": "Unrelated"},
        4: {"title": "Never merged", "pull_request": {}},
    }
    hub.faults += [(403, {"retry-after": "0"}, "secondary rate limit"), (502, {"retry-after": "0"}, "Bad gateway")]
    hub.faults.append((429, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "0"}, "API rate limit exceeded"))

    (report,) = sparring.mine(repo, pulls="github:acme/shop")
    rebased, squashed, merged = report.tasks
    assert [loss.reason for loss in report.losses] == ["not_in_history"]
    assert rebased.files == ["shop/marks.py", "shop/text.py"]
    assert (squashed.files, squashed.origin.statement_from) == (["shop/cart.py"], "pull_request")
    assert (merged.files, merged.origin.statement_from) == (["shop/text.py"], "issue")
    assert merged.origin.description == "Slugs keep the word an\n\nIt is an article."

    hub.answered.clear()
    repo.git("remote", "add", "origin", "git@github.com:acme/shop.git")
    assert sparring.mine(repo, pulls="github")[0].tasks == report.tasks
    assert {status for status, _ in hub.answered} == {304}
    assert not any(TOKEN.encode() in path.read_bytes() for path in (home / "github").iterdir())


def test_githubs_refusals_are_named(make_repo, hub):
    repo = make_repo()
    missing = cli("mine", repo, "--pulls", "github:acme/other")
    assert missing.returncode == 2 and "no repository acme/other" in missing.stderr
    refused = cli("mine", repo, "--pulls", "github:acme/shop", env={"GITHUB_TOKEN": "ghp_wrong"})
    assert refused.returncode == 2 and "401" in refused.stderr and "ghp_wrong" not in refused.stderr


def test_the_token_follows_no_link_to_another_server(hub, tmp_path):
    hub.pulls = [pull(number, "0" * 40, "") for number in (1, 2, 3)]
    api = GitHub("acme/shop", tmp_path, sparring.Progress())
    with Hub() as other, pytest.raises(sparring.MachineError, match="another server"):
        hub.url = other.url
        list(api.pulls(None))
    api.close()
    assert not other.answered


def test_waits_are_as_documented():
    spent = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(time.time() + 9000)}
    assert pause_s(403, spent | {"retry-after": "7"}, "", 0) == 7
    assert pause_s(403, spent, "", 0) > 3600
    assert [pause_s(403, {}, "a secondary rate limit", attempt) for attempt in range(3)] == [60, 120, 240]
    assert pause_s(403, {}, "Resource not accessible", 0) is None


def test_closing_words():
    texts = ["Fixed: #1, closes acme/shop#2, see #3", "resolves other/shop#4 prefix #5", "FIX #1"]
    assert closed_by([*texts, "Closes https://github.com/acme/shop/issues/6"], "acme/shop") == [1, 2, 6]


def test_a_file_of_pull_requests_restates_a_mined_commit(make_repo, tmp_path):
    repo = article(make_repo(), "Fix")
    (plain,) = sparring.mine(repo)[0].tasks
    row = pull(1, repo.head, "Drop an") | {"issues": [{"title": "Slugs keep the word an"}]}
    (file := tmp_path / "pulls.jsonl").write_bytes(f"\ufeff\r\n{json.dumps(row)}\r\n\r\n".encode())
    (task,) = sparring.mine(repo, pulls=file)[0].tasks
    assert (task.id, task.origin.pull, task.origin.description) == (plain.id, 1, "Slugs keep the word an")
    assert list(sparring.tasks()) == [task]

    file.write_text(f'{json.dumps(row)}\n{{"number": 2}}\n')
    assert "line 2: `merge_commit_sha`" in str(sparring.mine(repo, pulls=file)[0].error)
