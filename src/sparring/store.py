"""The store: one SQLite database, beside the environments' folders. Only a driver opens it, never a job."""

import json
import os
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from sparring.errors import InputError, some
from sparring.locks import locked
from sparring.records import Assay, EnvironmentRecord, Episode, Gap, Plan, Step, Task, Verdict

FORMAT = 1
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE environments (
    id TEXT PRIMARY KEY,
    origin TEXT NOT NULL,
    setup TEXT REFERENCES environments ON DELETE CASCADE,
    record TEXT NOT NULL
);
CREATE TABLE tasks (
    id TEXT PRIMARY KEY,
    environment TEXT NOT NULL REFERENCES environments ON DELETE CASCADE,
    withdrawn TEXT,
    record TEXT NOT NULL
);
CREATE INDEX tasks_by_environment ON tasks (environment);
CREATE TABLE candidates (
    environment TEXT NOT NULL REFERENCES environments ON DELETE CASCADE,
    key TEXT NOT NULL,
    outcome TEXT NOT NULL,
    PRIMARY KEY (environment, key)
) WITHOUT ROWID;
CREATE TABLE gaps (
    id TEXT PRIMARY KEY,
    environment TEXT NOT NULL REFERENCES environments ON DELETE CASCADE,
    confirmed INTEGER,
    record TEXT NOT NULL
);
CREATE TABLE verdicts (
    key TEXT PRIMARY KEY,
    task TEXT NOT NULL REFERENCES tasks ON DELETE CASCADE,
    record TEXT NOT NULL
);
CREATE TABLE episodes (
    id TEXT PRIMARY KEY,
    environment TEXT NOT NULL REFERENCES environments ON DELETE CASCADE,
    task TEXT,
    model TEXT NOT NULL,
    resolved INTEGER,
    brief TEXT NOT NULL,
    whole BLOB NOT NULL
);
CREATE INDEX attempts_by_task ON episodes (task, model, resolved);
CREATE INDEX episodes_by_environment ON episodes (environment);
CREATE TABLE diets (
    round TEXT PRIMARY KEY,
    environment TEXT NOT NULL REFERENCES environments ON DELETE CASCADE,
    tasks TEXT NOT NULL
);
CREATE TABLE assays (key TEXT PRIMARY KEY, task TEXT REFERENCES tasks ON DELETE CASCADE, record TEXT NOT NULL);
CREATE INDEX assays_by_task ON assays (task);
CREATE TABLE plans (source TEXT NOT NULL, record TEXT NOT NULL, UNIQUE (source, record));
CREATE TABLE steps (run TEXT NOT NULL, step INTEGER NOT NULL, record TEXT NOT NULL, PRIMARY KEY (run, step));
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def default_home() -> Path:
    return Path(os.environ.get("SPARRING_HOME") or ".sparring")


