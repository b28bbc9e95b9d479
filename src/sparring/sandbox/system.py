"""Which parts of this machine a sandbox may read."""

import sys
from functools import cache
from pathlib import Path

from sparring.sandbox.protocol import Mount

_ROOTS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# Only these: /etc also holds password hashes, keys and index credentials.
_ETC = ("alternatives", "ld.so.cache", "mime.types", "protocols", "services", "os-release", "fonts")
_NETWORK_ETC = ("resolv.conf", "hosts", "ssl/certs", "ssl/cert.pem", "pki/tls/certs", "pki/ca-trust", "ca-certificates")
_PYTHON_FOLDERS = ("bin", "lib", "lib64", "include", "ssl", "compiler_compat", "share/zoneinfo", "share/terminfo")
_PACKAGE_FOLDERS = ("lib*/python*/*-packages", "lib*/python*/ensurepip", "share/python-wheels", "src")


def own_python() -> Path:
    """The interpreter behind this process, outside any virtual environment."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def links() -> dict[str, str]:
    """The top-level folders that this system keeps under /usr."""
    return {root: str(Path(root).readlink()) for root in _ROOTS if Path(root).is_symlink()}


def system_mounts(network: bool) -> list[Mount]:
    paths = [Path(root) for root in _ROOTS if not Path(root).is_symlink()]
    paths += [Path("/etc", name) for name in _ETC + (_NETWORK_ETC if network else ())]
    return [Mount(path, str(path)) for path in paths if path.exists()]


def python_mounts(python: Path) -> list[Mount]:
    """An interpreter's own folders, without the rest of its prefix, which may be a home folder."""
    if python.is_relative_to("/usr"):
        return []
    folders = (python.parents[1] / name for name in _PYTHON_FOLDERS)
    return [Mount(folder, str(folder)) for folder in folders if folder.is_dir()]


@cache
def package_folders(python: Path) -> list[str]:
    """Where the system and an interpreter keep installed packages: any of them may be a copy of the project."""
    prefixes = {Path("/usr"), Path("/usr/local"), python.parents[1]}
    found = {path.resolve() for prefix in prefixes for pattern in _PACKAGE_FOLDERS for path in prefix.glob(pattern)}
    return sorted(str(path) for path in found if path.is_dir() and any(map(path.is_relative_to, prefixes)))
