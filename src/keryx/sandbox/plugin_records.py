"""Plugins as the hub knows them: by what they said of themselves when they were enabled, never by their code."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from keryx.core.documents import read_record
from keryx.core.home import Home
from keryx.core.records import Lines, Name, Paths, Record, VariableName
from keryx.core.variables import program_environment

ENTRY_POINT_GROUP = "keryx.plugins"
OfferKind = Literal["tool", "actuator", "runner", "check", "on_event"]


class PluginConfig(Record):
    env: dict[VariableName, str] = {}
    """Variables for its tools, actuators and handlers. `${NAME}` is taken from the hub's environment."""
    pass_env: Lines = ()
    """Variables handed on to those from the hub's environment."""
    timeout_seconds: float = Field(60, gt=0, le=86_400)
    """For a call of a tool or an actuator, and for each event."""
    projects: Lines | None = None
    """The projects that may call it, and whose events it gets. The default is all."""
    runner_env: dict[VariableName, str] = {}
    """Variables for its runners, which get none of the others."""
    runner_pass_env: Lines = ()
    """Variables handed on to its runners. Their values are treated as secrets."""
    mounts: Paths = ()
    """More paths for its runners and checks to read."""

    def environment(self) -> dict[str, str]:
        return program_environment(self.env, self.pass_env)


class PluginOffer(Record):
    """One decorated function, or one tool of an upstream server."""

    kind: OfferKind
    name: Name
    description: str = ""
    parameters: dict[str, JsonValue] = {}
    read_only: bool = False
    approvers: int = Field(1, ge=1, le=2)
    reports_calls: bool = False
    on_host: bool = False
    events: tuple[Annotated[str, Field(pattern=r"^[\w.]*\*?$")], ...] = ()
    upstream_tool: str | None = None


class PluginSource(Record):
    """Where a plugin's code is."""

    name: Name
    version: str = ""
    module: str = ""
    """Empty for an upstream server."""
    paths: tuple[Path, ...] = ()
    """What goes before Keryx's own libraries on `sys.path`."""
    origin: Literal["catalogue", "folder", "environment", "upstream"]
    folder: Path | None = None
    """The project that is being worked on."""


class Plugin(PluginSource):
    """An installed or enabled plugin, as stored in the home's `plugins/NAME/plugin.json`."""

    enabled: bool = False
    offers: tuple[PluginOffer, ...] = ()
    problem: str | None = None
    """Why it last failed to load. Its offers are then those from before."""
    settings: PluginConfig = Field(default_factory=PluginConfig, exclude=True)

    def of_kind(self, *kinds: OfferKind) -> list[PluginOffer]:
        return [each for each in self.offers if each.kind in kinds]


def stored_plugin(home: Home, name: str) -> Plugin:
    """Read what the home has recorded about a plugin."""
    plugin = read_record(Plugin, file := home.plugin_file(name))
    here = tuple(file.parent / path.name for path in plugin.paths)  # the home may have been moved or restored
    return plugin.changed(paths=here) if plugin.origin == "catalogue" else plugin
