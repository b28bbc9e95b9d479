"""Source releases from a package index."""

import ssl
import tarfile
import zipfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import httpx2
import unearth
from packaging.requirements import InvalidRequirement, Requirement
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient

from sparring.environment.index import IndexSettings, without_credentials
from sparring.errors import InputError, MachineError
from sparring.trees import EXECUTABLE, LINK, REGULAR, File

_PUBLIC_INDEX = "https://pypi.org/simple/"


def download(requirement: str, folder: Path) -> tuple[str, datetime | None, Path]:
    """The version, the date and the archive of the newest source release that fits."""
    try:
        wanted = Requirement(requirement)
    except InvalidRequirement as error:
        raise InputError(f"pypi:{requirement} is not a package. Write pypi:NAME or pypi:NAME==VERSION.") from error
    settings = IndexSettings.of_user()
    indexes = [*settings.extra_indexes, settings.default_index or _PUBLIC_INDEX]
    context = ssl.create_default_context(cafile=settings.env.get("SSL_CERT_FILE"))
    if certificate := settings.env.get("SSL_CLIENT_CERT"):
        context.load_cert_chain(certificate)
    trusted = settings.env.get("UV_INSECURE_HOST", "").split()
    with PyPIClient(trusted_hosts=trusted, verify=context, timeout=120, follow_redirects=True) as client:
        client.auth = MultiDomainBasicAuth(prompting=False, index_urls=indexes)
        client.event_hooks["response"] = [_raise_for_outage]
        finder = unearth.PackageFinder(
            client,  # type: ignore[arg-type]
            index_urls=indexes,
            find_links=settings.find_links,
            ignore_compatibility=True,
            no_binary=[wanted.name],
        )
        try:
            best = finder.find_best_match(wanted).best
            if best is None:
                raise InputError(
                    f"The package index has no source release of {requirement}. Check the name and the version. "
                    "If the project publishes only wheels, give its git URL instead."
                )
            return str(best.version), best.link.upload_time, finder.download(best.link, folder)
        except (httpx2.HTTPError, unearth.UnpackError, unearth.HashMismatchError) as error:
            reason = without_credentials(str(error))
            raise MachineError(f"Cannot download {requirement}: {reason}. Check the network and your index.") from error


def _raise_for_outage(response: httpx2.Response) -> None:
    """unearth would report these as an unknown package."""
    if response.is_server_error or response.status_code == 429:
        response.raise_for_status()


def unpack(archive: Path) -> Iterator[tuple[str, File]]:
    """An archive's files, without its top folder. Nothing is written to disk."""
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                names = [name for name in zipped.namelist() if not name.endswith("/")]
                yield from ((name.partition("/")[2], File(zipped.read(name))) for name in names)
            return
        with tarfile.open(archive) as tar:
            for member in tar:
                path = member.name.removeprefix("./").partition("/")[2]
                if member.issym():
                    yield path, File(member.linkname.encode(), LINK)
                elif stream := tar.extractfile(member):
                    yield path, File(stream.read(), EXECUTABLE if member.mode & 0o100 else REGULAR)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise InputError(f"{archive.name} is not a readable archive ({error}). Try another version.") from error