class Store:
    def __init__(self, home: Path, create: bool = True) -> None:
        """Without `create`, a store that does not exist reads as empty, and nothing is written."""
        self.home = home.absolute()
        path = self.home / "store.db"
        if not (create or path.exists()):
            self._db = sqlite3.connect(":memory:", autocommit=True)
            self._db.executescript(_SCHEMA)
            return
        self.home.mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(path, timeout=120, autocommit=True, check_same_thread=False)
        if not self._format():
            with locked(self.home, "store"):
                (self.home / ".gitignore").write_text("*\n")
                if not self._format():
                    self._db.executescript(_SCHEMA)
        if (found := self._format()) != FORMAT:
            self._db.close()
            raise InputError(
                f"{self.home} has store format {found}, and this release reads {FORMAT}. Upgrade sparring."
            )
        self._db.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL")

    def _format(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        try:
            yield
            self._db.execute("COMMIT")
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")

    def _full_id(self, table: str, prefix: str) -> str:
        noun, listing = table.removesuffix("s"), "env" if table == "environments" else table
        start = prefix.strip().lower().encode(errors="replace").decode()
        query = f"SELECT id FROM {table} WHERE id >= ?1 AND id < ?1 || 'z' LIMIT 6"
        ids = [found for (found,) in self._db.execute(query, (start,))] if start else []
        if not ids:
            raise InputError(
                f"No {noun} in {self.home} has an id that starts with {prefix!r}. See `sparring {listing}`."
            )
        if len(ids) > 1:
            raise InputError(f"{prefix!r} starts several ids ({some(ids)}). Give more of it.")
        return str(ids[0])

    def add_environment(self, record: EnvironmentRecord, origin: str) -> None:
        """`origin` names what was asked for, so that asking again finds it without a download."""
        query = "INSERT INTO environments VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET origin = ?2, record = ?4"
        self._db.execute(query, (record.id, origin, record.setup, record.model_dump_json()))

    def environments(self, origin: str | None = None) -> list[EnvironmentRecord]:
        """Those with this origin or id, or else all that have a set-up of their own."""
        where = "origin = ?1 OR id = ?1" if origin else "setup IS ?1"
        query = f"SELECT record FROM environments WHERE {where} ORDER BY rowid"
        return [EnvironmentRecord.model_validate_json(text) for (text,) in self._db.execute(query, (origin,))]

    def environment(self, prefix: str) -> EnvironmentRecord:
        return self.environments(self._full_id("environments", prefix))[0]

    def remove_environment(self, environment: str) -> None:
        self._db.execute("DELETE FROM environments WHERE id = ?", (environment,))

    def revisions(self, setup: str) -> list[str]:
        """The environments of the mined commits that share this one's set-up."""
        return [name for (name,) in self._db.execute("SELECT id FROM environments WHERE setup = ?", (setup,))]

    def add_task(self, task: Task) -> None:
        query = "INSERT INTO tasks VALUES (?, ?, NULL, ?) ON CONFLICT DO NOTHING"
        self._db.execute(query, (task.id, task.environment, task.model_dump_json()))

    def update_task(self, task: Task) -> None:
        self._db.execute("UPDATE tasks SET record = ? WHERE id = ?", (task.model_dump_json(), task.id))

    def tasks(self, environment: str | None = None, withdrawn: bool = False) -> Iterator[Task]:
        where, values = ("environment = ? AND", [environment]) if environment else ("", [])
        query = f"SELECT record FROM tasks WHERE {where} (withdrawn IS NOT NULL) = ? ORDER BY rowid"
        return (Task.model_validate_json(text) for (text,) in self._db.execute(query, [*values, withdrawn]))

    def task_counts(self) -> Counter[str]:
        """By environment. A mined task counts for its set-up."""
        query = "SELECT coalesce(setup, e.id), count(*) FROM tasks JOIN environments e ON e.id = environment GROUP BY 1"
        return Counter(dict(self._db.execute(query).fetchall()))

    def task(self, prefix: str) -> Task:
        row = self._db.execute("SELECT record FROM tasks WHERE id = ?", (self._full_id("tasks", prefix),)).fetchone()
        return Task.model_validate_json(row[0])

    def withdrawal(self, task: str) -> list[str] | None:
        """What `verify` disputed, if it withdrew the task."""
        (text,) = self._db.execute("SELECT withdrawn FROM tasks WHERE id = ?", (task,)).fetchone()
        return json.loads(text) if text else None

    def set_withdrawal(self, task: str, problems: list[str]) -> None:
        self._db.execute(
            "UPDATE tasks SET withdrawn = ? WHERE id = ?", (json.dumps(problems) if problems else None, task)
        )

    def add_candidate(self, environment: str, key: str, outcome: str) -> None:
        self._db.execute("INSERT OR REPLACE INTO candidates VALUES (?, ?, ?)", (environment, key, outcome))

    def candidates(self, environment: str) -> dict[str, str]:
        """The outcome of every candidate that has been tried."""
        return dict(self._db.execute("SELECT key, outcome FROM candidates WHERE environment = ?", (environment,)))

    def add_assay(self, key: str, assay: Assay) -> None:
        self._db.execute("INSERT OR REPLACE INTO assays VALUES (?, ?, ?)", (key, assay.task, assay.model_dump_json()))

    def assay(self, key: str) -> Assay | None:
        row = self._db.execute("SELECT record FROM assays WHERE key = ?", (key,)).fetchone()
        return Assay.model_validate_json(row[0]) if row else None

    def add_plan(self, source: str, plan: Plan) -> None:
        query = "INSERT OR REPLACE INTO plans VALUES (?, ?)"
        self._db.execute(query, (source, plan.model_dump_json(exclude_unset=True)))

    def plans(self, source: str, most: int = 3) -> list[Plan]:
        """What builders have worked out for a source, the newest first."""
        query = "SELECT record FROM plans WHERE source = ? ORDER BY rowid DESC LIMIT ?"
        return [Plan.model_validate_json(text) for (text,) in self._db.execute(query, (source, most))]

    def add_gap(self, gap: Gap) -> None:
        query = "INSERT INTO gaps VALUES (?, ?, NULL, ?) ON CONFLICT DO NOTHING"
        self._db.execute(query, (gap.id, gap.environment, gap.model_dump_json()))

    def gaps(self, environment: str, confirmed: bool | None) -> list[Gap]:
        """`None` asks for those that the whole suite has not yet been run on."""
        query = "SELECT record FROM gaps WHERE environment = ? AND confirmed IS ? ORDER BY rowid"
        return [Gap.model_validate_json(text) for (text,) in self._db.execute(query, (environment, confirmed))]

    def settle_gap(self, gap: str, confirmed: bool) -> None:
        self._db.execute("UPDATE gaps SET confirmed = ? WHERE id = ?", (confirmed, gap))

    def add_verdict(self, key: str, verdict: Verdict) -> None:
        query = "INSERT OR REPLACE INTO verdicts VALUES (?, ?, ?)"
        self._db.execute(query, (key, verdict.task, verdict.model_dump_json()))

    def verdict(self, key: str) -> Verdict | None:
        row = self._db.execute("SELECT record FROM verdicts WHERE key = ?", (key,)).fetchone()
        return Verdict.model_validate_json(row[0]) if row else None

    def put_episode(self, episode: Episode) -> None:
        """An episode is saved when its conversation ends, and again as it is judged and paid."""
        query = (
            "INSERT INTO episodes VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) "
            "ON CONFLICT DO UPDATE SET task = ?3, resolved = ?5, brief = ?6, whole = ?7"
        )
        resolved = episode.verdict.resolved if episode.verdict else None
        texts = episode.brief().model_dump_json(), zlib.compress(episode.model_dump_json().encode(), 1)
        self._db.execute(query, (episode.id, episode.environment, episode.task, episode.model, resolved, *texts))

    def find_episode(self, episode: str) -> Episode | None:
        row = self._db.execute("SELECT whole FROM episodes WHERE id = ?", (episode,)).fetchone()
        return Episode.model_validate_json(zlib.decompress(row[0])) if row else None

    def episode(self, prefix: str) -> Episode:
        found = self.find_episode(self._full_id("episodes", prefix))
        assert found
        return found

    def episodes(self, environment: str | None = None) -> Iterator[Episode]:
        """In brief, oldest first."""
        where, values = ("WHERE environment = ?", [environment]) if environment else ("", [])
        rows = self._db.execute(f"SELECT brief FROM episodes {where} ORDER BY rowid", values)
        return (Episode.model_validate_json(text) for (text,) in rows)

    def solve_counts(self, model: str | None = None) -> dict[str, tuple[int, int]]:
        """For each task that has graded attempts, how many resolved it and how many there are."""
        query = (
            "SELECT task, sum(resolved), count(*) FROM episodes "
            "WHERE resolved IS NOT NULL AND (?1 IS NULL OR model = ?1) GROUP BY task"
        )
        return {task: (solved, attempts) for task, solved, attempts in self._db.execute(query, (model,))}

    def add_diet(self, round: str, environment: str, tasks: list[str]) -> None:
        self._db.execute("INSERT OR REPLACE INTO diets VALUES (?, ?, ?)", (round, environment, json.dumps(tasks)))

    def diet(self, round: str) -> list[str] | None:
        """The stored tasks that were chosen for a round, so that a run that goes on does not choose others."""
        row = self._db.execute("SELECT tasks FROM diets WHERE round = ?", (round,)).fetchone()
        return json.loads(row[0]) if row else None

    def add_step(self, step: Step) -> None:
        self._db.execute("INSERT OR REPLACE INTO steps VALUES (?, ?, ?)", (step.run, step.step, step.model_dump_json()))

    def steps(self, run: str) -> list[Step]:
        rows = self._db.execute("SELECT record FROM steps WHERE run = ? ORDER BY step", (run,))
        return [Step.model_validate_json(text) for (text,) in rows]

    def forget_steps(self, run: str, after: int) -> None:
        self._db.execute("DELETE FROM steps WHERE run = ? AND step > ?", (run, after))
