"""Hard ceilings from the kernel, where this user may make control groups.

The guest's watchdog enforces the limits and names the one that was hit. A control group, set a little higher,
stops what a watchdog is too slow for or cannot see, such as memory that no process maps.
"""

import os
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

from sparring.config import MB, Limits

_ROOT = Path("/sys/fs/cgroup")
_serial = count()


@cache
def delegated() -> list[Path]:
    """The control groups below which we may make our own."""
    found = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        folder = _ROOT / controllers / path.lstrip("/")
        enabled = folder / "cgroup.subtree_control"
        usable = controllers in ("memory", "pids") or (enabled.exists() and "memory" in enabled.read_text())
        if usable and os.access(folder, os.W_OK):
            found.append(folder)
            # The kernel refuses to remove a group in use, so this takes only what a killed driver left.
            release([old for old in folder.glob("sparring-*") if not Path("/proc", old.name.split("-")[1]).exists()])
    return found


def create(limits: Limits) -> list[Path]:
    memory = (limits.memory_mb + limits.disk_mb + 256) * MB
    settings = {"memory.max": memory, "memory.limit_in_bytes": memory, "pids.max": 2 * limits.processes + 16}
    groups = []
    for parent in delegated():
        group = parent / f"sparring-{os.getpid()}-{next(_serial)}"
        with suppress(OSError):
            group.mkdir()
            groups.append(group)
            for name, value in settings.items():
                if (group / name).exists():
                    (group / name).write_text(str(value))
    return groups


def entrance(group: Path) -> Path:
    """The file to which a process writes `0` to join. Version 1's `tasks` spares it a global lock."""
    return group / "tasks" if (group / "tasks").exists() else group / "cgroup.procs"


def release(groups: list[Path]) -> None:
    for group in groups:
        with suppress(OSError):
            group.rmdir()
