"""The settings of the opt-in parts in config.toml.

hermes-gpt's HERMES_GPT_* variables are read as defaults for `[operator]`.
"""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from pydantic import Field

from keryx.core.documents import validate
from keryx.core.principals import DEFAULT_PROJECT, Level
from keryx.core.records import ONE_OR_MANY, AbsolutePath, Line, Lines, Name, Paths, Record
from keryx.notify.settings import NotifySettings
from keryx.runners.instructions import ProfileName
from keryx.tasks.settings import TaskSettings

ViewName = Literal[
    "overview", "health", "profiles", "fleet", "cron", "delegations", "failures", "approvals", "vault", "usage",
    "audit", "manifest", "doctor", "snapshot",
]  # fmt: skip
MAX_EXPORT_BYTES = 16 << 20

_PREFIX = "HERMES_GPT_"
_OWNER_ACK = "I_UNDERSTAND_THIS_CAN_MUTATE_MY_MACHINE"
_LISTS = {
    "OPERATOR_ALLOWED_PROFILES": "profiles",
    "OPERATOR_ALLOWED_PATHS": "paths",
    "OPERATOR_DENIED_PATHS": "denied_paths",
    "EXPORT_ALLOWED_EXTENSIONS": "export_extensions",
    "MISSION_ALLOWED_SURFACES": "views",
}
_SWITCHES = {"ENABLE_SESSION_INTERNAL_CONTENT": "session_internals", "ENABLE_SESSION_CONTROL": "session_control"}
_OFF_DISABLES = {
    "ENABLE_WRITE": ("write_file", "patch"),
    "ENABLE_MEMORY_WRITE": ("memory:write",),
    "ENABLE_TERMINAL": ("run_command",),
    "ENABLE_VISION": ("vision_analyze",),
    "ENABLE_WEB": ("web_*",),
    "ENABLE_FINANCE": ("finance_analyze",),
    "ENABLE_SESSION_SEARCH": ("session_search", "session_list", "session_read", "session_export", "bot_chat_get"),
    "ENABLE_SESSION_CONTROL": ("session_continue", "session_send", "session_job_*", "bot_chat_send"),
}
_OTHERS = ("OPERATOR_ENABLED", "OPERATOR_LEVEL", "OPERATOR_APPLY_MODE", "OWNER_ACTIVE", "OWNER_ACK", "EXPORT_MAX_BYTES")


class OperatorConfig(Record):
    """For the toolsets `hermes`, `sessions`, `status` and `operator`."""

    runner: Line = "hermes"
    """The Hermes runner whose program and home they act on."""
    local_level: Level = "read_only"
    """The level of your own clients, through `keryx mcp`, whose token has none."""
    max_level: Level = "owner"
    """The highest level that any token gets."""
    dry_run_only: bool = False
    """Refuse every real change."""
    profiles: Annotated[tuple[ProfileName, ...], ONE_OR_MANY] | None = None
    """The profiles within reach. The default is all."""
    paths: Paths | None = None
    """The folders within reach of the file tools. The default is `workspaces`, and your own clients read anywhere."""
    denied_paths: Paths = ()
    """More paths to treat as secret."""
    disabled_tools: Lines = ()
    """Globs of tool names."""
    views: Annotated[tuple[ViewName, ...], ONE_OR_MANY] | None = None
    """The status views that may be seen. The default is all."""
    session_internals: bool = False
    """Let callers ask for a session's system and tool messages."""
    session_control: bool = False
    """Let the level `read_only` continue sessions, which otherwise takes `cron`."""
    export_max_bytes: int = Field(4 << 20, ge=1, le=MAX_EXPORT_BYTES)
    export_extensions: Lines | None = None
    """The only kinds of file to export, such as `.pdf`. The default is all."""
    web_profile: ProfileName = "default"
    vision_profile: ProfileName = "default"
    finance_profile: ProfileName = "finance"


Predicate = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,63}$")]


class Rule(Record):
    """With `when = ["a", "b"]` and `then = "c"`: if X a Y and Y b Z, then X c Z."""

    when: Annotated[tuple[Predicate, ...], ONE_OR_MANY, Field(min_length=1, max_length=2)]
    """One relation, or two in a row."""
    then: Predicate
    inverse: bool = False
    """The new relation points the other way."""

    def __str__(self) -> str:
        return f"{' + '.join(self.when)} => {self.then}" + " (inverse)" * self.inverse


