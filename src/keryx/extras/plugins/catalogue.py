"""Catalogues: lists of wheels with their SHA-256. Installing one runs none of its code and asks no index."""

import hashlib
import zipfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import urlopen

from installer import install
from installer.destinations import SchemeDictionaryDestination
from installer.exceptions import InstallerError
from installer.sources import WheelFile
from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename
from packaging.version import Version
from pydantic import AfterValidator, ConfigDict

from keryx.core.documents import MAX_DOCUMENT_BYTES, parse_document, validate
from keryx.core.errors import InvalidInput, NotFound, TooLarge, Unavailable
from keryx.core.records import Line, Name, Record, Sha256
from keryx.sandbox.plugin_records import ENTRY_POINT_GROUP, PluginSource

MAX_WHEEL_BYTES = 200 << 20
MAX_UNPACKED_BYTES = 1 << 30


class Wheel(Record):
    model_config = ConfigDict(extra="ignore")  # others may put more in a catalogue

    url: Line
    """It may be relative to the catalogue."""
    sha256: Sha256


class CatalogueEntry(Wheel):
    name: Name
    version: Annotated[Line, AfterValidator(lambda text: str(Version(text)))]
    description: str = ""
    dependencies: tuple[Wheel, ...] = ()


class _Listed(Record):
    model_config = ConfigDict(extra="ignore")

    plugins: tuple[CatalogueEntry, ...]


class Catalogue:
    def __init__(self, place: str) -> None:
        self._url = place if "://" in place else Path(place).expanduser().resolve().as_uri()
        document = parse_document(_fetch(self._url, MAX_DOCUMENT_BYTES), place, ".json")
        self._entries = sorted(validate(_Listed, document, place).plugins, key=lambda each: Version(each.version))

    def search(self, words: str) -> list[CatalogueEntry]:
        """Return the newest version of each plugin that matches all the words."""
        newest = sorted({each.name: each for each in self._entries}.items())
        wanted = words.casefold().split()
        return [
            each for name, each in newest if all(word in f"{name} {each.description}".casefold() for word in wanted)
        ]

    def find(self, wanted: str) -> CatalogueEntry:
        """Find the entry for `NAME` (its newest version) or `NAME==VERSION`."""
        name, _, version = wanted.partition("==")
        found = [each for each in self._entries if each.name == name and version in ("", each.version)]
        if not found:
            raise NotFound(f"the catalogue has no plugin {wanted[:100]!r}; `keryx plugin search` lists what it has")
        return found[-1]

    def unpack(self, entry: CatalogueEntry, scratch: Path) -> PluginSource:
        """Download a plugin's wheels, check all their hashes, and unpack them under `scratch`."""
        site = scratch / "site"
        for wheel in [self._download(each, scratch) for each in (entry, *entry.dependencies)]:
            _unpack(wheel, site)
        installed = list(metadata.distributions(path=[str(site)]))
        if missing := [need for each in installed for need in _unmet(each, site)]:
            raise InvalidInput(f"{entry.name} needs {', '.join(missing)}; list the wheels under its `dependencies`")
        for distribution in installed:
            for point in distribution.entry_points.select(group=ENTRY_POINT_GROUP, name=entry.name):
                found = {"module": point.module, "version": distribution.version}
                return PluginSource(name=entry.name, paths=(site,), origin="catalogue", **found)
        raise InvalidInput(f"the wheel has no entry point `{entry.name}` in the group {ENTRY_POINT_GROUP}")

    def _download(self, wheel: Wheel, folder: Path) -> Path:
        url = urljoin(self._url, wheel.url)
        content, name = _fetch(url, MAX_WHEEL_BYTES), Path(unquote(urlsplit(url).path)).name
        if (digest := hashlib.sha256(content).hexdigest()) != wheel.sha256.lower():
            raise InvalidInput(f"{name} has the SHA-256 {digest}, not {wheel.sha256}; nothing was installed")
        (folder / name).write_bytes(content)
        return folder / name


def _fetch(url: str, limit: int) -> bytes:
    if urlsplit(url).scheme not in ("https", "http", "file"):
        raise InvalidInput(f"{url[:200]} is not a file, or an http or https address")
    try:
        with urlopen(url, timeout=60) as response:
            content: bytes = response.read(limit + 1)
    except (OSError, ValueError) as error:
        raise Unavailable(f"cannot read {url[:200]}: {getattr(error, 'reason', error)}") from None
    if len(content) > limit:
        raise TooLarge(f"{url[:200]} is larger than the limit of {limit >> 20} MiB")
    return content


def _unpack(wheel: Path, site: Path) -> None:
    elsewhere = {name: str(site / f".{name}") for name in ("scripts", "headers", "data")}
    scheme = {"purelib": str(site), "platlib": str(site), **elsewhere}
    try:
        if parse_wheel_filename(wheel.name)[3].isdisjoint(tags.sys_tags()):
            raise InvalidInput(f"{wheel.name} is for another Python or another kind of machine")
        with zipfile.ZipFile(wheel) as archive:
            if sum(each.file_size for each in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise TooLarge(f"{wheel.name} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
            destination = SchemeDictionaryDestination(scheme, "python3", "posix", bytecode_optimization_levels=[0])
            install(WheelFile(archive), destination, {})
    except (ValueError, KeyError, InstallerError, zipfile.BadZipFile, FileExistsError) as error:
        raise InvalidInput(f"{wheel.name} is not a usable wheel: {error}") from None


def _unmet(distribution: metadata.Distribution, site: Path) -> Iterator[str]:
    for need in map(Requirement, distribution.requires or ()):
        found = [*metadata.distributions(name=need.name, path=[str(site)]), *metadata.distributions(name=need.name)]
        applies = need.marker is None or need.marker.evaluate({"extra": ""})
        if applies and not (found and need.specifier.contains(found[0].version, prereleases=True)):
            yield f"{need.name}{need.specifier}"
