"""The runner's own report: JSON lines on a pipe, apart from anything that tests print."""

from __future__ import annotations

import json
import os


class Report:
    def __init__(self, path: str) -> None:
        self._fd = os.open(path, os.O_WRONLY | os.O_APPEND)
        # Bound now, because tests replace these.
        self._write, self._encode = os.write, json.JSONEncoder().encode

    def __call__(self, **record: object) -> None:
        data = f"\n{self._encode(record)}\n".encode()
        while data:
            data = data[self._write(self._fd, data) :]
