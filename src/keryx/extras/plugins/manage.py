"""The plugins of a home: installing, enabling and removing them. Only the command line loads this.

A catalogue is a list of wheels with their SHA-256. Installing one runs none of its code and asks no index.
"""

import hashlib
import re
import uuid
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from importlib.util import find_spec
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

from keryx.core.documents import MAX_DOCUMENT_BYTES, parse_document, read_document, section, validate
from keryx.core.errors import Conflict, InvalidInput, KeryxError, NotFound, TooLarge, Unavailable
from keryx.core.files import remove_tree, write_atomically
from keryx.core.home import Home
from keryx.core.records import Line, Name, Record, Sha256
from keryx.db.store import Store
from keryx.extras.plugins.subscriptions import (
    Subscription,
    list_failed_deliveries,
    list_subscriptions,
    save_subscription,
    unsubscribe,
)
from keryx.extras.settings import ExtrasSettings
from keryx.sandbox.plugin_call import PluginCall, call_on_host
from keryx.sandbox.plugin_records import (
    ENTRY_POINT_GROUP,
    Plugin,
    PluginConfig,
    PluginOffer,
    PluginSource,
    stored_plugin,
)
from keryx.sandbox.sandbox import Sandbox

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


class PluginStatus(Record):
    name: str
    version: str = ""
    origin: str = ""
    enabled: bool = False
    offers: tuple[str, ...] = ()
    problem: str | None = None
    failed_deliveries: int = 0


@dataclass(frozen=True)
class Plugins:
    home: Home
    read_config: Callable[[str], ExtrasSettings]
    """Reads the config, without the plugin of that name."""

    @cached_property
    def store(self) -> Store:
        return Store(self.home, self.read_config(""))

    def source(self, given: str) -> PluginSource:
        """Find a plugin's code, given its name or a project's folder."""
        if given in self.home.plugin_names():
            stored = stored_plugin(self.home, given)
            if stored.origin != "environment":
                return in_folder(stored.folder) if stored.folder else stored
        if found := in_environment().get(given):
            return found
        if given in self.read_config("").upstreams:
            return PluginSource(name=given, origin="upstream")
        if Path(given).expanduser().is_dir():
            return in_folder(Path(given))
        raise NotFound(f"{given[:200]!r} is no plugin, folder or upstream; see `keryx plugin list`")

    def enable(self, source: PluginSource, offers: Sequence[PluginOffer] | None = None) -> Plugin:
        """Enable a plugin, running its module in a child to learn what it offers.

        On failure its earlier offers stay.
        """
        before = self._stored(source.name)
        if before and before.origin != source.origin:
            raise Conflict(f"there is another plugin `{source.name}`, from a {before.origin}; remove that first")
        plugin = Plugin(**{name: getattr(source, name) for name in PluginSource.model_fields}, enabled=True)
        try:
            plugin = plugin.changed(offers=tuple(self._offers_of(plugin) if offers is None else offers))
            self.read_config(plugin.name).with_plugin(plugin)
        except KeryxError as error:
            if before and before.paths == plugin.paths:
                self._save(before.changed(problem=str(error)))
            raise InvalidInput(f"the plugin {plugin.name} cannot be enabled: {error}") from None
        self._subscribe(plugin)
        return self._save(plugin)

    def disable(self, name: str) -> Plugin:
        return self._save(stored_plugin(self.home, self._known(name)).changed(enabled=False))

    def install(self, catalogue: Catalogue, wanted: str) -> Plugin:
        """Install or upgrade a plugin.

        An enabled one stays enabled, at its old version if the new one does not load.
        """
        entry = catalogue.find(wanted)
        if (before := self._stored(entry.name)) and before.origin != "catalogue":
            raise Conflict(f"there is another plugin `{entry.name}`, from a {before.origin}; remove that first")
        site = self.home.folder("plugins") / entry.name / f"site-{uuid.uuid4().hex[:8]}"
        with self.home.scratch("cli-") as scratch:
            source = catalogue.unpack(entry, scratch)
            site.parent.mkdir(exist_ok=True)
            source.paths[0].rename(site)
        source = source.changed(paths=(site,))
        try:
            plugin = self.enable(source) if before and before.enabled else self._save(Plugin(**dict(source)))
        except KeryxError:
            remove_tree(site)
            raise
        for old in {*site.parent.glob("site-*")} - {site}:
            remove_tree(old)
        return plugin

    def remove(self, name: str) -> None:
        """Delete what Keryx stores of a plugin. A project's folder, and what pip installed, stay."""
        (file := self.home.plugin_file(self._known(name))).unlink()
        remove_tree(file.parent)
        with self.store.write() as transaction:
            unsubscribe(transaction, f"{name}.")

    def standings(self) -> list[PluginStatus]:
        idle = {
            name: PluginStatus(name=name, version=each.version, origin=each.origin)
            for name, each in in_environment().items()
        }
        idle |= {name: PluginStatus(name=name, origin="upstream") for name in self.read_config("").upstreams}
        known = idle | {name: self._standing(name) for name in self.home.plugin_names()}
        return [known[name] for name in sorted(known)]

    def _standing(self, name: str) -> PluginStatus:
        try:
            plugin = stored_plugin(self.home, name)
            if plugin.enabled and name not in (config := self.read_config("")).enabled_plugins:
                config.with_plugin(plugin)
        except InvalidInput as error:
            return PluginStatus(name=name, problem=str(error))
        with self.store.read() as reader:
            failed, subscriptions = list_failed_deliveries(reader, f"{name}."), list_subscriptions(reader)
        handlers = [subscriptions.get(f"{name}.{each.name}") for each in plugin.of_kind("on_event")]
        stuck = [f"events wait for {each.handler}: {each.problem}" for each in handlers if each and each.problem]
        gone = [f"{path} is gone" for path in plugin.paths if not path.exists()]
        return PluginStatus(
            **plugin.model_dump(include={"name", "version", "origin", "enabled"}),
            offers=tuple(f"@{each.kind} {each.name}" for each in plugin.offers),
            problem=next(filter(None, [*gone, plugin.problem, *stuck]), None),
            failed_deliveries=len(failed),
        )

    def _offers_of(self, plugin: Plugin) -> list[PluginOffer]:
        config = self.read_config("")
        plugin = plugin.changed(settings=config.plugins.get(plugin.name) or PluginConfig())
        with self.home.scratch("cli-") as scratch:
            answer = call_on_host(Sandbox(self.home, config), scratch, plugin, PluginCall(module=plugin.module))
        if not isinstance(answer.result, list) or not answer.result:
            raise InvalidInput(answer.error or f"{plugin.module} has no function with a decorator from keryx.plugins")
        return [validate(PluginOffer, each) for each in answer.result]

    def _subscribe(self, plugin: Plugin) -> None:
        """Start each new handler at the journal's end. One that was disabled resumes where it was."""
        if handlers := {f"{plugin.name}.{each.name}" for each in plugin.of_kind("on_event")}:
            with self.store.write() as transaction:
                for handler in handlers - list_subscriptions(transaction).keys():
                    save_subscription(transaction, Subscription(handler=handler, cursor=transaction.head().seq))

    def _known(self, name: str) -> str:
        if name not in self.home.plugin_names():
            raise NotFound(f"no plugin {name[:100]!r} was installed or enabled here; see `keryx plugin list`")
        return name

    def _stored(self, name: str) -> Plugin | None:
        return stored_plugin(self.home, name) if name in self.home.plugin_names() else None

    def _save(self, plugin: Plugin) -> Plugin:
        (self.home.folder("plugins") / plugin.name).mkdir(exist_ok=True)
        write_atomically(self.home.plugin_file(plugin.name), plugin.model_dump_json(indent=1).encode())
        return plugin


