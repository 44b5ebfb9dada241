"""What a result must satisfy."""

import hashlib
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from keryx.core.records import ONE_OR_MANY, AbsolutePath, Line, Lines, Record, RelativePath, VariableName
from keryx.sandbox.browser.records import BrowserStep, Hosts

PERSON = "person"
Require = Literal["proof", "no-regression"]
Origin = Literal["hub", "task", "project", "goal"]


class _Check(Record):
    hidden: bool = False
    """The agent is never shown this check or its output."""


class _ProcessCheck(_Check):
    network: bool = False
    timeout_seconds: float = Field(600, gt=0, le=86_400)


class CommandCheck(_ProcessCheck):
    """A shell command must exit 0, and the tests that it runs must pass."""

    kind: Literal["command"] = "command"
    run: Line
    report: RelativePath | None = None
    """Glob of the JUnit XML or TAP files that it writes."""
    files: dict[RelativePath, str] = {}
    """Path and text of files put in place for the checks only."""

    @property
    def label(self) -> str:
        return self.run


class HttpCheck(_ProcessCheck):
    """An endpoint must answer a GET so."""

    kind: Literal["http"]
    url: Line = Field(pattern=r"^https?://")
    start: Line | None = None
    """Command that serves the result. Without it, set `network`."""
    status: int = Field(200, ge=100, le=599)
    contains: str | None = None
    timeout_seconds: float = Field(30, gt=0, le=86_400)

    @property
    def label(self) -> str:
        return f"GET {self.url} answers {self.status}" + (f" with {self.contains!r}" if self.contains else "")


class BrowserCheck(_ProcessCheck):
    """After these steps in a browser, the page must show this text. A screenshot is kept."""

    kind: Literal["browser"]
    url: Line = Field(pattern=r"^https?://[A-Za-z0-9.-]+(:\d{1,5})?([/?#]|$)")
    start: Line | None = None
    """Command that serves the result. Without it, set `network`."""
    steps: Annotated[tuple[BrowserStep, ...], Field(max_length=100), ONE_OR_MANY] = ()
    expect: Line
    hosts: Hosts = ()
    """What the page may reach beside its own host and localhost. It needs `network` too."""
    step_seconds: float = Field(10, gt=0, le=600)
    """How long a step waits for its element or its text."""
    timeout_seconds: float = Field(60, gt=0, le=86_400)
    """For the server to start."""

    @property
    def label(self) -> str:
        steps = f" after {', '.join(map(str, self.steps))}" if self.steps else ""
        return f"{self.url} shows {self.expect!r}{steps}"


class PluginCheck(_ProcessCheck):
    """A plugin's check must return True."""

    kind: Literal["plugin"]
    name: Line
    """As `PLUGIN.FUNCTION`."""
    arguments: dict[str, JsonValue] = {}

    @property
    def label(self) -> str:
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in self.arguments.items())})"


class FileCheck(_Check):
    """A file must be in the result."""

    kind: Literal["file"]
    path: RelativePath
    min_bytes: int = Field(0, ge=0)
    max_bytes: int | None = Field(None, ge=0)
    sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")
    contains: str | None = None

    @property
    def label(self) -> str:
        return f"file {self.path}" + (f" contains {self.contains!r}" if self.contains else "")


class ArtifactCheck(_Check):
    """A file must be there after the commands have run. It is kept for download."""

    kind: Literal["artifact"]
    name: str = Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}$")
    path: RelativePath
    min_bytes: int = Field(1, ge=0)

    @property
    def label(self) -> str:
        return f"artifact {self.name} at {self.path}"


class PathsCheck(_Check):
    """Only these paths may change."""

    kind: Literal["paths"]
    only: Annotated[tuple[Line, ...], ONE_OR_MANY]

    @property
    def label(self) -> str:
        return f"only these paths change: {', '.join(self.only) or 'none'}"


class ForbiddenCheck(_Check):
    """The agent must not have run any of these commands."""

    kind: Literal["forbidden"]
    commands: Annotated[tuple[Line, ...], ONE_OR_MANY, Field(min_length=1)]

    @property
    def label(self) -> str:
        return f"never run: {', '.join(self.commands)}"


class ReviewCheck(_Check):
    """A reviewer must agree that the goal and its acceptance bullets are met."""

    kind: Literal["review"]
    by: Line
    """`person`, or a runner or reviewer model in the hub's config."""
    question: Line | None = None

    @property
    def label(self) -> str:
        return f"review by {self.by}" + (f": {self.question}" if self.question else "")


ProcessCheck = CommandCheck | HttpCheck | BrowserCheck | PluginCheck
AnyCheck = ProcessCheck | FileCheck | ArtifactCheck | PathsCheck | ForbiddenCheck | ReviewCheck
_TaggedCheck = Annotated[AnyCheck, Field(discriminator="kind")]


def _command_by_default(value: object) -> object:
    if isinstance(value, bool):  # YAML reads the commands `true` and `false` as booleans
        value = str(value).lower()
    if isinstance(value, str):
        return {"kind": "command", "run": value}
    return {"kind": "command", **value} if isinstance(value, dict) else value


Check = Annotated[_TaggedCheck, BeforeValidator(_command_by_default, json_schema_input_type=str | _TaggedCheck)]


class Requirements(Record):
    """What a task, or a project's keryx.toml, asks of a result."""

    checks: Annotated[tuple[Check, ...], Field(max_length=100), ONE_OR_MANY] = ()
    """Shell commands, or objects for other kinds. With no check the verdict is `unproven`."""
    require: Require | None = None
    """By default a test must fail without the work. `no-regression` is for refactors."""
    setup: Lines = ()
    """Commands run before the checks, with network."""
    may_change: Lines = ()
    """Globs of existing tests and test configuration that the agent may alter."""
    known_failures: Lines = ()
    """Tests that fail already and may go on failing."""
    hidden_files: Lines = ()
    """Globs of workspace files that only hidden checks see."""
    network: bool = False
    """Give every check the network."""
    env: dict[VariableName, Annotated[str, Field(pattern=r"^[^\x00]*$")]] = {}
    """Variables for checks and setup, which get no others."""


class FixedCheck(Record):
    check: Check
    origin: Origin


class Criteria(Record):
    """The requirements from every source, fixed before the first attempt."""

    goal: str = ""
    checks: tuple[FixedCheck, ...] = ()
    require: Require | None = None
    """Null if passing the checks is all that is asked: of a merge, and in records from before there was proof."""
    hub_requires_proof: bool = False
    bullets: tuple[str, ...] = ()
    """Acceptance bullets that are not commands."""
    setup: tuple[str, ...] = ()
    may_change: tuple[str, ...] = ()
    known_failures: tuple[str, ...] = ()
    env: dict[str, str] = {}
    hidden_tree: str | None = None
    """A snapshot of the files that were withheld from the agent."""
    hides_only_the_askers: bool = False
    """No hidden check or file is from the hub's config or the project's keryx.toml."""
    named: dict[str, str] = {}
    """The hub's named checks that stand here unweakened, each with the digest of its settings."""

    @property
    def all(self) -> tuple[AnyCheck, ...]:
        return tuple(fixed.check for fixed in self.checks)


class NamedChecks(Requirements):
    """Checks that every task in one workspace gets, and that a policy can trust."""

    workspace: AbsolutePath

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()

    @model_validator(mode="after")
    def _has_a_check(self) -> Self:
        if all(check.kind in ("paths", "forbidden") for check in self.checks):
            raise ValueError("`checks` needs one that doing nothing could fail, such as a command")
        return self
