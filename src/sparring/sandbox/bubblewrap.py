"""The sandbox on bubblewrap 0.8 and later, for root and for ordinary users."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from sparring.config import MB
from sparring.errors import SandboxError
from sparring.sandbox import cgroups, system
from sparring.sandbox.client import BOOT, SYSTEM_PATH, GuestClient, writable_folders
from sparring.sandbox.protocol import HOME, Mount, Spec
from sparring.trees import parents

OLDEST = (0, 8)
_INSTALL = (
    "Install it: `apt install bubblewrap`, `dnf install bubblewrap` or `conda install -c conda-forge bubblewrap`."
)
_NAMESPACES = """\
User namespaces seem to be forbidden here, and nothing runs without a sandbox. To allow them:
  on Ubuntu 24.04 and later: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
  on other systems: sudo sysctl user.max_user_namespaces=15000 kernel.unprivileged_userns_clone=1
  in Docker: run with --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
--security-opt systempaths=unconfined"""
_ETC = {
    "passwd": f"user:x:1000:1000::{HOME}:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n",
    "group": "user:x:1000:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}


def program() -> str:
    if not (path := shutil.which("bwrap")):
        raise SandboxError(f"bubblewrap is not installed, and nothing runs without a sandbox. {_INSTALL}")
    return path


def version() -> str:
    return subprocess.run([program(), "--version"], capture_output=True, text=True).stdout.strip().rpartition(" ")[2]


class Bubblewrap(GuestClient):
    def __init__(self, spec: Spec) -> None:
        command = [program(), *_isolation(spec), *_file_system(spec), system.own_python(), *BOOT]
        self._groups = cgroups.create(spec.limits)
        steps = [f"echo 0 2>&- >{shlex.quote(str(cgroups.entrance(group)))}" for group in self._groups]
        # bubblewrap reads these files from descriptors 3, 4 and 5.
        documents = "".join(f" {fd}<<EOF" for fd in (3, 4, 5)) + "\n" + "".join(f"{t}EOF\n" for t in _ETC.values())
        shell = ["/bin/sh", "-c", "\n".join([*steps, f'exec "$@"{documents}']), "sh"]
        super().__init__([*shell, *_device_guard(), *map(str, command)], spec)

    def close(self) -> None:
        super().close()
        cgroups.release(self._groups)

    def _explain(self, errors: str) -> str:
        if "Unknown option" in errors:
            return f"bubblewrap {version()} is older than {OLDEST[0]}.{OLDEST[1]}. {_INSTALL}"
        if any(sign in errors for sign in ("namespace", "uid map", "RTM_NEWADDR", "mount proc", "unshare")):
            return f"The sandbox cannot start: {errors}\n{_NAMESPACES}"
        return super()._explain(errors)


@cache
def _device_guard() -> list[str]:
    """For root, a prefix that makes /dev read-only: a sandbox would own the host's /dev/null, and could chmod it."""
    if os.geteuid():
        return []
    unshare, mount = (shutil.which(name, path=SYSTEM_PATH) or name for name in ("unshare", "mount"))
    return [unshare, "-Urm", "/bin/sh", "-c", f'{mount} -n -o remount,bind,ro /dev && exec "$@"', "sh"]


def _isolation(spec: Spec) -> Iterator[str]:
    yield from ("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--new-session")
    yield from ("--as-pid-1", "--uid", "1000", "--gid", "1000", "--hostname", "sandbox", "--clearenv")
    if spec.network:
        yield "--share-net"


def _file_system(spec: Spec) -> Iterator[str]:
    for link, target in system.links().items():
        yield from ("--symlink", target, link)
    yield from ("--proc", "/proc", "--dev", "/dev")
    for folder in writable_folders(spec):
        yield from ("--size", str(spec.limits.disk_mb * MB), "--tmpfs", folder)
    for fd, name in enumerate(_ETC, 3):
        yield from ("--perms", "0644", "--file", str(fd), f"/etc/{name}")
    python = system.own_python()
    mounts = dict.fromkeys([*system.system_mounts(spec.network), *system.python_mounts(python), *spec.mounts])
    for mount in mounts:
        yield from ("--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target)
    masks = {*system.package_folders(python), *spec.masks}
    for mask in sorted(masks):
        source = _behind(mask, list(mounts))
        if source is None or masks.intersection(parents(mask)):
            continue
        if source.is_dir():
            yield from ("--size", "4096", "--tmpfs", mask, "--remount-ro", mask)
        elif source.exists():
            yield from ("--dev-bind", "/dev/null", mask)
    yield from ("--remount-ro", "/dev", "--remount-ro", "/", "--remount-ro", "/proc")


def _behind(path: str, mounts: list[Mount]) -> Path | None:
    """The host's path for one in the sandbox."""
    for mount in reversed(mounts):
        if path == mount.target or path.startswith(mount.target + "/"):
            return mount.source / path.removeprefix(mount.target).lstrip("/")
    return None