def in_folder(folder: Path) -> PluginSource:
    """Find the plugin in a project's folder, with its package at the top or under src/."""
    folder = folder.expanduser().resolve()
    project = section(read_document(file := folder / "pyproject.toml"), "project")
    entries = section(project, "entry-points", ENTRY_POINT_GROUP)
    if len(entries) != 1:
        raise InvalidInput(
            f'{file}: it needs one line `NAME = "MODULE"` in [project.entry-points."{ENTRY_POINT_GROUP}"]'
        )
    ((name, module),) = entries.items()
    if not isinstance(module, str) or not re.fullmatch(r"\w+(\.\w+)*", module):
        raise InvalidInput(f"{file}: the entry point `{name}` must name a module, and nothing inside it")
    roots = [root for root in (folder / "src", folder) if module_file(root, module)]
    if not roots:
        raise InvalidInput(f"{file}: there is no module {module} in {folder} or its src/")
    found = {"name": name, "module": module, "paths": roots[:1], "version": project.get("version", "")}
    return validate(PluginSource, {**found, "origin": "folder", "folder": folder}, str(file))


def in_environment() -> dict[str, PluginSource]:
    """Find the plugins that pip or uv has installed beside Keryx."""
    found = {}
    for entry in metadata.entry_points(group=ENTRY_POINT_GROUP):
        spec = find_spec(entry.module.partition(".")[0])  # of a top-level name, so nothing is imported
        if spec and spec.origin and entry.dist and re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", entry.name, re.ASCII):
            root = Path(spec.origin).parents[spec.submodule_search_locations is not None]
            found[entry.name] = PluginSource(
                name=entry.name, module=entry.module, paths=(root,), version=entry.dist.version, origin="environment"
            )
    return found


def module_file(root: Path, module: str) -> Path | None:
    stem = root.joinpath(*module.split("."))
    return next((each for each in (stem / "__init__.py", stem.with_suffix(".py")) if each.is_file()), None)
