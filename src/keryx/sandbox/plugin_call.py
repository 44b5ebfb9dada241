"""Calling a plugin's code, which always runs in a child process, and reading its answer."""

import contextlib
import hashlib
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import JsonValue, TypeAdapter, ValidationError

from keryx.core.principals import Toolchain
from keryx.core.records import Record
from keryx.sandbox.launch import Launch
from keryx.sandbox.plugin_records import OfferKind, Plugin, PluginOffer, PluginSource
from keryx.sandbox.process import Sink, Tail
from keryx.sandbox.sandbox import Sandbox
from keryx.sandbox.toolchains import OwnPython, own_python

_LINE = TypeAdapter(dict[str, Any], config={"defer_build": True})


class PluginCall(Record):
    module: str
    kind: OfferKind | None = None
    """None asks the plugin what it offers."""
    name: str = ""
    arguments: dict[str, JsonValue] = {}
    handed: dict[str, Any] = {}

    @classmethod
    def to(
        cls, plugin: Plugin, offer: PluginOffer, arguments: Mapping[str, JsonValue], handed: Mapping[str, Any] = {}
    ) -> Self:
        return cls(
            module=plugin.module, kind=offer.kind, name=offer.name, arguments=dict(arguments), handed=dict(handed)
        )

    @property
    def line(self) -> bytes:
        return self.model_dump_json().encode()


@dataclass
class PluginAnswer:
    """A plugin's answer, parsed from its host process's standard output."""

    on_note: Callable[[str, Any], object] = lambda what, value: None
    result: JsonValue = None
    error: str | None = None
    may_have_acted: bool = False
    _is_whole: bool = False
    _unread: bytearray = field(default_factory=bytearray)

    def hear(self, chunk: bytes) -> None:
        self._unread += chunk
        if b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                with contextlib.suppress(ValidationError):  # not the host's own
                    for what, value in _LINE.validate_json(line).items():
                        self._take(what, value)

    def close(self, why_it_ended: str) -> None:
        if not self._is_whole:
            self.error = why_it_ended

    def _take(self, what: str, value: Any) -> None:
        self._is_whole |= what in ("result", "error", "refused")
        if what == "result":
            self.result = value
        elif what in ("error", "refused"):
            self.error, self.may_have_acted = str(value), self.may_have_acted and what == "error"
        elif what == "began":
            self.may_have_acted = True
        else:
            self.on_note(what, value)


def host_of(plugin: PluginSource, *, isolated: bool) -> OwnPython:
    return own_python("keryx.plugins._host", isolated=isolated, first=plugin.paths)


def call_on_host(
    sandbox: Sandbox,
    scratch: Path,
    plugin: Plugin,
    call: PluginCall,
    answer: PluginAnswer | None = None,
    excused: Callable[[], float] = float,
) -> PluginAnswer:
    """Call a plugin outside the sandbox, with its credentials, in an empty folder. A plugin is trusted code."""
    (folder := scratch / "empty").mkdir(exist_ok=True)
    argv, path, env = (
        host_of(plugin, isolated=False).argv,
        Toolchain.of_this_process().path,
        plugin.settings.environment(),
    )
    process = sandbox.start(Launch(argv, folder, path, scratch, isolated=False, network=True, env=env))
    assert process.stderr is not None
    answer, printed = answer or PluginAnswer(), Tail(1_000)
    sinks: dict[int, Sink] = {process.stdout.fileno(): answer.hear, process.stderr.fileno(): printed}
    ended = process.communicate(call.line, sinks, plugin.settings.timeout_seconds, threading.Event(), excused)
    how = f"{ended.reason}, and was killed" if ended.limit else f"ended with {ended.code} before it had answered"
    answer.close(f"The plugin {plugin.name} {how}.\n{printed.text()}".strip())
    return answer


def source_files(plugin: PluginSource) -> Iterator[Path]:
    top = plugin.module.partition(".")[0]
    for root in plugin.paths:
        files = [root / f"{top}.py", *sorted((root / top).rglob("*"))]
        yield from (each for each in files if each.is_file() and "__pycache__" not in each.parts)


def stamp_of(plugin: PluginSource) -> str:
    """Return a digest that changes with the plugin's files."""
    digest = hashlib.sha256()
    for file in source_files(plugin):
        digest.update(f"{file} {(status := file.stat()).st_size} {status.st_mtime_ns}".encode(errors="replace"))
    return digest.hexdigest()
