"""The user's package index, proxy and certificate settings. They reach downloads and installs, and nothing else."""

import configparser
import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from sparring.errors import InputError
from sparring.sandbox import HOME, Mount
from sparring.trees import File

_PASSED = re.compile(
    r"(?i:(https?|all|no)_proxy)|SSL_(CERT_FILE|CERT_DIR|CLIENT_CERT)|REQUESTS_CA_BUNDLE"
    r"|UV_(INDEX.*|DEFAULT_INDEX|EXTRA_INDEX_URL|FIND_LINKS|NO_INDEX|INSECURE_HOST|NATIVE_TLS|SYSTEM_CERTS|HTTP_.*)"
    r"|UV_(EXCLUDE_NEWER|TLS_CA_STORE)"
)
_FROM_PIP = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


@dataclass(frozen=True)
class IndexSettings:
    env: dict[str, str]
    uv_toml: str
    has_logins: bool = True

    @classmethod
    def of_user(cls) -> IndexSettings:
        """uv's settings, and pip's where uv has none."""
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        files = [Path(os.environ.get("UV_CONFIG_FILE") or config / "uv/uv.toml"), Path("/etc/uv/uv.toml")]
        own = {name: value for name, value in os.environ.items() if _PASSED.fullmatch(name) and value}
        pip = configparser.RawConfigParser(strict=False)
        try:
            settings = cls(own, next((path.read_text("utf-8-sig") for path in files if path.is_file()), ""))
            has_index = settings.default_index
            places = [Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf", config / "pip/pip.conf"]
            pip.read([*places, os.environ.get("PIP_CONFIG_FILE", "")], "utf-8-sig")
        except (configparser.Error, ValueError) as error:
            raise InputError(f"Your pip.conf or uv.toml cannot be read: {without_credentials(str(error))}") from error
        for option, name in _FROM_PIP.items():
            value = os.environ.get("PIP_" + option.upper().replace("-", "_"))
            value = value or pip.get("install", option, fallback=pip.get("global", option, fallback=""))
            if value and not (option == "index-url" and has_index):
                own.setdefault(name, ("," if option == "find-links" else " ").join(value.split()))
        return settings

    def anonymous(self) -> IndexSettings:
        kept = (name for name in self.env if not name.endswith(("_USERNAME", "_PASSWORD", "_CLIENT_CERT")))
        env = {name: without_credentials(self.env[name]) for name in kept}
        return IndexSettings(env, without_credentials(self.uv_toml), has_logins=False)

    @property
    def default_index(self) -> str | None:
        table = tomllib.loads(self.uv_toml)
        defaults = [index.get("url") for index in table.get("index", []) if index.get("default")]
        found = [self.env.get("UV_DEFAULT_INDEX"), self.env.get("UV_INDEX_URL"), *defaults, table.get("index-url")]
        return next(filter(None, [*found, table.get("pip", {}).get("index-url")]), None)

    @property
    def extra_indexes(self) -> list[str]:
        named = f"{self.env.get('UV_INDEX', '')} {self.env.get('UV_EXTRA_INDEX_URL', '')}".split()
        listed = [index["url"] for index in tomllib.loads(self.uv_toml).get("index", []) if not index.get("default")]
        return [re.sub(r"^[\w-]+=", "", url) for url in named] + listed

    @property
    def find_links(self) -> list[str]:
        return [place for place in self.env.get("UV_FIND_LINKS", "").split(",") if place]

    def mounts(self) -> list[Mount]:
        """The certificates and the local indexes that the settings name."""
        places = [value for name, value in self.env.items() if name.startswith(("SSL_", "REQUESTS_"))]
        places += [*self.find_links, *self.extra_indexes, self.default_index or ""]
        paths = (Path(place.removeprefix("file://")) for place in places)
        return [
            Mount(path, str(path)) for path in paths if path.is_absolute() and path.exists() and not _is_system(path)
        ]

    def files(self) -> dict[str, File]:
        netrc = Path(os.environ.get("NETRC") or Path.home() / ".netrc")
        files = {f"{HOME}/.config/uv/uv.toml": File(self.uv_toml.encode())}
        is_passed = self.has_logins and netrc.is_file()
        return files | ({f"{HOME}/.netrc": File(self._index_logins(netrc))} if is_passed else {})

    def _index_logins(self, netrc: Path) -> bytes:
        """Only the entries for an index: the file holds the user's other passwords too."""
        urls = " ".join([self.default_index or "", *self.extra_indexes, *self.find_links])
        hosts = set(re.findall(r"://([^/:\s]+)", without_credentials(urls)))
        entries = re.findall(r"\bmachine\s+(\S+)(.*?)(?=\b(?:machine|default)\s|\Z)", netrc.read_text(), re.S)
        return "".join(f"machine {host}{rest}\n" for host, rest in entries if host in hosts).encode()


def _is_system(path: Path) -> bool:
    return any(map(path.is_relative_to, ("/usr", "/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust")))
