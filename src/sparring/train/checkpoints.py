"""A run's folder. A checkpoint gets its name only when it is whole."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sparring.config import Player
from sparring.errors import InputError
from sparring.play.overlap import Exposure
from sparring.records import Record
from sparring.train.settings import Training

CARD, PROMPTS = "sparring.json", "prompts"
_SETTINGS, _PARTIAL, _LATEST = "config.json", "partial", "latest"


class Card(Record):
    """What a checkpoint says of itself."""

    run: str
    step: int
    trained_on: Exposure
    solver: Player
    context_tokens: int

    @classmethod
    def of(cls, folder: Path) -> Card | None:
        try:
            return cls.model_validate_json((folder / CARD).read_bytes()) if (folder / CARD).is_file() else None
        except ValueError as error:
            raise InputError(f"{folder / CARD} is damaged, so what the model was trained on is unknown.") from error


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._saved = json.loads((path / _SETTINGS).read_bytes()) if (path / _SETTINGS).is_file() else {}
        except ValueError as error:
            raise InputError(f"{path / _SETTINGS} is damaged. Give another `output`.") from error
        self.is_new = "run" not in self._saved
        self.run: str = self._saved.get("run") or f"{path.absolute().name}-{secrets.token_hex(3)}"
        """The run's name, and that of its model in the store."""

    def check(self, settings: Training) -> None:
        if not self.is_new:
            settings.require_same_run(self._saved)
        elif self.path.exists() and any(each.name != _PARTIAL for each in self.path.iterdir()):
            raise InputError(f"{self.path} is not empty, and holds no run. Give another `output`.")

    def begin(self, settings: Training) -> None:
        """Saves every setting, with the defaults."""
        with self._partial() as folder:
            resolved = {"run": self.run} | settings.model_dump(mode="json")
            (folder / _SETTINGS).write_text(json.dumps(resolved, indent=2) + "\n")
            (folder / _SETTINGS).replace(self.path / _SETTINGS)

    @property
    def steps(self) -> list[int]:
        return sorted(int(each.name[5:]) for each in self.path.glob("step-" + "[0-9]" * 6))

    def checkpoint(self, step: int) -> Path:
        return self.path / f"step-{step:06}"

    @contextmanager
    def saving(self, card: Card) -> Iterator[Path]:
        with self._partial() as folder:
            yield folder
            (folder / CARD).write_text(card.model_dump_json(exclude_unset=True))
            for file in filter(Path.is_file, folder.rglob("*")):
                with file.open("rb") as opened:
                    os.fsync(opened.fileno())
            folder.rename(self.checkpoint(card.step))
        self.keep_only(self.steps)

    def keep_only(self, steps: list[int]) -> None:
        """`latest` is then the last of these."""
        with self._partial() as folder:
            if steps:
                (folder / _LATEST).symlink_to(self.checkpoint(max(steps)).name)
                (folder / _LATEST).replace(self.path / _LATEST)
            else:
                (self.path / _LATEST).unlink(missing_ok=True)
            for step in set(self.steps) - set(steps):
                self.checkpoint(step).rename(folder / str(step))

    @contextmanager
    def _partial(self) -> Iterator[Path]:
        folder = self.path / _PARTIAL
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