class KnowledgeConfig(Record):
    embeddings: bool = True
    """False keeps search to full text, although the `knowledge` extra is installed."""
    model: Line = "Xenova/all-MiniLM-L6-v2"
    """The embedding model: any that fastembed lists. It is downloaded from Hugging Face at its first use."""
    model_folder: AbsolutePath | None = None
    """A copy of that model's files, to use in place of a download."""
    index: Literal["auto", "numpy", "faiss"] = "auto"
    """`auto` takes Faiss from 50,000 passages on."""
    rules: Annotated[tuple[Rule, ...], Field(max_length=100)] = ()


class Pacing(Record):
    """Input at a person's pace, for programs that lose what comes faster, and for people who watch."""

    words_per_minute: float = Field(55, ge=5, le=300)
    rhythm: float = Field(0.35, ge=0, le=1)
    """How much the time between two keys varies."""
    typos: float = Field(0.02, ge=0, le=0.2)
    """The share of letters for which a neighbour is typed first, and then deleted."""
    pixels_per_second: float = Field(900, ge=50, le=20_000)
    curve: float = Field(0.2, ge=0, le=1)
    """How far the pointer may stray from a straight line, as a share of its length."""
    reading_seconds: float = Field(0.6, ge=0, le=30)
    """The usual pause before a step, and after each sentence."""
    seed: int | None = None
    """The same input is then paced in the same way each time."""


class DesktopConfig(Record):
    display: str | None = Field(None, pattern=r"^:\d+(\.\d+)?$")
    """The X display of the toolset `desktop`, such as `:7`. None is off."""
    projects: Lines = (DEFAULT_PROJECT,)
    """The projects that may see and use it."""
    expires_seconds: float = Field(300, gt=0, le=86_400)
    """How long input waits for a person. It is short, since the screen changes."""
    pacing: dict[Name, Pacing] = {}

    @property
    def profiles(self) -> dict[str, Pacing]:
        return {"human": Pacing()} | self.pacing


class ExtrasSettings(NotifySettings, TaskSettings):
    operator: OperatorConfig = Field(default_factory=OperatorConfig)
    knowledge: KnowledgeConfig = Field(default_factory=KnowledgeConfig)
    desktop: DesktopConfig = Field(default_factory=DesktopConfig)
    plugin_catalogue: Line | None = None
    """The file or URL that `keryx plugin search` and `install` read."""


def with_variables(settings: OperatorConfig) -> OperatorConfig:
    if not (variables := _variables()):
        return settings
    read = validate(OperatorConfig, dict(_as_settings(variables)), f"the hub's {_PREFIX}* variables")
    return read.model_copy(update={name: getattr(settings, name) for name in settings.model_fields_set})


def ignored_variables() -> list[str]:
    return sorted(_PREFIX + name for name in _variables().keys() - {*_LISTS, *_SWITCHES, *_OFF_DISABLES, *_OTHERS})


def _variables() -> dict[str, str]:
    return {name.removeprefix(_PREFIX): value.strip() for name, value in os.environ.items() if name.startswith(_PREFIX)}


def _as_settings(variables: Mapping[str, str]) -> Iterator[tuple[str, object]]:
    def is_on(name: str) -> bool:
        return variables.get(name, "").lower() in ("1", "true", "yes", "on", "enabled")

    if "OPERATOR_ENABLED" in variables or "OPERATOR_LEVEL" in variables:  # then hermes-gpt's own defaults hold too
        level = variables.get("OPERATOR_LEVEL", "").lower() if is_on("OPERATOR_ENABLED") else ""
        if level == "owner" and not (is_on("OWNER_ACTIVE") and variables.get("OWNER_ACK") == _OWNER_ACK):
            level = "workspace"
        yield from {"max_level": level or "read_only", "local_level": level or "read_only"}.items()
        yield from {"profiles": ["default"], "dry_run_only": True}.items()
    if "OPERATOR_APPLY_MODE" in variables:
        yield "dry_run_only", variables["OPERATOR_APPLY_MODE"].lower() != "direct"
    if variables.get("EXPORT_MAX_BYTES"):
        yield "export_max_bytes", variables["EXPORT_MAX_BYTES"]
    for name in variables.keys() & _LISTS:
        items = [item.strip() for item in re.split(r"[,\n]", variables[name]) if item.strip()]
        if name == "MISSION_ALLOWED_SURFACES":  # hermes-gpt has a view of Codex, and no such limit on the last three
            yield "views", [*(item for item in items if item != "codex"), "manifest", "doctor", "snapshot"]
        elif items:
            yield _LISTS[name], None if items == ["*"] else items
    yield from ((setting, is_on(name)) for name, setting in _SWITCHES.items())
    off = [tools for name, tools in _OFF_DISABLES.items() if name in variables and not is_on(name)]
    yield "disabled_tools", [f"hermes_{tool}" for tools in off for tool in tools]
